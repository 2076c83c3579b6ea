//! Prints the logs that the daemon has saved of a job's earlier pods.

use std::io;

use super::mark;
use crate::{
    cli::jobs::{
        any_job::Choice,
        screen::{Line, Tone, plain, remark, show, span},
        session::Session,
    },
    cluster::{Refusal, saved_logs},
    logs::{Excerpt, PodLog, SavedLog},
    model::{JobKey, count},
};

/// Those of the chosen pods, by index and then oldest first.
pub async fn read(session: &Session, job: &JobKey, choice: &Choice) -> SavedLog {
    let saved = match saved_logs::read(&session.client.client, job).await {
        Ok(stored) => stored.map(|stored| SavedLog::decode(&stored.data)).transpose().map_err(|why| why.to_string()),
        // A role from before logs were saved.
        Err(error) if error.is(Refusal::Forbidden) => Ok(None),
        Err(error) => Err(error.to_string()),
    };
    let saved = saved.inspect_err(|why| remark(format!("warning: cannot read the logs of its earlier pods: {why}")));
    let mut saved = saved.ok().flatten().unwrap_or_default();
    saved.pods.retain(|pod| choice.takes(&pod.slot()));
    saved.pods.sort_by_key(|pod| pod.index);
    saved
}

pub fn print(log: &PodLog, choice: &Choice) -> io::Result<()> {
    let note = |text: String| span(format!("--- {text}"), Tone::Faint);
    let mut lines = Vec::from_iter(log.lacks_start.then(|| note("the start of this pod's log was not kept".into())));
    for Excerpt { start, cut, end } in &log.attempts {
        lines.extend(start.iter().map(plain));
        lines.extend((*cut > 0).then(|| note(format!("{} cut here", count(*cut, "line")))));
        lines.extend(end.iter().map(plain));
    }
    let has_lines = !lines.is_empty();
    lines.drain(..choice.tail.map_or(0, |tail| lines.len().saturating_sub(tail as usize)));
    let what = if has_lines { "the rest of this pod's log" } else { "this pod's log" };
    lines.extend(log.error.as_ref().map(|why| note(format!("{what} could not be saved: {why}"))));
    let mark = mark(choice, &format!("{}-{}", log.role, log.index));
    show(&lines.into_iter().map(|line| vec![mark.clone(), line]).collect::<Vec<Line>>())
}
