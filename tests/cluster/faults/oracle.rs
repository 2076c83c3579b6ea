//! What must never happen, even for a moment. It replays the witness's history against what the story did.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    objects::{Body, Job, Object, Pod},
    witness::{Change, Record},
};

/// What the story did that gives the daemon cause to act. Objects are named by UID, and times are versions.
#[derive(Default)]
pub struct Deeds {
    /// The jobs' own.
    pub crashes: Vec<(String, u64)>,
    pub bad_node_crashes: Vec<(String, u64)>,
    pub bad_node: Option<String>,
    pub deleted_pods: BTreeSet<String>,
    pub lost_nodes: Vec<(String, u64)>,
    /// The phase in which each job that was driven to its end must end.
    pub endings: BTreeMap<String, &'static str>,
    /// Kubernetes cannot make a creation conditional, so these may be unwanted when they land. They must still go.
    pub late_pods: BTreeSet<String>,
}

/// The first violation up to the version `horizon`.
pub fn judge(record: &Record, deeds: &Deeds, horizon: u64) -> Result<(), String> {
    let mut history: Vec<_> = record.history.iter().filter(|change| change.object.version <= horizon).collect();
    history.sort_by_key(|change| change.object.version);
    let mut replay = Replay { deeds, jobs: BTreeMap::new(), pods: BTreeMap::new(), unwanted: BTreeSet::new() };
    for Change { object, is_gone, stamp } in history {
        let verdict = match &object.body {
            Body::Job(job) => replay.job_changes(object, job, *is_gone),
            Body::Pod(pod) => replay.pod_changes(object, pod, *is_gone),
            Body::Service { .. } => Ok(()),
        };
        // Within a gap the order of changes is not known.
        if !record.gaps.iter().any(|gap| gap.contains(&object.version)) {
            verdict.map_err(|what| format!("{} {what}, at {} s", object.name, stamp.trim()))?;
        }
    }
    Ok(())
}

struct Replay<'a> {
    deeds: &'a Deeds,
    jobs: BTreeMap<&'a str, Life<'a>>,
    pods: BTreeMap<&'a str, &'a Pod>,
    /// Pods that some status had no place for. Their deletion may land at any later time.
    unwanted: BTreeSet<&'a str>,
}

struct Life<'a> {
    job: &'a Job,
    is_gone: bool,
    placements: usize,
    fresh_starts: usize,
    /// Its pods that the story deleted, or that were on a node that had been lost.
    disturbed: BTreeSet<&'a str>,
}

fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// Whether the status has a place for the pod, in this attempt or the next.
fn wants(job: &Job, pod: &Pod) -> bool {
    let is_outdated = job.is_group && pod.is_trainer() && (pod.attempt < job.attempt || pod.size != job.desired);
    job.placement.get(&pod.slot) == Some(&pod.node) && !job.completed.contains(&pod.slot) && !is_outdated
}

