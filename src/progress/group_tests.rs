//! Several pods' logs, several attempts in one, and the lines that a supervisor adds.

use std::sync::Arc;

use super::{
    tests::{at, lines},
    *,
};
use crate::{
    model::{Membership, Pod, ProgressSpec, Slot, Time},
    supervisor::protocol::{Report, State},
};

const WROTE: &str = "[bellows] wrote checkpoint files in /data/step-7/900";

/// Trainer 0 is taken to have the first rank, and the last trainer the last.
fn candidates(size: u32, attempt: u32) -> Candidates {
    let pod = |index: u32| {
        let member = Membership { slot: Slot::trainer(index), attempt, size, ..Membership::default() };
        Arc::new(Pod { uid: index.to_string().as_str().into(), membership: Some(member.into()), ..Pod::default() })
    };
    let last = (size - 1).max(1);
    Candidates { first: vec![pod(0)], last: (last..size).map(pod).collect(), others: (1..last).map(pod).collect() }
}

/// One round over the whole of each trainer's log. Also returns which were read.
pub fn round(reader: &mut GroupReader, logs: &[&str], attempt: u32, now: Time) -> (Reading, Vec<usize>) {
    let (pods, mut read) = (candidates(logs.len() as u32, attempt), Vec::new());
    let mut round = reader.round(&pods, logs.len() as u32).unwrap();
    while let Some(pod) = round.next_pod() {
        round.take(pod, logs[*read.push_mut(pod.uid.as_str().parse::<usize>().unwrap())], true, now);
    }
    (round.finish().unwrap().1, read)
}

fn steps(steps: impl IntoIterator<Item = u32>) -> Vec<(f64, String)> {
    steps.into_iter().map(|step| (f64::from(step), format!("step {step}/900"))).collect()
}

/// What was printed up to `second`, in order.
fn until(second: u32, printed: &[(f64, String)]) -> String {
    let mut printed: Vec<_> = printed.iter().filter(|(time, _)| *time <= f64::from(second)).cloned().collect();
    printed.sort_by(|a, b| a.0.total_cmp(&b.0));
    lines(printed)
}

/// The steps of the checkpoints that are counted when the logs are read every second.
fn checkpoints(mut reader: GroupReader, pods: &[Vec<(f64, String)>]) -> Vec<u64> {
    let mut read = |second| {
        let logs: Vec<_> = pods.iter().map(|printed| until(second, printed)).collect();
        round(&mut reader, &logs.iter().map(String::as_str).collect::<Vec<_>>(), 0, at(second.into())).0.checkpoint
    };
    let mut counted: Vec<_> = (0..=100).filter_map(&mut read).collect();
    counted.dedup();
    counted.into_iter().map(|(step, _)| step).collect()
}

fn said(lines: &[(f64, &str)]) -> Vec<(f64, String)> {
    lines.iter().map(|(second, line)| (*second, (*line).to_owned())).collect()
}

#[test]
fn the_counter_is_found_on_any_rank_the_likely_ones_first_and_is_kept_across_attempts() {
    let (mut reader, log) = (GroupReader::default(), lines(steps(1..=5)));
    let mut read = |attempt| {
        let (reading, read) = round(&mut reader, &["", "", "", &log, "", ""], attempt, at(5.0));
        (reading.position.map(|position| position.step), read)
    };
    assert_eq!([read(0), read(0)], [(None, vec![0, 5, 1, 2]), (Some(5), vec![0, 5, 3])]);
    assert_eq!([read(0), read(1)], [(Some(5), vec![3, 0]), (Some(5), vec![3, 0])]);
}

#[test]
fn a_job_that_prints_from_rank_0_costs_one_read() {
    let (mut reader, log) = (GroupReader::default(), lines(steps(1..=5)));
    assert_eq!(round(&mut reader, &[&log, &log, &log], 0, at(5.0)).1, [0]);
}

#[test]
fn a_bar_that_prepared_the_data_in_one_pod_yields_to_a_counter_that_moves_in_another() {
    let (mut reader, prepared) = (GroupReader::default(), "100%|##| 5000/5000 [00:09<00:00, 500it/s]\n");
    let totals = [0, 5, 9].map(|second| {
        let (reading, _) = round(&mut reader, &[prepared, &lines(steps(1..=second))], 0, at(second.into()));
        reading.position.unwrap().total
    });
    assert_eq!(totals, [Some(5000), Some(900), Some(900)]);
}

