//! Nodes that crash their trainers, and scripts that only look as if they did.

use Phase::{Failed, Pending, Running, Succeeded};

use super::*;

const RUNTIMES: [&str; 3] = ["Torch", "Gang", "Independent"];
const ECC: &str = "RuntimeError: CUDA error: uncorrectable ECC error encountered";

/// The job runs on nodes n1, n2 and so on, of 2 GPUs each, and has 5 restarts.
fn on_nodes(nodes: usize, spec: &Value) -> Sim {
    Sim::start_with(spec, |sim| {
        let node = |number| Arc::new(Node { name: format!("n{number}").into(), ..Node::clone(&sim.nodes[0]) });
        sim.nodes = (1..=nodes).map(node).collect();
        sim.settings.restart_limit = 5;
    })
}

impl Sim {
    /// Runs while every trainer on these nodes crashes after `after` seconds.
    fn run_crashing(&mut self, seconds: u64, nodes: &[&str], after: u64, log: &str) {
        for _ in 0..seconds {
            for pod in self.pods.clone() {
                let is_due = running_since(&pod).is_some_and(|since| self.now.since(since).as_secs() >= after);
                if is_due && is_running(&pod) && nodes.contains(&pod.node.as_deref().unwrap()) {
                    self.logs.insert(pod.uid.clone(), Some(log.into()));
                    self.end(&pod.uid, 1);
                }
            }
            self.run(1);
        }
    }

    fn used_nodes(&self) -> BTreeSet<&str> {
        self.status().placement.values().map(|node| &**node).collect()
    }

    /// The nodes that it would report.
    fn blamed(&self) -> Vec<&str> {
        let avoided = self.status().node_history.avoided.iter();
        avoided.filter(|avoided| avoided.is_to_report(self.now)).map(|avoided| &*avoided.node).collect()
    }

    fn give_condition(&mut self, node: usize) {
        let condition = BadCondition { kind: "GpuMemWatch".into(), status: "True".into(), since: self.now };
        Arc::make_mut(&mut self.nodes[node]).bad_condition = Some(condition);
        self.suspects = Suspects::judge(&self.nodes, &[], &[], self.now);
    }

    fn record(&mut self, namespace: &str, until: Time) {
        let evidence = NodeEvidence { namespace: namespace.into(), until, last_crash: self.now, ..Default::default() };
        let record = SuspectNode { node: "n1".into(), evidence: vec![evidence], ..SuspectNode::default() };
        self.suspects = Suspects::judge(&self.nodes, &[record.into()], &[], self.now);
    }
}

#[test]
fn a_job_moves_off_a_node_that_crashes_it_and_gets_those_restarts_back() {
    for runtime in RUNTIMES {
        let mut sim = on_nodes(4, &spec(runtime, 4, 4));
        sim.run_crashing(30, &["n1"], 2, "boom");
        assert_eq!((sim.state(), sim.blamed()), ((Running, 4, 2), vec![]), "{runtime}");
        assert!(!sim.used_nodes().contains("n1"));
        assert_eq!(sim.status().resizes[0].message, "node n1 is suspect");
        sim.run_crashing(30, &["n1"], 2, "boom");
        assert_eq!((sim.state(), sim.blamed()), ((Running, 4, 0), vec!["n1"]), "{runtime}");
    }
}

#[test]
fn a_job_outlives_two_bad_nodes_whether_it_meets_them_together_or_in_turn() {
    for (runtime, size, blamed) in [("Torch", 2, vec!["n1", "n2"]), ("Torch", 4, vec![]), ("Independent", 4, vec![])] {
        let mut sim = on_nodes(4, &spec(runtime, size, size));
        sim.run_crashing(120, &["n1", "n2"], 2, "boom");
        // Of two nodes whose trainers always fail in the same second, either might be sound.
        assert_eq!((sim.state(), sim.blamed()), ((Running, size, 0), blamed), "{runtime} {size}");
    }
}

#[test]
fn a_script_that_crashes_everywhere_fails_at_its_limit_and_blames_no_node() {
    for (runtime, nodes, (min, max), after, log) in [
        ("Torch", 4, (1, 1), 2, "boom"),
        ("Torch", 4, (1, 1), 2, ECC),
        ("Torch", 4, (1, 1), 45, "boom"),
        ("Gang", 4, (2, 8), 2, "boom"),
        ("Gang", 1, (2, 2), 2, ECC),
        ("Independent", 2, (1, 4), 2, ECC),
    ] {
        let mut sim = on_nodes(nodes, &spec(runtime, min, max));
        while sim.status().phase != Failed && sim.now.since(Time::UNIX_EPOCH).as_secs() < 450 {
            sim.run_crashing(5, &["n1", "n2", "n3", "n4"], after, log);
            assert!(sim.blamed().is_empty());
        }
        let given_back = sim.status().node_history.restarts_given_back;
        assert_eq!((sim.state(), given_back), ((Failed, 0, 5), 0), "{runtime} {nodes} {min}-{max} {after} {log}");
    }
}

