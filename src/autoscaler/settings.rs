//! The administrator's choices, which hold for every plan.

use std::time::Duration;

use super::{max_load::MaxLoad, policy::Policy};
use crate::model::Term;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub policy: Policy,
    pub max_load: MaxLoad,
    pub regrow_delay: Duration,
    /// How long the oldest pending job lets others pass.
    pub reserve_after: Duration,
    /// How long after its start a job is safe from preemption.
    pub min_runtime: Duration,
    /// The only nodes for trainers above a job's minimum.
    pub growth_nodes: Option<Term>,
    /// The node labels of the topology's levels below a zone, widest first. The clouds' own if this is empty.
    pub topology_labels: Vec<String>,
    /// Under overload, long jobs may wait with no trainers.
    pub pauses_long_jobs: bool,
    /// Pending jobs may ask for nodes.
    pub makes_placeholders: bool,
}
