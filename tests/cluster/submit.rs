//! Submitting again and again: projects, copies, sweeps, and jobs that wait for others.

use crate::harness::*;

fn container_of(job: &Value) -> &Value {
    &job["spec"]["trainers"]["template"]["spec"]["containers"][0]
}

fn finish(stage: &Stage, job: &str, code: i32) {
    let ended = container("trainer", json!({"terminated": {"exitCode": code, "finishedAt": chrono::Utc::now()}}));
    let phase = if code == 0 { "Succeeded" } else { "Failed" };
    stage.set_pod_status(&stage.runs(job, 1)[0], json!({"phase": phase, "containerStatuses": [ended]}));
}

#[test]
fn a_project_needs_only_a_command_and_a_copy_of_its_job_shares_the_snapshot() {
    let stage = Stage::new(1, &[]);
    let [_, user] = stage.users();
    user.misuses("submit -- python train.py", ".bellows.yaml");
    user.write(".bellows.yaml", "image: x\ngpu: 1\n");
    user.fails("submit -- python train.py", ".bellows.yaml, line 2");
    user.write(".bellows.yaml", "\u{feff}image: x\r\ngpus: 1\r\ncpus: 2\r\nmax: 2\r\nenv: {SEED: 7}\r\n");
    user.write("train.py", "");
    let first = user.json("submit --restart-limit 1 -o json -- python train.py --lr 0.1");
    assert!(name(&first).starts_with("train-") && first["spec"]["restartLimit"] == 1);
    let pod = stage.runs(name(&first), 2).remove(0);
    assert_eq!((variable(&pod, "SEED"), text(&pod["spec"]["containers"][0]["workingDir"])), ("7", "/workdir"));

    user.misuses(&format!("submit --from {} --set rate=1", name(&first)), "no argument or variable rate");
    let second = user.json(&format!("submit --from {} --set lr=0.3 -o json", name(&first)));
    assert_eq!(container_of(&second)["command"], json!(["python", "train.py", "--lr", "0.3"]));
    assert_eq!((name(&second).len(), &second["spec"]["code"]), (name(&first).len(), &first["spec"]["code"]));
    let parts = || stage.cluster.list(&stage.path("configmaps?labelSelector=bellows.dev/code"));
    let owners = parts()[0]["metadata"]["ownerReferences"].as_array().unwrap().clone();
    assert!(owners.len() == 2 && [&first, &second].iter().all(|job| owners.iter().any(|each| each["uid"] == uid(job))));

    let mut random = fastrand::Rng::with_seed(1);
    user.write("weights.bin", Vec::from_iter((0..11 << 17).flat_map(|_| random.u64(..).to_le_bytes())));
    user.fails("submit -- python train.py", "largest files are weights.bin (11.0 MiB)");
    user.write(".gitignore", "*.bin");

    // There is a quota for only the first of its two parts.
    user.write("table", Vec::from_iter((0..1 << 17).flat_map(|_| random.u64(..).to_le_bytes())));
    stage.add_quota(json!({"configmaps": stage.cluster.list(&stage.path("configmaps")).len() + 1}));
    let (code, _, error) = user.feed("submit -- python train.py", "");
    assert!(code == 1 && error.contains("exceeded quota") && parts().len() == 1, "{error}");
}