#[test]
fn independent_trainers_that_crash_one_by_one_on_the_bad_node_do_not_end_the_job() {
    for (nodes, state) in [(2, (Running, 4, 2)), (1, (Failed, 0, 2))] {
        let mut sim = Sim::start_with(&spec("Independent", 4, 4), |sim| {
            sim.nodes.truncate(nodes);
            let allocatable = Resources::from_iter([("nvidia.com/gpu", 4), (PODS, 110)]);
            sim.nodes.iter_mut().for_each(|node| Arc::make_mut(node).allocatable = allocatable.clone());
        });
        for index in 0..3 {
            sim.exit(index, 1);
            sim.run(10);
        }
        assert_eq!(sim.state(), state);
    }
}

#[test]
fn a_job_that_needs_the_bad_node_is_retried_there_and_stops_at_its_limit() {
    let mut sim = on_nodes(2, &spec("Torch", 3, 4));
    sim.run_crashing(150, &["n1"], 2, ECC);
    assert_eq!((sim.state(), sim.times_made(0)), ((Failed, 0, 5), 6));
}

#[test]
fn a_job_that_finds_no_capacity_elsewhere_says_why_and_goes_back_in_the_end() {
    let mut sim = on_nodes(2, &spec("Torch", 2, 2));
    let requirements = Arc::new(PodRequirements {
        requests: Resources::from_iter([("nvidia.com/gpu", 2)]),
        ..PodRequirements::default()
    });
    let other = Arc::new(Pod { uid: "other".into(), node: Some("n2".into()), requirements, ..Pod::default() });
    sim.foreign_pods.push(other);
    sim.run_crashing(30, &["n1"], 2, "boom");
    assert_eq!(sim.state(), (Pending, 0, 2));
    assert!(sim.status().message.contains("it keeps off the suspect node n1"), "{}", sim.status().message);
    sim.now = sim.now.plus(Duration::from_secs(31 * 60));
    sim.run(2);
    assert_eq!(sim.state(), (Running, 2, 2));
}

#[test]
fn one_crash_is_enough_with_a_hardware_error_or_the_tenants_own_record_but_not_with_anothers() {
    for (log, record, moves) in
        [("boom", None, false), (ECC, None, true), ("boom", Some("team"), true), ("boom", Some("other"), false)]
    {
        let mut sim = on_nodes(4, &spec("Torch", 2, 2));
        record.iter().for_each(|namespace| sim.record(namespace, Time::UNIX_EPOCH));
        sim.run_crashing(3, &["n1"], 2, log);
        sim.run(60);
        assert_eq!((!sim.used_nodes().contains("n1"), sim.state()), (moves, (Running, 2, u32::from(!moves))));
        assert!(sim.status().node_history.crashes.is_empty(), "{log} {record:?}");
    }
}

#[test]
fn a_crash_that_follows_the_job_to_a_good_node_clears_the_first_node() {
    let mut sim = on_nodes(4, &spec("Torch", 2, 2));
    while sim.status().restarts < 3 {
        sim.run_crashing(1, &["n1", "n2"], 2, "the data server is down");
    }
    sim.run(120);
    assert_eq!(sim.state(), (Running, 2, 3));
    assert!(sim.status().node_history.is_empty());
}

#[test]
fn a_job_must_run_several_times_as_long_as_it_took_to_crash_unless_it_succeeds() {
    for succeeds in [false, true] {
        let mut sim = on_nodes(4, &spec("Torch", 2, 2));
        sim.run_crashing(250, &["n1"], 50, "boom");
        assert_eq!((sim.state(), sim.blamed()), ((Running, 2, 2), vec![]));
        (0..2).filter(|_| succeeds).for_each(|index| sim.exit(index, 0));
        sim.run(if succeeds { 1 } else { 70 });
        let state = if succeeds { (Succeeded, 0, 0) } else { (Running, 2, 0) };
        assert_eq!((sim.state(), sim.blamed()), (state, vec!["n1"]));
    }
}

