//! The state that the cluster must come to, whatever the faults were.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    objects::{Body, Job, Pod},
    story::{GPUS_PER_NODE, JobSpec, NODES},
    witness::Record,
};

#[derive(Default)]
pub struct Goal {
    /// By name.
    pub jobs: BTreeMap<String, Wanted>,
    /// The UID under each name.
    pub foreign_pods: BTreeMap<String, String>,
    /// Pods that must be gone, by UID.
    pub doomed_pods: BTreeSet<String>,
    pub lost_node: Option<String>,
    pub cordoned_node: Option<String>,
    pub bad_node: Option<String>,
}

pub struct Wanted {
    pub uid: String,
    pub spec: JobSpec,
    /// For its own crashes. Those for a bad node's must come back.
    pub restarts: u32,
    pub ending: Option<&'static str>,
}

macro_rules! require {
    ($holds:expr, $($otherwise:tt)*) => {
        if !$holds {
            return Err(format!($($otherwise)*));
        }
    };
}

impl Goal {
    /// Says what is not as it should be.
    pub fn check(&self, record: &Record) -> Result<(), String> {
        self.check_nothing_is_left_over(record)?;
        let mut sizes = Vec::new();
        for (name, wanted) in &self.jobs {
            let job = record.job(&wanted.uid).ok_or(format!("{name} is missing"))?;
            self.check_job(wanted, job, record).map_err(|what| format!("{name} {what} ({})", job.message))?;
            let trainers = || record.pods_of(&wanted.uid).map(|(_, pod)| pod).filter(|pod| pod.is_trainer());
            let size = trainers().filter(|pod| self.is_usable(&pod.node)).count() as u32;
            let lost = trainers().filter(|pod| self.is_on_lost_node(pod)).count() as u32;
            sizes.extend(wanted.ending.is_none().then_some((&wanted.spec, size, lost)));
        }
        let mut taken: u32 = sizes.iter().map(|(_, size, _)| size).sum();
        for (name, uid) in &self.foreign_pods {
            let pod = record.objects.get(uid).and_then(|object| object.as_pod()).filter(|pod| pod.is_bound);
            let pod = pod.ok_or(format!("{name} has no room"))?;
            taken += u32::from(self.is_usable(&pod.node));
        }
        // A group with a trainer on a cordoned node may be unable to change its size.
        if self.cordoned_node.is_some() { Ok(()) } else { self.check_shares(&sizes, taken) }
    }

    pub fn is_on_lost_node(&self, pod: &Pod) -> bool {
        Some(&pod.node) == self.lost_node.as_ref()
    }

    pub fn is_trainer_on_bad_node(&self, pod: &Pod) -> bool {
        pod.is_trainer() && Some(&pod.node) == self.bad_node.as_ref()
    }

    fn unusable_nodes(&self) -> impl Iterator<Item = &String> {
        self.lost_node.iter().chain(&self.bad_node)
    }

    fn is_usable(&self, node: &str) -> bool {
        self.unusable_nodes().all(|unusable| unusable != node)
    }

    fn check_nothing_is_left_over(&self, record: &Record) -> Result<(), String> {
        let wanted = |uid: &str| self.jobs.values().find(|wanted| wanted.uid == uid);
        for object in record.objects.values() {
            let belongs = match &object.body {
                Body::Job(_) => wanted(&object.uid).is_some(),
                Body::Service { owner } => wanted(owner).is_some_and(|wanted| wanted.ending.is_none()),
                Body::Pod(pod) if pod.owner.is_empty() => self.foreign_pods.contains_key(&object.name),
                Body::Pod(pod) => wanted(&pod.owner).is_some() && !self.doomed_pods.contains(&object.uid),
            };
            require!(belongs, "{} is left over: {:?}", object.name, object.body);
        }
        Ok(())
    }

