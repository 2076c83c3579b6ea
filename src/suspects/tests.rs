use std::{sync::Arc, time::Duration};

use super::*;
use crate::model::*;

const MINUTE: Duration = Duration::from_secs(60);

/// Nodes n0, n1 and so on, their records, and a clock that the tests turn.
#[derive(Default)]
struct Site {
    now: Time,
    nodes: Vec<Arc<Node>>,
    records: Vec<Arc<SuspectNode>>,
    teams: Vec<Arc<Team>>,
    pods: Vec<Arc<Pod>>,
}

impl Site {
    fn new(nodes: usize) -> Self {
        let allocatable = Resources::from_iter([("nvidia.com/gpu", 8)]);
        let node = |at| Node { name: format!("n{at}").into(), allocatable: allocatable.clone(), ..Node::default() };
        Self { nodes: (0..nodes).map(node).map(Arc::new).collect(), ..Self::default() }
    }

    fn suspects(&self) -> Suspects {
        Suspects::judge(&self.nodes, &self.records, &self.teams, self.now)
    }

    fn writes(&self, jobs: &[Arc<Job>]) -> Vec<RecordWrite> {
        record_writes(&self.suspects(), &self.records, &self.nodes, jobs, || self.pods.clone(), self.now)
    }

    fn store(&mut self, jobs: &[Arc<Job>]) {
        for write in self.writes(jobs) {
            match write {
                RecordWrite::Create(new) | RecordWrite::Update(new) => {
                    self.records.retain(|record| record.node != new.node);
                    self.records.push(new.into());
                }
                RecordWrite::Delete(gone) => self.records.retain(|record| record.node != gone.node),
            }
        }
        assert_eq!(self.writes(jobs), [], "the records do not settle");
    }

    /// A job of this namespace has crashed on the node, and has then run well elsewhere.
    fn blame(&mut self, namespace: &str, node: &str) {
        let mut job = Job::default();
        (job.key.namespace, job.key.name) = (namespace.into(), format!("of-{namespace}").into());
        job.status.node_history.avoided.push(AvoidedNode {
            node: node.into(),
            crashes: 2,
            last_crash: self.now,
            until: self.now.plus(FIRST_WAIT),
            confirmed: true,
            ..AvoidedNode::default()
        });
        self.store(&[job.into()]);
    }

    fn give_condition(&mut self, node: usize) {
        let condition = BadCondition { kind: "KernelDeadlock".into(), status: "True".into(), since: self.now };
        Arc::make_mut(&mut self.nodes[node]).bad_condition = Some(condition);
    }

    fn wait(&mut self, minutes: u32) {
        self.now = self.now.plus(MINUTE * minutes);
        self.store(&[]);
    }

    fn avoided(&self, namespace: &str) -> String {
        self.suspects().avoided(&namespace.into()).map(|node| &**node).collect::<Vec<_>>().join(" ")
    }

    /// Waits until the namespace tries its nodes again, and returns how many minutes that took.
    fn await_retry(&mut self, namespace: &str) -> u32 {
        (0..).find(|_| self.avoided(namespace).is_empty() || (self.wait(1), false).1).unwrap()
    }
}

#[test]
fn one_tenants_evidence_binds_that_tenant_and_two_tenants_bind_everyone() {
    let mut site = Site::new(10);
    let team = Team { name: "t".into(), namespaces: vec!["a".into(), "b".into(), "c".into()], ..Team::default() };
    site.teams.push(team.into());
    ["a", "a", "b"].iter().for_each(|namespace| site.blame(namespace, "n1"));
    assert_eq!(["a", "c", "t", "z"].map(|namespace| site.avoided(namespace)), ["n1", "n1", "", ""]);
    site.blame("y", "n1");
    assert_eq!(site.avoided("z"), "n1");
}

#[test]
fn a_tenant_that_blames_every_node_takes_none_from_others_and_only_a_fifth_from_itself() {
    let mut site = Site::new(10);
    (0..10).for_each(|at| site.blame("liar", &format!("n{at}")));
    assert_eq!([site.avoided("liar"), site.avoided("a")], ["n0 n1", ""]);
    site.give_condition(9);
    assert_eq!([site.avoided("liar"), site.avoided("a")], ["n0 n9", "n9"]);
}

#[test]
fn a_tenant_can_neither_prolong_nor_lengthen_anothers_wait() {
    let mut site = Site::new(10);
    for _ in 0..4 {
        site.await_retry("liar");
        site.blame("liar", "n1");
    }
    site.blame("a", "n1");
    site.wait(20);
    site.blame("liar", "n1");
    assert_eq!((site.await_retry("z"), site.avoided("a")), (10, String::new()));
}

#[test]
fn conditions_are_capped_too_and_never_take_the_last_node() {
    for (nodes, avoided) in [(1, 0), (2, 1), (9, 1), (50, 10)] {
        let mut site = Site::new(nodes);
        (0..nodes).for_each(|node| site.give_condition(node));
        site.nodes.extend((0..100).map(|at| Arc::new(Node { name: format!("cpu{at}").into(), ..Node::default() })));
        assert_eq!(site.suspects().avoided(&"a".into()).count(), avoided, "{nodes}");
    }
}

#[test]
fn the_wait_doubles_with_each_relapse_up_to_a_day() {
    let mut site = Site::new(4);
    let waits = [(); 8].map(|()| (site.blame("a", "n1"), site.await_retry("a")).1);
    assert_eq!(waits, [30, 60, 120, 240, 480, 960, 1440, 1440]);
}

#[test]
fn the_wait_also_doubles_when_other_tenants_meet_the_relapse() {
    let mut site = Site::new(4);
    let waits = [["a", "b"], ["c", "d"], ["e", "f"]].map(|tenants| {
        tenants.iter().for_each(|namespace| site.blame(namespace, "n1"));
        site.await_retry("z")
    });
    assert_eq!(waits, [30, 60, 120]);
}

#[test]
fn a_node_is_forgotten_once_a_trainer_that_started_after_the_wait_has_run_well() {
    for (started, is_forgotten) in [(29, false), (31, true)] {
        let mut site = Site::new(4);
        site.blame("a", "n1");
        let state = RunState::Running { since: site.now.plus(MINUTE * started) };
        let membership = Some(Membership { slot: Slot::trainer(0), state, ..Membership::default() }.into());
        site.pods.push(Pod { node: Some("n1".into()), membership, ..Pod::default() }.into());
        site.wait(40);
        assert_eq!(site.records.len(), 1);
        site.wait(1);
        assert_eq!(site.records.is_empty(), is_forgotten);
        site.wait(24 * 60);
        assert!(site.records.is_empty());
    }
}

#[test]
fn a_record_goes_with_its_node() {
    let mut site = Site::new(4);
    site.blame("a", "n3");
    site.nodes.pop();
    site.blame("a", "n3");
    assert!(site.records.is_empty());
}

#[test]
fn only_an_administrator_is_told_of_other_tenants() {
    let mut site = Site::new(4);
    site.blame("secret", "n1");
    let (suspects, own, other) = (site.suspects(), "secret".into(), "other".into());
    let told = |reader| format!("{:?}", summaries(&suspects, reader));
    assert!(told(Reader::Administrator).contains("job secret/of-secret crashed there 2 times"));
    assert!(told(Reader::Namespace(&own)).contains("job of-secret crashed"));
    for text in [told(Reader::Namespace(&other)), format!("{:?}", changes(&Suspects::default(), &suspects))] {
        assert!(text.contains("one tenant") && !text.contains("secret"), "{text}");
    }
}
