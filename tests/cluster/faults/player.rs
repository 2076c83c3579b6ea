//! Plays one seed's story, and calls on the oracles.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    daemons::Daemons,
    fault::{Fault, Journal},
    goal::{Goal, Wanted, is_whole},
    objects::{Job, Object, Pod},
    oracle::{Deeds, judge},
    proxy::Proxy,
    scenery::Scenery,
    setting,
    site::Site,
    story::{Exit, JobSpec, Step, Story},
    witness::{Record, Witness},
};

/// Only there to end a seed that has failed. A job may rightly keep off a node for minutes.
const PATIENCE_SECONDS: u64 = 300;
/// A long wait may be due to a violation, which need not wait for the end to be reported.
const JUDGE_EVERY: Duration = Duration::from_secs(10);
/// Longer than the daemon's 3 s between passes.
const QUIET: Duration = Duration::from_millis(3500);
/// Longer than the daemon's timeout for a lost node and its 3 s between passes together.
const PARTITION: Duration = Duration::from_millis(4500);

type Verdict = Result<(), String>;

pub struct Player<'a> {
    site: &'a Site,
    scenery: Scenery<'a>,
    journal: Arc<Journal>,
    proxy: Arc<Proxy>,
    daemons: Daemons<'a>,
    witness: Witness,
    goal: Goal,
    deeds: Deeds,
}

impl<'a> Player<'a> {
    pub fn new(site: &'a Site, seed: u64, story: &Story, journal: Arc<Journal>) -> Self {
        let scenery = Scenery::build(site, format!("seed-{seed}"));
        let namespace = &scenery.namespace;
        let proxy = Proxy::new(site, namespace, journal.clone());
        let witness = Witness::start(site, namespace, journal.clone());
        let daemons = Daemons::start(site, proxy.clone(), journal.clone(), namespace, story.elects_leader);
        Self { site, scenery, journal, proxy, daemons, witness, goal: Goal::default(), deeds: Deeds::default() }
    }

    pub fn play(&mut self, story: &Story) -> Verdict {
        self.settle()?;
        for step in &story.steps {
            self.journal.note(format_args!("{step:?}"));
            self.take(step)?;
        }
        self.journal.note("the story is over");
        self.restore_node();
        self.come_to_rest()?;

        self.journal.note("everything is deleted");
        self.proxy.hasten();
        std::mem::take(&mut self.goal.jobs).keys().for_each(|job| self.scenery.delete_job(job));
        self.goal.foreign_pods.clone().keys().for_each(|pod| self.remove_foreign_pod(pod));
        self.settle()?;
        self.judge()?;
        self.scenery.strike();
        Ok(())
    }

    /// All that is known of the seed, for whoever looks into its failure.
    pub fn evidence(&self) -> String {
        let mut lines = self.journal.lines();
        lines.extend(self.witness.record().history.iter().map(|change| {
            let (Object { name, uid, version, body }, gone) =
                (&change.object, if change.is_gone { "gone " } else { "" });
            format!("{}     v{version} {name} {uid:.5} {gone}{body:?}", change.stamp)
        }));
        lines.sort_by(|a, b| a[..7].cmp(&b[..7]));
        format!("{}\n\n--- the daemons' logs\n{}", lines.join("\n"), self.daemons.logs())
    }

    fn take(&mut self, step: &Step) -> Verdict {
        match step {
            Step::Submit(spec) => self.submit(spec.clone()),
            Step::Delete(job) => drop(self.delete(job)),
            Step::Recreate(job) => self.recreate(job)?,
            Step::Crash { job, pod, with_peers, exit } => self.crash(job, *pod, *with_peers, *exit)?,
            Step::Succeed { job, then_delete_pods } => self.succeed(job, *then_delete_pods)?,
            Step::Evict { job, pod } => self.evict(job, *pod),
            Step::AddForeignPod(name) => {
                self.goal.foreign_pods.insert(name.clone(), self.scenery.add_foreign_pod(name));
            }
            Step::RemoveForeignPod(name) => self.remove_foreign_pod(name),
            Step::LoseNode(number) => {
                let node = self.goal.lost_node.insert(self.scenery.node(*number));
                self.deeds.lost_nodes.push((node.clone(), self.scenery.set_reachable(node, false)));
                self.journal.fired(Fault::LostNode, node);
            }
            Step::Cordon(number) => {
                let node = self.goal.cordoned_node.insert(self.scenery.node(*number));
                self.scenery.set_cordoned(node, true);
                self.journal.fired(Fault::CordonedNode, node);
            }
            Step::BreakNode { pod } => self.break_node(*pod)?,
            Step::RestoreNode => self.restore_node(),
            Step::Partition { nodes, is_mass_loss, kills_daemon } => {
                let nodes: Vec<_> = nodes.iter().map(|number| self.scenery.node(*number)).collect();
                if *is_mass_loss {
                    self.partition_most_nodes(&nodes, *kills_daemon)?;
                } else {
                    self.partition_few_nodes(&nodes, *kills_daemon)?;
                }
            }
            Step::Arm(trap) => self.proxy.arm(*trap),
            Step::FreezeLeader => {
                self.come_to_rest()?;
                self.daemons.freeze_at_rest();
                self.journal.fired(Fault::FrozenAtRest, "the leader");
            }
            Step::RestartApiServer => {
                self.site.restart_api_server();
                self.journal.fired(Fault::ApiServerRestart, "it is back");
            }
            Step::Pause(time) => self.pause(*time)?,
            Step::Settle => self.settle()?,
        }
        Ok(())
    }

