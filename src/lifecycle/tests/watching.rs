//! What is done with a job's log. The job prints `step N/1000` once a second from each attempt's start.

use super::*;
use crate::{model::Phase::*, progress::GroupReader};

struct Trainer {
    sim: Sim,
    step: u64,
    saved: u64,
    /// Steps between checkpoints.
    saves_every: u64,
    resumes: bool,
    is_stuck: bool,
    /// Absent if it prints no counter.
    total: Option<u64>,
    /// The trainer that prints.
    printer: u32,
    /// The attempt, and what it has printed.
    log: Option<(u32, String)>,
    reader: GroupReader,
}

/// Its steps take a second at any size, and so must grow with it for growth to be of use.
fn scaling(min: u32, max: u32) -> Value {
    let mut spec = spec("Gang", min, max);
    spec["progress"] = json!({"workPerStep": "PerTrainer"});
    spec
}

impl Trainer {
    fn new(spec: &Value) -> Self {
        Self {
            sim: Sim::start(spec),
            step: 0,
            saved: 0,
            saves_every: u64::MAX,
            resumes: true,
            is_stuck: false,
            total: Some(1000),
            printer: 0,
            log: None,
            reader: GroupReader::default(),
        }
    }

    fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            if let Some(watch) = self.sim.watch.clone() {
                self.print(membership(&watch.pods.first[0]).attempt);
                self.sim.report = Some(self.read(&watch));
            }
            self.sim.run(1);
        }
    }

    fn print(&mut self, attempt: u32) {
        if self.log.as_ref().is_none_or(|(known, _)| *known != attempt) {
            self.step = if self.resumes { self.saved } else { 0 };
            self.log = Some((attempt, String::new()));
        }
        let (log, now) = (&mut self.log.as_mut().unwrap().1, self.sim.now.stamp());
        if !self.is_stuck {
            self.step += 1;
            log.extend(self.total.map(|total| format!("{now} step {}/{total}\n", self.step)));
            if self.step.is_multiple_of(self.saves_every) {
                self.saved = self.step;
                *log += &format!("{now} saved a checkpoint\n");
            }
        }
    }

    fn read(&mut self, Watch { pods, layout, .. }: &Watch) -> ProgressReport {
        let mut round = self.reader.round(pods, layout.0).unwrap();
        while let Some(pod) = round.next_pod() {
            let log = self.log.as_ref().filter(|_| membership(pod).slot.index == self.printer);
            round.take(pod, log.map_or("", |(_, log)| log), true, self.sim.now);
        }
        let (pod, reading) = round.finish().unwrap();
        ProgressReport { pod, layout: *layout, reading }
    }

    /// Runs with one trainer until `step`, and is then allowed two. Returns its size and reason a little later.
    fn offer_growth(&mut self, step: u64) -> (u32, Reason) {
        self.run(step);
        self.sim.edit(&spec("Gang", 1, 2));
        self.run(3);
        (self.sim.state().1, self.sim.status().reason)
    }

    fn progress(&self) -> &Progress {
        self.sim.status().progress.as_ref().unwrap()
    }

    fn lost_steps(&self) -> Vec<Option<u64>> {
        self.sim.status().resizes.iter().map(|resize| resize.lost_steps).collect()
    }
}

#[test]
fn the_status_has_progress_speed_and_time_left_and_an_edit_forgets_them() {
    let mut job = Trainer::new(&spec("Gang", 2, 2));
    job.run(100);
    let Progress { step, total, percent, steps_per_second, seconds_left, speeds, .. } = job.progress().clone();
    assert_eq!(
        (step, total, percent, steps_per_second, seconds_left),
        (100, Some(1000), Some(10), Some(1.0), Some(900))
    );
    assert_eq!(speeds.iter().map(|speed| (speed.trainers, speed.nodes)).collect::<Vec<_>>(), [(2, 1)]);
    let mut other = spec("Gang", 2, 2);
    other["trainers"]["template"]["spec"]["containers"][0]["image"] = json!("y");
    job.sim.edit(&other);
    job.sim.run(2);
    assert_eq!(job.sim.status().progress, None);
}

