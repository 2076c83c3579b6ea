use super::*;

fn round(number: u32) -> Value {
    let output = json!({"models": [{"metrics": {"loss": [number], "name": "x"}}], "ownerInfo": {"currentRound": number, "updateTime": "T"}});
    json!({"phase": "train", "status": "running", "output": output})
}

/// Its aggregator runs.
fn started() -> Sim {
    let mut sim = Sim::new(FEDERATED, &[]);
    sim.set("aggregation", WorkerState::Running);
    sim
}

fn message(sim: &Sim) -> String {
    summary(&sim.job).message
}

fn restart(sim: &mut Sim, task: &str, times: u32) {
    sim.change(task, |_, worker| worker.restarts += times);
}

/// A trainer's report of the round that it calls `number`, at this second.
fn counted(worker: &str, number: u32, second: u32, status: &str) -> Value {
    let info = json!({"currentRound": number, "updateTime": format!("2025-01-01 00:00:{second:02}")});
    let output = json!({"models": [{"metrics": {"second": second}}], "ownerInfo": info});
    json!({"phase": "train", "status": status, "worker": worker, "output": output})
}

/// The job's round, and the second of the report whose metrics the Model has.
fn progress(sim: &Sim) -> (u32, u32) {
    let second = sim.metrics.as_ref().unwrap()["metrics"][0]["value"].as_str().unwrap();
    (summary(&sim.job).round, second.parse().unwrap())
}

fn end_trainers(sim: &mut Sim) {
    for _ in 0..2 {
        sim.set("train", WorkerState::Succeeded(sim.now));
        sim.pods.pop();
    }
}

#[test]
fn each_missing_pod_is_made_and_an_edit_makes_a_fresh_set() {
    let mut sim = started();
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
    sim.set("aggregation", WorkerState::Running);
    assert_eq!((sim.made.len(), sim.pods.len(), &sim.job.status["active"]), (7, 3, &json!(3)));
    let mut late = round(7);
    late["worker"] = variables(&sim.made[1]["spec"]["containers"][0])["WORKER_NAME"].into();
    assert_eq!(sim.say("n1", late), ReportOutcome::Stale);
}

