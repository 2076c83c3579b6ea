//! What every kind of object shares on its way to and from the API server: schemas, labels and the reading of JSON.

mod beside;
pub mod crd;
pub mod etcd;
mod job_api;
mod json;
pub mod labels;
mod loose;
mod pool;
mod suspect_node;
mod team;
pub mod users;

pub use beside::tolerations_beside;
pub use etcd::{DEFAULT_IMAGE as DEFAULT_ETCD_IMAGE, PORT as ETCD_PORT};
pub use job_api::{INQUIRY, JobApi, Options, Reading, SUSPECT_NODE, TEAM};
pub use json::{decode, text, without_nulls, yaml_stream};
pub use loose::read_loosely;
pub use pool::read_pool;
pub use suspect_node::SuspectNodeStatus;
pub use team::TeamSpec;