    fn submit(&mut self, spec: JobSpec) {
        let uid = self.scenery.submit(&spec);
        self.goal.jobs.insert(spec.name.clone(), Wanted { uid, spec, restarts: 0, ending: None });
    }

    fn delete(&mut self, job: &str) -> JobSpec {
        self.scenery.delete_job(job);
        self.goal.jobs.remove(job).unwrap().spec
    }

    fn recreate(&mut self, job: &str) -> Verdict {
        self.settle()?;
        let (uid, Job { desired, .. }) = self.look_at(job);
        self.scenery.fix_size(job, if desired > 1 { desired - 1 } else { 2 });
        self.wait("a resize", |_, record| record.job(&uid).is_some_and(|job| job.desired != desired))?;
        let spec = self.delete(job);
        self.submit(spec);
        self.journal.fired(Fault::RecreatedJob, job);
        Ok(())
    }

    /// A restart that was under way for another reason covers a crash, so it is repeated until it has counted once.
    fn crash(&mut self, job: &str, pod: usize, with_peers: bool, exit: Exit) -> Verdict {
        loop {
            self.settle()?;
            let (uid, before) = self.look_at(job);
            let mut pods = self.reachable_pods(&uid);
            if pods.is_empty() {
                continue;
            }
            let culprit = pods.remove(pod % pods.len());
            let wanted = &self.goal.jobs[job];
            let is_fatal = wanted.restarts == wanted.spec.restart_limit;
            let Some(version) = self.scenery.exit(&culprit, exit) else { continue };
            self.journal.note(format_args!("  {} crashes", culprit.name));
            self.deeds.crashes.push((uid.clone(), version));
            self.deeds.endings.extend(is_fatal.then(|| (uid.clone(), "Failed")));
            for peer in pods.iter().filter(|peer| with_peers && peer.as_pod().unwrap().is_trainer()) {
                self.scenery.exit(peer, exit);
            }
            let has_counted = |job: &Job| job.restarts > before.restarts || job.has_ended;
            self.wait("the crash to be dealt with", |goal, record| {
                let is_past = !record.objects.contains_key(&culprit.uid) && goal.check(record).is_ok();
                is_past || record.job(&uid).is_some_and(has_counted)
            })?;
            self.witness.catch_up(self.site);
            let (after, wanted) = (self.look_at(job).1, self.goal.jobs.get_mut(job).unwrap());
            if has_counted(&after) {
                wanted.restarts += u32::from(!is_fatal);
                wanted.ending = is_fatal.then_some("Failed");
                return Ok(());
            }
            if !was_overtaken(&before, &after) {
                return Err(format!("the crash of {} was not counted", culprit.name));
            }
        }
    }

    fn succeed(&mut self, job: &str, then_delete_pods: bool) -> Verdict {
        self.settle()?;
        loop {
            let (uid, before) = self.look_at(job);
            self.deeds.endings.insert(uid.clone(), "Succeeded");
            let mut trainers = self.reachable_pods(&uid);
            trainers.retain(|pod| pod.as_pod().unwrap().is_trainer());
            let finished: Vec<_> =
                trainers.iter().filter(|pod| self.scenery.exit(pod, Exit::Success).is_some()).collect();
            for pod in finished.iter().filter(|_| then_delete_pods) {
                self.deeds.deleted_pods.insert(pod.uid.clone());
                self.scenery.delete_pod(&pod.name, &pod.uid);
            }
            self.witness.catch_up(self.site);
            self.wait("the job to succeed", |goal, record| {
                let can_finish = |pod: &Pod| pod.is_trainer() && pod.is_running() && !goal.is_on_lost_node(pod);
                let has_work = record.pods_of(&uid).any(|(_, pod)| can_finish(pod));
                record.job(&uid).is_some_and(|job| job.has_ended) || (has_work && is_whole(&uid, record))
            })?;
            let after = self.look_at(job).1;
            if after.has_ended {
                self.goal.jobs.get_mut(job).unwrap().ending = Some("Succeeded");
                return Ok(());
            }
            if finished.len() == before.desired as usize && !was_overtaken(&before, &after) {
                return Err(format!("{job} runs again though all its trainers had finished"));
            }
        }
    }

