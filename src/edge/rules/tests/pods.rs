use super::*;

fn training(edits: &[(&str, &str)], index: &str) -> Sim {
    let mut sim = Sim::new(INCREMENTAL, edits);
    let mut ready = sim.ready("Train", 1);
    ready["input"]["dataIndexURL"] = index.into();
    sim.takes("n1", ready);
    sim
}

#[test]
fn paths_of_the_node_are_mounted_by_their_parents_once_each_under_names_of_their_own() {
    let template = "      metadata: {name: x, labels: {a: b}, annotations: {c: d}}\n      spec:\n        volumes: [{name: srv-edge-output-trainz}]\n        nodeName";
    let sim = training(&[("models/initial", "data/initial"), ("      spec:\n        nodeName", template)], "");
    let (pod, inference) = (sim.made("train")[0], sim.made("inference")[0]);
    assert_has(pod, "NAMESPACE=ns JOB_NAME=points LC_SERVER=http://agent DATA_PATH_PREFIX=/home/data MODEL_URL=/home/data/srv/edge/output/train/1
        BASE_MODEL_URL=/home/data/srv/edge/data/initial.json ORIGINAL_DATASET_URL=/home/data/srv/edge/data/points.txt");
    let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
    let names: Vec<_> = spec["volumes"].as_array().unwrap().iter().map(|each| each["name"].as_str().unwrap()).collect();
    assert!(
        matches!(names[1..], ["srv-edge-output-data-train-1z", "srv-edge-dataz", other] if other.starts_with("srv-edge-output-trainz-")),
        "{names:?}"
    );
    assert_eq!(spec["containers"][0]["volumeMounts"].as_array().unwrap().len(), 3);
    let facts = [
        &metadata["labels"]["a"],
        &metadata["annotations"]["c"],
        &metadata["generateName"],
        &spec["restartPolicy"],
        &spec["dnsPolicy"],
    ];
    assert_eq!(facts, ["b", "d", "points-train-", "OnFailure", "ClusterFirstWithHostNet"]);
    assert_has(
        inference,
        "HEM_NAME=none HEM_PARAMETERS=null MODEL_HOT_UPDATE=true MODEL_POLL_PERIOD_SECONDS=1 MODEL_HOT_UPDATE_CONFIG=/model-hot-update/model_config.json",
    );
    assert!(inference["spec"]["restartPolicy"].is_null() && inference["spec"]["hostNetwork"] == true);
}

#[test]
fn each_download_has_the_secret_of_its_own_place_and_keys_are_references_unless_asked_for() {
    let edits = [
        ("url: /srv/edge/data/points.txt", "credentialName: data, url: s3://data/list.txt"),
        ("outputDir: /srv/edge/output", "credentialName: out\n  outputDir: s3://out"),
        ("/srv/edge/models/initial.json", "https://example.com/m.json"),
    ];
    let mut sim = training(&edits, "s3://out/data/train/1/dataIndex.txt");
    let pod = sim.made("train")[0].clone();
    assert_has(
        &pod,
        "MODEL_URL=s3://out/train/1 S3_ENDPOINT_URL=http://out ORIGINAL_DATASET_URL=/downloads/out/data/train/1/dataIndex.txt BASE_MODEL_URL=/downloads/example.com/m.json",
    );
    let [first, second] = &pod["spec"]["initContainers"].as_array().unwrap()[..] else { panic!("{pod}") };
    let folder = "/downloads/out/data/train/1/";
    let lists = ["s3://out/data/train/1/data.txt", folder, "s3://out/data/train/1/dataIndex.txt", folder];
    assert_eq!(first["args"], json!([&lists[..], &["https://example.com/m.json", "/downloads/example.com/"]].concat()));
    assert_eq!(second["args"], json!([format!("{folder}dataIndex.txt"), format!("@{folder}")]));
    assert_eq!([first, second].map(|each| variables(each)["S3_ENDPOINT_URL"]), ["http://out", "http://data"]);
    assert_eq!(
        [&first["name"], &first["image"], &second["env"][3]["valueFrom"]["secretKeyRef"]["name"]],
        ["storage-initializer", "initializer", "data"]
    );
    (sim.settings.literal_credentials, sim.pods) = (true, Vec::new());
    sim.wait(0);
    assert_has(sim.made("train")[1], "SECRET_ACCESS_KEY=hunter2");
}

#[test]
fn an_evaluation_fetches_its_list_with_the_jobs_secret_and_a_folder_lands_where_its_variable_points() {
    let edits = [
        ("url: /srv/edge/data/points.txt", "credentialName: data, url: s3://data/list.txt"),
        ("outputDir: /srv/edge/output", "credentialName: out\n  outputDir: s3://out"),
        ("/srv/edge/models/served.json", "s3://out/served/"),
    ];
    let mut sim = Sim::new(INCREMENTAL, &edits);
    sim.train_and_evaluate(1);
    let pod = sim.made("eval")[0];
    assert_has(pod, "MODEL_URLS=/downloads/out/train/1/m.json;/downloads/out/served");
    let [ours, datasets] = &pod["spec"]["initContainers"].as_array().unwrap()[..] else { panic!("{pod}") };
    assert_eq!([ours, datasets].map(|each| variables(each)["S3_ENDPOINT_URL"]), ["http://out", "http://data"]);
    let arguments = [0, 4, 5].map(|at| &ours["args"][at]);
    assert_eq!(arguments, ["s3://out/data/eval/1/data.txt", "s3://out/served/", "/downloads/out/"]);
}

#[test]
fn an_index_on_the_node_is_mounted_only_in_the_downloader_of_its_bucket() {
    let edit = ("url: /srv/edge/data/points.txt", "credentialName: data, url: s3://data/list.txt");
    let sim = training(&[edit], "/srv/edge/output/index/dataIndex.txt");
    let (pod, folder) = (sim.made("train")[0], "/home/data/srv/edge/output/index/");
    assert_has(pod, "ORIGINAL_DATASET_URL=/downloads/srv/edge/output/index/dataIndex.txt");
    let (downloader, worker) = (&pod["spec"]["initContainers"][0], &pod["spec"]["containers"][0]);
    assert_eq!(downloader["args"], json!([format!("{folder}dataIndex.txt"), "@/downloads/srv/edge/output/index/"]));
    assert_eq!([downloader, worker].map(|each| each["volumeMounts"].to_string().contains(folder)), [true, false]);
}

/// An upgrade would otherwise replace every running pod.
#[test]
fn the_names_of_pods_and_workers_never_change() {
    let (cycle, mut federation) = (training(&[], ""), Sim::new(FEDERATED, &[]));
    federation.set("aggregation", WorkerState::Running);
    let names = |pod: &Value| {
        format!(
            "{}:{}",
            pod["metadata"]["name"].as_str().unwrap(),
            variables(&pod["spec"]["containers"][0])["WORKER_NAME"]
        )
    };
    let all: Vec<_> = cycle.made.iter().chain(&federation.made).map(names).collect();
    assert_eq!(
        all,
        [
            "points-inference-365e9:inferworker-3cd97",
            "points-train-caff8:train-worker-3f5cf",
            "sites-aggregation-78000:aggworker-78000",
            "sites-train-78000:trainworker-78000",
            "sites-train-78001:trainworker-78001"
        ]
    );
}
