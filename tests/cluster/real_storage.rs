//! Real transfers around real training: a real kubelet, a real S3 server and a real etcd.

use std::path::Path;

use crate::harness::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/ffdl");

fn stage() -> Stage {
    let mut stage =
        Stage::alone(&["--kubelet", "--object-store", "--daemon-image", env!("CARGO_BIN_EXE_bellows")], &[]);
    stage.add_flags([format!("--transfer-image={}", text(&stage.cluster.info["daemon_image"]))]);
    let point = |n: u32| (f64::from(n % 17) / 8.0 - 1.0, f64::from(n % 13) / 6.0 - 1.0);
    let points: String = (0..200).map(point).map(|(x, y)| format!("{x},{y},{}\n", u8::from(x > y))).collect();
    stage.cluster.put_object("points/points.csv", &points);
    stage.cluster.rclone(&["mkdir", ":s3:models"]);
    stage
}

/// Submits the example with these edits, and returns the job's name and training id.
fn submit(stage: &Stage, user: &User, edits: &[(&str, &str)]) -> (String, String) {
    let (cluster, images) = (&stage.cluster, stage.cluster.path("images.yaml"));
    std::fs::write(
        &images,
        json!({"pytorch": cluster.info["image"], "horovod": cluster.info["mpi_images"]["openmpi-4"]}).to_string(),
    )
    .unwrap();
    let usual = [
        ("https://s3.example.com", cluster.s3("endpoint_for_pods")),
        ("USER", cluster.s3("access_key")),
        ("PASSWORD", cluster.s3("secret_key")),
    ];
    let manifest = edits
        .iter()
        .chain(&usual)
        .fold(include_str!("../../examples/ffdl/manifest.yml").to_owned(), |text, (old, new)| text.replace(old, new));
    let (_, output, error) =
        user.feed(&format!("submit - {FOLDER} --framework-images {}", images.display()), &manifest);
    let job = output.lines().find_map(|line| line.strip_suffix(" created")?.rsplit('/').next()).expect(&error);
    (job.into(), text(&cluster.get(&stage.job_path(job)).unwrap()["spec"]["ffdl"]["trainingId"]).into())
}

#[track_caller]
fn ends(stage: &Stage, job: &str, phase: &str, code: Value, words: &str) {
    let status = stage.wait_for(job, "its end", |status| status["completionTime"].is_string());
    assert_eq!((text(&status["phase"]), &status["errorCode"]), (phase, &code), "{status}");
    assert_mentions(&status["message"], words);
}

#[test]
#[ignore = "needs root"]
fn two_learners_download_train_and_store_whether_they_succeed_crash_or_are_halted() {
    let mut stage = stage();
    let (etcd, [_, user], cluster) = (Etcd::start(&stage.cluster), stage.users(), stage.cluster.clone());
    stage.add_flags(etcd.daemon_flags().into_iter().chain(["--progress-interval=1s".into()]));
    let log = |id: &str, learner: u32| cluster.object(&format!("models/{id}/learner-{learner}/training-log.txt"));
    let has_model = |id: &str| cluster.object(&format!("models/{id}/model.pt")).starts_with("PK");

    // Each learner kills the container that was to store its results.
    let kill = "--steps 200 && kill -9 `ps -o pid,args | grep '[/]bellows transfer --turn 0' | awk '{print $1}'`";
    let (job, id) = submit(&stage, &user, &[("--steps 200", kill)]);
    ends(&stage, &job, "Succeeded", Value::Null, "its outputs are stored");
    let losses: Vec<f64> = log(&id, 2).lines().filter_map(|line| line.split_once(", loss ")?.1.parse().ok()).collect();
    println!("losses {losses:?}");
    assert!(
        has_model(&id) && losses.len() == 10 && losses[9] < 0.6 * losses[0] && log(&id, 1).contains("iteration 200")
    );
    etcd.reports(&id, "COMPLETED");
    stage.has_no_pods(&job);

    let crash = "--steps 20; [ $LEARNER_ID = 1 ] && sleep 999; echo last words; exit 3";
    let (job, id) = submit(&stage, &user, &[("--steps 200", crash)]);
    ends(&stage, &job, "Failed", json!("C201"), "exited with code 3");
    assert!(log(&id, 2).ends_with("last words\n") && log(&id, 1).contains("iteration 20") && has_model(&id));
    assert_eq!(etcd.reports(&id, "FAILED")["error_code"], "C201");

    let (job, id) = submit(&stage, &user, &[("--steps 200", "--steps 9999999")]);
    stage.wait_for(&job, "progress", |status| {
        status["progress"]["step"].is_u64() && status["metrics"]["train.loss"].is_number()
    });
    etcd.ctl(&format!("put /ffdl/{id}/halt x"));
    stage.wait_for(&job, "the halt", |status| status["outcome"].is_object());
    stage.start_daemon();
    ends(&stage, &job, "Halted", Value::Null, "its outputs are stored");
    assert!(has_model(&id) && log(&id, 2).contains("iteration 20,"));

    let wrong = submit(&stage, &user, &[("PASSWORD", "wrong")]).0;
    let missing = submit(&stage, &user, &[("container: points", "container: nowhere")]).0;
    ends(&stage, &wrong, "Failed", json!("C103"), "the credentials are wrong");
    ends(&stage, &missing, "Failed", json!("S302"), "cannot fetch data from s3://nowhere: the bucket does not exist");
    [wrong, missing].iter().for_each(|job| stage.has_no_pods(job));
}

