//! Every wait ends: whatever has gone wrong, a job gets all its trainers once the trouble is over.

use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;

/// The longest backoff, and time to start after it.
const BOUND: Duration = Duration::from_secs(7200 + 600);

/// What is wrong with the cluster for now.
#[derive(Clone, Debug, Default)]
pub struct Troubles {
    /// For each node, whether it fails to pull the image, whether the scheduler refuses it, and whether its kubelet
    /// rejects pods.
    nodes: [(bool, bool, bool); 2],
    /// Since when the API server has refused new pods, if it does.
    pub refusal: Option<CreateError>,
    pub refuses_pods: bool,
}

#[derive(Clone, Debug)]
enum Event {
    Pulls([bool; 2]),
    Scheduler([bool; 2]),
    Kubelets([bool; 2]),
    Refusals(bool),
    NodeDown(usize, bool),
    Delete(usize),
    Crash(usize),
    Resize(u32, u32),
    Suspend(bool),
    DaemonDies(usize),
}

fn event() -> impl Strategy<Value = Event> {
    let (nodes, flag) = (|| prop_oneof![Just([true; 2]), Just([false; 2]), any::<[bool; 2]>()], any::<bool>);
    prop_oneof![
        3 => nodes().prop_map(Event::Pulls),
        1 => nodes().prop_map(Event::Scheduler),
        1 => nodes().prop_map(Event::Kubelets),
        3 => flag().prop_map(Event::Refusals),
        1 => (0..2_usize, flag()).prop_map(|(node, is_down)| Event::NodeDown(node, is_down)),
        4 => (0..4_usize).prop_map(Event::Delete),
        1 => (0..4_usize).prop_map(Event::Crash),
        1 => (1..=3_u32, 0..=1_u32).prop_map(|(min, more)| Event::Resize(min, min + more)),
        1 => flag().prop_map(Event::Suspend),
        1 => (0..6_usize).prop_map(Event::DaemonDies),
    ]
}

impl Sim {
    /// Does to a pod that has not started what the troubles say. Returns whether that keeps it from starting.
    pub(super) fn hinder(&mut self, pod: &Pod) -> bool {
        let node = usize::from(membership(pod).pin.as_deref() == Some("n2"));
        let ((cannot_pull, is_unschedulable, is_rejected), now) = (self.troubles.nodes[node], self.now);
        if has_started(pod) || pod.deletion.is_some() {
            return false;
        }
        let is_new = membership(pod).state == RunState::Waiting(None) && pod.created == now;
        if is_unschedulable && (is_new || pod.node.is_none()) {
            let why = Unschedulable { since: pod.created, message: "no".into(), is_error: false };
            self.change(&pod.uid, |pod| (pod.node, pod.unschedulable) = (None, Some(why)));
        } else if pod.node.is_none() && pod.unschedulable.is_some() {
            self.change(&pod.uid, |pod| (pod.node, pod.unschedulable) = (membership(pod).pin.clone(), None));
        } else if is_rejected && is_new {
            self.change(&pod.uid, |pod| member(pod).disruption = Some(Disruption::Rejected("no".into())));
            self.end(&pod.uid, 1);
        } else if cannot_pull || membership(pod).state == RunState::Waiting(Some(Blocker::Image("pull".into()))) {
            let blocker = cannot_pull.then(|| Blocker::Image("pull".into()));
            self.change(&pod.uid, |pod| member(pod).state = RunState::Waiting(blocker));
        } else {
            return false;
        }
        true
    }

    fn happen(&mut self, event: &Event, spec: &mut Value) {
        let nodes = self.troubles.nodes.iter_mut();
        let pod = |at: &usize| self.pods.get(at % self.pods.len().max(1)).cloned();
        match event {
            Event::Pulls(fail) => nodes.zip(fail).for_each(|(node, fails)| node.0 = *fails),
            Event::Scheduler(refuse) => nodes.zip(refuse).for_each(|(node, refuses)| node.1 = *refuses),
            Event::Kubelets(reject) => nodes.zip(reject).for_each(|(node, rejects)| node.2 = *rejects),
            Event::Refusals(refuses) => self.troubles.refuses_pods = *refuses,
            Event::NodeDown(node, is_down) => {
                let node = Arc::make_mut(&mut self.nodes[*node]);
                node.down_since = node.down_since.or(Some(self.now)).filter(|_| *is_down);
                node.labels = is_down.then(|| ("dead".into(), String::new())).into_iter().collect();
            }
            Event::Delete(at) => pod(at).iter().for_each(|pod| self.delete(&pod.uid)),
            Event::Crash(at) => pod(at).iter().filter(|pod| is_running(pod)).for_each(|pod| self.end(&pod.uid, 1)),
            Event::Resize(min, max) => {
                (spec["trainers"]["min"], spec["trainers"]["max"]) = (json!(min), json!(max));
                self.edit(spec);
            }
            Event::Suspend(is_suspended) => {
                spec["suspend"] = json!(is_suspended);
                self.edit(spec);
            }
            Event::DaemonDies(writes) => self.writes_left = *writes,
        }
    }

