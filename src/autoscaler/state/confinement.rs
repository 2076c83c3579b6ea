//! Which topology domains a job's trainers must choose one of.

use std::rc::Rc;

use super::{Depth, DomainCapacity, DomainId, GPU_TYPES, Ledger, PodClass, PodClasses, Topology, ZONES};
use crate::autoscaler::snapshot::Workload;

pub struct Confinement {
    pub depth: Depth,
    /// Otherwise it spans domains if its minimum fits no other way.
    pub is_required: bool,
    /// Those with nodes for its trainers.
    pub domains: Rc<[DomainCapacity]>,
    /// Those of a deeper level, which its minimum tries first.
    pub preferred: Rc<[DomainCapacity]>,
}

/// Where a job's confined pods are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Position {
    Nowhere,
    In(DomainId),
    Across,
}

impl Confinement {
    /// `None` if the trainers may go wherever they fit.
    pub(super) fn of(
        workload: &Workload,
        class: &PodClass,
        classes: &mut PodClasses,
        topology: &Topology,
        ledger: &Ledger,
    ) -> Option<Self> {
        let (asked, trainer) = (&workload.topology, &class.requirements);
        // A rule that only the scheduler can judge may be what spreads the pods, or what refused them in one domain.
        let has_other_rules = trainer.colocation.is_incomplete && trainer.constraints.devices.unmodelled.is_none();
        let may_need_several = has_other_rules || (trainer.constraints.unmodelled && workload.minimum_was_refused);
        let usual = match class.accelerators {
            _ if !workload.is_group => 0,
            0 => ZONES,
            _ => GPU_TYPES,
        };
        let mut labelled_at = |depth: Option<Depth>| -> Rc<[DomainCapacity]> {
            let Some(depth) = depth else { return Rc::default() };
            let has_label = |each: &&DomainCapacity| {
                let node = topology.nodes(each.id).start;
                topology.domains()[topology.path(node)[depth]].has_label
            };
            classes.by_domain(class, depth.max(usual), topology, ledger).iter().filter(has_label).copied().collect()
        };
        let [required, preferred] =
            [&asked.required, &asked.preferred].map(|label| topology.depth_of(label.as_deref()?));
        let depth = required.unwrap_or(0).max(usual);
        let preferred = labelled_at(preferred.filter(|preferred| *preferred > depth));
        if asked.required.is_some() {
            return Some(Self { depth, is_required: true, domains: labelled_at(required), preferred });
        }
        if usual == 0 || may_need_several {
            return None;
        }
        let domains = classes.by_domain(class, depth, topology, ledger);
        (domains.len() > 1 || preferred.len() > 1).then_some(Self { depth, is_required: false, domains, preferred })
    }

    /// A required level is the trainers' own, as in Kueue, so a leader that can never fit beside them goes elsewhere.
    pub(super) fn can_hold(&self, trainers: u32, trainer: &PodClass, leader: &PodClass) -> bool {
        let needed = i128::from(trainers) * trainer.accelerators + leader.accelerators;
        !self.is_required || self.domains.iter().any(|each| i128::from(each.holds) * trainer.accelerators >= needed)
    }
}
