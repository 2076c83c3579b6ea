//! The names, labels and variables that a converted job's pods keep. Each kind lists its own in a [`Convention`].

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    kinds::elastic::spec::{ConvertedFrom, ReplicaType},
    model::{PodConvention, Slot, TRAINER, is_dns_label},
};

pub type Entries = Vec<(String, String)>;

pub fn entries<const N: usize>(pairs: [(&str, String); N]) -> Entries {
    pairs.map(|(key, value)| (key.into(), value)).into()
}

pub trait Convention: Sync + std::fmt::Debug {
    /// The value of `spec.convertedFrom.kind`.
    fn kind(&self) -> &'static str;

    fn dns(&self) -> Dns;

    /// It is the pod's host name too.
    fn pod_name(&self, pod: &OldPod) -> String {
        format!("{}-{}-{}", pod.job.name, pod.replica_type.name, pod.index)
    }

    fn labels(&self, pod: &OldPod) -> Entries;

    fn annotations(&self, _pod: &OldPod, _trainers: u32) -> Entries {
        Vec::new()
    }

    fn variables(&self, _pod: &OldPod, _trainers: u32) -> Entries {
        Vec::new()
    }
}

/// How the old controller made its pods' names resolve.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dns {
    ServicePerPod,
    /// One headless Service, which has the job's name unless the job chose a subdomain.
    ServiceOfJob,
    /// Only through a subdomain that the job chose.
    Subdomain,
}

/// A pod as the old controller knew it.
pub struct OldPod<'a> {
    pub job: &'a OldJob,
    pub replica_type: &'a ReplicaType,
    /// Within its replica type.
    pub index: u32,
}

#[derive(Debug)]
pub struct OldJob {
    convention: &'static dyn Convention,
    pub namespace: String,
    pub name: String,
    pub from: ConvertedFrom,
    /// The ports of the first rank's main container.
    ports: Value,
}

impl PartialEq for OldJob {
    fn eq(&self, other: &Self) -> bool {
        (&self.namespace, &self.name, &self.from, &self.ports)
            == (&other.namespace, &other.name, &other.from, &other.ports)
    }
}

impl OldJob {
    /// `None` unless the ElasticJob with this spec was converted from the convention's kind.
    pub fn read(
        convention: &'static dyn Convention,
        namespace: &str,
        name: &str,
        spec: &Value,
    ) -> Option<Arc<dyn PodConvention>> {
        let written = spec.get("convertedFrom").filter(|from| from["kind"] == convention.kind())?;
        let from = ConvertedFrom::deserialize(written).ok()?;
        let first = spec["roles"].get(0).unwrap_or(&spec["trainers"]);
        let ports = first["template"]["spec"]["containers"][0]["ports"].clone();
        let name = from.name.clone().unwrap_or(name.into());
        Some(Arc::new(Self { convention, namespace: namespace.into(), name, from, ports }))
    }

    pub fn port(&self, name: &str) -> Option<u64> {
        self.ports.as_array()?.iter().find(|port| port["name"] == name)?["containerPort"].as_u64()
    }

    /// How many pods a replica type has in a job of this many trainers.
    pub fn replicas(&self, replica_type: &ReplicaType, trainers: u32) -> u32 {
        let taken = self.types_of(TRAINER).filter_map(|other| other.replicas).fold(0, u32::saturating_add);
        replica_type.replicas.unwrap_or(trainers.saturating_sub(taken))
    }

    pub fn pod_name(&self, replica_type: &ReplicaType, index: u32) -> String {
        self.convention.pod_name(&OldPod { job: self, replica_type, index })
    }

    fn types_of(&self, role: &str) -> impl Iterator<Item = &ReplicaType> {
        self.from.replica_types.iter().filter(move |each| each.role.as_deref().unwrap_or(TRAINER) == role)
    }

    fn pod(&self, slot: &Slot) -> Option<OldPod<'_>> {
        let mut index = slot.index;
        for replica_type in self.types_of(&slot.role) {
            match replica_type.replicas.and_then(|replicas| index.checked_sub(replicas)) {
                Some(later) => index = later,
                None => return Some(OldPod { job: self, replica_type, index }),
            }
        }
        None
    }
}

/// A name that the old controller could not have used either gives way to Bellows's own.
impl PodConvention for OldJob {
    fn pod_name(&self, slot: &Slot) -> Option<String> {
        Some(self.convention.pod_name(&self.pod(slot)?)).filter(|name| is_dns_label(name))
    }

    fn service_name(&self) -> Option<String> {
        let usual = (self.convention.dns() == Dns::ServiceOfJob).then(|| self.name.clone());
        self.from.subdomain.clone().or(usual).filter(|name| can_name_service(name))
    }

    fn has_pod_services(&self) -> bool {
        self.convention.dns() == Dns::ServicePerPod && can_name_service(&self.name)
    }

    fn has_own_ranks(&self) -> bool {
        self.from.own_ranks
    }

    fn variables(&self, slot: &Slot, size: u32) -> Entries {
        self.pod(slot).map(|pod| self.convention.variables(&pod, size)).unwrap_or_default()
    }

    fn labels(&self, slot: &Slot) -> Entries {
        self.pod(slot).map(|pod| self.convention.labels(&pod)).unwrap_or_default()
    }

    fn annotations(&self, slot: &Slot, size: u32) -> Entries {
        self.pod(slot).map(|pod| self.convention.annotations(&pod, size)).unwrap_or_default()
    }
}

fn can_name_service(name: &str) -> bool {
    is_dns_label(name) && name.starts_with(char::is_alphabetic)
}
