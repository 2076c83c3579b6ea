//! A job's volume and the data that goes into and out of it. Field comments here appear in `kubectl explain`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Folder, Place, SlotSet};

/// The roles of the pods that fill and empty a shared volume. No role of a user's can have an upper-case letter.
pub const DOWNLOAD: &str = "Download";
pub const UPLOAD: &str = "Upload";
/// The init container that fills a scratch volume.
pub const FETCH_CONTAINER: &str = "bellows-fetch";
/// The containers that empty it. The second keeps the pod alive, and takes over if the first is killed.
pub const STORE_CONTAINERS: [&str; 2] = ["bellows-store", "bellows-store-again"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Storage {
    /// In bytes.
    pub size: Option<i64>,
    pub class_name: Option<String>,
    pub access_mode: AccessMode,
    pub zone: Option<String>,
    pub claim_name: Option<String>,
    pub sub_path: Option<String>,
    pub keep: Keep,
    pub inputs: Vec<Artifact>,
    pub outputs: Vec<Artifact>,
    /// A fingerprint of the inputs.
    pub inputs_revision: String,
    /// Scratch will not do.
    pub must_be_shared: bool,
}

impl Storage {
    pub fn has_transfers(&self) -> bool {
        !self.inputs.is_empty() || !self.outputs.is_empty()
    }

    pub fn stores(&self, folder: Folder) -> bool {
        self.outputs.iter().any(|output| output.folder == folder)
    }
}

/// One input or output.
#[derive(Clone, Debug, PartialEq)]
pub struct Artifact {
    pub folder: Folder,
    /// A path is within `volume`.
    pub place: Place,
    /// A pod's volume without its name.
    pub volume: Option<Value>,
    pub secret_name: Option<String>,
    pub unpack: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AccessMode {
    #[default]
    ReadWriteMany,
    ReadWriteOnce,
}

/// When a claim that Bellows made outlives its job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Keep {
    #[default]
    UntilStored,
    Always,
    Never,
}

/// A usable claim of the static pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PoolClaim {
    pub name: String,
    pub zone: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    /// Pool: a claim of the static pool. Made: a claim made for this job. Named: the spec's own. Scratch: a folder in each pod.
    pub origin: Origin,
    /// The PersistentVolumeClaim.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub claim_name: String,
    /// The job's folder on it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub sub_path: String,
    /// The zone that the job's pods keep to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// The size of a claim that was made, in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<i64>,
    /// Wanted: it is yet to be made. Ready: it exists. Used: trainers have had it.
    pub state: VolumeState,
    /// A fingerprint of the inputs that are on it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub inputs: String,
    /// The number of the transfer pod whose result is awaited.
    pub transfer: u32,
    /// Transfers in a row that died without a word.
    pub deaths: u32,
    /// For each role, the indexes whose scratch folders have been stored.
    #[serde(skip_serializing_if = "SlotSet::is_empty")]
    #[schemars(with = "std::collections::BTreeMap<String, String>")]
    pub emptied: SlotSet,
    /// For each role, the indexes that had scratch folders to store when the training ended.
    #[serde(skip_serializing_if = "SlotSet::is_empty")]
    #[schemars(with = "std::collections::BTreeMap<String, String>")]
    pub owed: SlotSet,
    /// The Results were among the outputs that were stored.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub spent: bool,
    /// Whether the outputs were stored, once that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stored: Option<bool>,
    /// The claim has been deleted, or will be with the job.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub released: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Origin {
    Pool,
    Made,
    Named,
    #[default]
    Scratch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum VolumeState {
    #[default]
    Wanted,
    Ready,
    Used,
}
