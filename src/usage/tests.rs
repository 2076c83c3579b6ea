use std::{sync::Arc, time::Duration};

use super::*;
use crate::model::*;

fn at(seconds: u64) -> Time {
    "2026-03-01T23:58:00Z".parse::<Time>().unwrap().plus(Duration::from_secs(seconds))
}

/// It holds two GPUs.
fn pod(from: u64, until: Option<u64>) -> Arc<Pod> {
    let state = match until {
        Some(until) => RunState::Exited(Exit { finished: Some(at(until)), ..Exit::default() }),
        None => RunState::Running { since: at(from) },
    };
    let requests = [("nvidia.com/gpu", 2)].into_iter().collect();
    Arc::new(Pod {
        node: Some("n".into()),
        ended: until.is_some(),
        requirements: PodRequirements { requests, ..PodRequirements::default() }.into(),
        membership: Some(Membership { scheduled: Some(at(from)), state, ..Membership::default() }.into()),
        ..Pod::default()
    })
}

fn evidence(now: u64, pods: &[Arc<Pod>], has_watched: bool) -> Evidence<'_> {
    Evidence {
        now: at(now),
        pods,
        node: &|_| Some(Node { gpu: Some(GpuType::named("H100")), ..Node::default() }.into()),
        has_watched,
        gpus_per_trainer: 2,
        team: &|| Some("vision".into()),
    }
}

#[derive(Default)]
struct Books {
    job: Job,
    has_restarted: bool,
}

impl Books {
    /// Returns whether the usage had to be written.
    fn pass(&mut self, now: u64, pods: &[Arc<Pod>], change: impl FnOnce(&mut Status)) -> bool {
        let mut status = self.job.status.clone();
        change(&mut status);
        let evidence = evidence(now, pods, !std::mem::take(&mut self.has_restarted));
        let usage = accrue(self.job.status.usage.as_deref(), &self.job, &status, evidence).map(Arc::new);
        self.job.status = Status { usage: usage.clone().or(status.usage.clone()), ..status };
        usage.is_some()
    }

    fn usage(&self) -> &Usage {
        self.job.status.usage.as_ref().unwrap()
    }
}

fn running(trainers: u32) -> impl FnOnce(&mut Status) {
    move |status| {
        (status.phase, status.restart) = (Phase::Running, None);
        status.trainers = TrainerCounts { desired: trainers, running: trainers };
    }
}

#[test]
fn waiting_and_holding_are_counted_by_day_without_a_write_while_nothing_changes() {
    let (mut books, pods) = (Books::default(), [pod(20, None), pod(25, None)]);
    books.pass(0, &[], |status| status.start_time = Some(at(0)));
    books.pass(20, &[], |status| status.phase = Phase::Creating);
    books.pass(30, &pods, running(2));
    assert!(!books.pass(100, &pods, |_| ()));
    assert_eq!(books.usage().as_of(at(100)).total.gpu_seconds, 2.0 * (80.0 + 75.0));
    books.pass(200, &[pod(20, Some(150)), pod(25, Some(155))], |status| status.phase = Phase::Succeeded);
    let Usage { total, days, current, sizes, team, .. } = books.usage();
    assert_eq!((total.gpu_seconds, total.wait_seconds, total.gpu_seconds_by_type["H100"]), (520.0, 20.0, 520.0));
    assert_eq!(Vec::from_iter(days.values().map(|day| day.gpu_seconds)), [390.0, 130.0]);
    assert_eq!(Vec::from_iter(sizes.iter().map(|size| size.trainers)), [2, 0]);
    assert_eq!((current.is_open(), team.as_deref()), (false, Some("vision")));
}

#[test]
fn a_new_daemon_counts_by_the_pods_own_times_and_does_not_charge_its_absence_for_pods_that_went() {
    let mut books = Books::default();
    books.pass(0, &[pod(0, None), pod(0, None), pod(0, None)], running(3));
    books.has_restarted = true;
    books.pass(1000, &[pod(0, None), pod(0, Some(400))], |_| ());
    assert_eq!(books.usage().total.gpu_seconds, 2.0 * (1000.0 + 400.0 + 30.0));
    assert!(!books.pass(2000, &[pod(0, None), pod(0, Some(400))], |_| ()));
}

