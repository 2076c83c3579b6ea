//! What a seed stands for: things that happen to a small cluster, and the faults that strike meanwhile.

use std::{collections::BTreeSet, fmt, time::Duration};

use fastrand::Rng;

use super::fault::{Fault, Traffic, Trap};

pub const NODES: usize = 3;
pub const GPUS_PER_NODE: u32 = 3;
/// Minimums and foreign pods fit even while a node is out, so every job must run whenever the cluster has settled.
const MOST_NEEDED: u32 = (NODES as u32 - 1) * GPUS_PER_NODE;
const MOST_JOBS: usize = 3;
const RUNTIMES: [&str; 7] = ["Torch", "Torch", "Gang", "TensorFlow", "Paddle", "Independent", "Independent"];

#[derive(Clone, Debug)]
pub struct JobSpec {
    pub name: String,
    pub runtime: &'static str,
    pub min: u32,
    pub max: u32,
    pub has_role: bool,
    pub restart_limit: u32,
    pub autoclean: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success,
    Error,
    /// The job's own fault, which says nothing about the node.
    OutOfMemory,
}

/// A `pod` is a place in the list of the job's running pods, and wraps around.
#[derive(Clone, Debug)]
pub enum Step {
    Submit(JobSpec),
    Delete(String),
    /// Resizes the job, and replaces it with one of the same name as soon as that has begun.
    Recreate(String),
    Crash {
        job: String,
        pod: usize,
        with_peers: bool,
        exit: Exit,
    },
    Succeed {
        job: String,
        then_delete_pods: bool,
    },
    Evict {
        job: String,
        pod: usize,
    },
    AddForeignPod(String),
    RemoveForeignPod(String),
    LoseNode(usize),
    Cordon(usize),
    /// The node under one of the trainers crashes every trainer that starts on it, until it is restored.
    BreakNode {
        pod: usize,
    },
    RestoreNode,
    /// These nodes are not ready for a while, and then return with their pods still running.
    Partition {
        nodes: Vec<usize>,
        /// So many others are cut off with them that the daemon must give up nothing.
        is_mass_loss: bool,
        kills_daemon: bool,
    },
    Arm(Trap),
    FreezeLeader,
    RestartApiServer,
    Pause(Duration),
    Settle,
}

pub struct Story {
    pub steps: Vec<Step>,
    /// Only where a leader freezes, since every other successor would wait for the lease too.
    pub elects_leader: bool,
}

impl Story {
    pub fn new(seed: u64) -> Self {
        // The faults that take long come by turns, so that a few seeds in a row have them all.
        let slow_fault = match seed % 6 {
            // It strikes every seed that is running, and costs as much as several stories.
            1 if seed % 90 == 1 => Some(Fault::ApiServerRestart),
            2 => Some(Fault::FrozenAtRest),
            3 => Some(Fault::FrozenMidWrite),
            4 => Some(Fault::Timeout),
            5 => Some(Fault::BadNode),
            0 => Some(Fault::Partition),
            _ => None,
        };
        let elects_leader = matches!(slow_fault, Some(Fault::FrozenAtRest | Fault::FrozenMidWrite));
        let has_bad_node = slow_fault == Some(Fault::BadNode);
        let mut author = Author { rng: Rng::with_seed(seed), elects_leader, has_bad_node, ..Author::default() };
        let (scenes, slow_scene) = (author.rng.usize(7..=9), author.rng.usize(2..6));
        // These two make work of their own, so they take the place of scenes.
        let scenes = match slow_fault {
            Some(Fault::BadNode) => slow_scene + 1 + usize::from(slow_scene < 4),
            Some(Fault::Partition) => scenes - 1,
            _ => scenes,
        };
        for scene in 0..scenes {
            for _ in 0..author.rng.usize(1..=3) {
                author.arm_a_quick_fault();
            }
            match slow_fault.filter(|_| scene == slow_scene) {
                Some(Fault::ApiServerRestart) => {
                    author.add_event();
                    author.steps.push(Step::RestartApiServer);
                }
                Some(Fault::FrozenAtRest) => author.freeze_leader(),
                Some(Fault::BadNode) => author.break_node(),
                Some(Fault::Partition) => author.partition(seed % 12 == 6),
                Some(fault) => author.arm(fault),
                None => {}
            }
            author.add_event();
            let pause = Step::Pause(Duration::from_millis(author.rng.u64(..500)));
            author.steps.push(if author.rng.u8(..3) == 0 { Step::Settle } else { pause });
        }
        // The end leaves writes to be made, for the traps that have not sprung yet.
        if author.jobs.is_empty() {
            author.add_event();
        }
        Self { steps: author.steps, elects_leader }
    }
}

impl fmt::Display for Story {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps.iter().try_for_each(|step| writeln!(f, "  {step:?}"))
    }
}

#[derive(Default)]
struct Author {
    rng: Rng,
    elects_leader: bool,
    has_bad_node: bool,
    steps: Vec<Step>,
    /// The jobs that run, with their crashes so far.
    jobs: Vec<(JobSpec, u32)>,
    foreign_pods: BTreeSet<String>,
    is_node_out: bool,
    names: u32,
}

impl Author {
    fn arm_a_quick_fault(&mut self) {
        use Fault::*;
        let quick = [
            Kill,
            Kill,
            LostAnswer,
            LostAnswer,
            SlowAnswer,
            LateWrite,
            Conflict,
            Throttling,
            ServerError,
            DelayedWatch,
            DelayedWatch,
            DroppedWatch,
            ExpiredWatch,
        ];
        let fault = self.rng.choice(quick).unwrap();
        self.arm(if fault == Kill && self.elects_leader { LateWrite } else { fault });
    }

