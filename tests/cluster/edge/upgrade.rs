//! Today's daemon and agent carry on with the rounds that each release in `tests/releases` was in the middle of.
//!
//! `scripts/devcluster/releases/edge_jobs.py` tells how far each job had come.

use std::collections::BTreeSet;

use super::site::*;
use crate::harness::*;

#[test]
fn jobs_keep_their_pods_and_finish_their_rounds_and_no_sample_is_counted_twice() {
    for recording in Recording::all() {
        let objects = recording.objects("edge.jsonl");
        let mut site = Site::restored(&objects, &["--edge-open"]);
        recording.unpack("edge-node.tar.gz", &site.root);
        let pods: BTreeSet<_> = objects.iter().filter(|object| object["kind"] == "Pod").map(uid).collect();
        let cluster = site.stage.cluster.clone();
        let pods_now = || cluster.list("/api/v1/pods").iter().map(uid).collect();
        stays((vec![], pods), || (cluster.lost_from(&objects), pods_now()));

        site.add_agent(&["--open"]);
        finishes_the_incremental_round(&site);
        finishes_the_lifelong_round(&site);
        finishes_the_federated_job(&site);
        let is_kept = |object: &&Value| {
            let labels = &object["metadata"]["labels"];
            object["kind"] == "Pod" && labels["incrementallearningjob.sedna.io/worker-type"] == "inference"
        };
        let inference = objects.iter().find(is_kept).unwrap();
        assert_eq!(uid(&site.sedna().running("il/points", "inference")), uid(inference));
    }
}

fn finishes_the_incremental_round(site: &Site) {
    let (sedna, job) = (site.sedna(), "il/points");
    // Only the agent's database has the report that ended the training.
    let judge = sedna.running(job, "eval");
    assert_eq!(site.read("/srv/edge/output/data/train/2/data.txt"), numbered(250..450));
    assert_eq!(
        site.read("/srv/edge/output/data/eval/2/data.txt"),
        [200..250, 450..500, 580..600].map(numbered).concat()
    );
    site.report(&judge, scores(0.4));
    site.stage.exit(&judge, 0, "");
    sedna.reaches(job, 2, "Train/Waiting");
    let status = sedna.shows(job, "80 of 200 samples");
    assert_eq!(states(&status).iter().filter(|state| *state == "Train/Completed").count(), 2, "{status}");

    site.append("/srv/edge/data/points.txt", &numbered(600..750));
    sedna.reaches(job, 3, "Train/Running");
    assert_eq!(site.read("/srv/edge/output/data/train/3/data.txt"), [500..580, 600..720].map(numbered).concat());
}

fn finishes_the_lifelong_round(site: &Site) {
    let (sedna, job, index) = (site.sedna(), "ll/tasks", "/srv/edge/knowledge/eval/1/index");
    let judge = sedna.running(job, "eval");
    site.append(index, "the first round's");
    site.report(&judge, json!({"kind": "eval", "status": "completed", "results": [{"format": "pkl", "url": index}]}));
    site.stage.exit(&judge, 0, "");
    sedna.reaches(job, 1, "Train/Waiting");
    assert_eq!(site.read("/srv/edge/knowledge/deploy/index.pkl"), "the first round's");

    site.append("/srv/edge/data/tasks.txt", &numbered(250..500));
    sedna.reaches(job, 2, "Train/Running");
    assert_eq!(site.read("/srv/edge/knowledge/data/train/2/data.txt"), numbered(250..450));
}

fn finishes_the_federated_job(site: &Site) {
    let (sedna, job) = (site.sedna(), "fl/sites");
    let trainers = sedna.pods(job, "train");
    for trainer in &trainers {
        let (results, info) = (json!([{"metrics": {"round": 3}}]), json!({"currentRound": 3, "updateTime": "T"}));
        site.report(trainer, json!({"kind": "train", "status": "running", "results": results, "ownerInfo": info}));
    }
    sedna.shows("model/shared", r#"{"key":"round","value":"3"}"#);
    trainers.iter().chain(&sedna.pods(job, "aggregation")).for_each(|pod| site.stage.exit(pod, 0, ""));
    assert_eq!(states(&sedna.shows(job, "Succeeded")).concat(), format!("{}/Complete", "/Training".repeat(3)));
}
