//! What starts, stops and failures cost. Every policy pays the same, and `docs/simulator.md` gives the sources.

use super::{Setup, trace::TraceJob};

/// As in Pollux's simulator.
const PUBLISHED_RESTART: f64 = 30.0;
/// As in Sia's. Any other application gets their median.
const RESTARTS: [(&str, f64); 5] =
    [("deepspeech2", 25.0), ("cifar10", 50.0), ("yolov3", 80.0), ("bert", 120.0), ("imagenet", 250.0)];
const MEDIAN_RESTART: f64 = 80.0;
const CHECKPOINT_INTERVAL: f64 = 600.0;
const POD_START: f64 = 30.0;
const STOP: f64 = 10.0;

/// One job's, in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    /// From the start of its processes to their first step.
    pub restart: f64,
    /// The training between its checkpoints. Absent if it saves whenever it is stopped.
    pub checkpoint_interval: Option<f64>,
    /// From a pod's creation to the start of its container.
    pub pod_start: f64,
    /// How long its processes take to exit.
    pub stop: f64,
}

impl Costs {
    pub fn new(job: &TraceJob, setup: &Setup) -> Self {
        let usual = if setup.realistic {
            let listed = RESTARTS.iter().find(|(name, _)| job.application.as_deref() == Some(name));
            let restart = listed.map_or(MEDIAN_RESTART, |(_, seconds)| *seconds);
            Self { restart, checkpoint_interval: Some(CHECKPOINT_INTERVAL), pod_start: POD_START, stop: STOP }
        } else {
            Self { restart: PUBLISHED_RESTART, checkpoint_interval: None, pod_start: 0.0, stop: 0.0 }
        };
        Self {
            restart: job
                .particulars
                .restart
                .or(setup.restart_cost.map(|cost| cost.as_secs_f64()))
                .unwrap_or(usual.restart),
            checkpoint_interval: job
                .particulars
                .checkpoint
                .or(setup.checkpoint_interval.map(|time| time.as_secs_f64()))
                .or(usual.checkpoint_interval)
                .filter(|seconds| *seconds > 0.0),
            ..usual
        }
    }
}
