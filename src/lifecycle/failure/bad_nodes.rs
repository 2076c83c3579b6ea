//! Finds out whether a job's crashes were a node's fault, by moving the job and seeing whether it then runs well.
//!
//! Every crash counts at first. Restarts are given back only for a long run elsewhere, which a broken job never has.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use crate::lifecycle::{ActiveJob, Observed, exit, is_running, membership, running_since};
use crate::model::{AvoidedNode, JobKey, NodeCrash, NodeHistory, NodeName, Pod, Time, TimeExt};
use crate::suspects::{FIRST_WAIT, Suspects};

/// A job has run well once it has run this many times as long as it took to crash, and for at least this long.
const PROOF: (u32, Duration) = (4, Duration::from_secs(30));
/// It need run no longer than this if something else points at the node too.
const CORROBORATED_PROOF: Duration = Duration::from_secs(600);
/// A script can print a hardware error, or crash ever later. This bounds what it gains by that.
const MOST_GIVEN_BACK: u32 = 32;
const MOST_KEPT: usize = 16;
const REMEMBERED: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Training {
    GoesOn,
    HasSucceeded,
}

/// Where the job has run well since it last crashed on a node.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RanWell {
    There,
    Elsewhere,
}

pub fn record_crash(history: &mut NodeHistory, crash: NodeCrash) {
    history.crashes.push(crash);
    history.crashes.drain(..history.crashes.len().saturating_sub(MOST_KEPT));
}

/// Another program's crashes say nothing by comparison.
pub fn forget_unconfirmed(history: &mut NodeHistory) {
    history.crashes.clear();
    history.avoided.retain(|avoided| avoided.confirmed);
}

/// The job's node history after what its pods have shown, and how many restarts it gets back for that.
pub fn review(job: &ActiveJob, training: Training) -> (NodeHistory, u32) {
    let (observed, mut history) = (job.observed, job.history.node_history.clone());
    let (now, namespace) = (observed.now, &observed.job.key.namespace);
    history.crashes.retain(|crash| now.since(crash.time) < REMEMBERED);
    let nodes: BTreeSet<String> = history.crashes.iter().flat_map(|crash| crash.nodes.clone()).collect();

    // 1. A crash on a node that then proved good was the job's own, and so the ones before it probably were too.
    for node in &nodes {
        if ran_well(job, &history.crashes, node, training) == Some(RanWell::There) {
            let first = crashes_on(&history.crashes, node).map(|crash| crash.time).min();
            history.crashes.iter_mut().for_each(|crash| crash.nodes.retain(|other| other != node));
            history.crashes.retain(|crash| !crash.nodes.is_empty() && Some(crash.time) >= first);
        }
    }

    // 2. Keep off each node that the rest point at, and confirm that once the job has run well elsewhere.
    let mut confirmed = Vec::new();
    for node in &nodes {
        let there = || crashes_on(&history.crashes, node);
        let Some(last) = there().next_back() else { continue };
        let hardware_error = there().find_map(|crash| crash.hardware_error.clone());
        let is_avoided = there().count() > 1
            || hardware_error.is_some()
            || observed.suspects.is_distrusted(node, namespace)
            || history.avoided.iter().any(|avoided| avoided.node == *node);
        if !is_avoided {
            continue;
        }
        let is_confirmed = ran_well(job, &history.crashes, node, training) == Some(RanWell::Elsewhere);
        let wait_from = if is_confirmed { now } else { last.time.plus(proof(job, &history.crashes, node)) };
        let new = AvoidedNode {
            node: node.clone(),
            crashes: there().count() as u32,
            last_crash: last.time,
            hardware_error,
            until: wait_from.plus(FIRST_WAIT),
            ambiguous: there().all(|crash| crash.nodes.len() > 1),
            confirmed: is_confirmed,
            reported: false,
        };
        match history.avoided.iter_mut().find(|avoided| avoided.node == *node) {
            Some(known) => *known = new,
            None => history.avoided.push(new),
        }
        confirmed.extend(is_confirmed.then_some(node));
    }

    // 3. Give back what the confirmed nodes cost.
    let settled = history.crashes.extract_if(.., |crash| crash.nodes.iter().any(|node| confirmed.contains(&node)));
    let allowed = MOST_GIVEN_BACK.saturating_sub(history.restarts_given_back).min(job.history.restarts);
    let given_back = (settled.count() as u32).min(allowed);
    history.restarts_given_back += given_back;
    history.avoided.retain(|avoided| match avoided.confirmed {
        true => now < avoided.until,
        false => crashes_on(&history.crashes, &avoided.node).next().is_some(),
    });
    (history, given_back)
}