    fn evict(&mut self, job: &str, pod: usize) {
        let pods = self.running_pods(&self.goal.jobs[job].uid);
        if let Some(pod) = pod.checked_rem(pods.len()).map(|at| &pods[at]) {
            self.evict_pod(pod);
        }
    }

    fn evict_pod(&mut self, pod: &Object) {
        self.deeds.deleted_pods.insert(pod.uid.clone());
        self.goal.doomed_pods.insert(pod.uid.clone());
        self.scenery.evict(pod);
    }

    /// Returns once every job has left the node and has its restarts back.
    fn break_node(&mut self, pod: usize) -> Verdict {
        let trainers = loop {
            self.settle()?;
            let trainers = self.find_pods(|pod| pod.is_trainer() && pod.is_running());
            if !trainers.is_empty() {
                break trainers;
            }
        };
        let node = trainers[pod % trainers.len()].as_pod().unwrap().node.clone();
        (self.goal.bad_node, self.deeds.bad_node) = (Some(node.clone()), Some(node.clone()));
        // A job must run four times as long as it took to crash, so the trainers that have run for long are evicted.
        trainers.iter().filter(|pod| pod.as_pod().unwrap().node == node).for_each(|pod| self.evict_pod(pod));
        self.come_to_rest()?;

        let was_blamed =
            self.witness.record().objects.values().filter_map(Object::as_job).any(|job| job.restarts_given_back > 0);
        let suspects = self.scenery.suspect_nodes();
        if suspects != Vec::from_iter(was_blamed.then(|| node.clone())) {
            return Err(format!("{node} is bad, and these nodes are suspect: {suspects:?}"));
        }
        if was_blamed {
            self.journal.fired(Fault::BadNode, node);
        } else {
            // The jobs had no use for it, so nothing would keep later ones off it.
            self.restore_node();
        }
        Ok(())
    }

    fn crash_trainers_on_bad_node(&mut self) {
        for object in self.find_pods(|pod| pod.is_running() && self.goal.is_trainer_on_bad_node(pod)) {
            if !self.goal.doomed_pods.contains(&object.uid)
                && let Some(version) = self.scenery.exit(&object, Exit::Error)
            {
                self.journal.note(format_args!("  {} crashes on the bad node", object.name));
                self.deeds.bad_node_crashes.push((object.as_pod().unwrap().owner.clone(), version));
                self.goal.doomed_pods.insert(object.uid);
            }
        }
    }

    /// Nodes change one by one. Empty ones go first and return last, so that most are out whenever any of these is.
    fn partition_most_nodes(&mut self, nodes: &[String], kills_daemon: bool) -> Verdict {
        self.come_to_rest()?;
        let running = |player: &Self| BTreeSet::from_iter(player.find_pods(Pod::is_running).into_iter().map(|p| p.uid));
        let before = running(self);
        self.scenery.add_empty_nodes();
        nodes.iter().for_each(|node| _ = self.scenery.set_reachable(node, false));
        self.end_partition(nodes, kills_daemon)?;
        self.witness.catch_up(self.site);
        self.settle()?;
        self.scenery.remove_empty_nodes();
        if running(self) == before { Ok(()) } else { Err("the loss of most nodes disturbed a pod".into()) }
    }

    /// Two nodes are too few to be a mass loss, so a job may give up its trainers there.
    fn partition_few_nodes(&mut self, nodes: &[String], kills_daemon: bool) -> Verdict {
        for node in nodes {
            self.deeds.lost_nodes.push((node.clone(), self.scenery.set_reachable(node, false)));
        }
        self.end_partition(nodes, kills_daemon)
    }

    fn end_partition(&mut self, nodes: &[String], kills_daemon: bool) -> Verdict {
        if kills_daemon {
            self.daemons.replace();
        }
        self.wait_until(Self::check_daemon)?;
        self.pause(PARTITION)?;
        nodes.iter().for_each(|node| _ = self.scenery.set_reachable(node, true));
        self.journal.fired(Fault::Partition, nodes.join(", "));
        Ok(())
    }

    fn remove_foreign_pod(&mut self, name: &str) {
        let uid = self.goal.foreign_pods.remove(name).unwrap();
        self.scenery.delete_pod(name, &uid);
        self.deeds.deleted_pods.insert(uid);
    }

