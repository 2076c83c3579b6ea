//! Volumes, isolation, halting and notifications on hollow nodes, where the tests play the transfers.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::mpsc,
};

use crate::harness::*;

pub const IMAGE: &str = "--transfer-image=example.com/bellows";

pub fn with_data(job: Value) -> Value {
    job.with("spec/inputs", json!([{"url": "s3://data"}])).with("spec/outputs", json!([{"url": "s3://models/a"}]))
}

/// Plays the provisioner, for a claim that exists.
pub fn bind(stage: &Stage, claim: &str) {
    let volume = format!("{}-{claim}", stage.namespace);
    let spec = json!({"capacity": {"storage": "4Ti"}, "accessModes": ["ReadWriteMany"], "nfs": {"server": "example.com", "path": "/"}});
    stage.cluster.post("/api/v1/persistentvolumes", &json!({"metadata": {"name": volume}, "spec": spec}));
    let bound = json!({"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}, "spec": {"volumeName": volume}});
    stage.cluster.patch(&stage.path(&format!("persistentvolumeclaims/{claim}")), bound);
}

fn made_claim(stage: &Stage, job: &str) -> Value {
    let path = stage.path(&format!("persistentvolumeclaims?labelSelector=bellows.dev/job%3D{job}"));
    eventually("the claim", || stage.cluster.list(&path).pop())
}

pub fn end_transfer(stage: &Stage, job: &str, role: &str, verdict: Value) {
    let is_it = |pod: &Value| pod["metadata"]["labels"]["bellows.dev/role"] == role && is_running(pod);
    let pod = eventually(role, || stage.pods(job).into_iter().find(is_it));
    let ended = container("transfer", json!({"terminated": {"exitCode": 0, "message": verdict.to_string()}}));
    stage.set_pod_status(&pod, json!({"phase": "Succeeded", "containerStatuses": [ended]}));
}

#[test]
fn a_pool_claim_is_chosen_once_keeps_the_job_to_its_zone_and_is_never_deleted() {
    let mut stage = Stage::new(3, &[IMAGE, "--autoclean"]);
    stage.patch_node(&stage.node(2), json!({"metadata": {"labels": {"topology.kubernetes.io/zone": "z2"}}}));
    for claim in ["old", "shared"] {
        let spec = json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}});
        stage.cluster.post(&stage.path("persistentvolumeclaims"), &json!({"metadata": {"name": claim}, "spec": spec}));
        bind(&stage, claim);
    }
    let pool = stage.cluster.path(&format!("{}-pool.yaml", stage.namespace));
    let list = "static-volumes-v2:\n- {name: old, status: retired}\n- {name: elsewhere, status: active}\n- {name: shared, status: active, zone: z2}";
    std::fs::write(&pool, list).unwrap();
    stage.add_flags([format!("--volume-pool={}", pool.display())]);

    stage.submit(with_data(job("a", "Torch", 2, 24)));
    assert_eq!(stage.says("a", "Downloading")["volume"]["claimName"], "shared");
    std::fs::write(&pool, "static-volumes-v2: [").unwrap();
    stage.start_daemon();
    end_transfer(&stage, "a", "Download", json!("Done"));
    let pods = stage.runs("a", 8);
    assert!(
        pods.iter().all(|pod| node_of(pod) == stage.node(2) && variable(pod, "CHECKPOINT_DIR") == "/job/checkpoints")
    );
    pods.iter().for_each(|pod| stage.exit(pod, 0, ""));
    end_transfer(&stage, "a", "Upload", json!("Done"));
    stage.reaches("a", "Succeeded");
    stage.has_no_pods("a");
    stage.cluster.delete(&stage.job_path("a"));

    stage.start(job("b", "Torch", 1, 1).with("spec/storage", json!({})), 1);
    assert_eq!(stage.status("b")["volume"]["origin"], "Scratch");
    eventually("the warning", || stage.cluster.list(&stage.path("events?fieldSelector=reason%3DPoolUnreadable")).pop());
    let claim = stage.cluster.get(&stage.path("persistentvolumeclaims/shared")).unwrap();
    assert!(claim["metadata"]["deletionTimestamp"].is_null() && claim["metadata"]["ownerReferences"].is_null());
}

