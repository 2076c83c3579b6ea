//! The one model of a job, which every job kind converts to.

use std::{fmt, sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    AcceptedGpus, Bucket, Coupling, ExitAction, Kind, PodConvention, ProgressSpec, Role, Sizes, Slot, Status, Storage,
    TRAINER, Time,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uid(Arc<str>);

impl Uid {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Uid {
    fn from(uid: &str) -> Self {
        Self(uid.into())
    }
}

/// One job for its whole life. A later job of the same name has another key.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobKey {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub uid: Uid,
    pub kind: Kind,
}

impl fmt::Display for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    pub key: JobKey,
    pub generation: i64,
    pub created: Time,
    /// It is being deleted, and waits on a finalizer.
    pub deleting: bool,
    pub spec: Arc<Spec>,
    /// What is wrong with the spec, naming the field. No pod is made from such a spec.
    pub problem: Option<String>,
    /// What in the spec is ignored.
    pub warnings: Vec<String>,
    pub status: Status,
}

impl Job {
    /// The jobs that it has yet to see succeed. They cannot hold back one that has begun.
    pub fn open_dependencies(&self) -> impl Iterator<Item = &String> {
        let status = &self.status;
        let has_begun = status.first_run_time.or(status.training_end()).is_some() || !status.placement.is_empty();
        self.spec.after.iter().filter(move |name| !has_begun && !status.succeeded_dependencies.contains(name))
    }
}

/// Where the gzipped tar archive is that becomes the pods' working directory.
#[derive(Clone, Debug, PartialEq)]
pub enum Code {
    /// Each has one part of it.
    ConfigMaps(Vec<String>),
    S3 {
        object: Bucket,
        secret_name: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub runtime: RuntimeId,
    pub sizes: Sizes,
    pub global_batch: Option<GlobalBatch>,
    pub gpus: AcceptedGpus,
    /// Training processes in each trainer.
    pub processes: u32,
    /// The size of `/dev/shm` as a quantity, if the owner chose.
    pub shared_memory: Option<String>,
    pub trainers: Role,
    /// The supporting roles.
    pub roles: Vec<Role>,
    /// Host and port of an etcd that the owner runs.
    pub etcd_endpoint: Option<String>,
    pub success: Success,
    /// The size that the owner would have picked.
    pub preferred: Option<u32>,
    pub progress: ProgressSpec,
    pub storage: Option<Box<Storage>>,
    pub code: Option<Box<Code>>,
    /// The ElasticJobs of its namespace that must succeed before it starts.
    pub after: Vec<String>,
    /// Its pods may reach only each other and DNS.
    pub isolated: bool,
    /// Its trainers may run under a supervisor.
    pub supervisor: bool,
    pub convention: Option<Arc<dyn PodConvention>>,
    /// Its kind's status counts the pods of each role by state.
    pub reports_replica_statuses: bool,
    /// A fingerprint of everything that pods are made from, apart from the job's size.
    pub revision: String,
    pub restart_limit: Option<u32>,
    pub autoclean: Option<bool>,
    pub scale_cooldown: Option<Duration>,
    pub suspend: bool,
    pub halt: bool,
    pub deadline: Option<Duration>,
    /// Like the deadline, but counted from when the job first ran.
    pub walltime: Option<Duration>,
    pub time_to_live: Option<Duration>,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            runtime: RuntimeId::default(),
            sizes: Sizes::range(1, 1),
            global_batch: None,
            gpus: AcceptedGpus::default(),
            processes: 1,
            shared_memory: None,
            trainers: Role { name: TRAINER.into(), ..Role::default() },
            etcd_endpoint: None,
            success: Success::default(),
            preferred: None,
            progress: ProgressSpec::default(),
            walltime: None,
            roles: Vec::new(),
            revision: String::new(),
            restart_limit: None,
            autoclean: None,
            scale_cooldown: None,
            suspend: false,
            halt: false,
            storage: None,
            code: None,
            after: Vec::new(),
            isolated: false,
            supervisor: true,
            convention: None,
            reports_replica_statuses: false,
            deadline: None,
            time_to_live: None,
        }
    }
}

impl Spec {
    /// The trainers, then the supporting roles.
    pub fn all_roles(&self) -> impl Iterator<Item = &Role> {
        [&self.trainers].into_iter().chain(&self.roles)
    }

    pub fn role(&self, name: &str) -> Option<&Role> {
        self.all_roles().find(|role| &*role.name == name)
    }

    /// What a failure with this exit code leads to.
    pub fn action_on(&self, role: &str, code: Option<i32>) -> ExitAction {
        self.role(role).map_or(ExitAction::Retry, |role| role.action_on(code))
    }

    pub fn leader(&self) -> Option<Slot> {
        let role = self.roles.iter().find(|role| role.coupling == Coupling::Leads)?;
        Some(Slot { role: role.name.clone(), index: 0 })
    }

    /// The pod of rank 0, where ranks follow the slots.
    pub fn first_rank(&self) -> Slot {
        self.leader().unwrap_or(Slot::trainer(0))
    }

    pub fn is_leader(&self, slot: &Slot) -> bool {
        self.role(&slot.role).is_some_and(|role| role.coupling == Coupling::Leads)
    }

    /// Whether the pod has a rank in a group.
    pub fn is_ranked(&self, slot: &Slot) -> bool {
        self.runtime.is_group && (slot.is_trainer() || self.is_leader(slot))
    }

    /// Whether the pod does the job's work, rather than support it.
    pub fn trains(&self, slot: &Slot) -> bool {
        slot.is_trainer() || self.is_ranked(slot)
    }

    /// The ranks in a group of this many trainers.
    pub fn ranks(&self, trainers: u32) -> u32 {
        trainers + u32::from(self.leader().is_some())
    }

    /// The pods that share a batch, in a group of this many trainers. A leader that only launches them is not one.
    pub fn training_pods(&self, trainers: u32) -> u32 {
        if self.runtime.has_launcher { trainers } else { self.ranks(trainers) }
    }

    /// Whether the pod belongs to one attempt, and is replaced for the next.
    pub fn restarts_with_trainers(&self, slot: &Slot) -> bool {
        slot.is_trainer() || self.role(&slot.role).is_some_and(|role| role.coupling != Coupling::Apart)
    }
}

/// Names one of the runtimes in `lifecycle::runtime`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct RuntimeId {
    pub name: &'static str,
    /// The trainers work as one group, which restarts when any of them comes or goes.
    #[serde(skip)]
    pub is_group: bool,
    /// Only the pod of rank 0 runs the command, which starts the training processes in the trainers.
    #[serde(skip)]
    pub has_launcher: bool,
}

impl Default for RuntimeId {
    fn default() -> Self {
        Self { name: "Torch", is_group: true, has_launcher: false }
    }
}

/// Whose exit with 0 makes the job a success.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Success {
    #[default]
    AllTrainers,
    AllPods,
    AnyTrainer,
    Leader,
}

/// A batch size that stays the same at every job size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GlobalBatch {
    /// Samples per optimiser step, over all processes of all trainers.
    #[schemars(range(min = 1, max = 2_000_000_000))]
    pub total: u32,
    /// Samples that one process takes in one forward pass.
    #[schemars(range(min = 1, max = 2_000_000_000))]
    pub per_process: u32,
}

impl GlobalBatch {
    /// The steps that each of `processes` must accumulate, if they divide the batch.
    pub fn accumulation_steps(self, processes: u64) -> Option<u64> {
        let per_pass = processes.checked_mul(self.per_process.into())?;
        (u64::from(self.total).checked_rem(per_pass)? == 0).then(|| u64::from(self.total) / per_pass)
    }
}
