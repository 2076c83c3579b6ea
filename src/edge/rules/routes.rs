//! Which node is to hold which objects, and with which credentials. It follows from stored statuses alone.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::json;

use super::{Observed, cycle_job::CycleJob, secrets};
use crate::{
    edge::{
        Credential, EdgeKind, EdgeObject,
        api::{FederatedStatus, Stage, State, read_cycle, read_status},
        location::is_s3,
    },
    model::fingerprint,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Never,
    /// Sedna's local controller reads a job's credential only when it first gets the job, so it alone is sent these.
    Later,
    Now,
}

#[derive(Clone)]
pub struct Parcel {
    pub object: Arc<EdgeObject>,
    pub credential: Option<Credential>,
    /// Its Secret cannot be used.
    pub lacks_credential: bool,
    pub need: Need,
    /// Changes when a node must be told, which a dataset's count, a job's message or a federated round is no reason for.
    pub revision: String,
}

/// By node.
pub fn routes(seen: Observed) -> BTreeMap<String, Vec<Parcel>> {
    let object = seen.object;
    let to_each = |nodes: Vec<String>, need| {
        let parcel = parcel(seen, object.clone().into(), need);
        nodes.into_iter().map(|node| (node, vec![parcel.clone()])).collect()
    };
    match object.key.kind {
        EdgeKind::Dataset => to_each(Vec::from_iter(object.spec["nodeName"].as_str().map(Into::into)), Need::Now),
        EdgeKind::Model => BTreeMap::new(),
        EdgeKind::Federated => {
            let status: FederatedStatus = read_status(object);
            to_each(if status.has_ended() { Vec::new() } else { Vec::from_iter(status.nodes) }, Need::Never)
        }
        _ => read_cycle(object).map_or(BTreeMap::new(), |cycle| {
            cycle_routes(&CycleJob { seen, cycle, status: read_status(object), events: Vec::new() })
        }),
    }
    .into_iter()
    .filter(|(node, _)| !node.is_empty())
    .collect()
}

fn parcel(seen: Observed, object: Arc<EdgeObject>, need: Need) -> Parcel {
    let is_in_bucket = object.spec["url"].as_str().is_none_or(is_s3);
    let secret = secrets(&object).next().filter(|_| need != Need::Never && is_in_bucket);
    let credential = secret.and_then(|name| seen.credential(name).ok().cloned());
    let lacks_credential = secret.is_some() && credential.is_none();
    let conditions = object.status.get("conditions").filter(|_| object.key.kind != EdgeKind::Federated);
    let revision = fingerprint(&json!([object.uid, object.spec, object.annotations, conditions]).to_string());
    Parcel { object, credential, lacks_credential, need, revision }
}

fn cycle_routes(job: &CycleJob) -> BTreeMap<String, Vec<Parcel>> {
    let Some((stage, state)) = job.status.state() else { return BTreeMap::new() };
    let (is_hot, at) = (job.cycle.hot_update().is_some(), |stage| job.status.nodes.get(&stage).cloned());
    let mover = match (stage, state) {
        (_, State::Waiting) => job.mover(stage).ok(),
        (Stage::Deploy, State::Running) => at(stage),
        _ => None,
    };
    let is_promoter = job.cycle.incremental.is_some() && !is_hot;
    let is_decider = (stage, state) == (Stage::Deploy, State::Waiting) && job.cycle.incremental.is_some();
    let worker = job.status.working().and_then(at);
    // The inference pod has the hot-update folder mounted, and that goes when its node loses the job.
    let roles = [
        (job.dataset_node().ok(), Need::Later),
        (worker, if stage == Stage::Eval && is_promoter { Need::Later } else { Need::Never }),
        (at(Stage::Deploy).filter(|_| is_hot), Need::Later),
        (mover.clone(), if is_decider && is_hot { Need::Never } else { Need::Now }),
    ];
    let mut needs = BTreeMap::new();
    for (node, need) in roles.into_iter().filter_map(|(node, need)| Some((node?, need))) {
        needs.entry(node).and_modify(|most: &mut Need| *most = need.max(*most)).or_insert(need);
    }
    let parcels = |(node, need): (String, Need)| {
        let (is_mover, mut object) = (mover.as_ref() == Some(&node), job.seen.object.clone());
        // As the daemon writes it, with every member. Whoever has the job acts on these two states, so others are not told.
        let mut status = job.status.clone();
        status.conditions.pop_if(|_| stage == Stage::Deploy && mover.is_some() && !is_mover);
        object.status = json!(status);
        let mut parcels = if is_mover { models_for(job, stage, need) } else { Vec::new() };
        parcels.push(parcel(job.seen, object.into(), need.min(most_need(job, stage))));
        (node, parcels)
    };
    needs.into_iter().map(parcels).collect()
}

/// The job's Secret also opens a Model that names none, which only a promotion touches.
fn most_need(job: &CycleJob, stage: Stage) -> Need {
    let mut models =
        job.seen.related.iter().filter(|each| each.key.kind == EdgeKind::Model && secrets(each).next().is_none());
    match (is_s3(&job.cycle.output_dir), models.any(|model| model.spec["url"].as_str().is_some_and(is_s3))) {
        (false, false) => Need::Never,
        (false, true) if stage != Stage::Deploy => Need::Later,
        _ => Need::Now,
    }
}

/// Only a promotion reads or writes their files.
fn models_for(job: &CycleJob, stage: Stage, need: Need) -> Vec<Parcel> {
    let Some(models) = &job.cycle.incremental else { return Vec::new() };
    let names = if stage == Stage::Train { vec![&models.initial] } else { vec![&models.served, &models.baseline] };
    let found = names.into_iter().filter_map(|name| job.seen.find(EdgeKind::Model, name));
    let need = if stage == Stage::Deploy && need == Need::Now { need } else { Need::Never };
    found.map(|model| parcel(job.seen, model.clone(), need)).collect()
}
