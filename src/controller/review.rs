//! Keeps a dry run of each job's pods, and repeats it when the answer may have changed and matters.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::OnceCell;

use super::{Controller, now, updater::Updater};
use crate::{
    cluster::{DryRun, Error},
    lifecycle::{self, Admission, NewPod, RoleRequirements},
    model::{Job, Membership, PodRequirements, Reason, Role, Slot, Status, Time, TimeExt, backoff, fingerprint},
};

/// How old a dry run may be when pods are made from it.
const FRESH: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// A job that waits for room may be waiting on what admission made of it, such as a LimitRange's requests.
const WHILE_WAITING: Duration = Duration::from_secs(120);

/// How long jobs whose pods differ only in their command share one dry run, as those of a sweep do.
const SHARED: Duration = Duration::from_secs(1);

/// The shape, if the pod was admitted. Refusals are never shared.
type SharedAnswer = Arc<OnceCell<Option<PodRequirements>>>;

/// The latest dry runs, by what they were of.
#[derive(Default)]
pub(super) struct Admitted(Mutex<(Time, HashMap<String, SharedAnswer>)>);

impl Admitted {
    fn entry(&self, job: &Job, role: &Role) -> SharedAnswer {
        let mut template = role.template.clone();
        let container = template.pointer_mut("/spec/containers/0").and_then(|container| container.as_object_mut());
        container.into_iter().for_each(|container| container.retain(|key, _| key != "command" && key != "args"));
        let spec = &job.spec;
        let subject = json!([job.key.namespace, role.name, spec.runtime, spec.shared_memory, template]).to_string();
        let (since, entries) = &mut *self.0.lock();
        if now().since(*since) >= SHARED {
            (*since, *entries) = (now(), HashMap::new());
        }
        entries.entry(subject).or_default().clone()
    }
}

pub(super) struct AdmissionCheck {
    pub revision: String,
    pub admission: Admission,
    /// Absent if the job must not be given room.
    pub shapes: Option<RoleRequirements>,
    is_estimate: bool,
    at: Time,
    refusals: u32,
}

pub(super) fn is_needed(job: &Job, status: &Status) -> bool {
    let is_wanted = status.training_end().is_none() && !job.spec.suspend && !job.deleting;
    is_wanted && job.problem.is_none() && lifecycle::is_provided(job, status)
}

impl AdmissionCheck {
    /// A job that runs undisturbed is never reviewed again, so a quiet cluster sees no requests.
    pub fn next_due(job: &Job, status: &Status, updater: &Updater) -> Option<Time> {
        if !is_needed(job, status) {
            return None;
        }
        match updater.notes.lock().review.as_ref().filter(|review| review.revision == job.spec.revision) {
            None => Some(Time::UNIX_EPOCH),
            Some(review) if review.refusals > 0 => {
                Some(review.at.plus(backoff(review.refusals, FIRST_RETRY, LONGEST_RETRY)))
            }
            Some(review) => status.placement.is_empty().then(|| review.at.plus(WHILE_WAITING)),
        }
    }
}

impl Controller {
    /// Returns whether the job's pods now look different from what was planned with.
    pub(super) async fn review(&self, job: &Job, updater: &Updater) -> Result<bool, Error> {
        let earlier = updater.notes.lock().review.clone().filter(|review| review.revision == job.spec.revision);
        let is_running = job.status.revision == job.spec.revision && !job.status.placement.is_empty();
        let (mut admission, mut by_role, mut is_estimate) = (Admission::Admitted, BTreeMap::new(), false);
        for written @ Role { name: role, field, .. } in job.spec.all_roles() {
            let known = earlier.as_ref().and_then(|review| review.shapes.as_ref()?.by_role.get(role).cloned());
            let answer = if earlier.is_none() {
                self.shared_dry_run(job, written).await?
            } else {
                self.dry_run(job, role).await?
            };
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
        let shapes =
            (admission == Admission::Admitted).then(|| RoleRequirements { revision: revision.clone(), by_role });
        let refusals =
            if shapes.is_some() { 0 } else { earlier.as_ref().map_or(0, |review| review.refusals).saturating_add(1) };
        let changed = earlier.is_none_or(|earlier| earlier.shapes != shapes);
        let mut notes = updater.notes.lock();
        notes.review = Some(Arc::new(AdmissionCheck { revision, admission, shapes, is_estimate, at: now(), refusals }));
        if changed {
            notes.withhold_clearance();
            self.signals.replan.notify_one();
        }
        Ok(changed)
    }

    /// A pod that exists shows the priority and the requests that admission gave it.
    fn improve(&self, job: &Job, role: &str, estimate: PodRequirements) -> Arc<PodRequirements> {
        let is_alike = |member: &Membership| &*member.slot.role == role && member.revision == job.spec.revision;
        let pods = self.cluster.caches.pods_of(&job.key);
        Arc::new(match pods.iter().find(|pod| pod.membership.as_deref().is_some_and(is_alike)) {
            Some(pod) => PodRequirements { constraints: estimate.constraints, ..(*pod.requirements).clone() },
            None => estimate,
        })
    }

    /// Returns whether creating must wait for a new plan.
    pub(super) async fn review_before_creating(&self, job: &Job, updater: &Updater) -> Result<bool, Error> {
        let review = updater.notes.lock().review.clone();
        let is_fresh = review.is_some_and(|review| !review.is_estimate && now().since(review.at) < FRESH);
        Ok(!is_fresh && self.review(job, updater).await?)
    }

    async fn shared_dry_run(&self, job: &Job, role: &Role) -> Result<DryRun, Error> {
        // Its volume is not in its template.
        if job.spec.storage.is_some() {
            return self.dry_run(job, &role.name).await;
        }
        let (entry, mut own) = (self.admitted.entry(job, role), None);
        let requirements = entry.get_or_init(|| async {
            match own.insert(self.dry_run(job, &role.name).await) {
                Ok(DryRun::Admitted(requirements)) => Some(requirements.clone()),
                _ => None,
            }
        });
        match (requirements.await.clone(), own) {
            (_, Some(answer)) => answer,
            (Some(requirements), None) => Ok(DryRun::Admitted(requirements)),
            (None, None) => self.dry_run(job, &role.name).await,
        }
    }

    async fn dry_run(&self, job: &Job, role: &Arc<str>) -> Result<DryRun, Error> {
        let pod =
            NewPod { slot: Slot { role: role.clone(), index: 0 }, node: None, attempt: 0, size: job.spec.sizes.min() };
        // Even a dry run is refused if the name is taken.
        let name = lifecycle::spare_pod_name(job, &pod.slot, &fingerprint(job.key.uid.as_str()));
        let answer = self
            .cluster
            .client
            .dry_run(&job.key.namespace, &lifecycle::pod_manifest(job, &pod, &name, &self.config.policy))
            .await?;
        let plain = |why: String| why.replace(&name, &lifecycle::pod_name(job, &pod.slot));
        Ok(match answer {
            DryRun::Refused(why, requirements) => DryRun::Refused(plain(why), requirements),
            DryRun::Invalid(why) => DryRun::Invalid(plain(why)),
            admitted => admitted,
        })
    }
}
