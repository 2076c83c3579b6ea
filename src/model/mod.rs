//! The values that every other module speaks in: jobs, nodes, pods and exact resource amounts.
//!
//! Nothing here knows about the API server or reads a clock.

mod colocation;
mod constraints;
mod convention;
mod device;
mod gpu;
mod inquiry;
mod job;
mod kind;
mod metric_history;
mod node;
mod node_history;
mod phase;
mod placement;
mod pod;
mod progress;
mod quota;
mod reason;
mod resources;
mod role;
mod sizes;
mod state;
mod status;
mod storage;
mod supervision;
mod suspect;
mod target;
mod team;
mod text;
mod time;
mod topology;
mod transfer;
mod usage;
mod usage_record;

pub use colocation::{Access, Claim, Colocation, HOSTNAME, HostPort, Labels, PodSelector, Spread};
pub use constraints::{Constraints, Mismatch, Requirement, Term, Toleration};
pub use convention::{PodConvention, ServerVersion};
pub use device::{
    Allocation, ClaimSpec, ClaimTemplate, Device, DeviceClaim, DeviceClass, DeviceCount, DeviceObjects, DeviceProperty,
    DeviceRequest, DeviceSlice, DeviceTaintRule, PodClaim,
};
pub use gpu::{AcceptedGpus, GpuType, TooSmallGpus};
pub use inquiry::{
    Answer, Draft, GpuTypeLoad, Inquiry, Load, MOST_DRAFTS, Prospects, Question, Shrink, Start, TeamUse,
};
pub use job::{Code, GlobalBatch, Job, JobKey, RuntimeId, Spec, Success, Uid};
pub use kind::{DynEq, Kind, Resource};
pub use metric_history::MetricHistory;
pub use node::{BadCondition, CORDON, Node, NodeName, Taint};
pub use node_history::{AvoidedNode, NodeCrash, NodeHistory};
pub use phase::{ErrorCode, Outcome, Phase, Stage};
pub use placement::{MAX_REPLICAS, Placement, Slot, SlotSet, TRAINER};
pub use pod::{
    Blocker, Deletion, Disruption, Exit, Membership, Pod, PodDetails, PodRequirements, RunState, Storing, Unschedulable,
};
pub use progress::{Checkpoint, LOSS, Progress, ProgressSpec, Speed, WorkPerStep};
pub use quota::{Quota, Scope};
pub use reason::{Reason, ResizeCause, RestartCause};
pub use resources::{
    CLASS_QUOTA, CPU, MEMORY, PODS, ResourceName, Resources, SELECTED_DEVICES, describe_amount, gpu_type_in,
    in_whole_units, is_accelerator, is_device, is_network_device, parse_quantity,
};
pub use role::{Coupling, ExitAction, ExitRule, InPlace, PLACEHOLDER, Role};
pub use sizes::{Fulfilment, Sizes};
pub use state::{Active, Finished, History, JobState};
pub use status::{
    Condition, Failure, ReplicaState, ReplicaStatuses, Resize, Restart, SchedulingBackoff, Status, TrainerCounts,
};
pub use storage::{
    AccessMode, Artifact, DOWNLOAD, FETCH_CONTAINER, Keep, Origin, PoolClaim, STORE_CONTAINERS, Storage, UPLOAD,
    Volume, VolumeState,
};
pub use supervision::{
    GROUP_FORMED, Installation, SUPERVISOR_CONTAINER, Supervision, SupervisorLog, SupervisorStatus, Unavailable,
};
pub use suspect::{NodeEvidence, SuspectNode, SuspectSummary};
pub use target::{ResizeReason, SmallerGpus, Target, Unpinned};
pub use team::{Team, team_of};
pub use text::{count, decode_text, fingerprint, is_dns_label, is_name, keep_end, keep_start, printable};
pub use time::{Time, TimeExt, backoff};
pub use topology::{PlacedOn, TopologyRequest, ZONE};
pub use transfer::{
    Bucket, Fault, Folder, PLAN_VARIABLE, Place, RESULT_FILE, TURN_FILE, Task, TransferPlan, TransferResult,
    TransferStep, check_web_address, is_plain_path,
};
pub use usage::{Amounts, Loss, Rates, SizeChange, Usage};
pub use usage_record::UsageRecord;