#[test]
fn a_sweep_and_the_job_that_follows_it_take_one_command_each() {
    let mut stage = Stage::new(1, &[]);
    let [admin, user] = stage.users();
    user.run("submit grid --image x --gpus 1 --sweep lr=0.1,0.2,0.3 --sweep BATCH=8,16 -e BATCH=1 -- t.py --lr {lr}");
    user.run("submit report --image x --after grid");
    admin.run("submit theirs --image x");
    let mut waiter = user.start("wait report");
    assert_mentions(&stage.says("report", "Dependency")["message"], "waiting for grid-1 and 5 other jobs to succeed");
    let pod = stage.runs("grid-4", 1).remove(0);
    assert_eq!((variable(&pod, "BATCH"), &pod["spec"]["containers"][0]["command"][2]), ("16", &json!("0.2")));
    // What the daemon would have read from its log, which a hollow pod does not have.
    stage
        .cluster
        .patch(&format!("{}/status", stage.job_path("grid-4")), json!({"status": {"metrics": {"loss": 0.25}}}));
    assert_shows(&user.run("jobs --sweep grid"), &["PHASE BATCH lr loss PROGRESS", "grid-4 Running 16 0.2 0.25"]);

    // One that is deleted as soon as it ends must still count, also under a new daemon.
    ["grid-1", "grid-6"].into_iter().for_each(|job| stage.edit(job, json!({"ttlSecondsAfterFinished": 0})));
    stage.runs("grid-1", 1);
    stage.start_daemon();
    (1..=5).for_each(|number| finish(&stage, &format!("grid-{number}"), 0));
    stage.wait_for("report", "five", |status| status["message"] == "waiting for grid-6 to succeed");
    eventually("its time to live", || stage.cluster.get(&stage.job_path("grid-1")).is_none().then_some(()));
    assert!(stage.pods("report").is_empty());
    user.fails("wait --sweep grid-6", "no job in namespace");
    user.fails("wait grid-6 --timeout 1s", "timed out while waiting for 1 job: grid-6 [Running]");
    finish(&stage, "grid-6", 0);
    finish(&stage, "report", 0);
    assert_eq!(waiter.exit_code(), 0);

    eventually("its time to live", || stage.cluster.get(&stage.job_path("grid-6")).is_none().then_some(()));
    user.fails("delete --mine", "this would delete 5 jobs");
    for (answer, code) in [("n\n", 1), ("y\n", 0)] {
        let mut asking = user.start_in_terminal("delete -l bellows.dev/sweep=grid", &[]);
        asking.prints("This will delete 4 jobs");
        asking.press(answer);
        assert_eq!(asking.exit_code(), code);
    }
    assert_eq!(user.run("delete --mine"), "elasticjob.bellows.dev/report deleted\n");
    assert_eq!(user.json("jobs -o json")["items"].as_array().unwrap().len(), 1);
}

#[test]
fn a_failed_predecessor_a_missing_one_and_a_cycle_are_reported() {
    let stage = Stage::new(1, &[]);
    let [_, user] = stage.users();
    user.fails("submit b --image x --after a", "no ElasticJob or sweep a");
    user.run("submit a --image x --restart-limit 0");
    user.run("submit b --image x --after a");
    let mut waiters = ["wait a", "wait b"].map(|line| user.start(line));
    finish(&stage, "a", 7);
    assert_eq!(waiters.each_mut().map(Running::exit_code), [7, 1]);
    waiters[1].prints("it was to start after a, which ended as Failed");
    user.fails("submit c --image x --after a", "a has ended as Failed");

    stage.submit(job("x", "Torch", 1, 1).with("spec/after", ["y"]));
    assert_mentions(&stage.says("x", "Dependency")["message"], "y, which does not exist");
    stage.submit(job("y", "Torch", 1, 1).with("spec/after", ["x"]));
    let reasons = ["x", "y"].map(|job| stage.reaches(job, "Failed")["reason"].clone());
    assert!(reasons.contains(&json!("DependencyCycle")), "{reasons:?}");
}

#[test]
fn a_file_takes_flags_and_never_silently_changes_what_another_job_runs() {
    let stage = Stage::new(1, &[]);
    let [_, user] = stage.users();
    let code = |text: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "code"}, "data": {"t.py": text}});
    let stored = || stage.cluster.get(&stage.path("configmaps/code")).unwrap()["data"]["t.py"].clone();
    for name in ["one", "two"] {
        let job =
            job(name, "Torch", 1, 1).with_pod("volumes", json!([{"name": "code", "configMap": {"name": "code"}}]));
        user.write(&format!("{name}.yaml"), format!("{}\n---\n{job}", code(name)));
    }
    stage.apply(code("from kubectl"));
    user.run("submit one.yaml -e A=1");
    assert_eq!((variable(&stage.runs("one", 1)[0], "A"), stored()), ("1", json!("one")));
    user.run("suspend one");
    user.fails("submit two.yaml", "this would change ConfigMap code, which job one still uses");
    assert_eq!(stored(), "one");
    user.run("submit one.yaml --name again");
    user.run("submit two.yaml --overwrite");
    assert_eq!(stored(), "two");

    user.run("halt two");
    stage.reaches("two", "Halted");
    user.fails("submit two.yaml", "`bellows submit --from two`");
    stage.runs(user.run("submit --from two -o name").trim(), 1);
    user.misuses(
        "submit t1 . --image x -- python train.py",
        "unexpected argument \".\"; a folder of code goes after --code",
    );
    user.misuses("submit t1 --image x python", "write -- in front");
}
