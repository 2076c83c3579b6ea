//! Jobs whose pods have supervisors, which are played here by the rules of the protocol.

use super::*;
use crate::model::Phase::*;
use crate::supervisor::protocol::{CommandExit, Instruction, Order, Report, State};

#[derive(Default)]
pub struct Supervisors {
    /// What each has last printed, and what the daemon has read of that.
    reports: BTreeMap<Uid, Report>,
    pub read: BTreeMap<Uid, SupervisorLog>,
    frozen: Vec<Uid>,
    /// No process runs, and no log can be read.
    is_hollow: bool,
    is_unreachable: bool,
    pub has_peers: Option<bool>,
}

impl Sim {
    fn is_on_live_node(&self, pod: &Pod) -> bool {
        self.nodes.iter().any(|node| Some(&node.name) == pod.node.as_ref() && !node.labels.contains_key("dead"))
    }

    pub(super) fn instruct(&mut self, uid: &Uid, size: u32, told: &Instruction) {
        self.change(uid, |pod| {
            (member(pod).attempt, member(pod).size) = (told.attempt, size);
            let supervision = member(pod).supervision.as_mut().unwrap();
            (supervision.order, supervision.told) = (told.order, Time::from_timestamp(told.time, 0).unwrap());
        });
    }

    pub(super) fn read_reports(&mut self, wanted: &[ReportWanted]) {
        for ReportWanted { pod, .. } in wanted.iter().filter(|read| read.due <= self.now) {
            let is_readable =
                self.is_on_live_node(pod) && !self.supervisors.is_hollow && !self.supervisors.is_unreachable;
            let log = self.supervisors.read.entry(pod.uid.clone()).or_default();
            log.tried = self.now;
            if is_readable {
                (log.read, log.report) = (Some(self.now), self.supervisors.reports.get(&pod.uid).cloned());
            }
        }
    }

    /// Fails if the commands of two attempts ever run at once.
    pub(super) fn play_supervisors(&mut self) {
        let (mut running, now) = (BTreeSet::new(), self.now);
        for pod in self.pods.clone() {
            let Some(order) = supervision(&pod).filter(|_| running_since(&pod).is_some()).map(|told| told.order) else {
                continue;
            };
            if !self.is_on_live_node(&pod) {
                continue;
            }
            let (attempt, Supervisors { frozen, is_hollow, has_peers, reports, .. }) =
                (membership(&pod).attempt, &mut self.supervisors);
            let report = reports.entry(pod.uid.clone()).or_insert(Report { attempt, ..Report::default() });
            match order {
                _ if frozen.contains(&pod.uid) => {}
                Order::Run if report.attempt < attempt || report.state == State::Waiting => {
                    *report = Report { attempt, state: State::Running, has_peers: *has_peers, ..Report::default() };
                }
                Order::Stop | Order::Exit => {
                    // The worst case: it saves on SIGTERM, and exits 0.
                    report.exit.get_or_insert(CommandExit { was_stopped: true, ..CommandExit::default() });
                    (report.attempt, report.state) = (attempt, State::Stopped);
                }
                Order::Wait | Order::Run => {}
            }
            running.extend((report.state == State::Running).then_some(report.attempt));
            let (is_ready, code) = (report.state == State::Running || *is_hollow, report.exit.as_ref().map(|e| e.code));
            self.change(&pod.uid, |pod| {
                let supervision = member(pod).supervision.as_mut().unwrap();
                supervision.is_alive = true;
                supervision.unready_since = supervision.unready_since.or(Some(now)).filter(|_| !is_ready);
                supervision.installation = Installation::Done;
            });
            if let Some(code) = code.filter(|_| order == Order::Exit) {
                self.end(&pod.uid, code);
            }
        }
        assert!(running.len() <= 1, "attempts {running:?} run at once");
    }

    pub(super) fn command_fails(&mut self, index: u32, failed_to_rerun: bool) {
        let (uid, finished) = (self.trainer(index), self.now.timestamp());
        let report = self.supervisors.reports.get_mut(&uid).unwrap();
        report.state = State::Exited;
        report.exit = Some(CommandExit { code: 1, finished, failed_to_rerun, ..CommandExit::default() });
    }

    fn times_each_was_made(&self) -> [usize; 4] {
        [0, 1, 2, 3].map(|index| self.times_made(index))
    }

