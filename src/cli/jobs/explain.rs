//! `bellows explain`: the job's status in words, and what only the daemon can work out.

use std::time::Duration;

use chrono::Utc;

use super::{
    any_job::AnyJob,
    gpus::{gpu_type_table, nvlink_advice},
    screen::{Line, Tone, headings, plain, section, show, span, table},
    session::{JobName, Session, is_neglected},
    suspects::{own_findings, suspect_table},
    words::{self, time_span},
};
use crate::{
    cli::Error,
    lifecycle,
    model::{
        Amounts, Answer, Job, Origin, Phase, Prospects, Question, Reason, Status, Time, TimeExt, TopologyRequest,
        Volume, count,
    },
};

pub async fn explain(session: &Session, name: &JobName) -> Result<(), Error> {
    let job = match session.find(name).await?.job {
        AnyJob::Elastic(job) => job,
        AnyJob::Other(job) => return Ok(show(&job.explain())?),
    };
    let is_contending =
        job.status.training_end().is_none() && !job.spec.suspend && job.open_dependencies().count() == 0;
    let question = Question { job: Some(job.key.uid.as_str().into()), ..Question::default() };
    let answer = match is_contending {
        true if is_neglected(&job) => Err(session.why_no_status().await.into()),
        true => session.inquire(&question).await.map_err(|error| error.to_string()),
        false => Ok(Answer::default()),
    };
    let mut lines = describe(&job, &answer.clone().unwrap_or_default(), Utc::now());
    section(&mut lines, "Not known", answer.err().map(|why| vec![plain(why)]).into_iter().collect());
    Ok(show(&lines)?)
}

fn describe(job: &Job, answer: &Answer, now: Time) -> Vec<Line> {
    let (status, prospects) = (&job.status, &answer.prospects.clone().unwrap_or_default());
    let phase = span(format!("{:?}", status.phase), status.phase);
    let mut lines =
        vec![vec![span(&job.key.name, Tone::Strong), plain(" is "), phase, plain(format!(" ({:?})", status.reason))]];
    lines.extend((!status.message.is_empty()).then(|| vec![plain(format!("  {}", status.message))]));
    let warning = status.group_warning().filter(|warning| !status.message.contains(warning));
    section(&mut lines, "Warning", warning.map(|warning| vec![plain(warning)]).into_iter().collect());
    section(&mut lines, "Now", table(facts(job, prospects, now)));
    let remedies = prospects.remedies.iter().cloned().chain(advice(job)).chain(nvlink_advice(job));
    section(&mut lines, "What would change it", remedies.map(|text| vec![plain(format!("- {text}"))]).collect());
    let mut suspects = own_findings(&status.node_history, status.training_end().is_none(), now);
    suspects.extend(suspect_table(answer.suspects.iter().filter(|suspect| suspect.applies), now));
    section(&mut lines, "Suspect nodes", suspects);
    section(&mut lines, "Resizes", resizes(status, now));
    section(&mut lines, "Speed at each size", speeds(status));
    if answer.gpu_types.len() > 1 {
        section(&mut lines, "The cluster's GPUs", gpu_type_table(&answer.gpu_types));
    }
    section(&mut lines, "Latest failure", failure(status, now));
    lines
}

