//! A kind of job as the API server stores it. Nothing outside its implementations reads or writes a kind's own fields.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::{Kind, Resource, Spec, Status};

pub const TEAM: Resource = Resource::new("bellows.dev/v1", "Team", "teams");
pub const SUSPECT_NODE: Resource = Resource::new("bellows.dev/v1", "SuspectNode", "suspectnodes");
pub const USAGE_RECORD: Resource = Resource::new("bellows.dev/v1", "UsageRecord", "usagerecords");
pub const SAVED_LOG: Resource = Resource::new("bellows.dev/v1", "SavedLog", "savedlogs");
pub const INQUIRY: Resource = Resource::new("bellows.dev/v1", "Inquiry", "inquiries");

pub trait JobApi: Send + Sync {
    fn kind(&self) -> Kind;

    /// False if the daemon leaves jobs of this kind, and their pods, to another controller.
    fn is_served(&self) -> bool {
        true
    }

    fn crd(&self) -> Value;

    /// `object` is the whole job, with or without its metadata.
    fn read_job(&self, namespace: &str, name: &str, object: &Value) -> Reading;

    /// `stored` is not null.
    fn read_status(&self, stored: &Value) -> Result<Status, serde_json::Error> {
        Status::deserialize(stored)
    }

    fn stored_status(&self, status: &Status) -> Value {
        json!(status)
    }
}

/// As much of a job's spec as can be read.
pub struct Reading {
    pub spec: Spec,
    pub problem: Option<String>,
    pub warnings: Vec<String>,
}

/// The daemon's settings that bear on what a job's pods are.
#[derive(Clone, Debug)]
pub struct Options {
    pub etcd_image: String,
    /// The cluster IP of the API server's Service.
    pub api_server_ip: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self { etcd_image: super::etcd::DEFAULT_IMAGE.into(), api_server_ip: None }
    }
}
