//! What a job can expect on each GPU type. Each is worked out when it is first asked for.

use std::{borrow::Cow, cell::OnceCell, rc::Rc};

use super::{DomainCapacity, GpuTypeId, IdVec, Topology, ids::Id};
use crate::{
    autoscaler::snapshot::Workload,
    progress::{Layout, Outlook},
};

pub struct OnGpuType<'a> {
    pub outlook: Cow<'a, Outlook>,
    /// The most trainers that one node holds.
    pub per_node: u32,
    /// The largest size that its readings justify.
    pub useful_size: u32,
}

impl<'a> OnGpuType<'a> {
    fn new(workload: &Workload, outlook: Cow<'a, Outlook>, per_node: u32) -> Self {
        let useful_size = outlook.plateau().map(|(size, _)| size).or(outlook.reach(&workload.sizes, per_node));
        Self { useful_size: useful_size.unwrap_or(u32::MAX).max(workload.sizes.min()), outlook, per_node }
    }

    /// So many trainers on as few nodes as hold them.
    pub fn packed(&self, size: u32) -> Layout {
        Layout::packed(size, self.per_node)
    }
}

pub struct Outlooks<'a> {
    workload: &'a Workload,
    /// For a job that has no choice of types, or is not on exactly one.
    any: OnGpuType<'a>,
    work_seconds: f64,
    names: Rc<[&'a str]>,
    speeds: Rc<[f64]>,
    /// With the most trainers that a node of the type holds. Empty if the job has no choice.
    by_type: IdVec<GpuTypeId, (u32, OnceCell<OnGpuType<'static>>)>,
}

impl<'a> Outlooks<'a> {
    pub(super) fn without_choice(workload: &'a Workload, per_node: u32) -> Self {
        let any = OnGpuType::new(workload, Cow::Borrowed(&workload.outlook), per_node);
        let work_seconds = any.outlook.seconds_left(any.packed(1));
        Self { workload, any, work_seconds, names: Rc::default(), speeds: Rc::default(), by_type: IdVec::default() }
    }

    /// `names` and `speeds` are in the order of the topology's GPU types.
    pub(super) fn with_choice(
        self,
        domains: &[DomainCapacity],
        topology: &Topology,
        names: Rc<[&'a str]>,
        speeds: Rc<[f64]>,
    ) -> Self {
        let mut by_type: IdVec<GpuTypeId, _> = names.iter().map(|_| (0, OnceCell::new())).collect();
        for domain in domains {
            if let Some(gpu_type) = topology.gpu_type_in(domain.id) {
                by_type[gpu_type].0 = domain.per_node.max(by_type[gpu_type].0);
            }
        }
        let measured_on = self.workload.outlook.gpu_type().and_then(|name| names.binary_search(&name).ok());
        let work_seconds = self.work_seconds * measured_on.map_or(1.0, |at| speeds[at]);
        Self { work_seconds, names, speeds, by_type, ..self }
    }

    /// Has it go by the work and the pause of jobs like it. This must come before any type's outlook is asked for.
    pub(super) fn expect_work(&mut self, seconds: f64, pause: Option<f64>) {
        let before = self.any.outlook.seconds_left(self.any.packed(1));
        self.any.outlook = Cow::Owned(self.workload.outlook.clone().expecting_work(seconds));
        pause.into_iter().for_each(|pause| self.any.outlook.to_mut().pause_seconds = pause);
        self.work_seconds *= self.any.outlook.seconds_left(self.any.packed(1)) / before;
    }

    /// How long one trainer on an average GPU would take over the work that is left.
    pub fn work_seconds(&self) -> f64 {
        self.work_seconds
    }

    /// Beside the average type's.
    pub fn speed(&self, gpu_type: Option<GpuTypeId>) -> f64 {
        gpu_type.and_then(|gpu_type| self.speeds.get(gpu_type.position())).copied().unwrap_or(1.0)
    }

    pub fn on(&self, gpu_type: Option<GpuTypeId>) -> &OnGpuType<'a> {
        let known = gpu_type.and_then(|id| Some((id, self.by_type.find(id).filter(|(per_node, _)| *per_node > 0)?)));
        let Some((id, (per_node, cell))) = known else { return &self.any };
        cell.get_or_init(|| {
            let speed_of = |name: &str| self.names.binary_search(&name).map_or(1.0, |at| self.speeds[at]);
            let outlook = self.any.outlook.on(self.names[id.position()], speed_of);
            OnGpuType::new(self.workload, Cow::Owned(outlook), *per_node)
        })
    }
}