    fn check_job(&self, wanted: &Wanted, job: &Job, record: &Record) -> Result<(), String> {
        let Wanted { uid, spec, restarts, ending } = wanted;
        require!(job.phase == ending.unwrap_or("Running") && job.is_observed, "is {:?}", job.phase);
        require!(job.restarts == *restarts, "counts {} restarts, not {restarts}", job.restarts);
        for (node, is_reported) in &job.blamed_nodes {
            require!(Some(node) == self.bad_node.as_ref(), "keeps off {node}, which is good");
            require!(*is_reported, "has not told the other jobs of {node}");
        }
        if ending.is_some() {
            for (object, pod) in record.pods_of(uid) {
                let may_stay = !spec.autoclean || pod.phase == "Failed";
                require!(pod.has_ended() && !pod.is_held && may_stay, "has ended, and still has {}", object.name);
            }
            return Ok(());
        }
        require!(is_whole(uid, record), "does not have the pods that its status lists");
        require!(record.pods_of(uid).count() == job.placement.len(), "has pods that its status does not list");
        let trainers = job.placement.keys().filter(|(role, _)| role == "trainer").count() as u32;
        require!((job.desired, job.running) == (trainers, trainers), "miscounts its {trainers} trainers");
        require!((spec.min..=spec.max).contains(&trainers), "has {trainers} trainers");
        let roles = usize::from(spec.has_role) + usize::from(spec.runtime == "Paddle");
        require!(job.placement.len() == trainers as usize + roles, "lacks a supporting pod");
        let reachable = record.pods_of(uid).filter(|(_, pod)| pod.is_trainer() && !self.is_on_lost_node(pod)).count();
        for (object, pod) in record.pods_of(uid) {
            // Every minimum fits elsewhere, so only a spare independent trainer can be worth keeping there. The
            // shares leave it out, so they are fair only if those there could not all be replaced.
            let is_spare = !job.is_group && pod.is_trainer() && reachable >= spec.min as usize;
            require!(is_spare || !self.is_on_lost_node(pod), "has {} on a lost node", object.name);
            require!(!self.is_trainer_on_bad_node(pod), "has {} on a bad node", object.name);
            require!(pod.is_held, "could lose the result of {}", object.name);
            let is_in_step = !job.is_group || !pod.is_trainer() || (pod.attempt, pod.size) == (job.attempt, trainers);
            require!(is_in_step, "has {} from another attempt", object.name);
        }
        let is_its_service = |body: &Body| matches!(body, Body::Service { owner } if owner == uid);
        let services = record.objects.values().filter(|object| is_its_service(&object.body)).count();
        require!(services == usize::from(job.is_group || spec.has_role), "has {services} Services");
        Ok(())
    }

    /// Each job comes with its trainers on usable nodes, and those on a lost one.
    fn check_shares(&self, sizes: &[(&JobSpec, u32, u32)], taken: u32) -> Result<(), String> {
        let idle = ((NODES - self.unusable_nodes().count()) as u32 * GPUS_PER_NODE).saturating_sub(taken);
        let fulfilment = |job: &JobSpec, size: u32| f64::from(size - job.min) / f64::from(job.max - job.min);
        for (poor, has, lost) in sizes.iter().filter(|(job, size, _)| *size < job.max) {
            // The trainers on a lost node are replaced together or not at all.
            let step = (*lost).max(1);
            require!(idle < step, "{} does not grow into {idle} idle GPUs", poor.name);
            let owed = sizes.iter().flat_map(|(rich, size, _)| (rich.min..*size).map(|left| fulfilment(rich, left)));
            let owed = owed.filter(|left| *left > fulfilment(poor, has + step)).count() as u32;
            require!(idle + owed < step, "{} has only {has} trainers, and others owe it {owed}", poor.name);
        }
        Ok(())
    }
}

/// Whether the job says that it runs, and a pod runs in each of its unfinished slots.
pub fn is_whole(uid: &str, record: &Record) -> bool {
    record.job(uid).is_some_and(|job| {
        let is_at_work = |(slot, node)| {
            let mut pods = record.pods_of(uid);
            job.completed.contains(slot)
                || pods.any(|(_, pod)| pod.is_running() && (&pod.slot, &pod.node) == (slot, node))
        };
        job.phase == "Running" && !job.is_restarting && job.placement.iter().all(is_at_work)
    })
}
