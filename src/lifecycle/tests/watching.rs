//! What is done with a job's log. The job prints `step N/1000` once a second from its first pod's start.

use super::*;
use crate::{model::Phase::*, progress::Reader};

struct Trainer {
    sim: Sim,
    step: u64,
    saved: u64,
    /// Steps between checkpoints.
    saves_every: u64,
    resumes: bool,
    is_stuck: bool,
    log: Option<(Uid, String, Reader)>,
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
            log: None,
        }
    }

    fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            if let Some(Watch { pod, layout, .. }) = self.sim.watch.clone() {
                if self.log.as_ref().is_none_or(|(uid, ..)| *uid != pod.uid) {
                    self.step = if self.resumes { self.saved } else { 0 };
                    self.log = Some((pod.uid.clone(), String::new(), Reader::default()));
                }
                let ((_, log, reader), now) = (self.log.as_mut().unwrap(), self.sim.now);
                if !self.is_stuck {
                    self.step += 1;
                    *log += &format!("{} step {}/1000\n", now.stamp(), self.step);
                    if self.step.is_multiple_of(self.saves_every) {
                        self.saved = self.step;
                        *log += &format!("{} saved a checkpoint\n", now.stamp());
                    }
                }
                let reading = reader.read(log, true, now);
                self.sim.report = Some(Report { pod, layout, reading });
            }
            self.sim.run(1);
        }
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
fn a_torch_jobs_log_is_read_where_torchrun_puts_rank_0() {
    let mut sim = Sim::start(&spec("Torch", 2, 2));
    for (index, address) in [(0, "10.0.0.9"), (1, "10.0.0.10")] {
        sim.change(&sim.trainer(index), |pod| member(pod).address = address.into());
    }
    sim.run(1);
    assert_eq!(sim.watch.as_ref().unwrap().pod.uid, sim.trainer(1));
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