fn facts(job: &Job, prospects: &Prospects, now: Time) -> Vec<Line> {
    let (status, ago) = (&job.status, |time: Time| format!("{} ago", time_span(now.since(time))));
    let preemption = prospects.preemption.filter(|time| prospects.start.is_none_or(|(start, _)| *time < start));
    let start = match (preemption, prospects.start) {
        (Some(time), _) => {
            let wait = time_span(time.since(now));
            format!("in about {wait}, when the jobs that must give way to its team have had their --min-runtime")
        }
        (_, Some((time, ends))) => {
            let (wait, ends) = (time_span(time.since(now)), count(ends, "running job"));
            format!("in about {wait}, after {ends} by the progress in the logs, if no other job arrives")
        }
        _ if matches!(status.reason, Reason::TooLarge | Reason::NoMatchingNode) => {
            "not on this cluster as it is".into()
        }
        _ if matches!(status.reason, Reason::TeamLimit | Reason::QuotaExceeded) => {
            "unknown: it needs more than its limit leaves".into()
        }
        _ => "unknown: it waits for jobs whose logs do not show their time left".into(),
    };
    let checkpoint = status.progress.as_ref().and_then(|progress| progress.checkpoint.as_ref());
    let metrics: Vec<String> = status.metrics.iter().map(|(name, value)| format!("{name} {value}")).collect();
    let facts = [
        ("Trainers", Some(format!("{}, and it can use {}", words::trainers(job), job.spec.sizes))),
        ("Placed on", (!status.placed_on.is_empty() && status.phase.is_active()).then(|| status.placed_on.describe())),
        ("Out of memory on", Some(status.too_small_gpus.gpu_types.join(", ")).filter(|names| !names.is_empty())),
        (
            "Waiting for",
            status.waiting_since().filter(|_| status.phase == Phase::Pending).map(|since| time_span(now.since(since))),
        ),
        ("Place in line", prospects.place.map(|(place, of)| format!("{place} of {of} that wait for the same nodes"))),
        ("Expected start", prospects.place.map(|_| start)),
        ("Progress", words::progress_in_full(job, now)),
        ("Checkpoint", checkpoint.map(|saved| format!("step {}, {}", saved.step, ago(saved.time)))),
        ("Metrics", (!metrics.is_empty()).then(|| metrics.join(", "))),
        ("Usage", status.usage.as_ref().and_then(|usage| describe_usage(&usage.as_of(now).total))),
        ("Stage", status.stage.map(|stage| format!("{stage:?}"))),
        ("Volume", status.volume.as_deref().map(describe_volume)),
        (
            "Error code",
            status.error_code.map(|code| format!("{code:?}")).map(|code| {
                code.clone() + if code.starts_with('C') { ", the job's own fault" } else { ", the platform's fault" }
            }),
        ),
        ("Each restart", lifecycle::why_pods_are_replaced(job).map(|why| format!("replaces its pods, because {why}"))),
        ("Restarts", Some(status.restarts.to_string())),
        ("Submitted", Some(ago(job.created))),
        ("Ended", status.completion_time.filter(|time| *time >= job.created).map(ago)),
    ];
    facts.into_iter().filter_map(|(name, value)| Some(vec![span(name, Tone::Faint), plain(value?)])).collect()
}

fn describe_usage(amounts: &Amounts) -> Option<String> {
    Some(format!("{} GPU-hours, with a goodput of {}", words::hours(amounts.gpu_seconds), words::goodput(amounts)?))
}

fn describe_volume(Volume { origin, claim_name, sub_path, zone, released, .. }: &Volume) -> String {
    let zone = zone.as_ref().map(|zone| format!(", in zone {zone}")).unwrap_or_default();
    match origin {
        Origin::Scratch => format!("scratch, which goes with each pod{zone}"),
        _ if *released => format!("claim {claim_name}, which is deleted with the job at the latest"),
        _ => format!("{sub_path} on claim {claim_name}{zone}"),
    }
}

/// Begins with what the job itself asks of its nodes.
fn other_nodes(job: &Job) -> String {
    let template = &job.spec.trainers.template;
    let (fix, command) = if !template["spec"]["resourceClaims"][0].is_null() {
        ("mend its resource claims", "kubectl get resourceslices -o yaml")
    } else if !job.spec.gpus.is_any() {
        ("accept other GPUs", "bellows top")
    } else if TopologyRequest::of(template).required.is_some() {
        ("require another topology level", "kubectl get nodes --show-labels")
    } else {
        return "change the template's nodeSelector, affinity or tolerations; `kubectl get nodes --show-labels` may help"
            .into();
    };
    format!("{fix}, or whatever else is named above; `{command}` shows what the cluster has")
}

