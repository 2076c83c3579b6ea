//! What a simulation comes to.

use serde::Serialize;

use super::world::World;
use crate::model::CPU;

/// What something used from each time on.
pub type History = Vec<(f64, f64)>;

#[derive(Debug, Serialize)]
pub struct Report {
    pub policy: String,
    /// It is a baseline that was written again from its description.
    pub reimplementation: bool,
    pub max_load: f64,
    pub jobs: usize,
    /// Fewer than `jobs` only after `--until`. Completion times are over these.
    pub finished: usize,
    pub avg_jct_s: Option<f64>,
    pub p99_jct_s: Option<f64>,
    /// From submission to the first start, or to the end for a job that never started.
    pub avg_wait_s: f64,
    pub makespan_s: f64,
    pub utilization: f64,
    /// The share of what jobs held that went into steps which were kept.
    pub goodput: f64,
    pub resizes: u32,
    #[serde(skip)]
    pub usage: Usage,
}

#[derive(Debug)]
pub struct Usage {
    pub from: f64,
    pub until: f64,
    pub unit: &'static str,
    pub capacity: f64,
    pub services: History,
    pub jobs: Vec<(String, History)>,
}

/// The integral of a history between two times.
pub fn used_between(history: &History, from: f64, until: f64) -> f64 {
    let first = history.partition_point(|(time, _)| *time <= from).saturating_sub(1);
    let ends = history.iter().skip(first + 1).map(|(time, _)| *time).chain([until]);
    let spans = history[first..].iter().zip(ends).take_while(|((start, _), _)| *start < until);
    spans.map(|((start, used), end)| used * (end.min(until) - start.max(from)).max(0.0)).sum()
}

impl Report {
    pub(super) fn new(world: &World) -> Self {
        let mut times: Vec<f64> =
            world.jobs.iter().filter_map(|job| Some(job.finished? - job.spec.submitted)).collect();
        times.sort_by(f64::total_cmp);
        let is_complete = times.len() == world.trace.jobs.len();
        let until =
            if is_complete { world.jobs.iter().filter_map(|job| job.finished).fold(0.0, f64::max) } else { world.now };
        let from = world.trace.jobs.first().map_or(0.0, |job| job.submitted).min(until);
        let usage = Usage {
            from,
            until,
            unit: world.unit(),
            capacity: world.measure(world.capacity()),
            services: world.service_use.clone(),
            jobs: world.jobs.iter().map(|job| (job.spec.name.clone(), job.history.clone())).collect(),
        };
        let waited: f64 = world.jobs.iter().map(|job| job.started.unwrap_or(until) - job.spec.submitted).sum();
        let held: f64 = usage.jobs.iter().map(|(_, history)| used_between(history, from, until)).sum();
        let used = held + used_between(&usage.services, from, until);
        let kept: f64 = world.jobs.iter().map(|job| job.training.kept_seconds * world.measure(job.spec.trainer)).sum();
        let tenths = |seconds: f64| (seconds * 10.0).round() / 10.0 + 0.0;
        // The sum of nothing is -0, and adding 0 takes the sign off.
        let share = |part: f64, whole: f64| (part / whole.max(1e-9) * 1e4).round() / 1e4 + 0.0;
        Self {
            policy: world.setup.policy.to_string(),
            reimplementation: world.setup.policy.is_baseline(),
            max_load: world.setup.max_load.share(if world.has_gpu_jobs { "nvidia.com/gpu" } else { CPU }),
            jobs: world.jobs.len(),
            finished: times.len(),
            avg_jct_s: (!times.is_empty()).then(|| tenths(times.iter().sum::<f64>() / times.len() as f64)),
            p99_jct_s: percentile(&times, 0.99).map(tenths),
            avg_wait_s: tenths(waited / world.jobs.len().max(1) as f64),
            makespan_s: tenths(until - from),
            utilization: share(used, usage.capacity * (until - from)),
            goodput: share(kept, held),
            resizes: world.jobs.iter().map(|job| job.resizes).sum(),
            usage,
        }
    }
}

/// Linear between the two nearest of `sorted`.
fn percentile(sorted: &[f64], share: f64) -> Option<f64> {
    let at = sorted.len().checked_sub(1)? as f64 * share;
    Some(sorted[at as usize] * (1.0 - at.fract()) + sorted[at.ceil() as usize] * at.fract())
}

pub fn table_of(reports: &[Report]) -> String {
    let seconds = |seconds: Option<f64>| seconds.map_or("-".into(), |seconds| format!("{seconds:.0} s"));
    let header = [
        "POLICY",
        "MAX LOAD",
        "FINISHED",
        "MEAN JCT",
        "P99 JCT",
        "MEAN WAIT",
        "MAKESPAN",
        "UTILIZATION",
        "GOODPUT",
        "RESIZES",
    ]
    .map(String::from);
    let row = |report: &Report| {
        [
            format!("{}{}", report.policy, if report.reimplementation { "*" } else { "" }),
            report.max_load.to_string(),
            format!("{}/{}", report.finished, report.jobs),
            seconds(report.avg_jct_s),
            seconds(report.p99_jct_s),
            seconds(Some(report.avg_wait_s)),
            seconds(Some(report.makespan_s)),
            format!("{:.1}%", report.utilization * 100.0),
            format!("{:.1}%", report.goodput * 100.0),
            report.resizes.to_string(),
        ]
    };
    let rows: Vec<[String; 10]> = [header].into_iter().chain(reports.iter().map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let mut text = String::new();
    for row in &rows {
        text += &format!("{:1$}", row[0], width(0));
        (1..row.len()).for_each(|column| text += &format!("  {:>1$}", row[column], width(column)));
        text.push('\n');
    }
    if reports.iter().any(|report| report.reimplementation) {
        text += "* a reimplementation, not the original system\n";
    }
    text
}
