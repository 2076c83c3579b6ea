//! The commands for people who run jobs, each as an administrator and as a user of one namespace.

use std::process::{Command, Stdio};

use crate::harness::*;

const ESCAPE: char = '\u{1b}';

fn for_both_users(nodes: usize, flags: &[&str], story: impl Fn(&mut Stage, &User)) {
    for who in 0..2 {
        let mut stage = Stage::new(nodes, flags);
        let users = stage.users();
        story(&mut stage, &users[who]);
    }
}

#[test]
fn a_job_is_submitted_by_flags_listed_watched_suspended_resumed_and_deleted() {
    for_both_users(1, &[], |stage, user| {
        assert_eq!(user.feed("jobs", ""), (0, String::new(), format!("No jobs in namespace {}.\n", stage.namespace)));
        let watch = user.start("jobs -w");
        let submit = "submit a --image x --min 2 --max 16 --gpus 1 --memory 1Gi -e A=b=c --runtime gang -- python 'my train.py' --lr 1";
        assert_eq!(user.run(submit), "elasticjob.bellows.dev/a created\n");
        let pod = stage.runs("a", 8).remove(0);
        assert_eq!(pod["spec"]["containers"][0]["command"], json!(["python", "my train.py", "--lr", "1"]));
        assert_eq!((variable(&pod, "A"), variable(&pod, "WORLD_SIZE")), ("b=c", "8"));
        user.fails(submit, "choose another name");

        stage.apply(training_job("t").with("spec/trainer/max-instance", 2));
        stage.runs("t", 2);
        stage.runs("a", 6);
        let list = user.run("jobs -o wide");
        assert_shows(
            &list,
            &[
                "NAME PHASE TRAINERS RANGE PROGRESS LEFT RESTARTS",
                "a Running 6 2-16 - - 0",
                "t Running 2 2 - - 0",
                "TrainingJob",
            ],
        );
        let [json, yaml] = ["json", "yaml"]
            .map(|format| serde_saphyr::from_str::<Value>(&user.run(&format!("jobs -o {format}"))).unwrap());
        assert_eq!([&json, &yaml].map(|list| list["items"][0]["status"]["trainers"]["running"].as_u64()), [Some(6); 2]);
        watch.prints("a Running 6 2-16");

        assert_shows(
            &user.run("suspend a tj/t"),
            &["elasticjob.bellows.dev/a suspended", "trainingjob.paddlepaddle.org/t suspended"],
        );
        ["a", "t"].into_iter().for_each(|job| stage.has_no_pods(job));
        assert_shows(&user.run("explain t"), &["t is Suspended", "bellows resume t"]);
        user.run("resume t");
        stage.runs("t", 2);
        user.fails("delete a typo", "no job typo in namespace");
        assert_eq!(stage.status("a")["phase"], "Suspended");
        user.run("delete a t");
        stage.has_no_pods("t");
        watch.prints("a Deleted");
    });
}

#[test]
fn every_format_is_submitted_from_a_file_and_a_bad_file_creates_nothing() {
    for_both_users(2, &[], |stage, user| {
        let settings = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}});
        let broken = job("broken", "Torch", 1, 1).with("spec/trainers/mxa", 3);
        let (code, _, error) =
            user.feed("submit -", &format!("{settings}\n---\n{}\n---\n{broken}", job("a", "Torch", 1, 1)));
        assert!(code == 1 && error.contains("mxa"), "{error}");
        assert!(
            stage.cluster.get(&stage.job_path("a")).or(stage.cluster.get(&stage.path("configmaps/settings"))).is_none()
        );

        assert_eq!(user.feed("submit - --max 3", &format!("{settings}\n---\n{}", job("a", "Torch", 1, 1))).0, 0);
        stage.runs("a", 3);
        assert!(stage.cluster.get(&stage.path("configmaps/settings")).is_some());
        for example in ["pytorchjob", "trainingjob"] {
            let created =
                user.run(&format!("submit {}/examples/{example}.yaml --min 2 --max 2", env!("CARGO_MANIFEST_DIR")));
            let name = created.split(['/', ' ']).nth(1).unwrap();
            let trainers = &stage.cluster.get(&stage.job_path(name)).unwrap()["spec"]["trainers"];
            assert_eq!([&trainers["min"], &trainers["max"]], [2, 2]);
            user.run(&format!("delete {name}"));
        }
    });
}

