//! The daemon's end of the nodes' connections: what each node is to hold, and what they have reported.
//!
//! Nothing is queued for a node. Its connection is woken, and sends the difference between what it should hold and what it
//! was sent. A report stays in its object's inbox until its effect is stored, and is acknowledged only then.

mod connection;

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use chrono::Utc;
pub use connection::{Auth, serve};
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio::{
    sync::{Notify, mpsc::OwnedPermit},
    time::Instant,
};

use super::{
    EdgeKey, EdgeKind,
    rules::{CredentialUse, PendingReport, ReportOutcome, RoutedObject},
    socket::PING_EVERY,
    wire::{Message, Operation, write_object},
};
use crate::model::Time;

pub struct Hub {
    nodes: Mutex<Nodes>,
    inboxes: Mutex<HashMap<EdgeKey, Vec<(PendingReport, PendingAck)>>>,
    on_report: Box<dyn Fn(&EdgeKey) + Send + Sync>,
    metrics: HubMetrics,
}

/// A place among the reports that a connection may have under way, and the id to acknowledge.
type PendingAck = (OwnedPermit<Option<u64>>, Option<u64>);

#[derive(Default)]
struct Nodes {
    by_name: HashMap<String, Node>,
    /// The nodes that each object's routes name.
    by_source: HashMap<EdgeKey, Vec<String>>,
}

#[derive(Default)]
struct Node {
    /// By the object whose routes they are.
    wanted: BTreeMap<EdgeKey, Vec<RoutedObject>>,
    /// It outlasts a connection, so that a stock node is told of what was deleted while it was away.
    sent: BTreeMap<EdgeKey, RoutedObject>,
    session: Option<Arc<Session>>,
}

struct Session {
    node: String,
    since: Time,
    heard: Mutex<Instant>,
    is_bellows: bool,
    changed: Notify,
    replaced: Notify,
}

