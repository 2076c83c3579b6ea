//! What the oracles know of an object. It is read here afresh, so that they share no mistake with the daemon.

use std::collections::{BTreeMap, BTreeSet};

use crate::harness::*;

/// A role and an index.
pub type Slot = (String, u32);

#[derive(Clone, Debug)]
pub struct Object {
    pub name: String,
    pub uid: String,
    /// All kinds are stored in one etcd, so versions put all changes in one order.
    pub version: u64,
    pub body: Body,
}

#[derive(Clone, Debug)]
pub enum Body {
    Job(Job),
    Pod(Pod),
    Service { owner: String },
}

#[derive(Clone, Debug)]
pub struct Job {
    pub is_group: bool,
    /// The status describes the latest spec.
    pub is_observed: bool,
    pub phase: String,
    pub has_ended: bool,
    pub is_restarting: bool,
    /// The nodes where the scheduler has refused one of its pods.
    pub refusing_nodes: Vec<String>,
    pub desired: u32,
    pub running: u32,
    pub restarts: u32,
    pub restarts_given_back: u32,
    /// The nodes that it keeps off because of its crashes, and whether each one's SuspectNode has its evidence.
    pub blamed_nodes: BTreeMap<String, bool>,
    pub interruptions: u32,
    pub attempt: u32,
    pub last_resize: String,
    pub placement: BTreeMap<Slot, String>,
    pub completed: BTreeSet<Slot>,
    pub message: String,
}

#[derive(Clone, Debug)]
pub struct Pod {
    /// Empty for a foreign pod.
    pub owner: String,
    pub slot: Slot,
    pub attempt: u32,
    pub size: u32,
    /// Where it is bound, or else pinned.
    pub node: String,
    pub is_bound: bool,
    pub phase: String,
    /// Its grace period, once it has been deleted.
    pub grace: Option<u64>,
    pub is_held: bool,
}

impl Job {
    /// With those that it has been given back since.
    pub fn restarts_ever(&self) -> u32 {
        self.restarts + self.restarts_given_back
    }
}

impl Pod {
    pub fn is_trainer(&self) -> bool {
        self.slot.0 == "trainer"
    }

    pub fn is_running(&self) -> bool {
        self.phase == "Running" && self.grace.is_none()
    }

    pub fn has_ended(&self) -> bool {
        self.phase == "Succeeded" || self.phase == "Failed"
    }
}

pub fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap()
}

impl Object {
    pub fn read(plural: &str, object: &Value) -> Self {
        let owner = text(&object["metadata"]["ownerReferences"][0]["uid"]).into();
        let body = match plural {
            "pods" => Body::Pod(pod(object, owner)),
            "services" => Body::Service { owner },
            _ => Body::Job(job(object)),
        };
        Self { name: name(object).into(), uid: uid(object), version: version(object), body }
    }

    pub fn as_job(&self) -> Option<&Job> {
        if let Body::Job(job) = &self.body { Some(job) } else { None }
    }

    pub fn as_pod(&self) -> Option<&Pod> {
        if let Body::Pod(pod) = &self.body { Some(pod) } else { None }
    }
}

fn pod(object: &Value, owner: String) -> Pod {
    let (metadata, bound) = (&object["metadata"], node_of(object));
    let mark = |group: &str, name: &str| text(&metadata[group][format!("bellows.dev/{name}")]);
    let number = |group, name| mark(group, name).parse().unwrap_or(0);
    let grace = metadata["deletionGracePeriodSeconds"].as_u64().unwrap_or(0);
    Pod {
        owner,
        slot: (mark("labels", "role").into(), number("labels", "index")),
        attempt: number("annotations", "attempt"),
        size: number("annotations", "size"),
        is_bound: !bound.is_empty(),
        node: if bound.is_empty() { mark("annotations", "pin").into() } else { bound },
        phase: text(&object["status"]["phase"]).into(),
        grace: metadata["deletionTimestamp"].is_string().then_some(grace),
        is_held: metadata["finalizers"][0].is_string(),
    }
}

fn job(object: &Value) -> Job {
    let status = &object["status"];
    let number = |value: &Value| value.as_u64().unwrap_or(0) as u32;
    let mut placement = BTreeMap::new();
    for (role, nodes) in fields(&status["placement"]) {
        for (node, indexes) in fields(nodes) {
            placement.extend(slots(role, indexes).map(|slot| (slot, node.clone())));
        }
    }
    let resizes = status["resizes"].as_array();
    let avoided = status["nodeHistory"]["avoided"].as_array().into_iter().flatten();
    Job {
        is_group: object["spec"]["runtime"] != "Independent",
        is_observed: status["observedGeneration"] == object["metadata"]["generation"],
        phase: text(&status["phase"]).into(),
        has_ended: status["completionTime"].is_string(),
        is_restarting: status["restart"].is_object(),
        refusing_nodes: match &status["setback"] {
            setback if setback["reason"] == "Unschedulable" => {
                serde_json::from_value(setback["avoidNodes"].clone()).unwrap_or_default()
            }
            _ => Vec::new(),
        },
        desired: number(&status["trainers"]["desired"]),
        running: number(&status["trainers"]["running"]),
        restarts: number(&status["restarts"]),
        restarts_given_back: number(&status["nodeHistory"]["restartsGivenBack"]),
        blamed_nodes: avoided.map(|each| (text(&each["node"]).into(), each["reported"] == true)).collect(),
        interruptions: number(&status["interruptions"]),
        attempt: number(&status["attempt"]),
        last_resize: resizes.and_then(|all| all.last()).map_or("", |resize| text(&resize["time"])).into(),
        placement,
        completed: fields(&status["completed"]).flat_map(|(role, indexes)| slots(role, indexes)).collect(),
        message: text(&status["message"]).into(),
    }
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// From indexes such as `0-2,5`.
fn slots(role: &str, indexes: &Value) -> impl Iterator<Item = Slot> {
    let ranges = text(indexes).split(',').map(|range| range.split_once('-').unwrap_or((range, range)));
    ranges.flat_map(|(first, last)| first.parse().unwrap()..=last.parse().unwrap()).map(|index| (role.into(), index))
}