#[test]
fn following_ends_with_the_jobs_result_and_its_log_cannot_steer_the_terminal() {
    for_both_users(1, &["--restart-limit", "0"], |stage, user| {
        for (name, code) in [("good", 0), ("bad", 7)] {
            let mut follow = user.start(&format!("submit {name} --image x --follow"));
            follow.prints(&format!("{name} [Running]"));
            let ended = container(
                "trainer",
                json!({"terminated": {"exitCode": code, "reason": "Error", "message": "\u{1b}[2Jboom\u{7}"}}),
            );
            let phase = if code == 0 { "Succeeded" } else { "Failed" };
            stage.set_pod_status(&stage.pods(name)[0], json!({"phase": phase, "containerStatuses": [ended]}));
            assert_eq!((follow.exit_code(), follow.output().contains("| boom\n")), (code, code != 0));
        }
        let said = user.run("explain bad");
        assert_shows(
            &said,
            &["bad is Failed (RestartLimitExceeded)", "trainer 0 failed first", "with exit code 7", "| boom\n"],
        );
        user.fails("resume bad", "has ended as Failed");

        let brief = job("brief", "Torch", 1, 1).with("spec/ttlSecondsAfterFinished", 0).hollow(&[("run-seconds", "2")]);
        assert_eq!(user.feed("submit - --follow", &brief.to_string()).0, 0);
    });
}

#[test]
fn explain_tells_a_waiting_job_its_place_its_start_and_what_would_help() {
    for_both_users(1, &[], |stage, user| {
        stage.start(job("running", "Torch", 2, 8), 8);
        stage.edit("running", json!({"trainers": {"min": 6, "max": 6}}));
        stage.runs("running", 6);
        for (name, size) in [("first", 4), ("second", 4)] {
            stage.says(self::name(&stage.submit(job(name, "Torch", size, size))), "InsufficientCapacity");
        }
        assert_shows(
            &user.run("explain second"),
            &["second is Pending", "Place in line 2 of 2", "Expected start unknown"],
        );

        // What the daemon would have read from its log, which a hollow pod does not have.
        let speeds = json!([{"trainers": 6, "nodes": 1, "stepsPerSecond": 2.5}]);
        let progress = json!({"step": 100, "total": 400, "percent": 25, "secondsLeft": 7230, "time": chrono::Utc::now(), "speeds": speeds});
        stage
            .cluster
            .patch(&format!("{}/status", stage.job_path("running")), json!({"status": {"progress": progress}}));
        let said =
            eventually("an estimate", || Some(user.run("explain first")).filter(|said| said.contains("in about")));
        assert_shows(
            &said,
            &[
                "Place in line 1 of 2",
                "after 1 running job",
                "with trainers.min at 2, it would start now with 2 trainers",
            ],
        );
        assert!(said.contains("about 2h") || said.contains("about 1h5"), "{said}");
        assert_shows(&user.run("explain running"), &["step 100 of 400 (25%)", "8 -> 6 SpecChanged", "6 1 2.5 █"]);
        assert_eq!(
            stage.cluster.list(&format!("/apis/bellows.dev/v1/namespaces/{}/inquiries", stage.namespace)).len(),
            0
        );
    });
}