impl Hub {
    pub fn new(metrics: HubMetrics, on_report: impl Fn(&EdgeKey) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { nodes: Mutex::default(), inboxes: Mutex::default(), on_report: Box::new(on_report), metrics })
    }

    /// Replaces the routes of `source`.
    pub fn publish(&self, source: &EdgeKey, mut routes: BTreeMap<String, Vec<RoutedObject>>) {
        let nodes = &mut *self.nodes.lock();
        let mut names = nodes.by_source.remove(source).unwrap_or_default();
        names.retain(|name| !routes.contains_key(name));
        names.extend(routes.keys().cloned());
        nodes.by_source.extend((!routes.is_empty()).then(|| (source.clone(), routes.keys().cloned().collect())));
        for name in names {
            let node = nodes.by_name.entry(name.clone()).or_default();
            match routes.remove(&name) {
                Some(objects) => node.wanted.insert(source.clone(), objects),
                None => node.wanted.remove(source),
            };
            node.session.iter().for_each(|session| session.changed.notify_one());
            nodes.forget_if_idle(&name);
        }
    }

    /// A node that has missed a ping is not counted on, though its connection is kept a while longer.
    pub fn connected_since(&self, node: &str) -> Option<Time> {
        let session = self.nodes.lock().by_name.get(node)?.session.clone()?;
        (session.heard.lock().elapsed() < PING_EVERY * 4 / 3).then_some(session.since)
    }

    pub fn pending_reports(&self, key: &EdgeKey) -> Vec<PendingReport> {
        self.inboxes.lock().get(key).into_iter().flatten().map(|(pending, _)| pending.clone()).collect()
    }

    /// For what [`Hub::pending_reports`] returned, once the outcomes' effects are stored.
    pub fn acknowledge(&self, key: &EdgeKey, outcomes: &[ReportOutcome]) {
        let mut inboxes = self.inboxes.lock();
        let (mut left, mut outcomes) = (Vec::new(), outcomes.iter());
        for (pending, (permit, id)) in inboxes.remove(key).unwrap_or_default() {
            let result = match outcomes.next() {
                None | Some(ReportOutcome::Early) => {
                    left.push((pending, (permit, id)));
                    continue;
                }
                Some(ReportOutcome::Taken) => "taken",
                Some(ReportOutcome::Stale) => "stale",
                Some(ReportOutcome::Refused(why)) => {
                    tracing::warn!(object = %key, node = pending.node, why, "refused a report");
                    "refused"
                }
            };
            self.metrics.reports.get_or_create(&[("result", result)]).inc();
            permit.send(id);
        }
        inboxes.extend((!left.is_empty()).then(|| (key.clone(), left)));
    }

    fn receive(&self, key: &EdgeKey, pending: PendingReport, ack: PendingAck) {
        self.inboxes.lock().entry(key.clone()).or_default().push((pending, ack));
        (self.on_report)(key);
    }

    fn join(&self, node: &str, is_bellows: bool) -> Arc<Session> {
        let (changed, replaced) = Default::default();
        let session = Arc::new(Session {
            node: node.into(),
            since: Utc::now(),
            heard: Instant::now().into(),
            is_bellows,
            changed,
            replaced,
        });
        match self.nodes.lock().by_name.entry(node.into()).or_default().session.replace(session.clone()) {
            Some(older) => older.replaced.notify_one(),
            None => _ = self.metrics.agents.inc(),
        }
        session
    }

    fn leave(&self, session: &Arc<Session>) {
        let mut nodes = self.nodes.lock();
        if let Some(node) = nodes.by_name.get_mut(&session.node)
            && node.session.take_if(|current| Arc::ptr_eq(current, session)).is_some()
        {
            self.metrics.agents.dec();
            nodes.forget_if_idle(&session.node);
        }
    }

    /// What the node has yet to be told, which on a new connection is everything.
    fn updates(&self, session: &Arc<Session>, is_new: bool) -> Vec<Message> {
        let mut nodes = self.nodes.lock();
        let is_current = |node: &&mut Node| node.session.as_ref().is_some_and(|current| Arc::ptr_eq(current, session));
        let Some(node) = nodes.by_name.get_mut(&session.node).filter(is_current) else { return Vec::new() };
        let mut wanted: BTreeMap<EdgeKey, RoutedObject> = BTreeMap::new();
        // Sedna's local controller would never read a credential that came after its object.
        let can_go = |routed: &&RoutedObject| {
            session.is_bellows || !routed.lacks_credential || node.sent.contains_key(&routed.object.key)
        };
        for routed in node.wanted.values().flatten().filter(can_go) {
            if wanted.get(&routed.object.key).is_none_or(|other| other.credential_use < routed.credential_use) {
                let is_due = routed.credential_use == CredentialUse::Now || !session.is_bellows;
                let credential = routed.credential.clone().filter(|_| is_due);
                wanted.insert(routed.object.key.clone(), RoutedObject { credential, ..routed.clone() });
            }
        }
        let mut messages = Vec::new();
        for (key, old) in node.sent.iter().rev() {
            if wanted.get(key).is_none_or(|new| new.object.uid != old.object.uid) {
                messages.push(Message::new(Operation::Delete, key, &write_object(&old.object, None)));
            }
        }
        for (key, new) in &wanted {
            let is_outdated = |old: &RoutedObject| (&old.revision, &old.credential) != (&new.revision, &new.credential);
            if is_new || node.sent.get(key).is_none_or(is_outdated) {
                let object = write_object(&new.object, new.credential.as_ref());
                messages.push(Message::new(Operation::Insert, key, &object));
            }
        }
        // Until the job's new state has come, the node may still want them.
        messages.sort_by_key(|each| {
            each.operation == Operation::Delete
                && each.key.as_ref().is_some_and(|key| key.kind == EdgeKind::Model && !wanted.contains_key(key))
        });
        if is_new && session.is_bellows {
            messages.push(Message { operation: Operation::Synced, ..Message::default() });
        }
        node.sent = wanted;
        messages
    }
}

impl Nodes {
    fn forget_if_idle(&mut self, name: &str) {
        let is_idle = |node: &Node| node.wanted.is_empty() && node.sent.is_empty() && node.session.is_none();
        if self.by_name.get(name).is_some_and(is_idle) {
            self.by_name.remove(name);
        }
    }
}

#[derive(Clone, Default)]
pub struct HubMetrics {
    reports: Family<[(&'static str, &'static str); 1], Counter>,
    agents: Gauge,
}

impl HubMetrics {
    pub fn register(&self, registry: &mut Registry) {
        registry.register("edge_reports", "Reports from nodes, by what became of them", self.reports.clone());
        registry.register("edge_agents", "Nodes that are connected to the hub", self.agents.clone());
    }
}