    fn kill_node(&mut self, name: &str) {
        let node = self.nodes.iter_mut().find(|node| &*node.name == name).map(Arc::make_mut).unwrap();
        node.labels.insert("dead".into(), String::new());
        node.down_since = Some(self.now.plus(Duration::from_secs(5)));
    }
}

fn supervised(runtime: &str, min: u32, max: u32) -> Value {
    let mut spec = spec(runtime, min, max);
    spec["trainers"]["template"]["spec"]["containers"][0]["command"] = json!(["torchrun"]);
    spec
}

/// Runs the story once for each write after which the daemon could die.
fn despite_a_crash_at_any_write(story: impl Fn(&mut Sim, &str)) {
    for runtime in ["Torch", "TensorFlow"] {
        for writes in 0.. {
            let mut sim = Sim::start(&supervised(runtime, 2, 4));
            sim.writes_left = writes;
            story(&mut sim, runtime);
            if sim.writes_left <= writes {
                assert!(writes > 3, "the story made hardly any writes");
                break;
            }
        }
    }
}

#[test]
fn surviving_trainers_keep_their_pods_through_resizes() {
    despite_a_crash_at_any_write(|sim, runtime| {
        for max in [2, 4] {
            sim.edit(&supervised(runtime, 2, max));
            sim.run(5);
            assert_eq!((sim.state(), sim.pods.len()), ((Running, max, 0), max as usize), "{runtime}");
            assert!(sim.pods.iter().all(|pod| membership(pod).size == max));
        }
        assert_eq!((sim.times_each_was_made(), sim.status().interruptions), ([1, 1, 2, 2], 0), "{runtime}");
    });
}

#[test]
fn a_crash_counts_once_and_restarts_every_trainer_in_its_pod() {
    despite_a_crash_at_any_write(|sim, _| {
        (1..3).for_each(|index| sim.command_fails(index, false));
        sim.run(15);
        assert_eq!((sim.state(), sim.times_each_was_made()), ((Running, 4, 1), [1; 4]));
    });
}

#[test]
fn an_evicted_trainer_is_replaced_for_free_and_its_peers_stay() {
    despite_a_crash_at_any_write(|sim, _| {
        sim.delete(&sim.trainer(1));
        sim.command_fails(0, false);
        sim.run(15);
        assert_eq!((sim.state(), sim.times_each_was_made()), ((Running, 4, 0), [1, 2, 1, 1]));
    });
}

#[test]
fn pods_that_could_be_kept_leave_a_node_where_the_job_keeps_crashing() {
    for runtime in ["Torch", "TensorFlow"] {
        let mut sim = Sim::start(&supervised(runtime, 2, 4));
        for _ in 0..2 {
            sim.command_fails(1, false);
            sim.run(10);
        }
        // Four times the 11 s after which it last crashed.
        sim.run(44);
        assert_eq!(sim.state(), (Running, 2, 0), "{runtime}");
        assert!(sim.pods.iter().all(|pod| pod.node.as_deref() == Some("n2")));
    }
}

#[test]
fn a_pod_that_fails_twice_in_a_row_is_replaced_and_the_last_failure_leaves_every_log() {
    despite_a_crash_at_any_write(|sim, runtime| {
        // It needs both nodes, and so does not move off the one where it fails.
        sim.edit(&supervised(runtime, 4, 4));
        for _ in 0..3 {
            sim.command_fails(1, false);
            sim.run(20);
        }
        assert_eq!((sim.state(), sim.times_each_was_made()), ((Failed, 0, 2), [1, 2, 1, 1]));
        assert_eq!(sim.pods.iter().filter(|pod| pod.ended).count(), 4);
    });
}

#[test]
fn a_node_that_dies_at_any_point_of_a_resize_costs_no_restart() {
    for (from, to) in [(4, 3), (3, 4)] {
        for (passes, node) in (0..8).flat_map(|passes| [(passes, "n1"), (passes, "n2")]) {
            let mut sim = Sim::start(&supervised("Torch", 2, from));
            sim.edit(&supervised("Torch", 2, to));
            for _ in 0..passes {
                sim.pass();
                sim.play_kubelet();
                sim.play_supervisors();
            }
            sim.kill_node(node);
            sim.run(45);
            assert_eq!((sim.state(), sim.pods.len()), ((Running, 2, 0), 2), "{node} after {passes} passes");
        }
    }
}

#[test]
fn a_supervisor_that_does_not_answer_gets_a_new_pod_before_the_next_attempt_starts() {
    despite_a_crash_at_any_write(|sim, runtime| {
        sim.supervisors.frozen.push(sim.trainer(1));
        sim.edit(&supervised(runtime, 2, 2));
        sim.run(40);
        assert_eq!((sim.state(), sim.times_each_was_made()), ((Running, 2, 0), [1, 2, 1, 1]));
    });
}