#[test]
fn top_follows_the_cluster_in_a_terminal_and_leaves_it_as_it_was() {
    for_both_users(1, &[], |stage, user| {
        let mut top = user.start_in_terminal(&format!("top -n {}", stage.namespace), &[("NO_COLOR", "1")]);
        top.draws("No jobs.");
        top.draws("ceiling");
        stage.start(job("a", "Torch", 2, 4), 4);
        top.draws("a Running 4 2-4");
        top.press("q");
        assert!(
            top.exit_code() == 0
                && top.output().ends_with("\u{1b}[?25h\u{1b}[?1049l")
                && !top.output().contains("[32m")
        );
        user.start_in_terminal("jobs", &[]).prints("\u{1b}[32mRunning");
    });
}

#[test]
fn a_user_of_one_namespace_learns_the_load_but_no_other_namespaces_job_names() {
    let mut stage = Stage::alone(&["--nodes", "1x8"], &["--max-load", "0.75"]);
    stage.start(job("secret-project", "Torch", 1, 8), 6);
    stage.says(name(&stage.submit(job("secret-waiter", "Torch", 8, 8))), "InsufficientCapacity");
    stage.namespace = "mine".into();
    stage.cluster.post("/api/v1/namespaces", &json!({"metadata": {"name": "mine"}}));
    let team = json!({"namespaces": ["default"], "guaranteed": {"nvidia.com/gpu": 2}});
    stage.apply(json!({"apiVersion": "bellows.dev/v1", "kind": "Team", "metadata": {"name": "vision"}, "spec": team}));
    eventually("the account", || stage.cluster.get(&stage.path("serviceaccounts/default")));
    stage.says(name(&stage.submit(job("waits", "Torch", 8, 8))), "InsufficientCapacity");
    stage.start_daemon();
    let ([admin, user], viewer) = (stage.users(), stage.user_with_role("view"));

    let seen =
        [user.run("submit new --image x --gpus 1 --min 4 --dry-run"), user.run("explain waits"), user.run("top")]
            .concat();
    assert_shows(
        &seen,
        &[
            "a job in another namespace would shrink from 6 to 2",
            "2 of 2",
            "6 of 8 ceiling 6",
            "vision nvidia.com/gpu 6 2 - 1",
        ],
    );
    assert!(!seen.contains("secret") && !seen.contains(ESCAPE), "{seen}");
    assert_shows(&viewer.run("explain waits"), &["InsufficientCapacity", "not permitted"]);
    for line in ["jobs -A", "top"] {
        assert_shows(&admin.run(line), &["default secret-project Running 6 1-8", "mine waits Pending"]);
    }
    for line in ["jobs -A", "-n default explain secret-project", "logs secret-project --namespace=default"] {
        user.fails(line, "not permitted");
    }
    viewer.fails("delete waits", "ask an administrator for the edit role");
}

#[test]
fn without_a_daemon_or_its_crds_the_commands_say_so() {
    let mut stage = Stage::alone(&[], &[]);
    let [admin, user] = stage.users();
    stage.daemon.take().unwrap().wait_for_line("without --transfer-image, trainers get no supervisor");
    let (code, _, warning) = user.feed("submit a --image x", "");
    assert!(code == 0 && warning.contains("no Bellows daemon seems to be running"), "{warning}");
    user.fails("submit b --image x --dry-run", "no Bellows daemon");
    assert!(
        user.run("explain a").contains("no Bellows daemon") && user.feed("jobs", "").2.contains("no Bellows daemon")
    );
    user.fails("logs a", "a is Pending, and has no trainer with a log");
    admin.fails("submit b --image x -n nowhere", "choose another with -n");

    stage.cluster.kubectl(&["delete", "crd", "--all"]).unwrap();
    eventually("the CRDs to go", || (user.feed("jobs", "").0 == 1).then_some(()));
    for line in ["jobs", "explain a", "submit a --image x", "top"] {
        user.fails(line, "Bellows is not installed in this cluster");
    }
}

