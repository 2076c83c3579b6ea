//! Keeps a dry run of each job's pods, and repeats it when the answer may have changed and matters.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use dashmap::DashMap;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::OnceCell;

use super::{handles::Handles, loops::now, targets::Targets};
use crate::{
    cluster::{self, DryRun, Error},
    lifecycle::{self, Admission, NewPod, RoleRequirements},
    model::{
        Job, JobKey, Membership, PodRequirements, Reason, Role, Slot, Status, Time, TimeExt, backoff, fingerprint,
    },
    supervisor::protocol::Order,
};

/// How old a dry run may be when pods are made from it.
const FRESH: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// A job that waits for capacity may be waiting on what admission made of it, such as a LimitRange's requests.
const WHILE_WAITING: Duration = Duration::from_secs(120);

/// How long jobs whose pods differ only in their command share one dry run, as those of a sweep do.
const SHARED: Duration = Duration::from_secs(1);

/// The requirements, if the pod was admitted. Refusals are never shared.
type SharedAnswer = Arc<OnceCell<Option<PodRequirements>>>;

pub struct AdmissionCheck {
    revision: String,
    pub admission: Admission,
    /// Absent if the job must not be given capacity.
    pub requirements: Option<RoleRequirements>,
    /// Why its pods are admitted only without a supervisor.
    pub supervisor_refusal: Option<String>,
    is_estimate: bool,
    at: Time,
    refusals: u32,
}

pub struct AdmissionChecks {
    handles: Arc<Handles>,
    targets: Arc<Targets>,
    latest: DashMap<JobKey, Arc<AdmissionCheck>>,
    /// The latest dry runs by what they were of, and since when they have been kept.
    shared: Mutex<(Time, HashMap<String, SharedAnswer>)>,
}

fn is_needed(job: &Job, status: &Status) -> bool {
    let is_wanted = status.training_end().is_none() && !job.spec.suspend && !job.deleting;
    is_wanted && job.problem.is_none() && lifecycle::has_inputs(job, status)
}

impl AdmissionChecks {
    pub fn new(handles: Arc<Handles>, targets: Arc<Targets>) -> Self {
        Self { handles, targets, latest: DashMap::new(), shared: Mutex::default() }
    }

    /// The latest check of the job's present spec.
    pub fn get(&self, job: &Job) -> Option<Arc<AdmissionCheck>> {
        self.latest.get(&job.key).map(|check| check.clone()).filter(|check| check.revision == job.spec.revision)
    }

    pub fn forget(&self, job: &JobKey) {
        self.latest.remove(job);
    }

    /// How many jobs need a check, and have had none.
    pub fn outstanding(&self) -> usize {
        let jobs = self.handles.cluster.caches.jobs();
        jobs.iter().filter(|job| is_needed(job, &job.status) && !self.latest.contains_key(&job.key)).count()
    }

    /// A job that runs undisturbed is never checked again, so a quiet cluster sees no requests.
    pub fn next_due(&self, job: &Job, status: &Status) -> Option<Time> {
        match self.get(job) {
            _ if !is_needed(job, status) => None,
            None => Some(Time::UNIX_EPOCH),
            Some(check) if check.refusals > 0 => {
                Some(check.at.plus(backoff(check.refusals, FIRST_RETRY, LONGEST_RETRY)))
            }
            Some(check) => status.placement.is_empty().then(|| check.at.plus(WHILE_WAITING)),
        }
    }

    /// Checks the job again. Returns whether its pods now look different from what was planned with.
    pub async fn refresh(&self, job: &Job) -> Result<bool, Error> {
        let earlier = self.get(job);
        let check = self.check(job, earlier.as_deref()).await?;
        let has_changed = earlier.is_none_or(|earlier| {
            earlier.requirements != check.requirements
                || earlier.supervisor_refusal.is_some() != check.supervisor_refusal.is_some()
        });
        self.latest.insert(job.key.clone(), check.into());
        if has_changed {
            self.targets.withhold_clearance(&job.key);
            self.handles.signals.replan.notify_one();
        }
        Ok(has_changed)
    }

    /// Returns whether creating must wait for a new plan.
    pub async fn refresh_before_creating(&self, job: &Job) -> Result<bool, Error> {
        let is_fresh = self.get(job).is_some_and(|check| !check.is_estimate && now().since(check.at) < FRESH);
        Ok(!is_fresh && self.refresh(job).await?)
    }

