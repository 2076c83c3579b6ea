//! What a supervisor does for a job, shown with commands that start in no time.

use crate::harness::*;

fn condition(status: &Value, kind: &str) -> Value {
    status["conditions"].as_array().into_iter().flatten().find(|condition| condition["type"] == kind).cloned().into()
}

impl Training {
    fn shell(&self, name: &str, size: u32, script: &str) -> Value {
        self.job(name, "Torch", size, size, &["sh", "-c", script]).with_gpus(0)
    }

    fn has_lines(&self, file: &str, count: usize) -> Vec<String> {
        eventually(&format!("{count} lines in {file}"), || Some(self.lines(file)).filter(|lines| lines.len() >= count))
    }

    pub fn resize(&self, job: &str, size: usize) {
        self.stage.edit(job, json!({"trainers": {"min": size, "max": size}}));
    }
}

#[test]
#[ignore = "needs root"]
fn resizes_and_crashes_keep_pods_and_their_files_and_count_as_they_would_without() {
    let training = Training::supervised(&[]);
    let (stage, [_, user]) = (&training.stage, training.stage.users());
    let script =
        "echo x >> /scratch/runs; echo $BELLOWS_INDEX $PET_NNODES $SIZE $0 `wc -l < /scratch/runs` >> /shared/starts
        until rm /shared/crash$BELLOWS_INDEX 2>/dev/null; do sleep 0.1; done; echo bad batch; exit 3";
    let locked_down = json!({"runAsUser": 1234, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
    let mut job = (training.shell("a", 2, script).with("spec/restartLimit", 1).with("spec/isolated", true))
        .with_pod("containers/0/args", json!(["$(BELLOWS_TRAINERS)"]))
        .with_pod("containers/0/env", json!([{"name": "SIZE", "value": "n$(BELLOWS_TRAINERS)"}]))
        .with_pod("containers/0/securityContext", locked_down);
    let pod = &mut job["spec"]["trainers"]["template"]["spec"];
    pod["volumes"].as_array_mut().unwrap().push(json!({"name": "scratch", "emptyDir": {}}));
    pod["containers"][0]["volumeMounts"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "scratch", "mountPath": "/scratch"}));
    let first = stage.start(job, 2);
    let starts = |from: usize, count: usize| {
        let mut lines = training.has_lines("starts", from + count).split_off(from);
        lines.sort();
        lines
    };
    assert_eq!(starts(0, 2), ["0 2:2 n2 2 1", "1 2:2 n2 2 1"]);
    training.resize("a", 3);
    assert_eq!(starts(2, 3), ["0 3:3 n3 3 2", "1 3:3 n3 3 2", "2 3:3 n3 3 1"]);
    training.resize("a", 2);
    assert_eq!(starts(5, 2), ["0 2:2 n2 2 3", "1 2:2 n2 2 3"]);

    // A failure that came much sooner would look like that of a command which cannot run twice.
    for lines in [9, 9] {
        stays(json!("Running"), || stage.reaches("a", "Running")["phase"].take());
        training.write("crash1", "");
        eventually("the crash", || (!training.folder.join("crash1").exists()).then_some(()));
        training.has_lines("starts", lines);
    }
    let status = stage.reaches("a", "Failed");
    let failure = &status["lastFailure"];
    assert_eq!(
        json!([status["restarts"], failure["index"], failure["exitCode"], failure["logTail"]]),
        json!([1, 1, 3, "bad batch"])
    );
    eventually("the pods to end", || {
        stage.pods("a").iter().all(|pod| pod["status"]["phase"] == "Failed").then_some(())
    });
    assert_eq!(stage.pod_uids("a"), first.iter().map(uid).collect());
    let log = user.run("logs a --trainer 0");
    assert!(log.contains("Bellows is resizing the job to 3 trainers") && !log.contains("{\""), "{log}");

    // Its second run in one container fails.
    let once = stage.start(
        training.shell("once", 1, "mkdir /clone && echo up >> /shared/once && sleep 999").with("spec/restartLimit", 0),
        1,
    );
    stays(1, || training.has_lines("once", 1).len());
    training.resize("once", 2);
    stage.runs_without("once", 2, &once[0]);
    assert_eq!(stage.status("once")["supervisor"]["replacesPods"], true);
}

#[test]
#[ignore = "needs root"]
fn lone_copies_are_caught_and_a_job_never_waits_for_a_supervisor() {
    let mut training = Training::supervised(&["--restart-limit=0"]);
    let (stage, [_, user]) = (&training.stage, training.stage.users());
    stage.submit(training.shell("lone", 2, "sleep 999"));
    // Its launchers meet, and their workers do not.
    training.write("idle.py", "import time; time.sleep(999)");
    stage.submit(training.job("launched", "Torch", 2, 2, &["torchrun", "/shared/idle.py"]));
    // They meet on a port of their own choice, so only the addresses show that they are peers.
    // A pod that has ended leaves DNS, so they stay until one has been able to tell.
    let meet = "if [ $RANK = 0 ]; then nc -l -p 7777; else until sleep 3 | nc $MASTER_ADDR 7777; do sleep 0.2; done; fi
        until [ -e /shared/told ]; do sleep 0.2; done";
    stage.submit(training.shell("joined", 2, meet));
    // This image has no shell.
    let bare = training.job("short", "Torch", 2, 2, &["/bellows", "--version"]).with_gpus(0);
    stage.submit(bare.with_pod("containers/0/image", stage.cluster.info["daemon_image"].clone()));

    let short = stage.reaches("short", "Succeeded");
    assert_eq!(condition(&short, "GroupFormed")["status"], "False");
    assert_mentions(&short["message"], "2 trainers finished, but its trainers have not connected");
    stage.reaches("joined", "Running");
    let has_peers =
        |index| training.log(&format!("joined-trainer-{index}")).contains("connected to the other trainers");
    eventually("a trainer to see its peer", || (0..2).any(has_peers).then_some(()));
    training.write("told", "");
    assert_eq!(condition(&stage.reaches("joined", "Succeeded"), "GroupFormed")["status"], "True");

    assert_eq!(condition(&stage.says("lone", "GroupNotFormed"), "GroupFormed")["status"], "False");
    stage.says("launched", "GroupNotFormed");
    stage.edit("lone", json!({"trainers": {"max": 3}}));
    stays(2, || stage.pods("lone").len());
    assert!(
        user.run("explain lone").contains("init_process_group") && user.feed("jobs", "").2.contains("warning: lone: ")
    );
    let events =
        stage.cluster.list(&stage.path("events?fieldSelector=reason%3DGroupNotFormed,involvedObject.name%3Dlone"));
    assert_eq!(events.iter().map(|event| text(&event["type"])).collect::<Vec<_>>(), ["Warning"]);

    // The first cannot be pulled, and the second is no Bellows that has a supervisor.
    for (name, image) in [("unpulled", "bellows.invalid/none:1"), ("unfit", "bellows.local/pytorch:dev")] {
        training.stage.daemon =
            Some(Daemon::spawn(&training.stage.cluster, &["--restart-limit=0", "--transfer-image", image]));
        training.stage.submit(training.shell(name, 2, "[ $PET_NNODES = 2:2 ] && [ -z $RANK ]"));
        let status = training.stage.reaches(name, "Succeeded");
        assert_mentions(&status["supervisor"]["unavailable"]["message"], "could not be installed");
    }
}
