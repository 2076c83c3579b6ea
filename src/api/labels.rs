//! The labels, annotations and finalizer on the objects that Bellows creates. Stored objects carry these names.

pub const JOB: &str = "bellows.dev/job";
pub const ROLE: &str = "bellows.dev/role";
pub const INDEX: &str = "bellows.dev/index";
/// Tells a job's pods from those of an earlier job of the same name.
pub const JOB_UID: &str = "bellows.dev/job-uid";

pub const ATTEMPT: &str = "bellows.dev/attempt";
pub const SIZE: &str = "bellows.dev/size";
pub const REVISION: &str = "bellows.dev/revision";
/// The node that the pod is pinned to.
pub const PIN: &str = "bellows.dev/pin";
/// The container that does the work. Admission may put others in front of it.
pub const CONTAINER: &str = "bellows.dev/container";
/// Which of a pod's storing containers is to begin.
pub const TURN: &str = "bellows.dev/store-turn";
/// What the pod's supervisor is to do, as JSON.
pub const INSTRUCTION: &str = "bellows.dev/instruction";
/// On the pods that the job's NetworkPolicy selects.
pub const ISOLATED: &str = "bellows.dev/isolated";
/// On a Secret or ConfigMap that was made for the job of this name alone, and is to go with it.
pub const COMPANION: &str = "bellows.dev/companion-of";
/// On a job from `bellows submit`: who submitted it.
pub const USER: &str = "bellows.dev/user";
/// On the jobs of a sweep: its name, and as an annotation each job's values, in JSON.
pub const SWEEP: &str = "bellows.dev/sweep";
/// On the ConfigMaps that hold a snapshot of code.
pub const CODE: &str = "bellows.dev/code";

/// Keeps a pod's object until its job's status has recorded how it ended.
pub const FINALIZER: &str = "bellows.dev/result";