/// Notes which evidence the nodes' records have taken in. It is never offered again, so deleting a record clears the node.
pub fn note_reported(observed: &Observed, history: &mut NodeHistory) {
    history.avoided.retain_mut(|avoided| {
        let namespace = &observed.job.key.namespace;
        let is_recorded = observed.suspects.has_recorded(&avoided.node, namespace, avoided.last_crash);
        avoided.reported |= avoided.confirmed && is_recorded;
        is_recorded || !avoided.reported
    });
}

/// The nodes that the job should keep off, the best founded first.
pub fn suspect_nodes(suspects: &Suspects, job: &JobKey, history: &NodeHistory, now: Time) -> Vec<NodeName> {
    let mut own: Vec<_> = history.avoided.iter().filter(|avoided| now < avoided.until).collect();
    own.sort_by_key(|avoided| std::cmp::Reverse((avoided.confirmed, avoided.crashes, avoided.last_crash)));
    let of_cluster = suspects.avoided(&job.namespace).cloned();
    of_cluster.chain(own.into_iter().map(|avoided| avoided.node.as_str().into())).collect()
}

fn crashes_on<'a>(crashes: &'a [NodeCrash], node: &'a str) -> impl DoubleEndedIterator<Item = &'a NodeCrash> {
    crashes.iter().filter(move |crash| crash.nodes.iter().any(|each| each == node))
}

/// How long the job must run to have outlasted its crashes, from the first on this node onwards.
fn proof(job: &ActiveJob, crashes: &[NodeCrash], node: &str) -> Duration {
    let since_first = crashes.iter().skip_while(|crash| crash.nodes.iter().all(|each| each != node));
    let longest = Duration::from_secs(since_first.map(|crash| crash.ran_seconds).max().unwrap_or(0).into());
    let is_corroborated = crashes_on(crashes, node).any(|crash| crash.hardware_error.is_some())
        || job.observed.suspects.get(node).is_some_and(|suspect| suspect.condition.is_some());
    (longest * PROOF.0).clamp(PROOF.1, if is_corroborated { CORROBORATED_PROOF } else { Duration::MAX })
}

fn ran_well(job: &ActiveJob, crashes: &[NodeCrash], node: &str, training: Training) -> Option<RanWell> {
    let (observed, last_there) = (job.observed, crashes_on(crashes, node).next_back()?.time);
    if training == Training::GoesOn {
        let since = all_running_since(job)?.max(crashes.last()?.time);
        if observed.now.since(since) < proof(job, crashes, node) {
            return None;
        }
    }
    let is_well = |pod: &&Arc<Pod>| {
        let has_finished = exit(pod).is_some_and(|exit| exit.code == Some(0)) && membership(pod).disruption.is_none();
        is_running(pod) || has_finished
    };
    let (there, elsewhere): (Vec<_>, Vec<_>) =
        observed.pods.iter().filter(is_well).partition(|pod| pod.node.as_deref() == Some(node));
    // An Independent trainer that was there all along may have a sound GPU beside the broken one.
    let started = |pod: &Pod| running_since(pod).or(exit(pod).and_then(|exit| exit.started)).unwrap_or(pod.created);
    match there.iter().any(|pod| started(pod) >= last_there) {
        true => Some(RanWell::There),
        false => elsewhere.iter().any(|pod| membership(pod).slot.is_trainer()).then_some(RanWell::Elsewhere),
    }
}

/// When the last of the job's pods started, if none is missing.
fn all_running_since(job: &ActiveJob) -> Option<Time> {
    let unfinished = job.state.placement.keys().filter(|slot| !job.history.completed.contains(slot));
    let starts = unfinished.map(|slot| running_since(job.pods.current.get(slot)?));
    starts.collect::<Option<Vec<_>>>()?.into_iter().max().filter(|_| job.state.restart.is_none())
}