    /// Tries one pod of each role, and keeps nothing.
    pub async fn check(&self, job: &Job, earlier: Option<&AdmissionCheck>) -> Result<AdmissionCheck, Error> {
        let is_running = job.status.revision == job.spec.revision && !job.status.placement.is_empty();
        let (mut admission, mut by_role, mut is_estimate) = (Admission::Admitted, BTreeMap::new(), false);
        let mut supervisor_refusal = None;
        for written @ Role { name: role, field, .. } in job.spec.all_roles() {
            let known = earlier.and_then(|check| check.requirements.as_ref()?.by_role.get(role).cloned());
            let is_supervised = lifecycle::can_supervise(&job.spec, &self.handles.config.jobs)
                && job.spec.is_ranked(&Slot { role: role.clone(), index: 0 });
            let mut answer = if earlier.is_none_or(|earlier| !earlier.is_estimate) {
                self.shared_dry_run(job, written, is_supervised).await?
            } else {
                self.dry_run(job, role, is_supervised).await?
            };
            // A policy may allow the job's own image, and not ours.
            if let (true, DryRun::Refused(why, _) | DryRun::Invalid(why)) = (is_supervised, &answer) {
                let why = why.clone();
                answer = self.dry_run(job, role, false).await?;
                supervisor_refusal = Some(why).filter(|_| !matches!(answer, DryRun::Refused(..) | DryRun::Invalid(_)));
            }
            is_estimate |= !matches!(answer, DryRun::Admitted(_));
            let requirements = match answer {
                DryRun::Admitted(requirements) => Arc::new(requirements),
                DryRun::OverQuota(estimate) => known.unwrap_or_else(|| self.improve(job, role, estimate)),
                // The pods that it has stay, and must still be planned with. Making new ones will show the refusal.
                DryRun::Refused(_, estimate) | DryRun::MissingClaim(_, estimate) if is_running => {
                    known.unwrap_or_else(|| self.improve(job, role, estimate))
                }
                DryRun::Refused(why, _) => {
                    admission = Admission::Refused(
                        Reason::CreateRefused,
                        format!("the API server refuses its {role} pods: {why}"),
                    );
                    break;
                }
                DryRun::MissingClaim(claim, _) => {
                    let why =
                        format!("its {role} pods could not be scheduled: persistentvolumeclaim {claim:?} not found");
                    admission = Admission::Refused(Reason::Unschedulable, why);
                    break;
                }
                DryRun::Invalid(why) => {
                    admission = Admission::Invalid(format!("{field}: {why}"));
                    break;
                }
            };
            by_role.insert(role.clone(), requirements);
        }
        let revision = job.spec.revision.clone();
        let requirements = (admission == Admission::Admitted).then(|| RoleRequirements::new(job, by_role));
        let refusals =
            if requirements.is_some() { 0 } else { earlier.map_or(0, |check| check.refusals).saturating_add(1) };
        Ok(AdmissionCheck { revision, admission, requirements, supervisor_refusal, is_estimate, at: now(), refusals })
    }

    fn shared_answer(&self, job: &Job, role: &Role, is_supervised: bool) -> SharedAnswer {
        let mut template = role.template.clone();
        let container = template.pointer_mut("/spec/containers/0").and_then(|container| container.as_object_mut());
        container.into_iter().for_each(|container| container.retain(|key, _| key != "command" && key != "args"));
        let spec = &job.spec;
        let subject = json!([job.key.namespace, role.name, spec.runtime, spec.shared_memory, is_supervised, template])
            .to_string();
        let (since, entries) = &mut *self.shared.lock();
        if now().since(*since) >= SHARED {
            (*since, *entries) = (now(), HashMap::new());
        }
        entries.entry(subject).or_default().clone()
    }

    /// A pod that exists shows the priority and the requests that admission gave it.
    fn improve(&self, job: &Job, role: &str, estimate: PodRequirements) -> Arc<PodRequirements> {
        let is_alike = |member: &Membership| &*member.slot.role == role && member.revision == job.spec.revision;
        let pods = self.handles.cluster.caches.pods_of(&job.key);
        Arc::new(match pods.iter().find(|pod| pod.membership.as_deref().is_some_and(is_alike)) {
            Some(pod) => PodRequirements {
                constraints: estimate.constraints,
                colocation: estimate.colocation,
                ..(*pod.requirements).clone()
            },
            None => estimate,
        })
    }

    async fn shared_dry_run(&self, job: &Job, role: &Role, is_supervised: bool) -> Result<DryRun, Error> {
        // Its volume is not in its template, and the API server can write a pod's own labels into its rules about others.
        let template = &role.template["spec"];
        let has_rules = !template["affinity"]["podAntiAffinity"].is_null();
        if job.spec.storage.is_some() || has_rules {
            return self.dry_run(job, &role.name, is_supervised).await;
        }
        let (entry, mut own) = (self.shared_answer(job, role, is_supervised), None);
        let requirements = entry.get_or_init(|| async {
            match own.insert(self.dry_run(job, &role.name, is_supervised).await) {
                Ok(DryRun::Admitted(requirements)) => Some(requirements.clone()),
                _ => None,
            }
        });
        match (requirements.await.clone(), own) {
            (_, Some(answer)) => answer,
            (Some(requirements), None) => Ok(DryRun::Admitted(requirements)),
            (None, None) => self.dry_run(job, &role.name, is_supervised).await,
        }
    }

    async fn dry_run(&self, job: &Job, role: &Arc<str>, is_supervised: bool) -> Result<DryRun, Error> {
        let (slot, supervisor) = (Slot { role: role.clone(), index: 0 }, is_supervised.then_some(Order::Run));
        let pod = NewPod { slot, node: None, attempt: 0, size: job.spec.sizes.min(), supervisor };
        // Even a dry run is refused if the name is taken.
        let name = lifecycle::spare_pod_name(job, &pod.slot, &fingerprint(job.key.uid.as_str()));
        let manifest = lifecycle::pod_manifest(job, &pod, &name, &self.handles.config.jobs);
        let answer = cluster::dry_run(&self.handles.cluster.client, &job.key.namespace, &manifest).await?;
        let plain = |why: String| why.replace(&name, &lifecycle::pod_name(job, &pod.slot));
        Ok(match answer {
            DryRun::Refused(why, requirements) => DryRun::Refused(plain(why), requirements),
            DryRun::Invalid(why) => DryRun::Invalid(plain(why)),
            admitted => admitted,
        })
    }
}