#[test]
fn a_new_pod_that_never_starts_its_command_is_replaced_for_free() {
    let mut sim = Sim::start(&supervised("Torch", 2, 2));
    sim.supervisors.frozen.push("2".into());
    sim.edit(&supervised("Torch", 2, 3));
    sim.run(40);
    assert_eq!((sim.state(), sim.times_each_was_made()), ((Running, 3, 0), [1, 1, 2, 0]));
}

#[test]
fn a_growing_group_trains_on_until_its_new_pod_has_started() {
    let mut sim = Sim::start(&supervised("Gang", 2, 2));
    sim.slow.push(Slot::trainer(2));
    sim.edit(&supervised("Gang", 2, 4));
    sim.run(20);
    let states: Vec<_> = sim.supervisors.reports.values().map(|report| (report.attempt, report.state)).collect();
    assert_eq!(states, [(0, State::Running), (0, State::Running), (1, State::Waiting)]);
}

#[test]
fn a_group_that_finishes_while_it_grows_succeeds() {
    for runtime in ["Torch", "Gang", "TensorFlow"] {
        let mut sim = Sim::start(&supervised(runtime, 2, 2));
        sim.slow.push(Slot::trainer(3));
        sim.edit(&supervised(runtime, 2, 4));
        sim.run(2);
        (0..2).for_each(|index| sim.exit(index, 0));
        sim.run(2);
        assert_eq!((sim.status().phase, sim.pods.len()), (Succeeded, 2), "{runtime}");
    }
}

#[test]
fn a_pod_that_the_kubelet_stops_for_its_own_disk_limit_costs_a_restart() {
    let mut sim = Sim::start(&supervised("Torch", 2, 2));
    sim.command_fails(1, false);
    sim.supervisors.reports.values_mut().flat_map(|report| &mut report.exit).for_each(|exit| exit.was_stopped = true);
    sim.run(5);
    sim.exit(1, 143);
    sim.run(15);
    assert_eq!((sim.state(), sim.status().interruptions), ((Running, 2, 1), 0));
}

#[test]
fn a_crash_whose_report_cannot_be_read_at_first_still_counts() {
    let mut sim = Sim::start_with(&supervised("Torch", 2, 3), |sim| sim.supervisors.has_peers = Some(true));
    sim.run(5);
    sim.edit(&supervised("Torch", 2, 2));
    sim.run(60);
    sim.command_fails(1, false);
    sim.supervisors.is_unreachable = true;
    sim.run(5);
    sim.supervisors.is_unreachable = false;
    sim.run(15);
    assert_eq!((sim.state(), sim.status().interruptions), ((Running, 2, 1), 0));
}

#[test]
fn the_pod_that_failed_a_job_stays_even_if_the_job_does_not_restart_in_place() {
    let mut sim = Sim::start_with(&supervised("Torch", 2, 2), |sim| sim.settings.restart_limit = 0);
    sim.job.status.supervisor.replaces_pods = true;
    sim.command_fails(1, false);
    sim.run(10);
    assert_eq!((sim.status().phase, sim.trainer(1).as_str()), (Failed, "1"));
}

#[test]
fn a_trainer_that_waits_for_a_slow_peer_is_not_taken_to_be_alone() {
    let mut sim = Sim::start_with(&supervised("Torch", 2, 2), |sim| {
        (sim.supervisors.has_peers, sim.slow) = (Some(false), vec![Slot::trainer(0)]);
    });
    sim.run(100);
    assert_eq!(sim.status().group_warning(), None);
}

#[test]
fn a_short_run_counts_as_lone_copies_only_if_every_trainer_is_sure() {
    for (first, expected) in [(Some(false), Some(false)), (None, None), (Some(true), Some(true))] {
        let mut sim = Sim::start_with(&supervised("Torch", 2, 2), |_| {});
        sim.run(5);
        for (index, has_peers) in [(0, first), (1, Some(false))] {
            let uid = sim.trainer(index);
            let report = Report { has_peers, ..sim.supervisors.reports[&uid].clone() };
            sim.supervisors.read.entry(uid).or_default().report = Some(report);
            sim.exit(index, 0);
        }
        sim.run(5);
        assert_eq!((sim.status().phase, sim.status().supervisor.group_formed), (Succeeded, expected));
    }
}