#[test]
fn rank_0s_checkpoints_count_at_the_step_that_another_pod_had_printed() {
    let first =
        said(&[(0.5, "saved model config"), (20.5, "saving checkpoint"), (60.5, "saved checkpoint at step 60")]);
    assert_eq!(checkpoints(GroupReader::default(), &[first, steps(1..=100)]), [20, 60]);
    assert_eq!(checkpoints(GroupReader::default(), &[said(&[(42.0, WROTE)]), steps(1..=100)]), [40]);
}

#[test]
fn rank_0s_validation_is_motion_while_the_pod_with_the_steps_is_silent() {
    let (mut reader, log) = (GroupReader::default(), lines(steps(1..=5)));
    let mut advanced = |first: &str, second| round(&mut reader, &[first, &log], 0, at(second)).0.advanced;
    assert_eq!([advanced("", 5.0), advanced("", 9.0), advanced("Evaluating iter 1/9", 20.0)], [5.0, 5.0, 20.0].map(at));
}

#[test]
fn writes_that_a_supervisor_saw_are_a_checkpoint_once_and_only_during_training() {
    for (what, printed, counted) in [
        ("silent saves", vec![(22.0, WROTE), (62.0, WROTE)], vec![20, 60]),
        ("a download", vec![(0.5, WROTE), (3.0, WROTE)], vec![]),
        ("two bursts", vec![(22.0, WROTE), (26.0, WROTE)], vec![20]),
        (
            "announced too",
            vec![(20.5, "Saving model"), (45.0, WROTE), (60.5, "Saving model"), (63.0, WROTE)],
            vec![20, 60],
        ),
        ("announced later", vec![(22.0, WROTE), (24.5, "checkpoint saved")], vec![20]),
    ] {
        assert_eq!(
            checkpoints(GroupReader::default(), &[[steps(1..=100), said(&printed)].concat()]),
            counted,
            "{what}"
        );
    }
    let own = ProgressSpec { checkpoint_pattern: Some("flushed|checkpoint".into()), ..ProgressSpec::default() };
    let printed = [steps(1..=100), said(&[(22.0, WROTE), (60.5, "flushed")])].concat();
    assert_eq!(checkpoints(GroupReader::new(Patterns::new(&own).unwrap()), &[printed]), [60]);
}

#[test]
fn a_log_without_a_counter_shows_that_it_saves_by_doing_so_again() {
    let printed = said(&[(1.0, WROTE), (20.0, WROTE), (400.0, "saved checkpoint")]);
    let saves = |second| round(&mut GroupReader::default(), &[&until(second, &printed)], 0, at(1e3)).0.saves_repeatedly;
    assert_eq!([saves(100), saves(400)], [false, true]);
}

#[test]
fn our_own_lines_are_no_counter_no_motion_and_no_metric() {
    let spec = ProgressSpec { metrics: vec![("loss".into(), r"loss (?<value>\d+)".into())], ..ProgressSpec::default() };
    let mut reader = GroupReader::new(Patterns::new(&spec).unwrap());
    let printed = said(&[(1.0, "step 1/9 loss 5"), (2.0, "[bellows] step 8/9 loss 1, saved checkpoint")]);
    round(&mut reader, &[&until(1, &printed)], 0, at(1.0));
    let (reading, _) = round(&mut reader, &[&until(2, &printed)], 0, at(2.0));
    assert_eq!((reading.position.unwrap().step, reading.advanced, reading.metrics["loss"]), (1, at(1.0), 5.0));
}

#[test]
fn each_attempt_in_one_pod_is_read_afresh() {
    let report = |second, words, attempt, state| {
        let report = Report { pod: "0".into(), attempt, state, ..Report::default() };
        vec![(second, format!("[bellows] {words} | {}", serde_json::json!(report)))]
    };
    let again = steps(1..=3).into_iter().map(|(second, line)| (second + 60.0, line)).collect();
    let (stopped, starting) =
        (report(51.0, "stopped", 0, State::Stopped), report(60.0, "starting x", 1, State::Running));
    let (mut reader, printed) = (GroupReader::default(), [steps(1..=50), stopped, starting, again].concat());
    let mut read = |attempt, second| {
        let (reading, _) = round(&mut reader, &[&until(second, &printed)], attempt, at(second.into()));
        (reading.position.map(|position| position.step), reading.began.map(|(step, _)| step))
    };
    assert_eq!([read(0, 70), read(1, 55), read(1, 70)], [(Some(50), Some(0)), (None, None), (Some(3), Some(0))]);
}
