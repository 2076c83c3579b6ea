//! Logs after their pods have gone.

use crate::harness::*;

/// Three trainers train until they are stopped. Of two, rank 1 crashes once.
const SCRIPT: &str = r#"
import os, pathlib, signal, sys, time
rank, size, crashed = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), pathlib.Path(sys.argv[1])
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(2), sys.exit(f"rank {rank} of {size} says goodbye")))
if size == 3:
    print("".join(f"step {step} loss {1 / step:.6f}\n" for step in range(1, 9001)) if rank == 0 else "", flush=True)
    time.sleep(999)
elif not crashed.exists():
    time.sleep(999 if rank == 0 else 2)
    crashed.touch()
    raise ValueError("bad batch")
print(f"rank {rank} is done")
"#;

#[test]
#[ignore = "needs root"]
fn the_first_loss_a_removed_trainers_last_lines_and_a_traceback_outlive_autoclean() {
    let training = Training::supervised(&["--autoclean", "--progress-interval=1s"]);
    let (stage, [_, user], viewer) = (&training.stage, training.stage.users(), training.stage.user_with_role("view"));
    training.write("train.py", SCRIPT);
    let spec = json!({"accessModes": ["ReadWriteMany"], "storageClassName": ""});
    let volume = spec.clone().with("capacity/storage", "1Gi").with("hostPath/path", json!(training.folder));
    stage.cluster.post("/api/v1/persistentvolumes", &json!({"metadata": {"name": "disk"}, "spec": volume}));
    let claim = spec.with("resources/requests/storage", "1Gi");
    stage.cluster.post(&stage.path("persistentvolumeclaims"), &json!({"metadata": {"name": "disk"}, "spec": claim}));

    for (name, path, value) in [
        ("kept", "spec/supervisor", json!(true)),
        ("replaced", "spec/supervisor", json!(false)),
        ("whole", "spec/storage/claimName", json!("disk")),
    ] {
        let command = ["python", "/shared/train.py", &format!("/shared/{name}-crashed")];
        stage.start(training.job(name, "Gang", 3, 3, &command).with(path, value), 3);
        stage.wait_for(name, "its loss", |status| status["metrics"]["loss"] == 0.000111);
        eventually("all to be ready for a signal", || {
            user.run(&format!("logs {name} -t 2")).lines().any(str::is_empty).then_some(())
        });
        stage.edit(name, json!({"trainers": {"min": 2, "max": 2}}));
        user.run(&format!("wait {name} --timeout 3m"));
        stage.has_no_pods(name);
        let (log, status) = (user.run(&format!("logs {name}")), stage.status(name));
        let wanted = [
            "[trainer-0] step 1 loss 1.000000\n",
            "[trainer-2] rank 2 of 3 says goodbye",
            "[trainer-1] Traceback",
            "[trainer-1] ValueError: bad batch",
            "[trainer-1] rank 1 is done",
        ];
        assert_shows(&log, &wanted);
        assert_eq!(wanted.map(|line| log.matches(line).count()), [1; 5]);
        let is_whole = name == "whole";
        assert_eq!((log.matches(" loss ").count() == 9000, log.contains(" lines cut here")), (is_whole, !is_whole));
        assert_shows(&viewer.run(&format!("logs {name}")), &wanted);
        assert_eq!(user.run(&format!("logs {name} -t 1 --tail 3")).matches("rank 1 is done").count(), 1);
        assert!(status["attempt"] == 2 && status["usage"]["lostGpuSeconds"]["Restarts"].is_number(), "{status}");
    }
    eventually("the reader to go", || stage.cluster.list(&stage.path("pods")).is_empty().then_some(()));
    for who in ["default-view", "somebody"] {
        let may = |resource| stage.cluster.allows(who, "default", "get", resource);
        assert_eq!([may("savedlogs.bellows.dev"), may("pods/log")], [who == "default-view"; 2]);
    }
    user.run("delete kept replaced whole");
    eventually("the logs to go", || stage.cluster.list("/apis/bellows.dev/v1/savedlogs").is_empty().then_some(()));
}
