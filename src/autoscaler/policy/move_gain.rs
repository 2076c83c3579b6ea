//! Whether a group gains enough by moving to another domain, judged by its own time alone.

use crate::autoscaler::state::{ClusterState, GpuTypeId, JobId, JobInfo};

/// A job moves only if it would end this many times sooner.
pub const LEAST: f64 = 1.25;

/// A job without readings is taken to scale perfectly, as it is when it grows.
pub fn time_left(job: &JobInfo, gpu_type: Option<GpuTypeId>, size: u32, is_move: bool) -> f64 {
    let on = job.outlooks.on(gpu_type);
    match on.outlook.has_readings() {
        true => on.outlook.seconds_left(on.packed(size)) + if is_move { on.outlook.restart_seconds() } else { 0.0 },
        false => 1.0 / (f64::from(size) * job.outlooks.speed(gpu_type)),
    }
}

/// For a job that has just been moved. It fails unless the job beats that time, within every ceiling.
pub fn check(state: &ClusterState, id: JobId, to_beat: f64) -> Result<(), ()> {
    let job = state.job(id);
    let mut pools = job.trainers().assigned.keys().flat_map(|node| state.pools_of(*node));
    let overfills = pools.any(|pool| state.pools()[*pool].loads.iter().any(|load| load.is_over()));
    (!overfills && time_left(job, job.gpu_type, job.size(), true) < to_beat).then_some(()).ok_or(())
}
