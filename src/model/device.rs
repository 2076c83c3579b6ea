//! The objects of dynamic resource allocation (DRA), as far as counting devices goes.

use std::sync::Arc;

use super::{NodeName, Taint, Term, Time, Toleration, Uid};

/// An entry of a pod's `resourceClaims`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PodClaim {
    /// Each pod gets a claim of its own from this ResourceClaimTemplate.
    Template(String),
    Shared(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceSlice {
    pub uid: Uid,
    pub generation: i64,
    pub driver: String,
    pub pool: String,
    pub pool_generation: i64,
    pub slices_in_pool: usize,
    /// Absent for devices that several nodes can reach.
    pub node: Option<NodeName>,
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Device {
    pub name: String,
    /// Its attributes and its capacities. A name without a domain is in the driver's.
    pub properties: Vec<(String, DeviceProperty)>,
    pub taints: Vec<Taint>,
    /// Several claims can have it at once.
    pub is_shareable: bool,
    /// It draws on counters that other devices use too, as partitions of one GPU do.
    pub is_partition: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DeviceProperty {
    Int(i64),
    Bool(bool),
    Text(String),
    Version(String),
    Capacity(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceClass {
    pub name: String,
    pub selectors: Vec<Arc<str>>,
    /// Ordinary requests for this resource get the class's devices.
    pub extended_resource: Option<String>,
}

/// A DeviceTaintRule. What it leaves out can be anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceTaintRule {
    pub driver: Option<String>,
    pub pool: Option<String>,
    pub device: Option<String>,
    pub taint: Taint,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClaimSpec {
    /// Each request with its alternatives, in order of preference.
    pub requests: Vec<Vec<DeviceRequest>>,
    pub has_constraints: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceRequest {
    pub class: String,
    pub selectors: Vec<Arc<str>>,
    pub count: DeviceCount,
    pub tolerations: Vec<Toleration>,
    /// It only watches the devices, which stay free for others.
    pub has_admin_access: bool,
    /// It asks for a part of a device's capacity.
    pub asks_for_capacity: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum DeviceCount {
    Exactly(u32),
    All,
    /// An allocation mode of a later Kubernetes.
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClaimTemplate {
    pub namespace: Arc<str>,
    pub name: String,
    pub spec: Arc<ClaimSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceClaim {
    pub namespace: Arc<str>,
    pub name: String,
    pub uid: Uid,
    pub created: Time,
    /// The pod that it was made for, unless it is shared.
    pub pod: Option<Uid>,
    pub spec: Arc<ClaimSpec>,
    pub allocation: Option<Allocation>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allocation {
    /// The driver, pool and name of each device that it keeps from others.
    pub devices: Vec<[String; 3]>,
    /// The nodes that can reach them, if not all can.
    pub nodes: Option<Vec<Term>>,
}

#[derive(Clone, Debug, Default)]
pub struct DeviceObjects {
    pub slices: Vec<Arc<DeviceSlice>>,
    pub classes: Vec<Arc<DeviceClass>>,
    pub taint_rules: Vec<Arc<DeviceTaintRule>>,
    pub templates: Vec<Arc<ClaimTemplate>>,
    pub claims: Vec<Arc<DeviceClaim>>,
}
