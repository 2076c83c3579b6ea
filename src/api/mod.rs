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
mod usage_record;
pub mod users;

pub use beside::tolerations_beside;
pub use etcd::{DEFAULT_IMAGE as DEFAULT_ETCD_IMAGE, PORT as ETCD_PORT};
pub use job_api::{INQUIRY, JobApi, Options, Reading, SAVED_LOG, SUSPECT_NODE, TEAM, USAGE_RECORD};
pub use json::{decode, owner_reference, text, without_nulls, yaml_stream};
pub use loose::read_loosely;
pub use pool::read_pool;
pub use suspect_node::SuspectNodeStatus;
pub use team::TeamSpec;
pub use usage_record::{RecordedJob, UsageRecordStatus};
