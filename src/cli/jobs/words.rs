//! A job's figures as the commands show them.

use std::time::Duration;

use crate::{
    cli::Error,
    model::{Amounts, CPU, Job, JobKey, PODS, Reason, Time, TimeExt, is_device},
};

/// "45s", "12m", "3h5m", "9d".
pub fn time_span(span: Duration) -> String {
    let seconds = span.as_secs();
    match (seconds / 3600, seconds / 60 % 60) {
        _ if seconds < 120 => format!("{seconds}s"),
        (0, minutes) => format!("{minutes}m"),
        (hours @ 1..10, minutes @ 1..) => format!("{hours}h{minutes}m"),
        (hours @ ..72, _) => format!("{hours}h"),
        (hours, _) => format!("{}d", hours / 24),
    }
}

/// As kubectl names it.
pub fn full_name(job: &JobKey) -> String {
    let names = job.kind;
    format!("{}.{}/{}", names.kind.to_lowercase(), names.group(), job.name)
}

/// "8", or "3/8" while some do not run yet.
pub fn trainers(job: &Job) -> String {
    let counts = job.status.trainers;
    if counts.running == counts.desired {
        counts.running.to_string()
    } else {
        format!("{}/{}", counts.running, counts.desired)
    }
}

pub fn range(job: &Job) -> String {
    let sizes = &job.spec.sizes;
    if sizes.is_elastic() { format!("{}-{}", sizes.min(), sizes.max()) } else { sizes.min().to_string() }
}

pub fn progress(job: &Job) -> Option<String> {
    let progress = job.status.progress.as_ref()?;
    Some(progress.percent.map_or(format!("step {}", progress.step), |percent| format!("{percent}%")))
}

pub fn time_left(job: &Job, now: Time) -> Option<String> {
    job.status.expected_end().map(|end| time_span(end.since(now)))
}

pub fn speed(job: &Job) -> Option<String> {
    let speed = job.status.progress.as_ref().filter(|_| job.status.phase.is_active())?.steps_per_second?;
    Some(format!("{speed} steps/s"))
}

/// "step 120 of 5000 (2%), 3.5 steps/s, about 23m left".
pub fn progress_in_full(job: &Job, now: Time) -> Option<String> {
    let progress = job.status.progress.as_ref()?;
    let of = progress.total.zip(progress.percent).map(|(total, percent)| format!(" of {total} ({percent}%)"));
    let position = format!("step {}{}", progress.step, of.unwrap_or_default());
    let parts = [Some(position), speed(job), time_left(job, now).map(|left| format!("about {left} left"))];
    Some(parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

/// "resnet [Running] 8 trainers", and whatever is wrong.
pub fn state(job: &Job) -> String {
    let code = job.status.error_code.map(|code| format!(" ({code:?})")).unwrap_or_default();
    let warning = job.status.group_warning().filter(|warning| !job.status.message.contains(warning));
    let warning = warning.map(|warning| format!("; warning: {warning}")).unwrap_or_default();
    format!("{} [{:?}] {}{code}{warning}", job.key.name, job.status.phase, job.status.message)
}

/// The command then exits as the job's own program did, if that is what failed.
pub fn failure(job: &Job) -> Error {
    let is_its_own = matches!(job.status.reason, Reason::RestartLimitExceeded | Reason::FatalExit);
    let code =
        job.status.last_failure.as_ref().filter(|_| is_its_own).and_then(|failure| failure.exit_code?.try_into().ok());
    Error::JobFailed { message: state(job), code: code.filter(|code| *code != 0).unwrap_or(1) }
}

pub fn hours(seconds: f64) -> String {
    format!("{:.*}", if seconds < 360.0 && seconds > 0.0 { 3 } else { 2 }, seconds / 3600.0)
}

pub fn goodput(amounts: &Amounts) -> Option<String> {
    amounts.goodput().map(|share| format!("{:.0}%", share * 100.0))
}

/// An amount in cores, bytes or pieces.
pub fn amount(resource: &str, amount: f64) -> String {
    if is_device(resource) || [CPU, PODS].contains(&resource) {
        format!("{}", (amount * 10.0).round() / 10.0)
    } else {
        format!("{:.0}Gi", amount / f64::from(1 << 30))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_as_much_detail_as_matters() {
        let spans = [0, 119, 120, 3600, 3900, 40_000, 300_000].map(|seconds| time_span(Duration::from_secs(seconds)));
        assert_eq!(spans, ["0s", "119s", "2m", "1h", "1h5m", "11h", "3d"]);
    }
}
