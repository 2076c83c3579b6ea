//! The watched objects of dynamic resource allocation, which a cluster need not have.

use std::sync::atomic::{AtomicBool, Ordering};

use super::{Error, Refusal, store::Store};
use crate::model::{ClaimTemplate, DeviceClaim, DeviceClass, DeviceObjects, DeviceSlice, DeviceTaintRule, Resource};

const V1: &str = "resource.k8s.io/v1";
pub const SLICES: Resource = Resource::new(V1, "ResourceSlice", "resourceslices");
pub const CLASSES: Resource = Resource::new(V1, "DeviceClass", "deviceclasses");
pub const CLAIMS: Resource = Resource::new(V1, "ResourceClaim", "resourceclaims");
pub const TEMPLATES: Resource = Resource::new(V1, "ResourceClaimTemplate", "resourceclaimtemplates");
/// A cluster serves these in one of its versions at most as a rule, and only if an administrator has turned that on.
pub const TAINT_RULES: [Resource; 3] = [
    Resource::new(V1, "DeviceTaintRule", "devicetaintrules"),
    Resource::new("resource.k8s.io/v1beta2", "DeviceTaintRule", "devicetaintrules"),
    Resource::new("resource.k8s.io/v1alpha3", "DeviceTaintRule", "devicetaintrules"),
];

pub struct DeviceCaches {
    pub slices: Store<DeviceSlice>,
    pub classes: Store<DeviceClass>,
    pub claims: Store<DeviceClaim>,
    pub templates: Store<ClaimTemplate>,
    /// One for each version.
    pub taint_rules: [Store<DeviceTaintRule>; 3],
    are_unreadable: AtomicBool,
}

impl DeviceCaches {
    pub fn new(on_change: impl Fn() + Clone + Send + Sync + 'static) -> Self {
        fn listener<T>(on_change: &(impl Fn() + Clone + Send + Sync + 'static)) -> impl Fn(&T) + Send + Sync + 'static {
            let on_change = on_change.clone();
            move |_| on_change()
        }
        Self {
            slices: Store::on_change(listener(&on_change)),
            classes: Store::on_change(listener(&on_change)),
            claims: Store::on_change(listener(&on_change)),
            templates: Store::on_change(listener(&on_change)),
            taint_rules: std::array::from_fn(|_| Store::on_change(listener(&on_change))),
            are_unreadable: AtomicBool::new(false),
        }
    }

    /// One of the kinds that counting needs could not be listed.
    pub fn do_without(&self, error: &Error) {
        if !self.are_unreadable.swap(true, Ordering::Relaxed) && !error.is(Refusal::NotFound) {
            tracing::warn!(%error, "resource claims are left to the scheduler; update the roles, and restart");
        }
    }

    pub fn objects(&self) -> Option<DeviceObjects> {
        (!self.are_unreadable.load(Ordering::Relaxed)).then(|| DeviceObjects {
            slices: self.slices.all(),
            classes: self.classes.all(),
            taint_rules: self.taint_rules.iter().flat_map(Store::all).collect(),
            templates: self.templates.all(),
            claims: self.claims.all(),
        })
    }
}
