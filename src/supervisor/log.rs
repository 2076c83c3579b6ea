//! Reads the lines that a supervisor adds to a pod's log. They may have the kubelet's time in front.

use super::protocol::{LOG_PREFIX, REPORT_SEPARATOR, Report, State};
use crate::model::{Time, Uid};

/// The kubelet's time, and what was printed.
pub fn split_stamp(line: &str) -> (Option<Time>, &str) {
    let stamped = line.split_once(' ').and_then(|(stamp, rest)| Some((Some(stamp.parse().ok()?), rest)));
    stamped.unwrap_or((None, line))
}

/// A line's words for people, and its report. A report that is only repeated has no words.
pub fn split_report(line: &str) -> Option<(&str, Report)> {
    // CRI-O joins it to a line that the command has left unfinished on its other stream.
    let (_, rest) = line.split_once(LOG_PREFIX)?;
    let (words, report) = rest.rsplit_once(REPORT_SEPARATOR).unwrap_or(("", rest));
    Some((words, serde_json::from_str(report).ok()?))
}

/// The line without its report, unless that is all it has.
pub fn for_people(line: &str) -> Option<String> {
    match split_report(line) {
        Some((words, _)) => (!words.is_empty()).then(|| format!("{LOG_PREFIX}{words}")),
        None => Some(line.into()),
    }
}

/// The pod's latest report in a piece of its log.
pub fn latest_report(log: &str, pod: &Uid) -> Option<Report> {
    log.lines().rev().filter_map(split_report).map(|(_, report)| report).find(|report| report.pod == pod.as_str())
}

/// The end of a log, or nothing if it has no report to place it by and was all printed before the attempt's `start`.
pub fn printed_since<'a>(log: &'a str, pod: &Uid, start: Option<Time>) -> &'a str {
    let last = log.lines().rev().find_map(|line| split_stamp(line).0);
    if last.is_some() && last < start && latest_report(log, pod).is_none() { "" } else { log }
}

/// The part of a piece of log that `attempt` printed, and whether it is known to go back to that attempt's start.
///
/// One pod's log has all the attempts that ran in it. A piece with no report at all is taken to be of `attempt`.
pub fn of_attempt<'a>(log: &'a str, pod: &Uid, attempt: u32) -> (&'a str, bool) {
    let (mut start, mut end, mut at, mut is_whole) = (0, log.len(), 0, false);
    for line in log.split_inclusive('\n') {
        match split_report(line.trim_end()).filter(|(_, report)| report.pod == pod.as_str()) {
            Some((_, report)) if report.attempt > attempt => end = end.min(at),
            // An earlier attempt's processes may print on after its command has exited.
            Some((_, report)) if report.attempt < attempt => (start, is_whole) = (log.len(), true),
            Some((words, report)) if words.starts_with("starting ") || report.state == State::Waiting || start > at => {
                (start, is_whole) = (at + line.len(), true);
            }
            _ => {}
        }
        at += line.len();
    }
    (log.get(start..end).unwrap_or_default(), is_whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(words: &str, pod: &str, attempt: u32, state: State) -> String {
        let report = Report { pod: pod.into(), attempt, state, ..Report::default() };
        format!("2026-01-01T00:00:00Z {LOG_PREFIX}{words}{REPORT_SEPARATOR}{}\n", serde_json::json!(report))
    }

    #[test]
    fn a_report_copied_from_another_pods_log_is_ignored() {
        let log = line("starting", "own", 1, State::Running) + &line("stopped", "other", 1, State::Stopped);
        assert_eq!(latest_report(&log, &"own".into()).map(|report| report.state), Some(State::Running));
    }

    #[test]
    fn each_attempt_gets_its_own_part_of_the_log() {
        let (stopping, stopped) = (line("stopping", "p", 0, State::Stopping), line("stopped", "p", 0, State::Stopped));
        let old = format!("step 165\n{stopping}step 166\n{stopped}");
        let log = format!("{old}{}step 1\n", line("starting attempt 1", "p", 1, State::Running));
        let part = |log, attempt| of_attempt(log, &"p".into(), attempt);
        assert_eq!([part(&log, 0), part(&log, 1), part(&old, 1)], [(&*old, false), ("step 1\n", true), ("", true)]);
        assert_eq!(part("step 7\n", 3), ("step 7\n", false));
    }

    #[test]
    fn what_an_earlier_attempt_printed_is_never_taken_for_the_new_ones() {
        let (pod, exited) = (&"p".into(), line("exited", "p", 0, State::Exited));
        assert_eq!(of_attempt(&format!("{exited}step 166\n"), pod, 1).0, "");
        assert_eq!(of_attempt(&format!("step 166\n{}", line("waiting", "p", 1, State::Waiting)), pod, 1).0, "");
        let (old, start) = ("2026-01-01T00:00:00Z step 166\n", "2026-01-01T00:00:05Z".parse().ok());
        assert_eq!([printed_since(old, pod, start), printed_since(old, pod, None)], ["", old]);
    }
}
