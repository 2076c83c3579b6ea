//! PodDisruptionBudgets over a job's trainers, as Kubernetes' own disruption controller counts them.

use crate::harness::*;

fn budgets_path(stage: &Stage) -> String {
    format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets", stage.namespace)
}

/// The manual's example, with this limit.
fn add_budget(stage: &Stage, job: &str, limit: Value) {
    let spec = limit.with("selector/matchLabels", json!({"bellows.dev/job": job, "bellows.dev/role": "trainer"}));
    stage.cluster.post(&budgets_path(stage), &json!({"metadata": {"name": job}, "spec": spec}));
}

/// Waits until the job's budget expects this many pods, finds this many healthy, and allows this many evictions.
#[track_caller]
fn budget_counts(stage: &Stage, job: &str, counts: [u32; 3]) {
    let path = format!("{}/{job}", budgets_path(stage));
    eventually(&format!("the budget to count {counts:?}"), || {
        let status = &stage.cluster.get(&path)?["status"];
        if status["conditions"][0]["reason"] == "SyncFailed" {
            // The controller takes up to 30 s to learn of a new CRD, and tries again only when something changes.
            stage.cluster.patch(&path, json!({"metadata": {"annotations": {"retry": chrono::Utc::now()}}}));
        }
        let counted = ["expectedPods", "currentHealthy", "disruptionsAllowed"].map(|count| &status[count]);
        (json!(counted) == json!(counts)).then_some(())
    });
}

/// Through `kubectl`, since the tests' client would keep retrying a refusal.
fn evict(stage: &Stage, pod: &Value) -> Result<String, String> {
    let file = stage.cluster.path(&format!("{}-eviction.json", stage.namespace));
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(pod)}});
    std::fs::write(&file, eviction.to_string()).unwrap();
    let path = format!("{}/eviction", stage.pod_path(pod));
    stage.cluster.kubectl(&["create", "--raw", &path, "-f", file.to_str().unwrap()])
}

#[track_caller]
fn assert_protected(stage: &Stage, pod: &Value) {
    assert_mentions(&evict(stage, pod).unwrap_err().into(), "would violate the pod's disruption budget");
}

/// Waits for the given number of trainers that the hollow kubelet holds back.
fn held_trainers(stage: &Stage, job: &str, count: usize) -> Vec<Value> {
    eventually("the new trainers", || {
        let mut pods = stage.pods(job);
        pods.retain(|pod| pod["status"]["phase"] == "Pending");
        pods.retain(|pod| pod["metadata"]["labels"]["bellows.dev/role"] == "trainer");
        (pods.len() == count).then_some(pods)
    })
}

fn let_start(stage: &Stage, pod: &Value) {
    stage.cluster.patch(&stage.pod_path(pod), json!({"metadata": {"annotations": {"hollow.bellows.dev/hold": null}}}));
}

#[test]
fn a_budget_allows_one_free_eviction_and_the_next_only_when_the_group_is_whole() {
    let stage = Stage::new(1, &[]);
    let roles = json!([{"name": "store", "template": {"spec": pod_spec(0)}}]);
    let group = job("a", "Torch", 4, 4).with("spec/roles", roles).with("spec/restartLimit", 0);
    stage.submit(group.hollow(&[("hold", "true")]));
    held_trainers(&stage, "a", 4).iter().for_each(|pod| let_start(&stage, pod));
    let first = stage.runs("a", 4);
    add_budget(&stage, "a", json!({"maxUnavailable": 1}));
    budget_counts(&stage, "a", [4, 4, 1]);

    evict(&stage, &first[0]).unwrap();
    let second = held_trainers(&stage, "a", 4);
    second[..3].iter().for_each(|pod| let_start(&stage, pod));
    budget_counts(&stage, "a", [4, 3, 0]);
    assert_protected(&stage, &second[0]);

    let_start(&stage, &second[3]);
    stage.runs("a", 4);
    budget_counts(&stage, "a", [4, 4, 1]);
    evict(&stage, &second[0]).unwrap();
    held_trainers(&stage, "a", 4).iter().for_each(|pod| let_start(&stage, pod));
    stage.runs("a", 4);
    assert_eq!(stage.status("a")["restarts"], 0);
}

#[test]
fn a_budget_counts_from_the_minimum_and_trainers_above_it_are_surplus() {
    let stage = Stage::new(1, &[]);
    stage.start(job("a", "Independent", 4, 8), 8);
    add_budget(&stage, "a", json!({"maxUnavailable": "25%"}));
    budget_counts(&stage, "a", [4, 8, 5]);
}

#[test]
fn a_job_shrinks_for_a_newcomer_though_its_budget_allows_no_eviction() {
    let stage = Stage::new(1, &[]);
    let pods = stage.start(job("a", "Independent", 2, 8), 8);
    add_budget(&stage, "a", json!({"minAvailable": 8}));
    budget_counts(&stage, "a", [8, 8, 0]);
    assert_protected(&stage, &pods[7]);

    stage.start(job("b", "Torch", 4, 4), 4);
    stage.runs("a", 4);
}

#[test]
fn a_training_job_takes_a_budget_with_a_number_of_available_trainers() {
    let stage = Stage::new(1, &[]);
    stage.apply(training_job("a"));
    stage.runs("a", 8);
    add_budget(&stage, "a", json!({"minAvailable": 7}));
    budget_counts(&stage, "a", [8, 8, 1]);
}

#[test]
fn kubectl_scale_sets_the_minimum_and_cannot_store_an_invalid_job() {
    let stage = Stage::new(1, &[]);
    let scale = |job, size| stage.cluster.kubectl(&["scale", "ej", job, "--replicas", size, "-n", &stage.namespace]);
    stage.start(job("elastic", "Torch", 1, 2), 2);
    for (size, words) in [("0", "spec.trainers.min"), ("3", "min must not be above max")] {
        assert_mentions(&scale("elastic", size).unwrap_err().into(), words);
    }
    // A budget would find no size in a job that had no minimum.
    let no_minimum = job("a", "Torch", 1, 2).with("spec/trainers/min", Value::Null);
    assert_mentions(&stage.try_submit(&no_minimum).unwrap_err().into(), "spec.trainers.min: Required");

    stage.start(job("fixed", "Torch", 2, 2).with("spec/trainers/max", Value::Null), 2);
    scale("fixed", "3").unwrap();
    stage.runs("fixed", 3);
}