#[test]
fn a_script_that_is_mended_blames_no_node() {
    let mut spec = spec("Torch", 2, 2);
    let mut sim = on_nodes(4, &spec);
    sim.run_crashing(20, &["n1"], 2, "boom");
    spec["trainers"]["template"]["spec"]["containers"][0]["image"] = "mended".into();
    sim.edit(&spec);
    sim.run(60);
    assert_eq!((sim.state(), sim.blamed()), ((Running, 2, 2), vec![]));
}

#[test]
fn a_peer_that_only_lost_its_connection_points_at_no_node() {
    let mut sim = on_nodes(4, &spec("Torch", 2, 2));
    sim.run_crashing(150, &["n1"], 2, "Connection closed by peer");
    assert_eq!((sim.state(), sim.status().node_history.is_empty()), ((Failed, 0, 5), true));
}

#[test]
fn a_script_that_forges_hardware_errors_cannot_loop_for_ever() {
    let mut sim = on_nodes(4, &spec("Torch", 1, 1));
    for _ in 0..60 {
        let node = sim.used_nodes().first().map(|node| node.to_string()).unwrap_or_default();
        sim.run_crashing(1, &[&node], 0, ECC);
        for wait in [400, 700, 1900] {
            sim.now = sim.now.plus(Duration::from_secs(wait));
            sim.run(1);
        }
    }
    assert_eq!((sim.state(), sim.status().node_history.restarts_given_back), ((Failed, 0, 5), 32));
}

#[test]
fn trainers_stay_on_a_node_with_a_bad_condition_until_they_crash_and_that_costs_nothing() {
    for runtime in RUNTIMES {
        let mut sim = on_nodes(4, &spec(runtime, 2, 2));
        sim.settings.restart_limit = 0;
        sim.give_condition(0);
        sim.run(10);
        assert_eq!((sim.used_nodes(), sim.made.len()), (["n1"].into(), 2));
        sim.run_crashing(10, &["n1"], 2, "boom");
        assert_eq!((sim.state(), sim.used_nodes()), ((Running, 2, 0), ["n2"].into()), "{runtime}");
    }
}

#[test]
fn a_job_waits_rather_than_start_on_a_node_with_a_bad_condition() {
    let sim = Sim::start_with(&spec("Torch", 3, 3), |sim| sim.give_condition(1));
    assert_eq!(sim.state(), (Pending, 0, 0));
    assert!(sim.status().message.contains("the suspect node n2"), "{}", sim.status().message);
}

#[test]
fn evidence_is_offered_until_it_is_recorded_and_goes_when_the_record_is_cleared() {
    let mut sim = on_nodes(2, &spec("Torch", 2, 4));
    sim.run_crashing(60, &["n1"], 2, "boom");
    assert_eq!((sim.state(), sim.blamed()), ((Running, 2, 0), vec!["n1"]));
    assert!(sim.status().message.contains("it keeps off the suspect node n1"), "{}", sim.status().message);
    sim.record("team", sim.now.plus(Duration::from_secs(1800)));
    sim.run(5);
    assert_eq!((sim.state(), sim.blamed()), ((Running, 2, 0), vec![]));
    sim.suspects = Suspects::default();
    sim.run(5);
    assert_eq!((sim.state(), sim.blamed()), ((Running, 4, 0), vec![]));
}

#[test]
fn a_job_that_keeps_off_a_node_does_not_hold_back_its_like_that_may_use_it() {
    let sim = on_nodes(2, &spec("Torch", 1, 1));
    // Only n1 is left for the last two, whether to start or to grow.
    for (sizes, expected) in [([(2, 2), (2, 2), (2, 2)], [2, 0, 2]), ([(1, 1), (1, 4), (1, 4)], [1, 1, 2])] {
        let workload = |(at, (min, max)): (usize, (u32, u32))| autoscaler::Workload {
            key: JobKey { name: at.to_string().into(), uid: at.to_string().as_str().into(), ..JobKey::default() },
            sizes: Sizes::range(min, max),
            trainer: sim.requirements(TRAINER),
            suspect_nodes: if at < 2 { vec!["n1".into()] } else { Vec::new() },
            ..Default::default()
        };
        let jobs = sizes.into_iter().enumerate().map(workload).collect();
        let snapshot = Snapshot { nodes: sim.nodes.clone(), jobs, ..Snapshot::default() };
        let targets = autoscaler::plan(&snapshot, &Settings::default(), &Memory::default()).targets;
        assert_eq!(targets.values().map(|target| target.placement.trainers()).collect::<Vec<_>>(), expected);
    }
}