#[test]
fn a_round_is_recorded_once_even_after_the_end() {
    let mut sim = started();
    assert_eq!(sim.say("stranger", round(1)), no_role());
    (2..200).for_each(|twice| sim.takes("n1", round(twice / 2)));
    end_trainers(&mut sim);
    sim.set("aggregation", WorkerState::Succeeded(sim.now));
    sim.takes("n1", round(100));
    assert_eq!(
        (sim.say("n1", round(5)), &*sim.state(), sim.pods.len(), sim.made.len()),
        (ReportOutcome::Stale, "Succeeded", 1, 3)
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
    let mut sim = started();
    sim.set("train", WorkerState::Failed);
    assert_eq!((&*sim.state(), sim.pods.len(), sim.made.len()), ("Failed", 1, 3));
    assert_eq!(sim.job.status["conditions"][0]["reason"], "workerFailed");
}

#[test]
fn the_nodes_share_one_copy_of_the_job_and_are_not_sent_it_again_for_a_round() {
    let mut sim = started();
    sim.job.spec["trainingWorkers"][1]["template"]["spec"]["nodeName"] = "n2".into();
    sim.wait(0);
    let before = sim.look(&[], routes);
    sim.takes("n1", round(1));
    assert!(Arc::ptr_eq(&before["n1"][0].object, &before["n2"][0].object));
    assert_eq!(sim.look(&[], routes)["n2"][0].revision, before["n2"][0].revision);
}

#[test]
fn no_trainer_starts_until_the_aggregator_is_ready() {
    let mut sim = Sim::new(FEDERATED, &[]);
    sim.wait(600);
    assert!(message(&sim).ends_with("is starting; the trainers wait for it"), "{}", message(&sim));
    sim.change("aggregation", |_, worker| worker.state = WorkerState::Running);
    assert!(message(&sim).ends_with("is not ready; the trainers wait for it"), "{}", message(&sim));
    assert_eq!((&*sim.state(), sim.made("train").len()), ("Running", 0));
    sim.set("aggregation", WorkerState::Running);
    assert_eq!(sim.made("train").len(), 2);
}

#[test]
fn a_trainers_restarts_are_free_while_the_aggregator_is_away_and_count_once_it_is_back() {
    for is_deleted in [true, false] {
        let mut sim = started();
        sim.set("train", WorkerState::Running);
        match is_deleted {
            true => _ = sim.pods.remove(0),
            false => sim.change("aggregation", |_, worker| worker.is_ready = false),
        }
        for _ in 0..10 {
            sim.wait(60);
            restart(&mut sim, "train", 1);
        }
        sim.set("aggregation", WorkerState::Running);
        // The process that was about to give up, and then the limit.
        restart(&mut sim, "train", 1 + 2);
        assert_eq!((&*sim.state(), sim.made("train").len()), ("Running", 2));
        restart(&mut sim, "train", 1);
        assert!(sim.state() == "Failed" && message(&sim).contains("-train-"), "{}", message(&sim));
    }
}

#[test]
fn an_aggregator_that_keeps_crashing_is_blamed_and_not_the_trainers_that_fall_with_it() {
    let mut sim = started();
    for _ in 0..3 {
        assert_eq!(sim.state(), "Running");
        // It is never seen down, as when the daemon is away.
        let trainer = Arc::make_mut(&mut sim.pods[2]);
        let worker = trainer.details::<Worker>().unwrap();
        trainer.details = Some(Arc::new(Worker { restarts: worker.restarts + 4, ..worker.clone() }));
        restart(&mut sim, "aggregation", 1);
    }
    assert!(sim.state() == "Failed" && message(&sim).contains("-aggregation-"), "{}", message(&sim));
}

#[test]
fn a_trainer_that_fails_without_its_aggregator_is_replaced_and_the_new_pod_inherits_no_free_restart() {
    let mut sim = started();
    sim.pods.remove(0);
    sim.set("train", WorkerState::Failed);
    sim.wait(600);
    assert_eq!((&*sim.state(), sim.pods.len()), ("Running", 2));
    sim.set("aggregation", WorkerState::Running);
    assert_eq!((sim.pods.len(), sim.made("train").len()), (3, 3));
    sim.set("train", WorkerState::Failed);
    assert_eq!(sim.state(), "Failed");
}

#[test]
fn a_trainer_that_has_missed_the_aggregators_end_is_not_restarted_for_ever() {
    let mut sim = started();
    sim.set("aggregation", WorkerState::Succeeded(sim.now));
    sim.pods.remove(0);
    restart(&mut sim, "train", 3);
    assert_eq!(sim.state(), "Failed");
}

#[test]
fn the_job_ends_as_its_aggregator_does_however_late_and_warns_once_meanwhile() {
    for (end, phase) in [(WorkerState::Succeeded(Time::UNIX_EPOCH), "Succeeded"), (WorkerState::Failed, "Failed")] {
        let mut sim = started();
        end_trainers(&mut sim);
        sim.wait(29);
        assert!(message(&sim).ends_with("waiting for the aggregator to end") && sim.events.is_empty());
        for seconds in [1, 15, 24 * 3600] {
            sim.wait(seconds);
            assert_eq!((&*sim.state(), sim.pods.len()), ("Running", 1));
            assert!(message(&sim).contains("has not ended within 30s"), "{}", message(&sim));
        }
        assert_eq!(
            sim.events,
            [Event { is_warning: true, reason: "AggregatorOverdue".into(), message: message(&sim) }]
        );
        sim.set("aggregation", end);
        assert_eq!(sim.state(), phase);
    }
}

#[test]
fn a_restarted_trainers_rounds_follow_on_and_repeats_of_its_reports_count_once() {
    // Without a time of its own, a report is known by its agent's number.
    for has_time in [true, false] {
        let mut sim = started();
        let report = |at: u32| {
            let number = [1, 2, 3, 4, 1, 2][at as usize - 1];
            let mut report = counted("a", number, at, if at == 6 { "completed" } else { "running" });
            if !has_time {
                report["output"]["ownerInfo"]["updateTime"].take();
            }
            report
        };
        for latest in 1..=6 {
            for at in [latest].into_iter().chain(1..=latest) {
                sim.say_numbered("n1", report(at), (!has_time).then_some(at.into()));
                assert_eq!(progress(&sim), (latest, latest));
            }
        }
    }
}

#[test]
fn a_trainer_that_lags_or_is_restarted_beside_another_neither_adds_a_round_nor_brings_back_old_metrics() {
    let mut sim = started();
    for (worker, number, second, status, expected) in [
        ("a", 1, 1, "running", (1, 1)),
        ("a", 2, 3, "running", (2, 3)),
        ("b", 1, 2, "running", (2, 3)),
        ("b", 2, 4, "running", (2, 4)),
        ("b", 3, 5, "running", (3, 5)),
        ("a", 1, 6, "running", (3, 5)),
        // The aggregator is replaced, and both begin again.
        ("b", 1, 7, "running", (4, 7)),
        ("a", 1, 8, "running", (4, 7)),
        ("a", 2, 9, "completed", (4, 9)),
        ("b", 2, 10, "completed", (5, 10)),
    ] {
        sim.say("n1", counted(worker, number, second, status));
        assert_eq!(progress(&sim), expected, "at {second}");
    }
}