#[test]
fn kubectls_conventions_hold() {
    let stage = Stage::new(1, &[]);
    let [_, user] = stage.users();
    stage.start(job("resnet", "Torch", 1, 1), 1);
    user.fails("explain res", "did you mean resnet?");
    for line in ["explain team/resnet", "delete missing team/a/b --context elsewhere", "submit team/bert --image x"] {
        let (code, _, error) = user.feed(line, "");
        assert!(code == 2 && error.contains("give the namespace with -n"), "{line}: {code} {error}");
    }
    user.fails("jobs --context elsewhere", "elsewhere");
    assert_eq!(
        [user.feed("explain ../x", "").0, user.feed("submit a --gpus 1", "").0, user.feed("submit a", "").0],
        [2; 3]
    );
    let by_flag =
        bellows().arg("--kubeconfig").arg(&user.kubeconfig).args(["--context", "bellows", "jobs"]).output().unwrap();
    assert_shows(&String::from_utf8_lossy(&by_flag.stdout), &["resnet Running"]);

    for line in ["jobs", "explain resnet", "top", "completion bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = user.command(line).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
    }
    let complete = format!(
        "{}\nCOMP_WORDS=(bellows exp); COMP_CWORD=1; _bellows bellows exp bellows; echo $COMPREPLY",
        user.run("completion bash")
    );
    assert_eq!(Command::new("bash").args(["-c", &complete]).output().unwrap().stdout, b"explain\n");

    let plugins = stage.cluster.path("plugins");
    std::fs::create_dir(&plugins).unwrap();
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_bellows"), plugins.join("kubectl-bellows")).unwrap();
    let mut kubectl = Command::new(text(&stage.cluster.info["kubectl"]));
    let output = kubectl.env("PATH", plugins).args(["bellows", "jobs", "-n", &stage.namespace]).output().unwrap();
    assert_shows(&String::from_utf8_lossy(&output.stdout), &["resnet Running"]);
}

#[test]
#[ignore = "needs root"]
fn logs_come_from_one_trainer_or_all_and_are_followed_across_a_resize() {
    let stage = Stage::alone(&["--kubelet"], &["--progress-interval", "1s"]);
    for (user, name) in stage.users().iter().zip(["first", "second"]) {
        let script = r#"trap "echo bye $RANK/$WORLD_SIZE; exit 1" TERM; printf "one\ntwo $RANK/$WORLD_SIZE \033[2J\nstep 1/2\n"
            until [ $WORLD_SIZE = 3 ]; do sleep 0.1; done; echo done $RANK"#;
        let image = text(&stage.cluster.info["image"]);
        let mut submit = user.start(&format!(
            "submit {name} --image {image} --min 2 --gpus 1 --runtime Gang --follow -- sh -c '{script}'"
        ));
        submit.prints("[trainer-1] two 1/2");
        submit.prints("is at step 1 of 2 (50%)");
        assert_eq!(user.run(&format!("logs {name} --trainer 1 --tail 2")), "two 1/2 \nstep 1/2\n");
        assert_shows(&user.run(&format!("logs {name}")), &["[trainer-0] one\n[trainer-0] two 0/2", "[trainer-1] one"]);
        let mut follow = user.start(&format!("logs {name} -f -t 0"));
        follow.prints("two 0/2");
        stage.edit(name, json!({"trainers": {"min": 3, "max": 3}}));
        assert_eq!([submit.exit_code(), follow.exit_code()], [0, 0]);
        // The mark comes on standard error, at about the time of the resize.
        let mark = "--- Bellows is resizing the job from 2 to 3 trainers: the spec asks for 3 trainers\n";
        assert_eq!(follow.output().matches(mark).count(), 1, "{}", follow.output());
        assert_eq!(
            follow.output().replace(mark, ""),
            "one\ntwo 0/2 \nstep 1/2\nbye 0/2\none\ntwo 0/3 \nstep 1/2\ndone 0\n"
        );
        submit.prints("[trainer-2] done 2");
    }
}
