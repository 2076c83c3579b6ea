//! Answers "what if" by changing a copy of the snapshot and making a real plan of it.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{MaxLoad, Memory, Plan, Settings, Snapshot, Workload, plan};
use crate::model::{MAX_REPLICAS, Prospects, Shrink, Sizes, Start, Time, TimeExt, Uid, count};

pub struct WhatIf<'a> {
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    pub memory: &'a Memory,
}

fn size(plan: &Plan, job: &Uid) -> u32 {
    plan.targets.get(job).map_or(0, |target| target.placement.trainers())
}

impl WhatIf<'_> {
    fn plan_with(&self, change: impl FnOnce(&mut Snapshot, &mut Settings)) -> Plan {
        let (mut snapshot, mut settings) = (self.snapshot.clone(), self.settings.clone());
        change(&mut snapshot, &mut settings);
        plan(&snapshot, &settings, self.memory)
    }

    /// How each of these jobs would start if they were submitted now, and who would shrink for them.
    pub fn submitted(&self, drafts: &[Workload], namespace: &str) -> (HashMap<Uid, Start>, Vec<Shrink>) {
        let before = self.plan_with(|_, _| ());
        let after = self.plan_with(|snapshot, _| snapshot.jobs.extend_from_slice(drafts));
        let start = |draft: &Workload| {
            let target = after.targets.get(&draft.key.uid)?;
            let (trainers, message) = (target.placement.trainers(), target.message.clone());
            Some((draft.key.uid.clone(), Start { trainers, reason: target.reason, message }))
        };
        let shrink = |job: &Workload| Shrink {
            job: (&*job.key.namespace == namespace).then(|| job.key.name.to_string()),
            from: size(&before, &job.key.uid),
            to: size(&after, &job.key.uid),
        };
        let mut shrinks: Vec<_> = self.snapshot.jobs.iter().map(shrink).filter(|each| each.to < each.from).collect();
        shrinks.sort_by_key(|each| (each.job.is_none(), each.job.clone(), each.from, each.to));
        (drafts.iter().filter_map(start).collect(), shrinks)
    }

    /// `ends` has the jobs whose logs tell when they end.
    pub fn prospects(&self, job: &Workload, mut ends: Vec<(Time, Uid)>) -> Prospects {
        let present = self.plan_with(|_, _| ());
        let is_pending = size(&present, &job.key.uid) == 0;
        ends.sort();
        Prospects {
            place: is_pending.then(|| self.place(job, &present)),
            start: is_pending.then(|| self.start(job, &ends)).flatten(),
            preemption: is_pending.then(|| self.preemption(job)).flatten(),
            remedies: self.remedies(job),
        }
    }

    fn place(&self, job: &Workload, present: &Plan) -> (u32, u32) {
        let suits = |job: &Workload, node| {
            job.trainer.constraints.mismatch(node).is_none() && node.allocatable.covers(&job.trainer.requests)
        };
        let nodes: Vec<_> = self.snapshot.nodes.iter().filter(|node| suits(job, node)).collect();
        let is_rival = |other: &&Workload| {
            other.key != job.key && size(present, &other.key.uid) == 0 && nodes.iter().any(|node| suits(other, node))
        };
        let rank = |job: &Workload| (Reverse(job.trainer.priority), job.waiting_since, job.key.clone());
        let rivals: Vec<_> = self.snapshot.jobs.iter().filter(is_rival).collect();
        (1 + rivals.iter().filter(|other| rank(other) < rank(job)).count() as u32, 1 + rivals.len() as u32)
    }

    /// The first end after which it fits. Jobs ahead of it take their capacity and, for all that is known, keep it.
    fn start(&self, job: &Workload, ends: &[(Time, Uid)]) -> Option<(Time, u32)> {
        let time = |last: usize| ends[last].0.max(self.snapshot.now);
        let still_waits = |last: &usize| {
            let gone: HashSet<&Uid> = ends[..=*last].iter().map(|(_, job)| job).collect();
            let later = self.plan_with(|snapshot, _| {
                snapshot.now = time(*last);
                snapshot.jobs.retain(|job| !gone.contains(&job.key.uid));
                snapshot.pods.retain(|pod| pod.owner().is_none_or(|owner| !gone.contains(&owner.uid)));
            });
            size(&later, &job.key.uid) == 0
        };
        let last = (0..ends.len()).collect::<Vec<_>>().partition_point(still_waits);
        (last < ends.len()).then(|| (time(last), last as u32 + 1))
    }

    fn preemption(&self, job: &Workload) -> Option<Time> {
        let Snapshot { jobs, teams, now, .. } = self.snapshot;
        let admissions =
            jobs.iter().filter(|job| !teams.is_empty() || job.trainer.is_filler()).filter_map(|job| job.admitted);
        let mut times: Vec<_> =
            admissions.map(|time| time.plus(self.settings.min_runtime)).filter(|time| time > now).collect();
        times.sort();
        let still_waits = |time: &Time| size(&self.plan_with(|snapshot, _| snapshot.now = *time), &job.key.uid) == 0;
        times.get(times.partition_point(still_waits)).copied()
    }

    fn remedies(&self, job: &Workload) -> Vec<String> {
        let size_with = |change: &dyn Fn(&mut Workload, &mut Settings)| {
            let plan = self.plan_with(|snapshot, settings| {
                snapshot.jobs.iter_mut().for_each(|each| (each.cooldown_until, each.budget) = Default::default());
                snapshot.jobs.iter_mut().filter(|each| each.key == job.key).for_each(|job| change(job, settings));
            });
            size(&plan, &job.key.uid)
        };
        let (due, sizes, mut remedies) = (size_with(&|_, _| ()), &job.sizes, Vec::new());
        let mut note = |condition: String, size: u32| {
            let verb = if due == 0 { "start now with" } else { "have" };
            remedies.extend((size > due).then(|| format!("{condition}, it would {verb} {}", count(size, "trainer"))));
        };
        // Which other sizes its counts or its batch would allow is not known here.
        if due == 0 && sizes.is_range() {
            let fixed = |size: u32| size_with(&|job, _| job.sizes = Sizes::range(size, size));
            let fitting = (1..sizes.min()).collect::<Vec<_>>().partition_point(|size| fixed(*size) > 0) as u32;
            if fitting > 0 {
                note(
                    format!("with trainers.min at {fitting}"),
                    size_with(&|job, _| job.sizes = Sizes::range(fitting, sizes.max())),
                );
            }
        } else if due == sizes.max() && sizes.is_range() {
            let most = sizes.max().saturating_mul(2).min(MAX_REPLICAS);
            note(
                format!("with trainers.max at {most}"),
                size_with(&|job, _| job.sizes = Sizes::range(sizes.min(), most)),
            );
        }
        if due < sizes.max() {
            note(
                "with the daemon's --max-load at 1".into(),
                size_with(&|_, settings| settings.max_load = MaxLoad::default()),
            );
            let top = self.snapshot.jobs.iter().map(|job| job.trainer.priority).max().unwrap_or(0);
            let raise =
                |job: &mut Workload, _: &mut Settings| Arc::make_mut(&mut job.trainer).priority = top.saturating_add(1);
            note("with a priorityClassName above the other jobs'".into(), size_with(&raise));
        }
        remedies
    }
}
