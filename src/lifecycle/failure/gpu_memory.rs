//! Bellows chooses a job's GPU type, so the job does not pay for running out of memory on one if there is a larger.

use std::time::Duration;

use super::cause::FailureCause;
use crate::lifecycle::ActiveJob;
use crate::model::{ExitAction, Failure, GpuType, Restart, RestartCause, Slot, TimeExt};

/// In the words of PyTorch on CUDA and on ROCm, of CUDA's libraries, of TensorFlow and of JAX.
const SIGNS: [&str; 6] = [
    "CUDA out of memory",
    "HIP out of memory",
    "CUDA error: out of memory",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "OOM when allocating tensor",
    "RESOURCE_EXHAUSTED: Out of memory",
];
/// Long enough for a plan, or the job would start again where it is.
const TIME_TO_MOVE: Duration = Duration::from_secs(2);

/// If the crash that is being looked into was for lack of GPU memory, and larger GPUs would hold the job: the restart,
/// and the type to keep off unless that is known already.
pub fn move_to_larger_gpus<'a>(job: &ActiveJob<'a>) -> Option<(Restart, Option<&'a GpuType>)> {
    let Some(Restart { cause: RestartCause::Crash, message, failure: Some(failure), .. }) = &job.state.restart else {
        return None;
    };
    let Failure { log_tail, role, index, node, exit_code, .. } = failure;
    let trains = job.spec.trains(&Slot { role: role.as_str().into(), index: *index });
    if !trains
        || !SIGNS.iter().any(|sign| log_tail.contains(sign))
        || job.spec.action_on(role, *exit_code) == ExitAction::Fail
    {
        return None;
    }
    let (placed_on, too_small) = (&job.history.placed_on.gpu_types, &job.history.too_small_gpus.gpu_types);
    let smaller = job.timing.target.and_then(|target| target.smaller_gpus.as_ref());
    let new = smaller.filter(|smaller| smaller.nodes.iter().any(|name| **name == **node)).map(|smaller| &smaller.gpu);
    // A group may have started again before a plan could move it.
    let known = placed_on.iter().find(|name| job.is_group() && too_small.iter().any(|small| **small == ***name));
    let name = known.or(new.map(|gpu| &gpu.name))?;
    let message = format!("{message}: it ran out of memory on {name} GPUs, and moves to larger ones");
    let restart = FailureCause::Doubtful(message).free_restart(job)?;
    let not_before = restart.not_before.max(job.observed.now.plus(TIME_TO_MOVE));
    Some((Restart { not_before, ..restart }, new.filter(|_| known.is_none())))
}