#[test]
fn optional_growth_waits_for_a_checkpoint_a_forced_shrink_does_not_and_each_reports_its_loss() {
    let mut job = Trainer::new(&scaling(2, 2));
    job.saves_every = 50;
    job.run(120);
    job.sim.edit(&scaling(2, 4));
    job.run(25);
    assert_eq!((job.sim.state(), job.sim.status().reason), ((Running, 2, 0), Reason::AwaitingCheckpoint));
    job.run(36);
    assert_eq!((job.sim.state(), job.step), ((Running, 4, 0), 180));
    job.sim.edit(&scaling(2, 2));
    job.run(10);
    assert_eq!((job.sim.state(), job.lost_steps()), ((Running, 2, 0), vec![Some(1), Some(31)]));
    assert!((15..20).contains(&job.progress().pause_seconds.unwrap()), "{:?}", job.progress());
}

#[test]
fn a_checkpoint_that_does_not_come_is_not_waited_for_for_ever() {
    let mut job = Trainer::new(&scaling(2, 2));
    job.saves_every = 50;
    job.run(120);
    job.saves_every = u64::MAX;
    job.sim.edit(&scaling(2, 4));
    job.run(99);
    assert_eq!(job.sim.state(), (Running, 2, 0));
    job.run(3);
    assert_eq!(job.sim.state(), (Running, 4, 0));
}

#[test]
fn a_job_that_keeps_going_back_to_its_first_step_is_left_alone_and_says_why() {
    let mut job = Trainer::new(&scaling(1, 4));
    job.resumes = false;
    for max in [3, 2, 4] {
        job.run(30);
        job.sim.edit(&scaling(1, max));
    }
    job.run(100);
    assert_eq!(
        (job.sim.state(), job.sim.status().reason, job.progress().rewinds),
        ((Running, 2, 0), Reason::Rewinding, 2)
    );
    assert!(job.progress().speeds.iter().all(|speed| speed.steps_per_second == 1.0));
}

#[test]
fn a_stall_counts_as_a_failure_but_a_log_that_cannot_be_read_does_not() {
    for runtime in ["Gang", "Independent"] {
        let mut spec = spec(runtime, 2, 2);
        spec["progress"] = json!({"stallTimeout": "60s"});
        let mut job = Trainer::new(&spec);
        job.run(100);
        job.sim.run(600);
        job.run(1);
        job.is_stuck = true;
        job.run(59);
        assert_eq!(job.sim.state(), (Running, 2, 0));
        job.run(10);
        assert_eq!((job.sim.state(), job.sim.times_made(1)), ((Running, 2, 1), 2), "{runtime}");
        job.run(200);
        assert_eq!(
            job.sim.status().message,
            "failed after 2 restarts: trainer 0 (pod job-trainer-0) showed no progress for 60 s"
        );
    }
}

#[test]
fn a_torch_jobs_rank_0_is_sought_in_trainer_0_and_at_the_lowest_address() {
    let mut sim = Sim::start(&spec("Torch", 2, 2));
    for (index, address) in [(0, "10.0.0.9"), (1, "10.0.0.10")] {
        sim.change(&sim.trainer(index), |pod| member(pod).address = address.into());
    }
    sim.run(1);
    let first: Vec<_> = sim.watch.as_ref().unwrap().pods.first.iter().map(|pod| pod.uid.clone()).collect();
    assert_eq!(first, [sim.trainer(0), sim.trainer(1)]);
}

#[test]
fn going_back_to_the_start_before_there_was_any_checkpoint_is_forgiven() {
    let mut job = Trainer::new(&scaling(1, 4));
    job.saves_every = 200;
    for max in [3, 2, 4] {
        job.run(30);
        job.sim.edit(&scaling(1, max));
    }
    job.run(100);
    assert_eq!(job.sim.status().reason, Reason::Rewinding);
    job.run(100);
    assert_eq!(job.sim.state(), (Running, 4, 0));
}

#[test]
fn a_shrink_that_is_called_off_while_it_waits_for_a_checkpoint_restarts_nothing() {
    let mut job = Trainer::new(&scaling(2, 4));
    job.saves_every = 50;
    job.run(120);
    let sim = &mut job.sim;
    sim.job.status.reason = Reason::AwaitingCheckpoint;
    let change = Some(ResizeReason { cause: ResizeCause::FairShare, message: String::new() });
    let victims = sim.pods.iter().map(|pod| pod.uid.clone()).collect();
    sim.target = Some(Target { change, victims, ..sim.target.clone().unwrap() });
    job.run(60);
    assert_eq!((job.sim.state(), job.sim.times_made(0)), ((Running, 4, 0), 1));
}

fn single(total: Option<u64>) -> Trainer {
    Trainer { total, ..Trainer::new(&spec("Gang", 1, 1)) }
}

