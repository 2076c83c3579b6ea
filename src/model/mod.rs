//! The values that every other module speaks in: jobs, nodes, pods and exact resource amounts.
//!
//! Nothing here knows about the API server or reads a clock.

mod constraints;
mod convention;
mod ending;
mod inquiry;
mod job;
mod kind;
mod node;
mod placement;
mod pod;
mod progress;
mod quota;
mod reason;
mod resources;
mod role;
mod sizes;
mod status;
mod storage;
mod target;
mod team;
mod text;
mod time;
mod transfer;

pub use constraints::{Constraints, Mismatch, Requirement, Taint, Term, Toleration};
pub use convention::{PodConvention, ServerVersion};
pub use ending::{ErrorCode, Outcome, Stage};
pub use inquiry::{Answer, Draft, Inquiry, Load, MOST_DRAFTS, Prospects, Question, Shrink, Start, TeamUse};
pub use job::{GlobalBatch, Job, JobKey, Runtime, Spec, Success, Uid};
pub use kind::{DynEq, Kind, Resource};
pub use node::{Node, NodeName};
pub use placement::{MAX_REPLICAS, Placement, Slot, SlotSet, TRAINER};
pub use pod::{
    Blocker, Deletion, Disruption, Exit, Membership, Pod, PodDetails, PodRequirements, RunState, Storing, Unschedulable,
};
pub use progress::{Checkpoint, Progress, ProgressSpec, Speed, WorkPerStep};
pub use quota::{Quota, Scope};
pub use reason::{Reason, ResizeCause, RestartCause};
pub use resources::{
    CPU, MEMORY, PODS, ResourceName, Resources, describe_amount, in_whole_units, is_device, parse_quantity,
};
pub use role::{Coupling, ETCD, ExitAction, ExitRule, InPlace, PLACEHOLDER, Role, TENSORFLOW_ROLES};
pub use sizes::{Fulfilment, Sizes};
pub use status::{
    Condition, Failure, Phase, ReplicaState, ReplicaStatuses, Resize, Restart, SchedulingBackoff, Status, TrainerCounts,
};
pub use storage::{
    AccessMode, DOWNLOAD, FETCH_CONTAINER, Folder, Keep, Origin, PoolClaim, Route, STORE_CONTAINERS, Storage, UPLOAD,
    Volume, VolumeState,
};
pub use target::{ResizeReason, Target};
pub use team::Team;
pub use text::{count, decode_text, fingerprint, is_name, keep_end, keep_start, printable};
pub use time::{Time, TimeExt, backoff};
pub use transfer::{
    Bucket, Fault, ITINERARY_VARIABLE, Itinerary, Leg, Place, RESULT_FILE, TURN_FILE, Task, TransferResult,
    check_web_address, is_plain_path,
};
