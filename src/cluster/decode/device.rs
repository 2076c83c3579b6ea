//! The kinds of `resource.k8s.io`.

use std::{collections::BTreeMap, sync::Arc};

use kube::core::NotUsed;
use serde::{Deserialize, de::IgnoredAny};

use super::{Cached, Context, Decode, NAMES, NodeSelector, Object, Quantity, controller, namespace, time};
use crate::model::{
    Allocation, ClaimSpec, ClaimTemplate, Device, DeviceClaim, DeviceClass, DeviceCount, DeviceProperty, DeviceRequest,
    DeviceSlice, DeviceTaintRule, Taint, Toleration,
};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SliceSpec {
    driver: String,
    pool: Pool,
    node_name: Option<String>,
    devices: Vec<SliceDevice>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pool {
    name: String,
    generation: i64,
    resource_slice_count: usize,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SliceDevice {
    name: String,
    attributes: BTreeMap<String, Attribute>,
    capacity: BTreeMap<String, Capacity>,
    taints: Vec<Taint>,
    allow_multiple_allocations: bool,
    consumes_counters: Vec<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Attribute {
    int: Option<i64>,
    bool: Option<bool>,
    string: Option<String>,
    version: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Capacity {
    value: Quantity,
}

impl From<SliceDevice> for Device {
    fn from(device: SliceDevice) -> Self {
        let attributes =
            device.attributes.into_iter().filter_map(|(name, Attribute { int, bool, string, version })| {
                let number = int.map(DeviceProperty::Int).or(bool.map(DeviceProperty::Bool));
                Some((name, number.or(string.map(DeviceProperty::Text)).or(version.map(DeviceProperty::Version))?))
            });
        let capacities = device.capacity.into_iter().map(|(name, each)| (name, DeviceProperty::Capacity(each.value.0)));
        Self {
            name: device.name,
            properties: attributes.chain(capacities).collect(),
            taints: device.taints,
            is_shareable: device.allow_multiple_allocations,
            is_partition: !device.consumes_counters.is_empty(),
        }
    }
}

impl Cached for DeviceSlice {}

impl Decode for DeviceSlice {
    type Wire = Object<SliceSpec, NotUsed>;

    fn decode(Object { metadata, spec, .. }: Self::Wire, _: &Context) -> Option<Self> {
        Some(Self {
            uid: metadata.uid.as_deref()?.into(),
            generation: metadata.generation.unwrap_or(0),
            driver: spec.driver,
            pool: spec.pool.name,
            pool_generation: spec.pool.generation,
            slices_in_pool: spec.pool.resource_slice_count,
            node: spec.node_name.map(|name| NAMES.share(name.as_str())),
            devices: spec.devices.into_iter().map(Into::into).collect(),
        })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Selector {
    cel: Cel,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Cel {
    expression: String,
}

fn expressions(selectors: Vec<Selector>) -> Vec<Arc<str>> {
    selectors.into_iter().map(|selector| NAMES.share(selector.cel.expression.as_str())).collect()
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClassSpec {
    selectors: Vec<Selector>,
    extended_resource_name: Option<String>,
}

impl Cached for DeviceClass {}

impl Decode for DeviceClass {
    type Wire = Object<ClassSpec, NotUsed>;

    fn decode(Object { metadata, spec, .. }: Self::Wire, _: &Context) -> Option<Self> {
        Some(Self {
            name: metadata.name?,
            selectors: expressions(spec.selectors),
            extended_resource: spec.extended_resource_name,
        })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TaintRuleSpec {
    device_selector: Option<TaintSelector>,
    taint: Taint,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TaintSelector {
    driver: Option<String>,
    pool: Option<String>,
    device: Option<String>,
    /// Only Kubernetes 1.33 and 1.34 have these two. A rule with them is left to the scheduler.
    device_class_name: Option<IgnoredAny>,
    selectors: Vec<IgnoredAny>,
}

impl Cached for DeviceTaintRule {}

impl Decode for DeviceTaintRule {
    type Wire = Object<TaintRuleSpec, NotUsed>;

    fn decode(Object { spec, .. }: Self::Wire, _: &Context) -> Option<Self> {
        let TaintSelector { driver, pool, device, .. } =
            spec.device_selector.filter(|each| each.device_class_name.is_none() && each.selectors.is_empty())?;
        Some(Self { driver, pool, device, taint: spec.taint })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct WrittenClaim {
    devices: Requests,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Requests {
    requests: Vec<Request>,
    constraints: Vec<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    exactly: Option<Alternative>,
    first_available: Vec<Alternative>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Alternative {
    device_class_name: String,
    selectors: Vec<Selector>,
    allocation_mode: String,
    count: Option<i64>,
    admin_access: bool,
    tolerations: Vec<Toleration>,
    capacity: Option<IgnoredAny>,
}

impl From<WrittenClaim> for Arc<ClaimSpec> {
    fn from(WrittenClaim { devices }: WrittenClaim) -> Self {
        let alternative = |written: Alternative| DeviceRequest {
            class: written.device_class_name,
            selectors: expressions(written.selectors),
            count: match &*written.allocation_mode {
                "" | "ExactCount" => DeviceCount::Exactly(written.count.unwrap_or(1).try_into().unwrap_or(u32::MAX)),
                "All" => DeviceCount::All,
                _ => DeviceCount::Unknown,
            },
            tolerations: written.tolerations,
            has_admin_access: written.admin_access,
            asks_for_capacity: written.capacity.is_some(),
        };
        let request = |each: Request| each.exactly.into_iter().chain(each.first_available).map(alternative).collect();
        let requests = devices.requests.into_iter().map(request).collect();
        ClaimSpec { requests, has_constraints: !devices.constraints.is_empty() }.into()
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct TemplateSpec {
    spec: WrittenClaim,
}

impl Cached for ClaimTemplate {}

impl Decode for ClaimTemplate {
    type Wire = Object<TemplateSpec, NotUsed>;

    fn decode(Object { metadata, spec, .. }: Self::Wire, _: &Context) -> Option<Self> {
        Some(Self { namespace: NAMES.share(namespace(&metadata)), name: metadata.name?, spec: spec.spec.into() })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClaimStatus {
    allocation: Option<WrittenAllocation>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenAllocation {
    devices: Results,
    node_selector: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Results {
    results: Vec<Allocated>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allocated {
    driver: String,
    pool: String,
    device: String,
    admin_access: bool,
}

impl Cached for DeviceClaim {}

impl Decode for DeviceClaim {
    type Wire = Object<WrittenClaim, ClaimStatus>;

    fn decode(Object { metadata, spec, status, .. }: Self::Wire, _: &Context) -> Option<Self> {
        let allocation = status.allocation.map(|WrittenAllocation { devices, node_selector }| {
            let taken = devices.results.into_iter().filter(|each| !each.admin_access);
            let devices = taken.map(|Allocated { driver, pool, device, .. }| [driver, pool, device]).collect();
            Allocation { devices, nodes: node_selector.map(|selector| selector.node_selector_terms) }
        });
        Some(Self {
            namespace: NAMES.share(namespace(&metadata)),
            uid: metadata.uid.as_deref()?.into(),
            created: metadata.creation_timestamp.as_ref().map(time).unwrap_or_default(),
            pod: controller(&metadata).filter(|owner| owner.kind == "Pod").map(|owner| owner.uid.as_str().into()),
            name: metadata.name?,
            spec: spec.into(),
            allocation,
        })
    }
}
