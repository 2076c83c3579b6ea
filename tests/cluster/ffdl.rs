//! FfDL's manifests and coordination keys, on hollow nodes and a real etcd.

use crate::harness::*;

const EXAMPLE: &str = include_str!("../../examples/ffdl/manifest.yml");
const IMAGE: &str = "--transfer-image=example.com/bellows";

fn converted(manifest: &str) -> Value {
    let objects = convert(manifest, &[]);
    assert_eq!(objects, convert(manifest, &[]));
    serde_saphyr::from_str(&objects).unwrap()
}

#[test]
fn the_example_converts_and_its_learners_start_with_their_names_variables_and_labels() {
    check_learners(&[EXAMPLE.into()]);
}

#[test]
#[ignore = "needs BELLOWS_SAMPLES"]
fn published_samples_convert_and_their_learners_start_with_their_names_variables_and_labels() {
    check_learners(&published_samples("ffdl"));
}

fn check_learners(manifests: &[String]) {
    let stage = Stage::new(1, &[IMAGE]);
    stage.patch_node(
        &stage.node(1),
        json!({"metadata": {"labels": {"ibm-cloud.kubernetes.io/gpu-type": "nvidia-TeslaK80"}}}),
    );
    for manifest in manifests {
        let job = converted(manifest);
        stage.apply(&job);
        let learners = job["spec"]["trainers"]["min"].as_u64().unwrap() as usize;
        let (pod, prefix) = (stage.runs(name(&job), learners).pop().unwrap(), format!("learner-{}", name(&job)));
        assert_eq!([name(&pod), text(&pod["spec"]["hostname"])], [&format!("{prefix}-{}", learners - 1); 2]);
        assert!(pod["spec"]["subdomain"] == prefix && stage.services().iter().any(|service| name(service) == prefix));
        let (id, count) = (text(&job["spec"]["ffdl"]["trainingId"]), learners.to_string());
        let names = [
            "TRAINING_ID",
            "NUM_LEARNERS",
            "LEARNER_ID",
            "LEARNER_NAME_PREFIX",
            "JOB_STATE_DIR",
            "MODEL_DIR",
            "LOG_DIR",
        ];
        assert_eq!(
            names.map(|name| variable(&pod, name)),
            [id, &count, &count, &prefix, "/job", "/job/model-code", "/job/logs"]
        );
        assert_eq!(variable(&pod, "RESULT_DIR"), format!("{}/{id}", variable(&pod, "RESULT_BUCKET_DIR")));
        let labels =
            ["training_id", "service", "cluster_env", "kube_major"].map(|label| &pod["metadata"]["labels"][label]);
        assert_eq!(labels, [id, "dlaas-learner", "kubernetes", "1"]);
        stage.cluster.delete(&stage.job_path(name(&job)));
        stage.has_no_pods(name(&job));
    }
}

#[test]
fn a_submission_prints_no_password_and_its_secret_and_code_go_with_the_job() {
    let stage = Stage::new(1, &[IMAGE]);
    let [_, user] = stage.users();
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/ffdl");
    let (code, output, error) = user.feed(&format!("submit - {folder}"), &EXAMPLE.replace("PASSWORD", "hunter2"));
    let job = stage.cluster.list(stage.job_path("").trim_end_matches('/')).remove(0);
    let everything =
        format!("{output}{error}{job}{:?}{}", stage.runs(name(&job), 2), stage.daemon.as_ref().unwrap().log());
    assert!(code == 0 && !everything.contains("hunter2"), "{everything}");
    for kind in ["secrets", "configmaps"] {
        let [companion] =
            &stage.cluster.list(&stage.path(&format!("{kind}?labelSelector=bellows.dev/companion-of")))[..]
        else {
            panic!("{kind}")
        };
        assert_eq!(companion["metadata"]["ownerReferences"][0]["uid"], job["metadata"]["uid"]);
    }

    stage.add_quota(json!({"count/configmaps": 0}));
    assert_eq!(user.feed(&format!("submit - {folder}"), EXAMPLE).0, 1);
    assert_eq!(stage.cluster.list(&stage.path("secrets")).len(), 1);
    user.fails(&format!("submit {folder}/manifest.yml {folder}/learn.py"), "neither a folder nor a whole zip file");
}

#[test]
fn keys_are_made_once_catch_up_after_an_outage_halt_their_job_and_go_with_it_alone() {
    let mut stage = Stage::new(1, &[]);
    let mut etcd = Etcd::start(&stage.cluster);
    stage.add_flags(etcd.daemon_flags());
    let learners = |name: &str, id: &str| {
        job(name, "Gang", 2, 2)
            .with("spec/ffdl", json!({"trainingId": id, "name": name, "userId": "u1", "framework": "caffe"}))
    };
    assert_shows(&stage.users()[1].feed("submit - --dry-run", EXAMPLE).1, &["would wait", "--transfer-image"]);
    etcd.ctl("put /ffdl/training-theirs/jobname theirs");
    stage.start(learners("a", "training-a"), 2);
    stage.start(learners("foreign", "training-theirs"), 2);
    assert_eq!(etcd.reports("training-a", "PROCESSING")["error_code"], "000");
    let keys = [
        "userid",
        "framework",
        "jobname",
        "learners/total_learners",
        "learners/counter",
        "learners/alive_learners",
        "globalcursor/gcstate",
    ];
    assert_eq!(keys.map(|key| etcd.value("training-a", key)), ["u1", "caffe", "a", "2", "1", "0", "0"]);
    let stored: Value = serde_json::from_str(&etcd.ctl("get --prefix /ffdl/training-a/ -w json")).unwrap();
    let first = stored["kvs"].as_array().unwrap().iter().map(|key| key["create_revision"].as_u64().unwrap()).min();
    assert_eq!(
        stored["kvs"].as_array().unwrap().iter().filter(|key| key["create_revision"].as_u64() == first).count(),
        10
    );
    assert!(etcd.ctl("get --prefix /ffdl/training-a/learners/learner_2/status/").contains("PROCESSING"));

    etcd.stop();
    let pods = stage.start(learners("ab", "training-ab").with("spec/restartLimit", 0), 2);
    stage.exit(&pods[1], 7, "");
    stage.reaches("ab", "Failed");
    stage.daemon = None;
    etcd.start_again();
    etcd.ctl("put /ffdl/training-a/halt x");
    stage.start_daemon();
    let report = etcd.reports("training-ab", "FAILED");
    assert_eq!([&report["error_code"], &report["status_message"]], ["C201", "7"]);
    stage.reaches("a", "Halted");
    etcd.reports("training-a", "HALTED");

    ["foreign", "a"].iter().for_each(|job| stage.cluster.delete(&stage.job_path(job)));
    eventually("its keys to go", || etcd.ctl("get --prefix /ffdl/training-a/").is_empty().then_some(()));
    assert_eq!(
        [
            etcd.value("training-ab", "jobname"),
            etcd.value("training-theirs", "jobname"),
            etcd.value("training-theirs", "status")
        ],
        ["ab", "theirs", ""]
    );
}
