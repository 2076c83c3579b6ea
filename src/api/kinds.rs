//! The kinds of job, behind one set of functions. Nothing above this module reads or writes a kind's own fields.

use serde_json::{Value, json};

use super::etcd;
use crate::kinds::{elastic::read_spec, paddle as training_job};
use crate::model::{Kind, Spec, Status};

/// The daemon's flags that bear on what a job's pods are.
#[derive(Clone, Debug)]
pub struct Options {
    pub etcd_image: String,
    /// The Paddle operator's mode for public images.
    pub outter: bool,
    /// The cluster IP of the API server's Service.
    pub api_server_ip: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self { etcd_image: etcd::DEFAULT_IMAGE.into(), outter: false, api_server_ip: None }
    }
}

/// A kind's names, in the version that the daemon uses.
pub struct Resource {
    pub group: &'static str,
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
}

pub const TEAM: Resource =
    Resource { group: "bellows.dev", api_version: "bellows.dev/v1", kind: "Team", plural: "teams" };

pub const INQUIRY: Resource = Resource { kind: "Inquiry", plural: "inquiries", ..TEAM };

pub fn resource(kind: Kind) -> Resource {
    match kind {
        Kind::ElasticJob => {
            Resource { group: "bellows.dev", api_version: "bellows.dev/v1", kind: "ElasticJob", plural: "elasticjobs" }
        }
        Kind::TrainingJob => Resource {
            group: "paddlepaddle.org",
            api_version: "paddlepaddle.org/v1",
            kind: "TrainingJob",
            plural: "trainingjobs",
        },
    }
}

/// In whichever version.
pub fn kind_of(api_version: &str, name: &str) -> Option<Kind> {
    let (group, _) = api_version.split_once('/')?;
    Kind::ALL.into_iter().find(|kind| (resource(*kind).group, resource(*kind).kind) == (group, name))
}

/// As much of a job's spec as can be read.
pub struct Reading {
    pub spec: Spec,
    pub problem: Option<String>,
    pub warnings: Vec<String>,
}

/// `object` is the whole job, with or without its metadata.
pub fn read_job(kind: Kind, namespace: &str, name: &str, object: &Value, options: &Options) -> Reading {
    match kind {
        Kind::ElasticJob => {
            let (spec, problem) = read_spec(name, &object["spec"], options);
            Reading { spec, problem, warnings: Vec::new() }
        }
        Kind::TrainingJob => training_job::read(namespace, name, object, options),
    }
}

pub fn read_status(kind: Kind, stored: &Value) -> Result<Status, serde_json::Error> {
    match kind {
        _ if stored.is_null() => Ok(Status::default()),
        Kind::ElasticJob => serde::Deserialize::deserialize(stored),
        Kind::TrainingJob => training_job::read_status(stored),
    }
}

pub fn stored_status(kind: Kind, status: &Status) -> Value {
    match kind {
        Kind::ElasticJob => json!(status),
        Kind::TrainingJob => training_job::stored_status(status),
    }
}
