//! Which node is to hold which objects, and with which credentials. It follows from stored statuses alone.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::json;

use super::{EdgeSnapshot, cycle_job::CycleJob, secrets};
use crate::{
    edge::{
        Credential, EdgeKind, EdgeObject,
        api::{FederatedStatus, Stage, State, read_cycle, read_status},
        location::is_s3,
    },
    model::fingerprint,
};

/// When a node will use an object's credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CredentialUse {
    Never,
    /// Sedna's local controller reads a job's credential only when it first gets the job, so it alone is sent these.
    Later,
    Now,
}

#[derive(Clone)]
pub struct RoutedObject {
    pub object: Arc<EdgeObject>,
    pub credential: Option<Credential>,
    /// Its Secret cannot be used.
    pub lacks_credential: bool,
    pub credential_use: CredentialUse,
    /// Changes when a node must be told, which a dataset's count, a job's message or a federated round is no reason for.
    pub revision: String,
}

/// By node.
pub fn routes(seen: EdgeSnapshot) -> BTreeMap<String, Vec<RoutedObject>> {
    let object = seen.object;
    let to_each = |nodes: Vec<String>, credential_use| {
        let routed = routed(seen, object.clone().into(), credential_use);
        nodes.into_iter().map(|node| (node, vec![routed.clone()])).collect()
    };
    match object.key.kind {
        EdgeKind::Dataset => to_each(vec![object.spec["nodeName"].as_str().unwrap_or("").into()], CredentialUse::Now),
        EdgeKind::Model => BTreeMap::new(),
        EdgeKind::Federated => {
            let status: FederatedStatus = read_status(object);
            to_each(if status.has_ended() { Vec::new() } else { Vec::from_iter(status.nodes) }, CredentialUse::Never)
        }
        EdgeKind::Incremental | EdgeKind::Lifelong => read_cycle(object).map_or(BTreeMap::new(), |cycle| {
            cycle_routes(&CycleJob { seen, cycle, status: read_status(object), events: Vec::new() })
        }),
    }
    .into_iter()
    .filter(|(node, _)| !node.is_empty())
    .collect()
}

fn routed(seen: EdgeSnapshot, object: Arc<EdgeObject>, credential_use: CredentialUse) -> RoutedObject {
    let is_in_bucket = object.spec["url"].as_str().is_none_or(is_s3);
    let secret = secrets(&object).next().filter(|_| credential_use != CredentialUse::Never && is_in_bucket);
    let credential = secret.and_then(|name| seen.credential(name).ok().cloned());
    let lacks_credential = secret.is_some() && credential.is_none();
    let conditions = object.status.get("conditions").filter(|_| object.key.kind != EdgeKind::Federated);
    let revision = fingerprint(&json!([object.uid, object.spec, object.annotations, conditions]).to_string());
    RoutedObject { object, credential, lacks_credential, credential_use, revision }
}

fn cycle_routes(job: &CycleJob) -> BTreeMap<String, Vec<RoutedObject>> {
    let Some((stage, state)) = job.status.state() else { return BTreeMap::new() };
    let (is_hot, at) = (job.cycle.hot_update().is_some(), |stage| job.status.nodes.get(&stage).cloned());
    // A node writes to `outputDir` before it reports, so none may learn that its turn has come.
    let is_held = state == State::Waiting && job.output_conflict().is_some();
    if is_held && job.status.conditions.len() == 1 {
        return BTreeMap::new();
    }
    let next_node = match (stage, state) {
        _ if is_held => None,
        (_, State::Waiting) => job.next_node(stage).ok(),
        (Stage::Deploy, State::Running) => at(stage),
        _ => None,
    };
    let is_promoter = job.cycle.incremental.is_some() && !is_hot;
    let is_decider = (stage, state) == (Stage::Deploy, State::Waiting) && job.cycle.incremental.is_some();
    let worker = job.status.working().and_then(at);
    // The inference pod has the hot-update folder mounted, and that goes when its node loses the job.
    let roles = [
        (job.dataset_node().ok(), CredentialUse::Later),
        (worker, if stage == Stage::Eval && is_promoter { CredentialUse::Later } else { CredentialUse::Never }),
        (at(Stage::Deploy).filter(|_| is_hot), CredentialUse::Later),
        (next_node.clone(), if is_decider && is_hot { CredentialUse::Never } else { CredentialUse::Now }),
    ];
    let mut uses = BTreeMap::new();
    for (node, credential_use) in roles.into_iter().filter_map(|(node, credential_use)| Some((node?, credential_use))) {
        let soonest = uses.entry(node).or_insert(credential_use);
        *soonest = credential_use.max(*soonest);
    }
    let objects = |(node, credential_use): (String, CredentialUse)| {
        let (is_next, mut object) = (next_node.as_ref() == Some(&node), job.seen.object.clone());
        // As the daemon writes it, with every member. Whoever has the job acts on these two states, so others are not told.
        let mut status = job.status.clone();
        status.conditions.pop_if(|_| is_held || (stage == Stage::Deploy && next_node.is_some() && !is_next));
        object.status = json!(status);
        let mut objects = if is_next { models_for(job, stage, credential_use) } else { Vec::new() };
        objects.push(routed(job.seen, object.into(), credential_use.min(job_credential_use(job, stage))));
        (node, objects)
    };
    uses.into_iter().map(objects).collect()
}

/// The job's Secret also opens a Model that names none, which only a promotion touches.
fn job_credential_use(job: &CycleJob, stage: Stage) -> CredentialUse {
    let mut models =
        job.seen.related.iter().filter(|each| each.key.kind == EdgeKind::Model && secrets(each).next().is_none());
    match (is_s3(&job.cycle.output_dir), models.any(|model| model.spec["url"].as_str().is_some_and(is_s3))) {
        (false, false) => CredentialUse::Never,
        (false, true) if stage != Stage::Deploy => CredentialUse::Later,
        _ => CredentialUse::Now,
    }
}

/// Only a promotion reads or writes their files.
fn models_for(job: &CycleJob, stage: Stage, credential_use: CredentialUse) -> Vec<RoutedObject> {
    let Some(models) = &job.cycle.incremental else { return Vec::new() };
    let names = if stage == Stage::Train { vec![&models.initial] } else { vec![&models.served, &models.baseline] };
    let found = names.into_iter().filter_map(|name| job.seen.find(EdgeKind::Model, name));
    let is_promoting = stage == Stage::Deploy && credential_use == CredentialUse::Now;
    let credential_use = if is_promoting { CredentialUse::Now } else { CredentialUse::Never };
    found.map(|model| routed(job.seen, model.clone(), credential_use)).collect()
}
