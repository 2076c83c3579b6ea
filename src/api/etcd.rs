//! The etcd that Bellows runs for a job that needs one.

pub const DEFAULT_IMAGE: &str = "registry.k8s.io/etcd:3.5.21-0";
pub const PORT: u16 = 2379;