    /// Like `run`, with a few passes in every `stride` seconds.
    fn hurry(&mut self, seconds: u64, stride: u64) {
        for _ in 0..seconds.div_ceil(stride) {
            for _ in 0..3 {
                self.pass();
                self.play_kubelet();
                self.play_supervisors();
            }
            self.now = self.now.plus(Duration::from_secs(stride));
        }
    }
}

fn recovers(runtime: &str, is_supervised: bool, story: &[(Event, u64)]) -> Result<(), TestCaseError> {
    let mut spec = spec(runtime, 2, 4);
    if is_supervised {
        spec["trainers"]["template"]["spec"]["containers"][0]["command"] = json!(["torchrun"]);
    }
    let mut sim = Sim::start_with(&spec, |sim| {
        sim.settings.restart_limit = u32::MAX;
        // The first event comes before any pod has started.
        sim.happen(&story[0].0, &mut spec.clone());
    });
    for (event, seconds) in story {
        sim.happen(event, &mut spec);
        sim.hurry(*seconds, 11);
    }
    (sim.troubles.nodes, sim.troubles.refuses_pods) = Default::default();
    let mended = [Event::NodeDown(0, false), Event::NodeDown(1, false), Event::Suspend(false)];
    mended.iter().for_each(|event| sim.happen(event, &mut spec));
    let (over, most) = (sim.now, sim.job.spec.sizes.max());
    sim.hurry(1, 1);
    while (sim.status().phase, sim.status().trainers.running) != (Phase::Running, most) {
        let waited = sim.now.since(over);
        prop_assert!(waited <= BOUND, "{:#?}", sim.status());
        sim.hurry(1, (waited.as_secs() / 4).clamp(3, 120));
    }
    Ok(())
}

#[test]
fn a_job_that_was_refused_pods_while_it_could_not_pull_its_image_runs_once_both_are_over() {
    let story = [(Event::Pulls([true; 2]), 70), (Event::Refusals(true), 0), (Event::Delete(0), 25)];
    recovers("Torch", false, &story).unwrap();
}

/// Whether the job may rest. If so, a pass in the meantime must find nothing to do. Every test's job is held to this.
pub(super) fn rests_safely(pass: &Reconciliation, observed: Observed) -> bool {
    let after = |wait| Observed { now: observed.now.plus(wait), ..observed };
    let rests = pass.lasts_until(after(LONGEST_REST));
    if rests {
        let wait = Duration::from_secs(observed.now.timestamp().unsigned_abs() * 7 % LONGEST_REST.as_secs());
        let skipped = reconcile(after(wait));
        assert_eq!((&skipped.status, &skipped.actions), (&pass.status, &pass.actions), "missed after {wait:?}");
    }
    rests
}

#[test]
fn a_running_job_rests_except_while_a_timer_is_about_to_run_out() {
    let mut sim = Sim::start(&spec("Torch", 2, 4));
    let rests_after = |sim: &mut Sim, seconds| {
        sim.hurry(seconds, 10);
        sim.rest.unwrap().1
    };
    assert!(rests_after(&mut sim, 10));
    // The interruption is forgotten once the job has run for five minutes.
    sim.delete(&sim.trainer(0));
    assert!(rests_after(&mut sim, 100));
    assert_eq!((rests_after(&mut sim, 180), sim.status().interruptions), (false, 1));
    assert_eq!((rests_after(&mut sim, 60), sim.status().interruptions), (true, 0));
}

/// A case here takes as long as several of the planner's.
fn config() -> Config {
    let config = Config { failure_persistence: None, ..Config::default() };
    let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed };
    Config { cases: config.cases.div_ceil(8), rng_seed, ..config }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_job_gets_all_its_trainers_within_a_bounded_time_once_its_troubles_are_over(
        runtime in prop::sample::select(&["Torch", "Gang", "Independent"][..]),
        is_supervised: bool,
        story in vec((event(), prop::sample::select(&[0, 10, 30, 70, 140][..])), 1..10),
    ) {
        recovers(runtime, is_supervised, &story)?;
    }
}
