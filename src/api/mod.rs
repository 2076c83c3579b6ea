//! The Kubernetes-facing names and types: each kind of job, its conversion to the model, and the marks on what Bellows
//! creates.

mod beside;
pub mod crd;
pub mod etcd;
mod kinds;
pub mod labels;
mod loose;
mod nulls;
mod pool;
mod team;
mod yaml;

pub use beside::tolerations_beside;
pub use crd::{all_crds, crds};
pub use etcd::{DEFAULT_IMAGE as DEFAULT_ETCD_IMAGE, PORT as ETCD_PORT};
pub use kinds::{INQUIRY, Options, Reading, Resource, TEAM, kind_of, read_job, read_status, resource, stored_status};
pub use loose::read_loosely;
pub use nulls::without_nulls;
pub use pool::read_pool;
pub use team::TeamSpec;
pub use yaml::yaml_stream;