#[test]
fn a_job_without_checkpoints_grows_only_if_that_repays_all_its_work_and_says_why_not() {
    let mut job = single(Some(500));
    assert_eq!(job.offer_growth(166), (1, Reason::NoCheckpoint));
    let message = &job.sim.status().message;
    assert!(
        message.contains("not been seen to save a checkpoint") && message.contains("checkpointPattern"),
        "{message}"
    );
    assert_eq!(single(Some(100_000)).offer_growth(5), (2, Reason::AtMaximum));
    assert_eq!(Trainer { saves_every: 165, ..single(Some(500)) }.offer_growth(166), (2, Reason::AtMaximum));
}

#[test]
fn a_job_without_a_counter_is_resized_while_it_is_young_or_once_it_is_seen_to_save() {
    assert_eq!(single(None).offer_growth(100), (2, Reason::AtMaximum));
    assert_eq!(single(None).offer_growth(400), (1, Reason::NoCheckpoint));
    assert_eq!(Trainer { saves_every: 100, ..single(None) }.offer_growth(400), (2, Reason::AtMaximum));
}

#[test]
fn no_work_is_priced_where_logs_are_not_read() {
    let mut unreadable = single(Some(500));
    unreadable.sim.run(400);
    unreadable.sim.edit(&spec("Gang", 1, 2));
    unreadable.sim.run(3);
    assert_eq!((unreadable.sim.state().1, unreadable.sim.status().saves_work), (2, None));
    let mut no_longer_read = single(Some(500));
    no_longer_read.sim.settings.ignores_logs = true;
    assert_eq!(no_longer_read.offer_growth(166).0, 2);
}

#[test]
fn a_job_is_trusted_once_it_resumes_and_no_longer_once_it_starts_over() {
    for (resumes, saves_every, outcome) in
        [(true, u64::MAX, (2, Reason::AtMaximum)), (false, 50, (1, Reason::NoCheckpoint))]
    {
        let mut job = Trainer { total: Some(500), resumes, saves_every, ..Trainer::new(&spec("Gang", 2, 2)) };
        job.run(60);
        // It saves when it is stopped, without a word.
        job.saved = job.step;
        job.sim.edit(&spec("Gang", 1, 1));
        job.run(20);
        job.sim.job.status.progress.as_mut().unwrap().speeds.clear();
        assert_eq!(job.offer_growth(if resumes { 90 } else { 150 }), outcome, "{:?}", job.sim.status());
        assert_eq!(job.sim.status().message.contains("sent it back to its first step"), !resumes);
    }
}

#[test]
fn the_last_ranks_counter_is_shown_and_can_stall() {
    let mut spec = spec("Gang", 3, 3);
    spec["progress"] = json!({"stallTimeout": "60s"});
    let mut job = Trainer { printer: 2, ..Trainer::new(&spec) };
    job.run(100);
    assert_eq!((job.progress().step, job.sim.state()), (100, (Running, 3, 0)));
    job.is_stuck = true;
    job.run(70);
    assert_eq!(job.sim.state(), (Running, 3, 1));
}

#[test]
fn a_report_of_a_pods_earlier_attempt_is_no_stall() {
    let mut spec = spec("Gang", 1, 1);
    spec["progress"] = json!({"stallTimeout": "60s"});
    let mut job = Trainer::new(&spec);
    job.run(10);
    let sim = &mut job.sim;
    sim.report.as_mut().unwrap().reading.advanced = sim.now.minus(Duration::from_secs(600));
    sim.job.status.attempt += 1;
    sim.change(&sim.trainer(0), |pod| member(pod).attempt += 1);
    sim.run(10);
    assert_eq!((sim.state(), sim.times_made(0)), ((Running, 1, 0), 1));
}

#[test]
fn a_finished_job_shows_its_last_step_though_its_pods_are_cleaned_and_invents_none() {
    for (is_readable, last_step) in [(true, 500), (false, 486)] {
        let mut job = single(Some(500));
        job.sim.settings.autoclean = true;
        job.run(486);
        (0..14).for_each(|_| job.print(0));
        job.sim.last_report = is_readable.then(|| job.read(&job.sim.watch.clone().unwrap()));
        job.sim.exit(0, 0);
        job.sim.run(1);
        assert_eq!((job.sim.state().0, job.progress().step, job.sim.pods.len()), (Succeeded, last_step, 0));
    }
}