impl<'a> Replay<'a> {
    fn job_changes(&mut self, object: &'a Object, job: &'a Job, is_gone: bool) -> Result<(), String> {
        let own: Vec<_> = self.pods.iter().filter(|(_, pod)| pod.owner == object.uid).map(|(u, p)| (*u, *p)).collect();
        self.unwanted.extend(own.iter().filter(|(_, pod)| is_gone || !wants(job, pod)).map(|(uid, _)| uid));
        for (uid, pod) in own {
            self.note_disturbance(uid, pod, object.version);
        }

        let new = Life { job, is_gone, placements: 0, fresh_starts: 0, disturbed: BTreeSet::new() };
        let life = self.jobs.entry(&object.uid).or_insert(new);
        let before = std::mem::replace(&mut life.job, job);
        life.is_gone = is_gone;
        life.placements += usize::from(!before.placement.is_empty() && job.placement != before.placement);
        life.fresh_starts += usize::from(job.attempt != before.attempt);
        let so_far =
            |all: &[(String, u64)]| all.iter().filter(|(uid, at)| *uid == object.uid && *at < object.version).count();
        let on_bad_node = so_far(&self.deeds.bad_node_crashes);
        let (crashes, restarts) = (so_far(&self.deeds.crashes) + on_bad_node, job.restarts_ever());

        require(!before.has_ended || (job.has_ended && job.phase == before.phase), "had ended, and came back")?;
        require(
            !job.has_ended || self.deeds.endings.get(&object.uid) == Some(&&*job.phase),
            &format!("ended as {} without cause", job.phase),
        )?;
        require(restarts >= before.restarts_ever(), "lost restarts from its count")?;
        require(restarts as usize <= crashes, &format!("counts {restarts} restarts for {crashes} crashes"))?;
        require(job.restarts_given_back >= before.restarts_given_back, "was charged again for a bad node")?;
        require(job.restarts_given_back as usize <= on_bad_node, "was given back a restart that no node had caused")?;
        let is_bad = |node| on_bad_node > 0 && Some(node) == self.deeds.bad_node.as_ref();
        require(job.blamed_nodes.keys().all(is_bad), "blames a node that did it no harm")?;
        // A crash on a node that is already suspect is an interruption.
        require(job.interruptions as usize <= life.disturbed.len() + on_bad_node, "was interrupted without cause")?;
        require(life.fresh_starts <= life.placements + crashes + life.disturbed.len(), "started afresh without cause")
    }

    fn pod_changes(&mut self, object: &'a Object, pod: &'a Pod, is_gone: bool) -> Result<(), String> {
        let uid = &*object.uid;
        let before = if is_gone { self.pods.remove(uid) } else { self.pods.insert(uid, pod) };
        let is_disturbed = self.note_disturbance(uid, pod, object.version);
        let life = self.jobs.get(&*pod.owner);
        if life.is_some_and(|life| life.is_gone || !wants(life.job, pod)) {
            self.unwanted.insert(uid);
        }
        let Some(before) = before else { return life.map_or(Ok(()), |life| self.judge_creation(uid, pod, life)) };
        let is_deleted_now = before.grace.is_none() && (is_gone || pod.grace.is_some());
        let may_go = match life {
            // Somebody else's pod took its room, and the status says so.
            Some(life) if !before.is_bound && life.job.refusing_nodes.contains(&pod.node) => true,
            Some(_) => is_disturbed || before.has_ended() || self.unwanted.contains(uid),
            None => self.deeds.deleted_pods.contains(uid),
        };
        require(!is_deleted_now || may_go, "was deleted without cause")
    }

    fn judge_creation(&self, uid: &str, pod: &Pod, life: &Life) -> Result<(), String> {
        let is_twin = |(other_uid, other): (&&str, &&Pod)| {
            let may_run = !other.has_ended() && other.grace != Some(0) && !self.deeds.late_pods.contains(*other_uid);
            *other_uid != uid && (&other.owner, &other.slot) == (&pod.owner, &pod.slot) && may_run
        };
        if self.deeds.late_pods.contains(uid) {
            return Ok(());
        }
        require(!self.pods.iter().any(is_twin), "is a duplicate")?;
        require(!life.job.has_ended, "was made for a job that had ended")?;
        require(!life.job.completed.contains(&pod.slot), "was made for work that had finished")?;
        require(wants(life.job, pod), "was made though its job's status has no place for it")
    }

    /// A daemon whose watch lags may act on a node's loss after the node is back.
    fn note_disturbance(&mut self, uid: &'a str, pod: &Pod, now: u64) -> bool {
        let is_disturbed = self.deeds.deleted_pods.contains(uid)
            || self.deeds.lost_nodes.iter().any(|(node, at)| *node == pod.node && *at < now);
        if let Some(life) = self.jobs.get_mut(&*pod.owner).filter(|_| is_disturbed) {
            life.disturbed.insert(uid);
        }
        is_disturbed
    }
}