#[test]
fn an_isolated_job_is_halted_while_no_daemon_runs_and_its_claim_goes_with_it_only_once_it_is_stored() {
    let mut stage = Stage::new(1, &[IMAGE, "--storage-class=fast", "--default-storage-size=30GiB"]);
    let [_, user] = stage.users();
    let policies = format!("/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies", stage.namespace);
    let submitted = stage.submit(with_data(job("a", "Gang", 2, 2)).with("spec/isolated", true));
    let claim = made_claim(&stage, "a");
    assert_eq!(
        [&claim["spec"]["storageClassName"], &claim["spec"]["resources"]["requests"]["storage"]],
        ["fast", "40Gi"]
    );
    let status = stage.says("a", "Unschedulable");
    assert_eq!(status["errorCode"], "S100");
    assert_mentions(&status["message"], &format!("kubectl describe pvc {}", name(&claim)));
    bind(&stage, name(&claim));
    end_transfer(&stage, "a", "Download", json!("Done"));
    stage.runs("a", 2);
    assert_eq!(stage.cluster.list(&policies)[0]["spec"]["egress"][1]["ports"][0]["port"], 53);

    stage.daemon = None;
    assert!(user.run("halt a").contains("is halting"));
    stage.start_daemon();
    end_transfer(
        &stage,
        "a",
        "Upload",
        json!({"Failed": {"task": "Store", "folder": "Results", "fault": "Missing", "message": "no bucket"}}),
    );
    assert_eq!(stage.reaches("a", "Failed")["errorCode"], "S305");
    assert_shows(&user.run("explain a"), &["no bucket", "S305, the platform's fault", name(&claim)]);
    assert_eq!(made_claim(&stage, "a")["metadata"]["ownerReferences"], Value::Null);
    stage.edit("a", json!({"outputs": [{"url": "s3://other"}]}));
    end_transfer(&stage, "a", "Upload", json!("Done"));
    stage.wait_for("a", "the claim to be let go", |status| {
        status["phase"] == "Halted" && status["volume"]["released"] == true
    });
    assert_eq!(made_claim(&stage, "a")["metadata"]["ownerReferences"][0]["uid"], submitted["metadata"]["uid"]);
    eventually("the policy to go", || stage.cluster.list(&policies).is_empty().then_some(()));
    assert!(user.run("halt a").contains("is Halted already"));
}

#[test]
fn changes_are_posted_in_order_once_the_receiver_is_back_and_hold_up_no_job() {
    let (listener, (sender, received)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let stage = Stage::new(1, &[&format!("--notify-url=http://{}/hook", listener.local_addr().unwrap())]);
    let pods = stage.start(job("a", "Torch", 1, 1).with("spec/restartLimit", 0), 1);
    stage.exit(&pods[0], 3, "boom");
    stage.reaches("a", "Failed");
    std::thread::spawn(move || {
        for (number, client) in listener.incoming().enumerate() {
            let mut client = BufReader::new(client.unwrap());
            let head: Vec<String> =
                client.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let mut body =
                vec![0; head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap()];
            client.read_exact(&mut body).unwrap();
            let status = if number < 2 { 503 } else { 204 };
            let _ = write!(client.get_mut(), "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
            if status == 204 && sender.send(serde_json::from_slice::<Value>(&body).unwrap()).is_err() {
                return;
            }
        }
    });
    let mut news = Vec::new();
    eventually("the last", || {
        (news.extend(received.try_iter()), news.last().filter(|last| last["phase"] == "Failed").map(drop)).1
    });
    assert!(news.is_sorted_by_key(|each| text(&each["time"]).parse::<chrono::DateTime<chrono::Utc>>().unwrap()));
    assert!(
        news.iter().any(|each| each["phase"] == "Running") && news.last().unwrap()["errorCode"] == "C201",
        "{news:?}"
    );
}

#[test]
fn a_transfer_keeps_what_its_volumes_and_mesh_need_and_no_label_that_a_service_selects() {
    let stage = Stage::new(1, &[IMAGE]);
    let metadata = json!({
        "labels": {"app": "trainer", "sidecar.istio.io/inject": "true"},
        "annotations": {"gke-gcsfuse/volumes": "true", "k8s.v1.cni.cncf.io/networks": "rdma"},
    });
    stage.submit(with_data(job("a", "Torch", 1, 2)).with("spec/trainers/template/metadata", metadata));
    bind(&stage, name(&made_claim(&stage, "a")));
    let transfer = eventually("the download", || stage.pods("a").into_iter().find(is_running));
    let (labels, annotations) = (&transfer["metadata"]["labels"], &transfer["metadata"]["annotations"]);
    assert_eq!([&labels["sidecar.istio.io/inject"], &annotations["gke-gcsfuse/volumes"]], ["true", "true"]);
    assert!(labels["app"].is_null() && annotations["k8s.v1.cni.cncf.io/networks"].is_null());
}