#[test]
fn a_restart_loses_its_idle_time_and_the_steps_done_again_and_a_bad_node_takes_the_blame_later() {
    let progress = |attempt, step, time| {
        Some(Progress { attempt, step, time: at(time), steps_per_second: Some(1.0), ..Progress::default() })
    };
    let mut books = Books::default();
    books.pass(0, &[pod(0, None)], running(1));
    books.pass(100, &[pod(0, None)], |status| {
        status.restart =
            Some(Restart { cause: RestartCause::Failure, message: String::new(), not_before: at(0), failure: None });
        (status.phase, status.restarts, status.progress) = (Phase::Creating, 1, progress(0, 100, 100));
    });
    books.pass(110, &[pod(110, None)], running(1));
    // It took 5 s to start, and went back to step 80.
    books.pass(125, &[pod(110, None)], |status| status.progress = progress(1, 90, 125));
    let lost = |books: &Books| Loss::ALL.map(|loss| books.usage().total.lost_to(loss));
    assert_eq!(lost(&books), [0.0, 2.0 * (10.0 + 5.0 + 20.0), 0.0]);
    books.pass(175, &[pod(110, None)], |status| (status.restarts, status.node_history.restarts_given_back) = (0, 1));
    assert_eq!((lost(&books), books.usage().total.goodput()), ([0.0, 0.0, 70.0], Some(0.8)));
}

#[test]
fn a_deleted_job_is_counted_up_to_the_moment_when_its_pods_are_let_go() {
    let (mut books, mut held) = (Books::default(), Pod::clone(&pod(0, None)));
    held.membership.as_mut().unwrap().has_finalizer = true;
    let pods = [Arc::new(held)];
    books.pass(0, &pods, running(1));
    let settled = settle(Some(books.usage()), evidence(36_000, &pods, true)).unwrap();
    assert_eq!(settle(Some(&settled), evidence(50_000, &[], false)).unwrap().total.gpu_seconds, 2.0 * 36_030.0);
}

#[test]
fn a_job_that_ended_before_usage_was_counted_is_left_as_it_is() {
    let mut books = Books::default();
    books.job.status.completion_time = Some(at(10));
    assert!(!books.pass(100, &[pod(0, Some(10))], |_| ()));
}

#[test]
fn totals_are_the_same_after_each_write_of_a_fold_and_a_job_with_a_record_counts_once() {
    let record = |name: &str, gpu_seconds| {
        let mut usage = Usage { time: at(0), ..Usage::default() };
        usage.add_on(at(0).date_naive(), &Amounts { gpu_seconds, ..Amounts::default() });
        let job = Some(JobKey { uid: name.into(), ..JobKey::default() });
        Arc::new(UsageRecord { name: name.into(), job, usage: usage.into(), ..UsageRecord::default() })
    };
    let mut records = vec![record("a", 1.0), record("b", 20.0), record("live", 300.0)];
    let mut live = Job { key: records[2].job.clone().unwrap(), ..Job::default() };
    live.status.usage = Some(records[2].usage.clone());
    let (exists, now) = (|job: &JobKey| *job == live.key, at(40 * 86_400));
    assert_eq!(fold_old(&records, exists, at(86_400)), []);
    // The daemon dies after every write.
    while let Some(write) = fold_old(&records, exists, now).into_iter().next() {
        let (name, new) = match write {
            RecordWrite::Apply(sum) => (sum.name.clone(), Some(Arc::new(sum))),
            RecordWrite::Delete(record) => (record.name.clone(), None),
        };
        records.retain(|record| record.name != name);
        records.extend(new);
        assert_eq!(
            accounts([&live], &records, now).iter().map(|each| each.usage.total.gpu_seconds).sum::<f64>(),
            321.0
        );
    }
    assert_eq!(records.len(), 2);
}
