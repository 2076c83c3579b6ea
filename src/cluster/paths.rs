//! Where the API server keeps each kind of object.

use kube::core::{ApiResource, GroupVersionKind};

use crate::model::{JobKey, Pod, Resource};

pub const PODS: Resource = Resource::new("v1", "Pod", "pods");
pub const SERVICES: Resource = Resource::new("v1", "Service", "services");
pub const CONFIG_MAPS: Resource = Resource::new("v1", "ConfigMap", "configmaps");
pub const SECRETS: Resource = Resource::new("v1", "Secret", "secrets");
pub const CLAIMS: Resource = Resource::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub const EVENTS: Resource = Resource::new("v1", "Event", "events");
pub const NETWORK_POLICIES: Resource = Resource::new("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies");

/// In one namespace, or in all.
pub fn collection<'a>(resource: &Resource, namespace: impl Into<Option<&'a str>>) -> String {
    let root = if resource.group().is_empty() { "api" } else { "apis" };
    let within = namespace.into().map(|namespace| format!("namespaces/{namespace}/")).unwrap_or_default();
    format!("/{root}/{}/{within}{}", resource.api_version, resource.plural)
}

pub fn object(resource: &Resource, namespace: &str, name: &str) -> String {
    format!("{}/{name}", collection(resource, namespace))
}

pub fn pod(pod: &Pod) -> String {
    object(&PODS, &pod.namespace, &pod.name)
}

pub fn job(job: &JobKey) -> String {
    object(&job.kind, &job.namespace, &job.name)
}

/// For `kube`'s watcher.
pub(super) fn api<K>(client: kube::Client, resource: &Resource, namespace: Option<&str>) -> kube::Api<K>
where
    K: kube::Resource<DynamicType = ApiResource, Scope = kube::core::DynamicResourceScope>,
{
    let version = resource.api_version.rsplit('/').next().unwrap_or_default();
    let resource = ApiResource::from_gvk_with_plural(
        &GroupVersionKind::gvk(resource.group(), version, resource.kind),
        resource.plural,
    );
    match namespace {
        Some(namespace) => kube::Api::namespaced_with(client, namespace, &resource),
        None => kube::Api::all_with(client, &resource),
    }
}