/// What no plan can try out.
fn advice(job: &Job) -> Option<String> {
    let name = &job.key.name;
    Some(match job.status.reason {
        Reason::NoMatchingNode => other_nodes(job),
        Reason::TooLarge => "ask for less in each trainer or for fewer of them, or have nodes added".into(),
        Reason::InsufficientCapacity | Reason::FairShare | Reason::TeamShare | Reason::Reserved | Reason::AtCeiling => {
            "other jobs ending, or more nodes; Bellows then acts by itself".into()
        }
        Reason::QuotaExceeded => "a larger ResourceQuota, or fewer other pods in this namespace".into(),
        Reason::TeamLimit => {
            "a higher limit for its Team, or less in use by the rest of the team, if anything is".into()
        }
        Reason::ImagePullFailed => "mend the image's name or imagePullSecrets; the job then starts by itself".into(),
        Reason::SetupFailed | Reason::Unschedulable | Reason::CreateRefused => {
            "provide or mend what is named above; the job keeps trying".into()
        }
        Reason::InvalidSpec => format!("mend the field named above: kubectl edit {}", words::full_name(&job.key)),
        Reason::NoGain => {
            "if each trainer adds a batch of its own to a step, set spec.progress.workPerStep to PerTrainer".into()
        }
        Reason::Rewinding => "have the script resume from its latest checkpoint".into(),
        Reason::NoCheckpoint => {
            "have the script save checkpoints and resume from them; if it does, set spec.progress.checkpointPattern"
                .into()
        }
        Reason::Suspended => format!("bellows resume {name} -n {}", job.key.namespace),
        Reason::RestartLimitExceeded | Reason::FatalExit => "mend the failure below, and submit it again".into(),
        Reason::DownloadFailed => "mend what is named above, delete the job and submit it again".into(),
        Reason::Dependency => "the jobs in its spec.after succeeding; to start without them, remove that key".into(),
        Reason::DependencyFailed | Reason::DependencyCycle => {
            format!("bellows submit --from {name}, with another --after or with none")
        }
        Reason::DeadlineExceeded => "submit it again with a later deadline".into(),
        _ => return None,
    })
}

fn resizes(status: &Status, now: Time) -> Vec<Line> {
    let rows = status.resizes.iter().map(|resize| {
        let lost = resize.lost_steps.map(|steps| format!("; lost {}", count(steps, "step"))).unwrap_or_default();
        vec![
            span(format!("{} ago", time_span(now.since(resize.time))), Tone::Faint),
            plain(format!("{} -> {}", resize.from, resize.to)),
            plain(format!("{:?}", resize.cause)),
            plain(format!("{}{lost}", resize.message)),
        ]
    });
    table(rows.collect())
}

fn speeds(status: &Status) -> Vec<Line> {
    let Some(progress) = status.progress.as_ref().filter(|progress| !progress.speeds.is_empty()) else {
        return Vec::new();
    };
    let fastest = progress.speeds.iter().map(|speed| speed.steps_per_second).fold(f64::MIN_POSITIVE, f64::max);
    let mut speeds: Vec<_> = progress.speeds.iter().collect();
    speeds.sort_by_key(|speed| &speed.gpu_type);
    let has_types = speeds.iter().any(|speed| speed.gpu_type.is_some());
    let rows = speeds.into_iter().map(|speed| {
        let bar = "█".repeat((speed.steps_per_second / fastest * 24.0).ceil().clamp(0.0, 24.0) as usize);
        let gpu_type = has_types.then(|| plain(speed.gpu_type.as_deref().unwrap_or("-")));
        gpu_type
            .into_iter()
            .chain([plain(speed.trainers), plain(speed.nodes), plain(speed.steps_per_second), span(bar, Tone::Busy)])
            .collect()
    });
    let mut lines = table(
        [headings(&["GPU TYPE", "TRAINERS", "NODES", "STEPS/S"][usize::from(!has_types)..])]
            .into_iter()
            .chain(rows)
            .collect(),
    );
    let pause = progress.pause_seconds.map(|seconds| time_span(Duration::from_secs(seconds.into())));
    lines.extend(pause.map(|pause| vec![plain(format!("A resize costs it about {pause}."))]));
    lines
}

pub fn failure(status: &Status, now: Time) -> Vec<Line> {
    let Some(failure) = &status.last_failure else { return Vec::new() };
    let code = failure.exit_code.map(|code| format!(" with exit code {code}")).unwrap_or_default();
    let (who, ago) = (format!("{} {}", failure.role, failure.index), time_span(now.since(failure.time)));
    let headline =
        format!("{who} failed first, {ago} ago{code} ({}), in pod {} on {}", failure.reason, failure.pod, failure.node);
    let log = failure.log_tail.lines().map(|line| vec![span("| ", Tone::Faint), plain(line)]);
    [vec![plain(headline)]].into_iter().chain(log).collect()
}