    fn arm(&mut self, fault: Fault) {
        let rng = &mut self.rng;
        let method = Traffic::Method(rng.choice(["POST", "PUT", "PATCH", "DELETE"]).unwrap());
        let watched = rng.choice(["pods", "pods", "pods", "elasticjobs", "elasticjobs", "services", "nodes"]).unwrap();
        let on = match fault {
            Fault::DelayedWatch | Fault::DroppedWatch | Fault::ExpiredWatch => Traffic::Event(watched),
            Fault::Throttling | Fault::ServerError if rng.bool() => Traffic::Request,
            _ if rng.bool() => Traffic::Write,
            _ => method,
        };
        let after = match on {
            Traffic::Event("services" | "nodes") => 0,
            Traffic::Method(_) | Traffic::Event(_) => rng.u32(..4),
            Traffic::Request | Traffic::Write => rng.u32(..16),
        };
        let comes_in_bursts =
            matches!(fault, Fault::LostAnswer | Fault::Conflict | Fault::Throttling | Fault::ServerError);
        let times = if comes_in_bursts { rng.u32(1..=3) } else { 1 };
        let delay = Duration::from_millis(rng.u64(200..3500));
        self.steps.push(Step::Arm(Trap { fault, on, after, times, delay }));
    }

    /// The eviction gives it something to act on when it wakes.
    fn freeze_leader(&mut self) {
        if self.jobs.is_empty() {
            self.add_event();
        }
        self.steps.extend([Step::FreezeLeader, Step::Evict { job: self.jobs[0].0.name.clone(), pod: 0 }]);
    }

    fn break_node(&mut self) {
        self.prepare_outage();
        self.is_node_out = true;
        self.steps.push(Step::BreakNode { pod: self.rng.usize(..64) });
    }

    fn partition(&mut self, is_mass_loss: bool) {
        self.prepare_outage();
        let mut nodes = Vec::from_iter(0..NODES);
        self.rng.shuffle(&mut nodes);
        nodes.truncate(NODES - usize::from(!is_mass_loss || self.rng.bool()));
        self.steps.push(Step::Partition { nodes, is_mass_loss, kills_daemon: self.rng.bool() });
    }

    /// It needs trainers to strike, and all nodes to be in.
    fn prepare_outage(&mut self) {
        if self.jobs.is_empty() {
            self.add_event();
        }
        self.steps.extend(std::mem::take(&mut self.is_node_out).then_some(Step::RestoreNode));
    }

    fn add_event(&mut self) {
        let event = std::iter::repeat_with(|| self.try_event()).flatten().next().unwrap();
        self.steps.push(event);
    }

    /// `None` if the event that came up cannot happen now.
    fn try_event(&mut self) -> Option<Step> {
        let needed = self.jobs.iter().map(|(job, _)| job.min).sum::<u32>() + self.foreign_pods.len() as u32;
        let spare = MOST_NEEDED - needed;
        if self.jobs.is_empty() || self.rng.usize(..=self.jobs.len() + 1) == 0 {
            return (spare > 0 && self.jobs.len() < MOST_JOBS).then(|| self.submit(spare));
        }
        let (at, pod) = (self.rng.usize(..self.jobs.len()), self.rng.usize(..64));
        let job = self.jobs[at].0.name.clone();
        match self.rng.u8(..14) {
            0..=3 => {
                let (spec, crashes) = &mut self.jobs[at];
                // Independent trainers that fail apart may or may not share a restart.
                let with_peers = spec.runtime != "Independent" && self.rng.bool();
                // A bad node's crashes count until the job has run well elsewhere, so it needs restarts to spare.
                if self.has_bad_node && *crashes > 0 {
                    return None;
                }
                // A second error on one node would be evidence against it, and only a bad node may be blamed.
                let exit = if *crashes > 0 || self.has_bad_node { Exit::OutOfMemory } else { Exit::Error };
                *crashes += 1;
                if *crashes > spec.restart_limit {
                    self.jobs.remove(at);
                }
                Some(Step::Crash { job, pod, with_peers, exit })
            }
            4 | 5 => Some(Step::Succeed { job: self.jobs.remove(at).0.name, then_delete_pods: self.rng.bool() }),
            6 => Some(Step::Delete(self.jobs.remove(at).0.name)),
            7 => {
                self.jobs[at].1 = 0;
                Some(Step::Recreate(job))
            }
            8 => Some(Step::Evict { job, pod }),
            9 | 10 if spare > 0 && self.foreign_pods.len() < 2 => {
                let name = self.name("foreign");
                self.foreign_pods.insert(name.clone());
                Some(Step::AddForeignPod(name))
            }
            9..=11 => self.foreign_pods.pop_first().map(Step::RemoveForeignPod),
            _ => {
                self.is_node_out = !self.is_node_out;
                let node = self.rng.usize(..NODES);
                let outage = if self.rng.bool() { Step::LoseNode(node) } else { Step::Cordon(node) };
                Some(if self.is_node_out { outage } else { Step::RestoreNode })
            }
        }
    }

    fn submit(&mut self, spare: u32) -> Step {
        let job = JobSpec {
            name: self.name("job"),
            runtime: self.rng.choice(RUNTIMES).unwrap(),
            min: self.rng.u32(1..=spare.min(2)),
            max: self.rng.u32(3..=7),
            has_role: self.rng.u8(..3) == 0,
            restart_limit: if self.has_bad_node { 5 } else { self.rng.choice([0, 1, 1, 5]).unwrap() },
            autoclean: self.rng.bool(),
        };
        self.jobs.push((job.clone(), 0));
        Step::Submit(job)
    }

    fn name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}{}", self.names)
    }
}