    fn restore_node(&mut self) {
        if let Some(node) = self.goal.lost_node.take() {
            self.scenery.set_reachable(&node, true);
        }
        if let Some(node) = self.goal.cordoned_node.take() {
            self.scenery.set_cordoned(&node, false);
        }
        if let Some(node) = self.goal.bad_node.take() {
            self.scenery.clear_suspicion(&node);
        }
    }

    fn look_at(&self, job: &str) -> (String, Job) {
        let uid = self.goal.jobs[job].uid.clone();
        let job = self.witness.record().job(&uid).unwrap().clone();
        (uid, job)
    }

    fn running_pods(&self, job: &str) -> Vec<Object> {
        self.find_pods(|pod| pod.owner == job && pod.is_running())
    }

    /// The running pods whose kubelets could report that they have ended.
    fn reachable_pods(&self, job: &str) -> Vec<Object> {
        self.find_pods(|pod| pod.owner == job && pod.is_running() && !self.goal.is_on_lost_node(pod))
    }

    /// In an order that does not depend on UIDs, so that a seed picks the same pod again.
    fn find_pods(&self, matches: impl Fn(&Pod) -> bool) -> Vec<Object> {
        let record = self.witness.record();
        let mut pods: Vec<_> = record.objects.values().filter(|object| object.as_pod().is_some_and(&matches)).collect();
        pods.sort_by_key(|object| object.as_pod().map(|pod| (&pod.slot, &object.name)));
        pods.into_iter().cloned().collect()
    }

    /// What goes on whenever the story waits.
    fn tend(&mut self) -> Verdict {
        self.crash_trainers_on_bad_node();
        self.daemons.tend()
    }

    fn check_daemon(&mut self) -> Verdict {
        if self.daemons.is_ready() { Ok(()) } else { Err("the daemon is not ready".into()) }
    }

    fn pause(&mut self, time: Duration) -> Verdict {
        let start = Instant::now();
        while start.elapsed() < time {
            self.tend()?;
            self.witness.wait_beyond(usize::MAX);
        }
        Ok(())
    }

    /// Waits for the goal. A frozen leader then wakes to a world that has moved on, which must come back to the goal.
    fn settle(&mut self) -> Verdict {
        loop {
            self.wait_until(|player| {
                player.goal.check(&player.witness.record())?;
                player.check_daemon()
            })?;
            if !self.daemons.has_frozen() {
                return Ok(());
            }
            self.daemons.wake()?;
        }
    }

    /// Waits until the goal holds and nothing has been written for a while.
    fn come_to_rest(&mut self) -> Verdict {
        let mut latest = (None, Instant::now());
        loop {
            self.settle()?;
            self.wait_until(|player| {
                let activity = (player.proxy.writes(), player.witness.record().history.len());
                if !player.proxy.is_idle() || !player.daemons.is_ready() || latest.0 != Some(activity) {
                    latest = (Some(activity), Instant::now());
                }
                let is_quiet = latest.1.elapsed() >= QUIET || player.daemons.has_frozen();
                if is_quiet { Ok(()) } else { Err("the daemon does not stop writing".into()) }
            })?;
            if !self.daemons.has_frozen() && self.goal.check(&self.witness.record()).is_ok() {
                return Ok(());
            }
        }
    }

    fn wait(&mut self, what: &str, holds: impl Fn(&Goal, &Record) -> bool) -> Verdict {
        self.wait_until(|player| {
            if holds(&player.goal, &player.witness.record()) { Ok(()) } else { Err(format!("waited for {what}")) }
        })
    }

    fn wait_until(&mut self, mut check: impl FnMut(&mut Self) -> Verdict) -> Verdict {
        let (start, mut judged, mut known) = (Instant::now(), Instant::now(), 0);
        loop {
            self.tend()?;
            let Err(obstacle) = check(self) else { return Ok(()) };
            if start.elapsed().as_secs() > setting("BELLOWS_FAULT_PATIENCE", PATIENCE_SECONDS) {
                return Err(format!("the cluster did not converge: {obstacle}"));
            }
            if judged.elapsed() > JUDGE_EVERY {
                self.journal.note(format_args!("  still waiting: {obstacle}"));
                self.judge()?;
                judged = Instant::now();
            }
            known = self.witness.wait_beyond(known);
        }
    }

    fn judge(&mut self) -> Verdict {
        let horizon = self.witness.catch_up(self.site);
        self.deeds.late_pods = self.proxy.late_pods();
        judge(&self.witness.record(), &self.deeds, horizon)
    }
}

/// Whether the job was resized or interrupted in between. The oracle sees to it that an interruption had its cause.
fn was_overtaken(before: &Job, after: &Job) -> bool {
    (&before.last_resize, before.interruptions) != (&after.last_resize, after.interruptions)
}
