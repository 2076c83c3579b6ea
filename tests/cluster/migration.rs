//! Converted jobs, and manifests that were written for other systems.

use crate::harness::*;

const TRAINING_JOB: &str = include_str!("../../examples/trainingjob.yaml");
const PYTORCH_JOB: &str = include_str!("../../examples/pytorchjob.yaml");

fn first_object(manifest: &str) -> Value {
    serde_saphyr::from_multiple::<Value>(manifest).unwrap().remove(0)
}

#[test]
fn the_example_training_job_applies_unchanged_gets_its_pods_shares_evenly_and_is_cleaned_up() {
    check_training_jobs(&[TRAINING_JOB.into()]);
}

#[test]
#[ignore = "needs BELLOWS_SAMPLES"]
fn published_samples_of_training_jobs_apply_unchanged_get_their_pods_share_evenly_and_are_cleaned_up() {
    check_training_jobs(&published_samples("paddle"));
}

fn check_training_jobs(manifests: &[String]) {
    let stage = Stage::alone(&["--nodes", "0x0", "--no-garbage-collector"], &[]);
    let version = json!({"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
    let spec = json!({"group": "scheduling.incubator.k8s.io", "scope": "Namespaced", "names": {"kind": "PodGroup", "plural": "podgroups"}, "versions": [version]});
    let metadata = json!({"name": "podgroups.scheduling.incubator.k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved, a stub"}});
    stage
        .cluster
        .post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &json!({"metadata": metadata, "spec": spec}));
    eventually("the stub to be served", || stage.cluster.kubectl(&["get", "podgroups"]).ok());
    stage.add_node(1);

    for manifest in manifests {
        let written = first_object(manifest);
        let (job_name, spec) = (name(&written), &written["spec"]);
        let [min, max] = ["min-instance", "max-instance"].map(|key| spec["trainer"][key].as_u64().unwrap() as usize);
        // The node's pod slots are the room: the job's maximum, or 8 trainers, beside its 3 other pods.
        let room = max.min(8);
        stage.patch_node(
            &format!("{}/status", stage.node(1)),
            json!({"status": {"allocatable": {"pods": (room + 3).to_string()}}}),
        );
        stage.apply(manifest);
        let pods = eventually("its pods", || Some(stage.pods(job_name)).filter(|pods| pods.len() == room + 3));
        let labelled = |label: &str| pods.iter().filter(|pod| pod["metadata"]["labels"][label] == job_name).count();
        assert_eq!(["paddle-job", "paddle-job-pserver", "paddle-job-master"].map(labelled), [room, 2, 1]);
        let passes = spec.get("passes").unwrap_or(&spec["trainer"]["passes"]);
        assert_eq!(
            [variable(&pods[0], "ENTRY"), variable(&pods[0], "PADDLE_INIT_NUM_PASSES")],
            [text(&spec["trainer"]["entrypoint"]), &passes.to_string()]
        );
        for pod in &pods {
            assert_eq!(pod["spec"]["schedulerName"], spec["schedulerName"].as_str().unwrap_or("default-scheduler"));
            assert_eq!(pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"], text(&spec["podGroupName"]));
        }
        if min < max {
            stage.runs(job_name, room);
            stage.start(job("peer", "Independent", min as u32, max as u32).with_gpus(0), room / 2);
            stage.runs(job_name, room / 2);
            stage.cluster.delete(&stage.job_path("peer"));
        }
        stage.cluster.delete(&stage.training_job_path(job_name));
        eventually("everything to go", || {
            (stage.cluster.list(&stage.path("pods")).is_empty() && stage.services().is_empty()).then_some(())
        });
    }
}

#[test]
fn the_examples_convert_to_jobs_that_the_api_server_takes_and_whose_pods_it_takes() {
    check_conversions(&[PYTORCH_JOB.into(), TRAINING_JOB.into()]);
}

#[test]
#[ignore = "needs BELLOWS_SAMPLES"]
fn published_samples_convert_to_jobs_that_the_api_server_takes_and_whose_pods_it_takes() {
    check_conversions(&["kubeflow", "paddle"].map(published_samples).concat());
}

fn check_conversions(all: &[String]) {
    let stage = Stage::new(2, &[]);
    for (at, manifest) in all.iter().enumerate() {
        let job = first_object(&convert(manifest, &["--max", "4"])).with("metadata/name", format!("job-{at}"));
        stage.apply(job.with("metadata/namespace", Value::Null));
    }
    for at in 0..all.len() {
        let is_planned = |status: &Value| !["", "Queued", "WaitingForRoom"].contains(&text(&status["reason"]));
        let status = stage.wait_for(&format!("job-{at}"), "a plan", is_planned);
        let lacks_its_claim = text(&status["message"]).contains("persistentvolumeclaim");
        assert!(lacks_its_claim || ["Creating", "Running", "Scaling"].contains(&text(&status["phase"])), "{status}");
    }
}

#[test]
fn a_converted_tfjob_is_resized_as_a_whole_and_succeeds_with_its_chief() {
    let stage = Stage::new(1, &[]);
    let role = |gpus| json!({"template": {"spec": pod_spec(gpus)}});
    let roles = json!({"Chief": role(0), "PS": role(0), "Worker": role(1).with("replicas", 2)});
    let tf_job = json!({"apiVersion": "kubeflow.org/v1", "kind": "TFJob", "metadata": {"name": "a"}, "spec": {"tfReplicaSpecs": roles}});
    stage.apply(convert(&tf_job.to_string(), &["--max", "8"]));
    stage.runs("a", 8);
    stage.start(job("b", "Gang", 5, 5), 5);
    let pods = stage.runs("a", 3);
    let configs: Vec<Value> = pods.iter().map(|pod| variable(pod, "TF_CONFIG").parse().unwrap()).collect();
    assert!(configs.iter().all(|config| config["cluster"]["worker"].as_array().unwrap().len() == 3), "{configs:?}");
    stage.exit(pods.iter().find(|pod| name(pod) == "a-chief-0").unwrap(), 0, "");
    assert_eq!(stage.reaches("a", "Succeeded")["restarts"], 0);
    eventually("the rest to stop", || (stage.pods("a").len() == 1).then_some(()));
}
