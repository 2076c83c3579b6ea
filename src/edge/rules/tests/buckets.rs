use super::*;

const OURS: &str = "s3://edge/output";

/// It was created at second 10, and its Secret's endpoint is `out`.
fn in_bucket() -> Sim {
    let edits = [("outputDir: /srv", "credentialName: out\n  outputDir: s3:/")];
    let mut sim = Sim::new(INCREMENTAL, &edits);
    sim.job.created = at(10);
    sim
}

fn at(second: u64) -> Time {
    Time::UNIX_EPOCH.plus(Duration::from_secs(second))
}

fn credential(endpoint: &str) -> Credential {
    serde_json::from_value(json!({"s3-endpoint": endpoint, "ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b"})).unwrap()
}

fn add_neighbour(sim: &mut Sim, namespace: &str, created: u64, output_dir: &str, endpoint: &str) {
    let key = EdgeKey { kind: EdgeKind::Lifelong, namespace: namespace.into(), name: "other".into() };
    let (spec, status) = (json!({"outputDir": output_dir}), Value::Null);
    let other = EdgeObject { key, created: at(created), spec, status, ..sim.job.clone() };
    sim.neighbours.push((other.into(), credential(endpoint)));
    sim.wait(0);
}

/// As the dataset's node is told it.
fn routed_state(sim: &Sim) -> Option<String> {
    Some(summary(&sim.look(&[], routes).get("n1")?.last()?.object).state)
}

#[test]
fn a_job_waits_only_for_an_older_one_that_writes_to_the_same_keys_of_the_same_store() {
    for (created, output_dir, endpoint, waits) in [
        (9, OURS, "out", true),
        (9, "s3://edge//output/", "OUT:443/", true),
        (9, "s3://edge/output/data", "out", true),
        (9, "s3://edge/output/train/1", "out", true),
        (11, OURS, "out", false),
        (9, OURS, "elsewhere", false),
        (9, OURS, "out:9000", false),
        (9, "s3://edge/output2", "out", false),
        (9, "s3://edge/output/own", "out", false),
        (9, "s3://other/output", "out", false),
    ] {
        let mut sim = in_bucket();
        add_neighbour(&mut sim, "ns", created, output_dir, endpoint);
        let says_so =
            sim.status().message.starts_with("ns/lifelonglearningjob/other has the outputDir s3://edge/output");
        let outcome = if waits { ReportOutcome::Stale } else { ReportOutcome::Taken };
        assert_eq!(
            (says_so, routed_state(&sim).is_none(), sim.say("n1", sim.ready("Train", 1))),
            (waits, waits, outcome),
            "{output_dir} at {endpoint}"
        );
    }
}

#[test]
fn a_job_within_the_rounds_of_another_namespace_waits_and_learns_none_of_its_names() {
    let mut sim = in_bucket();
    sim.job.spec["outputDir"] = "s3://edge/output/eval/x".into();
    sim.credentials.insert("out".into(), Ok(credential("s3.eu-west-1.amazonaws.com")));
    add_neighbour(&mut sim, "secret", 9, OURS, "s3.amazonaws.com");
    let message = sim.status().message;
    assert!(message.starts_with("a job in another namespace has the outputDir s3://edge/output/eval/x"), "{message}");
    assert!(!["secret", "other "].iter().any(|name| message.replace("another", "").contains(name)), "{message}");
}

#[test]
fn a_job_that_is_under_way_keeps_its_worker_begins_no_stage_and_goes_on_when_the_older_one_is_gone() {
    let mut sim = in_bucket();
    sim.takes("n1", sim.ready("Train", 1));
    let pods = sim.pods.clone();
    add_neighbour(&mut sim, "ns", 9, OURS, "out");
    assert!(sim.pods == pods && sim.status().message.contains("has the outputDir"));
    sim.takes("n1", sim.completed("train", 1));
    sim.wait(3600);
    assert_eq!((&*sim.state(), routed_state(&sim).as_deref()), ("Eval/Waiting", Some("Train/Completed")));
    sim.neighbours.clear();
    assert_eq!(routed_state(&sim).as_deref(), Some("Eval/Waiting"));
    sim.takes("n1", sim.ready("Eval", 1));
}

#[test]
fn of_two_jobs_from_the_same_second_one_that_has_begun_goes_on() {
    for has_begun in [false, true] {
        let mut sim = in_bucket();
        sim.job.status["round"] = u32::from(has_begun).into();
        let other = EdgeObject { key: sim.job.key.beside(EdgeKind::Incremental, "a"), ..in_bucket().job };
        sim.neighbours.push((other.into(), credential("out")));
        assert_eq!(routed_state(&sim).is_some(), has_begun);
    }
}
