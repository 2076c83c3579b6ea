use super::*;

fn round(number: u32) -> Value {
    let output = json!({"models": [{"metrics": {"loss": [number], "name": "x"}}], "ownerInfo": {"currentRound": number, "updateTime": "T"}});
    json!({"phase": "train", "status": "running", "output": output})
}

fn end_trainers(sim: &mut Sim) {
    for _ in 0..2 {
        sim.set("train", WorkerState::Succeeded(sim.now));
        sim.pods.pop();
    }
}

#[test]
fn each_missing_pod_is_made_and_an_edit_makes_a_fresh_set() {
    let mut sim = Sim::new(FEDERATED, &[]);
    assert_has(
        sim.made("aggregation")[0],
        "AGG_BIND_PORT=7363 PARTICIPANTS_COUNT=2 TRANSMITTER=ws LC_SERVER=unset MODEL_URL=/home/data/srv/edge/models/shared.json",
    );
    assert_has(
        sim.made("train")[1],
        "AGG_IP=sites-aggregation.ns AGG_PORT=7363 DATASET_NAME=west MODEL_NAME=shared PRETRAINED_MODEL_URL=unset",
    );
    assert_eq!(sim.made("train")[1]["spec"]["dnsPolicy"], "ClusterFirstWithHostNet");
    assert_eq!(sim.service.as_ref().unwrap()["spec"]["selector"]["federatedlearningjob.sedna.io/uid"], "uid");
    sim.pods.remove(1);
    sim.wait(0);
    assert_eq!((sim.made.len(), &sim.made[3]), (4, &sim.made[1]));
    sim.job.generation += 1;
    sim.wait(0);
    assert_eq!((sim.made.len(), sim.pods.len(), &sim.job.status["active"]), (7, 3, &json!(3)));
    let mut late = round(7);
    late["worker"] = variables(&sim.made[1]["spec"]["containers"][0])["WORKER_NAME"].into();
    assert_eq!(sim.say("n1", late), ReportOutcome::Stale);
}

#[test]
fn a_round_is_recorded_once_and_the_job_ends_with_its_trainers_whatever_the_aggregator_does() {
    let mut sim = Sim::new(FEDERATED, &[]);
    assert_eq!(sim.say("stranger", round(1)), no_role());
    (2..200).for_each(|twice| sim.takes("n1", round(twice / 2)));
    end_trainers(&mut sim);
    sim.wait(29);
    assert_eq!(sim.state(), "Running");
    sim.wait(1);
    sim.takes("n1", round(100));
    assert_eq!(
        (sim.say("n1", round(5)), &*sim.state(), sim.pods.len(), sim.made.len()),
        (ReportOutcome::Stale, "Succeeded", 0, 3)
    );
    let conditions = read_status::<FederatedStatus>(&sim.job).conditions;
    assert_eq!([59, 60].map(|at| &*conditions[at].message), ["Round 99 reaches at T", "Round 100 reaches at T"]);
    assert!(conditions.len() == 62 && conditions[61].kind == "Complete");
    assert_eq!(
        sim.metrics.unwrap()["metrics"],
        json!([{"key": "loss", "value": "[100]"}, {"key": "name", "value": "x"}])
    );
}

#[test]
fn a_failed_pod_stops_the_others_and_stays() {
    let mut sim = Sim::new(FEDERATED, &[]);
    sim.set("train", WorkerState::Failed);
    assert_eq!((&*sim.state(), sim.pods.len(), sim.made.len()), ("Failed", 1, 3));
    assert_eq!(sim.job.status["conditions"][0]["reason"], "workerFailed");
}

#[test]
fn the_nodes_share_one_copy_of_the_job_and_are_not_sent_it_again_for_a_round() {
    let mut sim = Sim::new(FEDERATED, &[]);
    sim.job.spec["trainingWorkers"][1]["template"]["spec"]["nodeName"] = "n2".into();
    sim.wait(0);
    let before = sim.look(&[], routes);
    sim.takes("n1", round(1));
    assert!(Arc::ptr_eq(&before["n1"][0].object, &before["n2"][0].object));
    assert_eq!(sim.look(&[], routes)["n2"][0].revision, before["n2"][0].revision);
}
