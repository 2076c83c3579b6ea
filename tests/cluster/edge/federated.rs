//! Federated jobs whose workers behave as those of Sedna's SDK do, a hundred times as fast.

use super::{kubelet::*, site::*};
use crate::harness::*;

const ALL: &[&str] = &["aggregation", "train"];
const MODEL: &str = "/srv/edge/models/shared.json";

fn site_with(flags: &[&str], manifest: &str) -> Site {
    let mut site = Site::new(1, &[&["--edge-open"], flags].concat());
    site.add_agent(&["--open"]);
    site.append("/srv/edge/data/east.txt", &points(1, 1.0, 0));
    site.append("/srv/edge/data/west.txt", &points(2, 1.0, 0));
    site.apply(manifest, &[1; 9]);
    site
}

fn with_aggregator_variable(name: &str, value: u32) -> String {
    FEDERATED.replace("aggregate]", &format!("aggregate], env: [{{name: {name}, value: '{value}'}}]"))
}

#[test]
fn trainers_that_give_up_on_a_pending_aggregator_cost_the_job_nothing_at_first_or_when_it_is_replaced() {
    let held = "    template:\n      metadata: {annotations: {hollow.bellows.dev/hold: 'true'}}\n";
    let site = site_with(&["--restart-limit=1"], &FEDERATED.replacen("    template:\n", held, 1));
    let (sedna, mut kubelet) = (site.sedna(), Kubelet::new(&site, None));
    let start_aggregator = || {
        let is_pending = |pod: &Value| pod["status"]["phase"] == "Pending";
        let pod = eventually("an aggregator", || sedna.pods(JOB, "aggregation").into_iter().find(is_pending));
        let release = json!({"metadata": {"annotations": {"hollow.bellows.dev/hold": null}}});
        site.stage.cluster.patch(&site.stage.pod_path(&pod), release);
        sedna.running(JOB, "aggregation")
    };
    kubelet.run_until(ALL, "is starting; the trainers wait for it");
    assert_eq!(sedna.pods(JOB, "train").len(), 0);
    let first = start_aggregator();
    sedna.shows(JOB, "2 trainers at work");

    site.stage.cluster.delete(&site.stage.pod_path(&first));
    eventually("each trainer to give up three times", || {
        kubelet.sync("train");
        assert_eq!(sedna.status(JOB)["phase"], "Running");
        sedna.pods(JOB, "train").iter().all(|pod| restarts(pod) >= 3).then_some(())
    });
    start_aggregator();
    kubelet.run_until(ALL, "Succeeded");
    assert_ne!(site.read(MODEL), "[0, 0, 0]");
}

#[test]
fn a_job_says_that_its_aggregator_is_slow_to_end_and_succeeds_once_that_has_saved_the_model() {
    let site = site_with(&["--edge-report-timeout=1s"], &with_aggregator_variable("SAVE_SECONDS", 30));
    let (sedna, mut kubelet) = (site.sedna(), Kubelet::new(&site, None));
    let aggregator = sedna.running(JOB, "aggregation");
    kubelet.sync("aggregation");
    let status = kubelet.run_until(&["train"], "has not ended within 1s");
    assert_eq!((text(&status["phase"]), uid(&sedna.running(JOB, "aggregation"))), ("Running", uid(&aggregator)));
    assert_eq!(kubelet.run_until(ALL, "Succeeded")["succeeded"], 3);
    assert_ne!(site.read(MODEL), "[0, 0, 0]");
}

#[test]
fn the_model_gets_the_final_metrics_of_a_trainer_that_was_restarted_in_round_5_of_6() {
    let manifest = with_aggregator_variable("EXIT_ROUND", 6);
    let site = site_with(&[], manifest.split_once("  - dataset: {name: west}").unwrap().0);
    let (sedna, mut kubelet) = (site.sedna(), Kubelet::new(&site, Some(1 + 5)));
    kubelet.run_until(ALL, "Succeeded");
    let log = kubelet.log(&sedna.pods(JOB, "train")[0]);
    let last: Value = serde_json::from_str(log.split_once("round 2: ").unwrap().1).unwrap();
    sedna.shows("model/shared", &json!({"key": "loss", "value": last["loss"].to_string()}).to_string());
    let status = sedna.shows(JOB, "Round 6 reaches");
    assert_eq!(states(&status).concat(), format!("{}/Complete", "/Training".repeat(6)));
}

#[test]
fn a_dataset_that_is_a_folder_draws_no_complaint() {
    let site = site_with(&[], &FEDERATED.replace("/east.txt, format: txt", ", format: dir"));
    let dataset = site.sedna().shows("dataset/east", "numberOfSamples");
    assert_eq!(dataset["message"], Value::Null);
    assert_eq!(site.sedna().shows(JOB, "2 trainers at work")["message"], "2 trainers at work");
}