/// As in FfDL's own Horovod examples, the command has no `mpirun`.
#[test]
#[ignore = "needs root"]
fn a_horovod_manifest_trains_as_one_mpi_group() {
    fetch_tools("mpi");
    let stage = stage();
    let [_, user] = stage.users();
    let edits = [
        ("name: pytorch", "name: horovod"),
        (
            "learn.py ${DATA_DIR}/points.csv",
            "/examples/train_mpi.py --checkpoint-dir ${RESULT_DIR} --step-seconds 0.02",
        ),
    ];
    let (job, id) = submit(&stage, &user, &edits);
    ends(&stage, &job, "Succeeded", Value::Null, "its outputs are stored");
    let object = |file: &str| stage.cluster.object(&format!("models/{id}/{file}"));
    let log = object("learner-1/training-log.txt");
    assert_eq!(log.lines().filter(|line| line.starts_with("start ")).collect::<Vec<_>>(), ["start step 0 ranks 2"]);
    let model: Value = serde_json::from_str(&object("checkpoint.json")).unwrap();
    assert!(model["step"] == 200 && (model["slope"].as_f64().unwrap() - 3.0).abs() < 0.01, "{model}");
    stage.has_no_pods(&job);
}

#[test]
#[ignore = "needs root"]
fn an_elastic_job_resumes_from_its_volume_without_a_second_download_and_no_killing_loses_its_results() {
    let mut stage = stage();
    let (cluster, folder) = (stage.cluster.clone(), Path::new(text(&stage.cluster.info["shared"])).to_owned());
    stage.add_flags(["--progress-interval=0s".into()]);
    let volume =
        json!({"capacity": {"storage": "20Gi"}, "accessModes": ["ReadWriteMany"], "hostPath": {"path": folder}});
    cluster.post("/api/v1/persistentvolumes", &json!({"metadata": {"name": "disk"}, "spec": volume}));
    cluster.post(
        &stage.path("secrets"),
        &json!({"metadata": {"name": "keys"}, "stringData": Value::from_iter(cluster.s3_keys())}),
    );
    cluster.put_object("points/code/train.py", include_str!("../../examples/train.py"));
    let route = |folder: &str, url: &str| json!({"folder": folder, "url": url, "endpoint": cluster.s3("endpoint_for_pods"), "secretName": "keys"});
    let command = [
        "torchrun",
        "$(MODEL_DIR)/train.py",
        "--checkpoint-dir=$(CHECKPOINT_DIR)",
        "--steps=99999",
        "--step-seconds=0.05",
    ];
    let job = job("a", "Torch", 1, 2)
        .with_pod("containers/0/image", cluster.info["image"].clone())
        .with_pod("containers/0/command", &command[..]);
    let outputs = [
        route("Checkpoints", "s3://models/a/checkpoints"),
        route("Logs", "s3://models/a/logs"),
        route("Results", "s3://models/a"),
    ];
    stage.submit(
        job.with("spec/inputs", json!([route("Code", "s3://points/code")]))
            .with("spec/outputs", json!(outputs))
            .with("spec/autoclean", true),
    );

    let kill_all_in = |stage: &mut Stage, role: &str| {
        let pod = eventually(role, || {
            stage.pods("a").into_iter().find(|pod| pod["metadata"]["labels"]["bellows.dev/role"] == role)
        });
        stage.daemon = None;
        // It may have been quick, and be gone.
        let _ = cluster.request("DELETE", &stage.pod_path(&pod), &json!({"gracePeriodSeconds": 0}));
        stage.start_daemon();
    };
    let log = || std::fs::read_to_string(folder.join("a/checkpoints/train.log")).unwrap_or_default();
    let trains_with = |trainers: u32| {
        eventually("training", || (log().matches(&format!("trainers {trainers}\n")).count() > 30).then_some(()))
    };
    kill_all_in(&mut stage, "Download");
    trains_with(2);
    cluster.rclone(&["purge", ":s3:points"]);
    stage.edit("a", json!({"trainers": {"max": 1}}));
    trains_with(1);
    let starts: Vec<u32> =
        log().lines().filter_map(|line| line.strip_prefix("start step ")?.split(' ').next()?.parse().ok()).collect();
    assert!(matches!(starts[..], [0, step] if step >= 30), "{starts:?}");

    std::fs::write(folder.join("a/results/weights"), vec![b'w'; 50_000_000]).unwrap();
    std::fs::write(folder.join("a/checkpoints/finish"), "").unwrap();
    kill_all_in(&mut stage, "Upload");
    ends(&stage, "a", "Succeeded", Value::Null, "its outputs are stored");
    assert_eq!(
        (cluster.object("models/a/checkpoints/train.log"), cluster.object("models/a/weights").len()),
        (log(), 50_000_000)
    );
    assert_eq!(
        cluster.object("models/a/logs/trainer-0.log").matches("start step").count()
            + cluster.object("models/a/logs/trainer-1.log").matches("start step").count(),
        2
    );
    assert_eq!(stage.status("a")["restarts"], 0);
    eventually("the claim to go", || cluster.list(&stage.path("persistentvolumeclaims")).is_empty().then_some(()));
}
