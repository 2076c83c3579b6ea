//! What the daemon tells a transfer, and what it hears back.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The variable that holds a [`TransferPlan`] as JSON.
pub const PLAN_VARIABLE: &str = "BELLOWS_TRANSFER";
/// Where a transfer beside a trainer reads whose turn it is.
pub const TURN_FILE: &str = "/run/bellows/turn";
pub const RESULT_FILE: &str = "/dev/termination-log";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TransferPlan {
    #[serde(rename = "legs")]
    pub steps: Vec<TransferStep>,
    /// How long a store that does not answer is tried again.
    pub patience_seconds: u64,
    /// The folders that a link in a stored folder may lead to.
    pub linkable: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TransferStep {
    pub task: Task,
    pub folder: Folder,
    pub from: Place,
    pub to: Place,
    /// What the names of the variables with its credentials begin with.
    pub credentials: String,
    /// For a folder that is stored where it was fetched from: the file that lists what was fetched.
    pub receipts: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Folder {
    Code,
    #[default]
    Data,
    Checkpoints,
    Results,
    Logs,
}

impl Folder {
    pub const ALL: [Self; 5] = [Self::Code, Self::Data, Self::Checkpoints, Self::Results, Self::Logs];
    /// Those that training adds to.
    pub const WRITTEN: [Self; 3] = [Self::Checkpoints, Self::Results, Self::Logs];

    /// Its variable, and its name on the volume.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Code => ("MODEL_DIR", "model-code"),
            Self::Data => ("DATA_DIR", "data"),
            Self::Checkpoints => ("CHECKPOINT_DIR", "checkpoints"),
            Self::Results => ("RESULT_DIR", "results"),
            Self::Logs => ("LOG_DIR", "logs"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Task {
    Fetch,
    Unpack,
    Store,
    /// Only see that storing would work.
    Check,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Place {
    Path(PathBuf),
    S3(Bucket),
    Http(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bucket {
    pub name: String,
    /// One object, or a prefix. It has no slash at either end.
    pub key: String,
    pub endpoint: Option<String>,
    pub region: Option<String>,
}

impl Place {
    /// Errors never quote the text, which may hold a password.
    pub fn from_url(url: &str, endpoint: Option<&str>, region: Option<&str>) -> Result<Self, &'static str> {
        endpoint.map(check_web_address).transpose()?;
        let Some(rest) = url.strip_prefix("s3://") else {
            check_web_address(url).map_err(|why| {
                if url.starts_with("http") { why } else { "write s3://BUCKET/PREFIX or https://HOST/FILE" }
            })?;
            let is_plain = endpoint.or(region).is_none();
            return is_plain.then(|| Self::Http(url.into())).ok_or("an endpoint and a region are only for s3://");
        };
        let (name, key) = rest.split_once('/').map_or((rest, ""), |(name, key)| (name, key.trim_end_matches('/')));
        if !name.starts_with(char::is_alphanumeric)
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        {
            return Err("a bucket's name has letters, digits, hyphens, dots and underscores");
        } else if !key.is_empty() && !is_plain_path(key) {
            return Err("a key cannot have an empty part, . or ..");
        } else if region.is_some_and(|region| !region.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))) {
            return Err("a region has letters, digits and hyphens");
        }
        let endpoint = endpoint.map(|endpoint| endpoint.trim_end_matches('/').into());
        Ok(Self::S3(Bucket { name: name.into(), key: key.into(), endpoint, region: region.map(Into::into) }))
    }
}

pub fn check_web_address(url: &str) -> Result<(), &'static str> {
    let parsed = url.parse::<http::Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    match parsed.as_ref().and_then(http::Uri::authority).map(http::uri::Authority::as_str) {
        Some(host) if host.contains('@') => Err("credentials belong in a Secret, not in the address"),
        Some(_) => Ok(()),
        None => Err("an address begins with http:// or https://, and has no spaces"),
    }
}

/// Whether a relative path stays below where it starts.
pub fn is_plain_path(path: &str) -> bool {
    !path.contains(char::is_control) && path.split('/').all(|part| !["", ".", ".."].contains(&part))
}

/// Without a query, which may be a signature.
impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::S3(Bucket { name, key, .. }) => f.write_str(format!("s3://{name}/{key}").trim_end_matches('/')),
            Self::Http(url) => f.write_str(url.split(['?', '#']).next().unwrap_or_default()),
        }
    }
}

/// A transfer's termination message. One that leaves none was killed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TransferResult {
    Done,
    Failed { task: Task, folder: Folder, fault: Fault, message: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    Credentials,
    Missing,
    Archive,
    /// It did not answer, or answered that it cannot for now.
    Unavailable,
    Other,
}

impl TransferResult {
    pub fn read(message: &str) -> Option<Self> {
        serde_json::from_str(message).ok()
    }

    /// The result of a transfer that left none.
    pub fn lost(message: String) -> Self {
        let message = message.trim_end().into();
        Self::Failed { task: Task::Store, folder: Folder::Results, fault: Fault::Other, message }
    }
}