#[test]
fn a_shell_script_that_loses_its_supervisors_no_longer_counts_as_connected() {
    let mut spec = supervised("Torch", 2, 2);
    spec["trainers"]["template"]["spec"]["containers"][0]["command"] = json!(["sh", "train.sh"]);
    let mut sim = Sim::start_with(&spec, |sim| sim.supervisors.has_peers = Some(true));
    sim.run(5);
    sim.slow.push(Slot::trainer(1));
    sim.delete(&sim.trainer(1));
    sim.run(5);
    let failed = Installation::Failed("exit code 1".into());
    sim.change(&sim.trainer(1), |pod| member(pod).supervision.as_mut().unwrap().installation = failed);
    sim.exit(1, 1);
    sim.slow.clear();
    sim.run(5);
    assert_eq!((sim.state(), sim.status().supervisor.group_formed), ((Running, 2, 0), None));
    assert!(sim.status().group_warning().is_some_and(|warning| warning.contains("could not be installed")));
}

#[test]
fn a_command_that_cannot_run_twice_costs_no_restart_and_gets_new_pods_from_then_on() {
    despite_a_crash_at_any_write(|sim, runtime| {
        sim.command_fails(0, true);
        sim.run(10);
        sim.edit(&supervised(runtime, 2, 2));
        sim.run(10);
        assert_eq!((sim.state(), sim.times_each_was_made()), ((Running, 2, 0), [3, 3, 2, 2]));
    });
}

#[test]
fn pods_whose_logs_cannot_be_read_are_replaced_without_a_wait() {
    let mut sim = Sim::start_with(&supervised("Torch", 2, 4), |sim| sim.supervisors.is_hollow = true);
    for max in [2, 4] {
        sim.edit(&supervised("Torch", 2, max));
        sim.run(2);
        assert_eq!(sim.state(), (Running, max, 0));
    }
    assert_eq!(sim.times_each_was_made(), [3, 3, 2, 2]);
}

#[test]
fn a_job_whose_supervisor_cannot_be_installed_runs_without_it() {
    let mut sim =
        Sim::start_with(&supervised("Torch", 2, 2), |sim| sim.slow = vec![Slot::trainer(0), Slot::trainer(1)]);
    let failed = Installation::Failed("ErrImagePull".into());
    sim.change(&sim.trainer(0), |pod| member(pod).supervision.as_mut().unwrap().installation = failed);
    sim.pass();
    sim.slow.clear();
    sim.run(2);
    assert_eq!((sim.state(), sim.status().interruptions), ((Running, 2, 0), 0));
    assert!(sim.pods.iter().all(|pod| supervision(pod).is_none()));
}

#[test]
fn pods_from_before_there_was_a_supervisor_run_on_until_the_next_resize() {
    let mut sim = Sim::start_with(&supervised("Torch", 2, 2), |sim| sim.settings.storage.transfer_image = None);
    sim.settings.storage.transfer_image = Some("bellows".into());
    sim.run(100);
    assert_eq!(sim.made.len(), 2);
    sim.edit(&supervised("Torch", 2, 3));
    sim.run(5);
    assert_eq!(sim.state(), (Running, 3, 0));
    assert!(sim.pods.iter().all(|pod| supervision(pod).is_some()));
}

#[test]
fn lone_copies_are_named_and_do_not_grow_until_they_connect() {
    let mut sim = Sim::start_with(&supervised("Torch", 2, 2), |sim| sim.supervisors.has_peers = Some(false));
    sim.run(65);
    sim.edit(&supervised("Torch", 2, 4));
    sim.run(100);
    assert_eq!((sim.state(), sim.status().reason), ((Running, 2, 0), Reason::GroupNotFormed));
    assert!(sim.status().group_warning().is_some_and(|warning| warning.contains("init_process_group")));
    sim.supervisors.reports.values_mut().for_each(|report| report.has_peers = Some(true));
    sim.run(100);
    assert_eq!((sim.state(), sim.status().group_warning()), ((Running, 4, 0), None));
}

#[test]
fn a_group_that_has_formed_causes_no_writes_and_no_reads_of_reports() {
    let mut sim = Sim::start_with(&supervised("Torch", 2, 4), |sim| sim.supervisors.has_peers = Some(true));
    sim.run(10);
    let read = sim.supervisors.read.clone();
    sim.writes_left = 1;
    sim.run(600);
    assert_eq!((sim.writes_left, &sim.supervisors.read), (1, &read));
}
