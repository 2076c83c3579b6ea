//! One seed's namespace and nodes, and the requests by which its story changes them.

use super::{
    objects::{Object, version},
    site::Site,
    story::{Exit, GPUS_PER_NODE, JobSpec, NODES},
};
use crate::harness::*;

/// With these not ready, 55% of the nodes and at least three are, whatever the story's own nodes do.
const EMPTY_NODES: usize = 4;

pub struct Scenery<'a> {
    site: &'a Site,
    pub namespace: String,
}

impl<'a> Scenery<'a> {
    pub fn build(site: &'a Site, namespace: String) -> Self {
        let confinement = json!({"scheduler.alpha.kubernetes.io/node-selector": format!("stage={namespace}")});
        site.request(
            "POST",
            "/api/v1/namespaces",
            &json!({"metadata": {"name": namespace, "annotations": confinement}}),
        );
        let scenery = Self { site, namespace };
        // Its controller would make it too, but takes its time after a restart of the API server.
        site.try_request("POST", &scenery.path("serviceaccounts"), &json!({"metadata": {"name": "default"}}));
        for number in 0..NODES {
            site.request("POST", "/api/v1/nodes", &node(&scenery.node(number), &scenery.namespace, GPUS_PER_NODE));
        }
        scenery
    }

    /// The empty namespace stays, because deleting one costs the control plane as much as a story does.
    pub fn strike(&self) {
        for number in 0..NODES {
            self.site.request("DELETE", &format!("/api/v1/nodes/{}", self.node(number)), &Value::Null);
        }
    }

    pub fn node(&self, number: usize) -> String {
        format!("{}-n{number}", self.namespace)
    }

    fn path(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.namespace)
    }

    fn jobs_path(&self) -> String {
        format!("/apis/bellows.dev/v1/namespaces/{}/elasticjobs", self.namespace)
    }

    fn suspect_nodes_path(&self) -> String {
        format!("/apis/bellows.dev/v1/namespaces/{}/suspectnodes", self.namespace)
    }

    /// Returns its UID.
    pub fn submit(&self, spec: &JobSpec) -> String {
        let roles = Vec::from_iter(spec.has_role.then(|| json!({"name": "store", "template": {"spec": pod_spec(0)}})));
        let job = job(&spec.name, spec.runtime, spec.min, spec.max)
            .with("spec/roles", roles)
            .with("spec/restartLimit", spec.restart_limit)
            .with("spec/autoclean", spec.autoclean);
        uid(&self.site.request("POST", &self.jobs_path(), &job))
    }

    pub fn fix_size(&self, job: &str, size: u32) {
        let patch = json!({"spec": {"trainers": {"min": size, "max": size}}});
        self.site.request("PATCH", &format!("{}/{job}", self.jobs_path()), &patch);
    }

    pub fn delete_job(&self, job: &str) {
        self.site.request("DELETE", &format!("{}/{job}", self.jobs_path()), &Value::Null);
    }

    /// Returns its UID.
    pub fn add_foreign_pod(&self, name: &str) -> String {
        let spec = pod_spec(1).with("terminationGracePeriodSeconds", 0);
        uid(&self.site.request("POST", &self.path("pods"), &json!({"metadata": {"name": name}, "spec": spec})))
    }

    pub fn delete_pod(&self, name: &str, uid: &str) {
        self.site.try_request("DELETE", &self.path(&format!("pods/{name}")), &json!({"preconditions": {"uid": uid}}));
    }

    pub fn evict(&self, pod: &Object) {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        });
        self.site.try_request("POST", &self.path(&format!("pods/{}/eviction", pod.name)), &eviction);
    }

    /// Ends a pod unless it has changed since it was seen. Returns the version at which it ended.
    pub fn exit(&self, pod: &Object, exit: Exit) -> Option<u64> {
        let (phase, container) = match exit {
            Exit::Success => ("Succeeded", terminated(0, "")),
            Exit::Error => ("Failed", terminated(1, "")),
            Exit::OutOfMemory => ("Failed", terminated(137, "").with("state/terminated/reason", "OOMKilled")),
        };
        let is_etcd = pod.as_pod().is_some_and(|pod| pod.slot.0 == "etcd");
        let container = if is_etcd { container.with("name", "etcd") } else { container };
        let patch = json!({
            "metadata": {"resourceVersion": pod.version.to_string()},
            "status": {"phase": phase, "containerStatuses": [container]},
        });
        self.site.try_request("PATCH", &self.path(&format!("pods/{}/status", pod.name)), &patch).as_ref().map(version)
    }

    /// The nodes that have a SuspectNode.
    pub fn suspect_nodes(&self) -> Vec<String> {
        let list = self.site.request("GET", &self.suspect_nodes_path(), &Value::Null);
        list["items"].as_array().unwrap().iter().map(|record| name(record).into()).collect()
    }

    /// As an administrator would after a repair.
    pub fn clear_suspicion(&self, node: &str) {
        self.site.try_request("DELETE", &format!("{}/{node}", self.suspect_nodes_path()), &Value::Null);
    }

    /// Adds nodes that have no GPUs and are not ready.
    pub fn add_empty_nodes(&self) {
        let down = json!([{"type": "Ready", "status": "Unknown", "lastTransitionTime": chrono::Utc::now()}]);
        for name in self.empty_nodes() {
            let node = node(&name, &self.namespace, 0).with("status/conditions", down.clone());
            self.site.request("POST", "/api/v1/nodes", &node.with("spec/unschedulable", true));
        }
    }

    pub fn remove_empty_nodes(&self) {
        for name in self.empty_nodes() {
            self.site.request("DELETE", &format!("/api/v1/nodes/{name}"), &Value::Null);
        }
    }

    /// They come first in a list, so a daemon that lists the nodes again still hears of them before the others.
    fn empty_nodes(&self) -> impl Iterator<Item = String> {
        (0..EMPTY_NODES).map(|number| format!("{}-empty{number}", self.namespace))
    }

    pub fn set_cordoned(&self, node: &str, is_cordoned: bool) {
        self.site.request("PATCH", &format!("/api/v1/nodes/{node}"), &json!({"spec": {"unschedulable": is_cordoned}}));
    }

    /// Does what the node lifecycle controller would. Returns the version at which the condition changed.
    pub fn set_reachable(&self, node: &str, is_reachable: bool) -> u64 {
        let status = if is_reachable { "True" } else { "Unknown" };
        let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": chrono::Utc::now()});
        let path = format!("/api/v1/nodes/{node}");
        let changed =
            self.site.request("PATCH", &format!("{path}/status"), &json!({"status": {"conditions": [ready]}}));
        let taints =
            (!is_reachable).then(|| json!([{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]));
        self.site.request("PATCH", &path, &json!({"spec": {"taints": taints}}));
        version(&changed)
    }
}
