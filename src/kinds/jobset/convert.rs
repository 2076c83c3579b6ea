//! A JobSet's spec as ElasticJobs: one for each replicated job that must complete first, and one for all the rest.

use std::{collections::BTreeSet, num::NonZeroU32};

use serde_json::{Value, json};

use super::{
    JobSet,
    spec::{Awaited, Operator, ReplicatedJob, Spec},
};
use crate::{
    api::labels,
    kinds::{
        Settings,
        convert::Jobs,
        elastic::spec::ConvertedFrom,
        indexed_job::{CompletionMode, JobSpec},
        replicas::{Group, MOST_RESTARTS, Replicas, Template, converted_from, read, set_given},
    },
    lifecycle::push,
};

const PREFIX: &str = "jobset.sigs.k8s.io";
const MOST_PARTS: usize = 32;

pub struct Set {
    name: String,
    field: String,
    spec: Spec,
    members: Vec<Member>,
}

/// One replicated job.
struct Member {
    replicas: Replicas,
    limits: Limits,
}

#[derive(Clone, Default)]
struct Limits {
    jobs: u32,
    /// The replicated jobs that must have completed.
    after: BTreeSet<String>,
    restarts: u32,
    deadline: Option<NonZeroU32>,
    succeeds_when: Option<&'static str>,
}

impl Set {
    /// `field` is the path of `spec`, and `main` the name of the containers that do the work, if they have one.
    pub fn read(name: &str, field: &str, spec: &Value, main: &str, warnings: &mut Vec<String>) -> Result<Self, String> {
        let mut set =
            Self { name: name.into(), field: field.into(), spec: read(field, spec, warnings)?, members: Vec::new() };
        for (key, count) in
            [("replicatedJobs", set.spec.replicated_jobs.len()), ("volumeClaimPolicies", set.claim_templates().count())]
        {
            if count > MOST_PARTS {
                return Err(format!("{field}.{key}: more than {MOST_PARTS}"));
            }
        }
        for (at, job) in set.spec.replicated_jobs.iter().enumerate() {
            let member = set.member(format!("{field}.replicatedJobs[{at}]"), job, main, warnings)?;
            match member.replicas.count {
                0 => warnings.push(format!("{}: has no pods, so it is left out", member.replicas.field)),
                _ => set.members.push(member),
            }
        }
        if set.spec.startup_policy.startup_policy_order == "InOrder" {
            warnings.push(format!("{field}.startupPolicy: left out, so the replicated jobs start together"));
        }
        if let Some(manager) = set.spec.managed_by.as_ref().filter(|manager| !manager.starts_with(PREFIX)) {
            warnings.push(format!("{field}.managedBy: Bellows runs the job, and not {manager}"));
        }
        Ok(set)
    }

    fn member(
        &self,
        field: String,
        job: &ReplicatedJob,
        main: &str,
        warnings: &mut Vec<String>,
    ) -> Result<Member, String> {
        if self.members.iter().any(|earlier| earlier.replicas.name() == job.name) {
            return Err(format!("{field}.name: {} is given twice", job.name));
        }
        let mut after = BTreeSet::new();
        for (at, dependency) in job.depends_on.iter().enumerate() {
            let earlier = self.members.iter().find(|earlier| earlier.replicas.name() == dependency.name);
            let earlier = earlier.ok_or(format!(
                "{field}.dependsOn[{at}].name: no earlier replicated job with pods is named {}",
                dependency.name
            ))?;
            after.extend(earlier.limits.after.clone());
            if dependency.status == Awaited::Complete {
                after.insert(dependency.name.clone());
            } else if main.is_empty() {
                warnings.push(format!(
                    "{field}.dependsOn[{at}]: it starts together with {}, and not once that is ready",
                    dependency.name
                ));
            }
        }
        let (path, policy) = (format!("{field}.template.spec"), &self.spec.failure_policy);
        let mut spec = JobSpec::read(&path, &job.template.spec, warnings)?;
        // The JobSet controller overrides it too.
        spec.template.get_mut("spec").and_then(Value::as_object_mut).map(|pod| pod.remove("subdomain"));
        let (jobs, pods) = (u32::from(job.replicas.unwrap_or(1)), spec.pods(&path)?);
        if spec.completion_mode == Some(CompletionMode::NonIndexed) && pods > 1 {
            warnings.push(format!("{path}.completionMode: its pods get indexes all the same"));
        }
        let mut template = spec.pod_template(&path, main, warnings)?;
        self.add_labels(&mut template, job);
        self.mount_claims(&mut template);
        let mut on_exit = spec.on_exit(&path, &template, policy.action(&job.name, "PodFailurePolicy"), warnings);
        let (retries, exhausted) = (spec.retries(pods), policy.action(&job.name, "BackoffLimitExceeded"));
        if exhausted == "RetryFree" || (exhausted == "Fail" && retries == 0) {
            push(&mut on_exit, json!({"action": exhausted}));
        }
        let runs = if exhausted == "Fail" { 1 } else { policy.max_restarts.saturating_add(1) };
        let restarts = (retries.saturating_add(1).saturating_mul(runs) - 1).min(MOST_RESTARTS);
        let mut replicas = Replicas::new(&job.name, field, jobs * pods, on_exit, template);
        replicas.replica_type.pods_per_job = (jobs > 1).then_some(pods);
        replicas.replica_type.jobs_before =
            Some(self.members.iter().map(|earlier| earlier.limits.jobs).sum()).filter(|jobs| *jobs > 0);
        let (deadline, succeeds_when) = (spec.active_deadline_seconds, spec.succeeds_when(&path)?);
        Ok(Member { replicas, limits: Limits { jobs, after, restarts, deadline, succeeds_when } })
    }

    /// The labels and annotations that are the same for all its pods. Only a template that reads one gets it.
    fn add_labels(&self, template: &mut Template, job: &ReplicatedJob) {
        let jobs = |job: &ReplicatedJob| u32::from(job.replicas.unwrap_or(1));
        let all: u32 = self.spec.replicated_jobs.iter().map(jobs).sum();
        let subdomain = self.spec.network.subdomain.as_ref().unwrap_or(&self.name);
        let coordinator =
            self.spec.coordinator.as_ref().map(|pod| {
                format!("{}-{}-{}-{}.{subdomain}", self.name, pod.replicated_job, pod.job_index, pod.pod_index)
            });
        for (key, value) in [
            ("coordinator", coordinator),
            ("global-replicas", Some(all.to_string())),
            ("replicatedjob-replicas", Some(jobs(job).to_string())),
            ("group-name", job.group_name.clone().or(Some("default".into()))),
        ] {
            let key = format!("{PREFIX}/{key}");
            for place in ["labels", "annotations"] {
                let is_read = template.mentions(&format!("metadata.{place}['{key}']"));
                value
                    .iter()
                    .filter(|_| is_read)
                    .for_each(|value| template.value["metadata"][place][&key] = json!(value));
            }
        }
        let attempt = format!("metadata.annotations['{}']", labels::ATTEMPT);
        for variable in template.container().get_mut("env").and_then(Value::as_array_mut).into_iter().flatten() {
            let path = variable.pointer_mut("/valueFrom/fieldRef/fieldPath");
            let restarts = path.filter(|path| path.as_str().is_some_and(|path| path.contains("/restart-attempt")));
            restarts.into_iter().for_each(|path| *path = json!(attempt));
        }
    }

    /// Each claim's template with its name, and whether it outlives the job.
    fn claim_templates(&self) -> impl Iterator<Item = (&str, &Value, bool)> {
        self.spec.volume_claim_policies.iter().flat_map(|policy| {
            let is_kept = policy.retention_policy.when_deleted == "Retain";
            policy
                .templates
                .iter()
                .map(move |claim| (claim["metadata"]["name"].as_str().unwrap_or_default(), claim, is_kept))
        })
    }

    fn mount_claims(&self, template: &mut Template) {
        for (name, ..) in self.claim_templates() {
            let pod = &mut template.value["spec"];
            let containers =
                ["initContainers", "containers"].into_iter().flat_map(|key| pod[key].as_array().into_iter().flatten());
            let mut mounts =
                containers.flat_map(|container| container["volumeMounts"].as_array().into_iter().flatten());
            if mounts.any(|mount| mount["name"] == name) {
                let claim = format!("{name}-{}", self.name);
                push(&mut pod["volumes"], json!({"name": name, "persistentVolumeClaim": {"claimName": claim}}));
            }
        }
    }

    fn claims(&self) -> Vec<Value> {
        let claim = |(name, claim, is_kept): (&str, &Value, bool)| {
            let mut metadata = json!({"name": format!("{name}-{}", self.name)});
            for key in ["labels", "annotations"].into_iter().filter(|key| claim["metadata"][key].is_object()) {
                metadata[key] = claim["metadata"][key].clone();
            }
            if !is_kept {
                metadata["labels"][labels::COMPANION] = json!(self.name);
            }
            json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim["spec"]})
        };
        self.claim_templates().map(claim).collect()
    }

    /// `group_of` is given the replicated jobs that run together, and the name of the one whose end is the job's.
    pub fn into_jobs(
        mut self,
        settings: &Settings,
        warnings: &mut Vec<String>,
        group_of: impl FnOnce(Vec<Replicas>, Option<&str>, &mut Vec<String>) -> Result<Group, String>,
    ) -> Result<Jobs, String> {
        let members = std::mem::take(&mut self.members);
        let awaited: BTreeSet<String> = members.iter().flat_map(|member| member.limits.after.clone()).collect();
        let (earlier, last): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|member| awaited.iter().any(|name| name == member.replicas.name()));
        if let Some(early) = last.iter().find(|member| !awaited.iter().all(|name| member.limits.after.contains(name))) {
            warnings.push(format!(
                "{}: it too starts only after {} has completed",
                early.replicas.field,
                Vec::from_iter(awaited.iter().cloned()).join(", ")
            ));
        }
        let mut steps = Vec::new();
        for Member { replicas, limits } in earlier {
            let name = self.step_name(replicas.name());
            let is_group = replicas.count > 1 && replicas.template.names_peers();
            let group = if is_group { Group::new("Gang", replicas) } else { Group::independent(replicas) };
            let mut spec = self.spec_of(group, &limits, &Settings::default(), warnings);
            spec["convertedFrom"]["name"] = json!(self.name);
            steps.push((name, spec));
        }
        let deciding = self.deciding(&last)?;
        let (replicas, limits): (Vec<_>, Vec<_>) =
            last.into_iter().map(|member| (member.replicas, member.limits)).unzip();
        let is_sliced = replicas.iter().any(|each| each.replica_type.pods_per_job.is_some_and(|pods| pods > 1));
        let counter = replicas.iter().find(|each| each.template.mentions("-replicas']"));
        let counted =
            counter.map(|each| format!("{}: it reads the number of replicas from a label", each.template.field));
        let mut group = group_of(replicas, deciding.as_deref(), warnings)?;
        if deciding.is_none() {
            group.wait_for_all();
        }
        // Each Job may be a group of its own.
        if is_sliced && group.runtime == "Gang" {
            group = group.with_own_ranks();
        }
        group.fixed_by = group.fixed_by.or(counted);
        let limits = Limits {
            after: awaited,
            restarts: limits.iter().map(|each| each.restarts).max().unwrap_or(0),
            deadline: limits.iter().filter_map(|each| each.deadline).min(),
            succeeds_when: limits.iter().find_map(|each| each.succeeds_when),
            jobs: 0,
        };
        Ok(Jobs { spec: self.spec_of(group, &limits, settings, warnings), steps, claims: self.claims() })
    }

    fn deciding(&self, members: &[Member]) -> Result<Option<String>, String> {
        let (policy, field) = (&self.spec.success_policy, &self.field);
        let is_target = |name: &str| {
            policy.target_replicated_jobs.is_empty()
                || policy.target_replicated_jobs.iter().any(|target| target == name)
        };
        let targets: Vec<&Member> = members.iter().filter(|member| is_target(member.replicas.name())).collect();
        match targets[..] {
            [] if !members.is_empty() => {
                Err(format!("{field}.successPolicy.targetReplicatedJobs: none of them runs last"))
            }
            [only] if policy.operator == Operator::All || only.limits.jobs == 1 => {
                Ok(Some(only.replicas.name().into()))
            }
            _ if policy.operator == Operator::All => Ok(None),
            _ => Err(format!(
                "{field}.successPolicy.operator: Any of several Jobs cannot be carried over; name the one that decides"
            )),
        }
    }

    fn step_name(&self, job: &str) -> String {
        format!("{}-{job}", self.name)
    }

    fn spec_of(&self, mut group: Group, limits: &Limits, settings: &Settings, warnings: &mut Vec<String>) -> Value {
        group.succeeds_when = group.succeeds_when.or(limits.succeeds_when);
        let from = ConvertedFrom { subdomain: self.spec.network.subdomain.clone(), ..converted_from(&JobSet) };
        let mut spec = group.into_spec(&self.name, from, settings, warnings);
        let after: Vec<String> = limits.after.iter().map(|job| self.step_name(job)).collect();
        set_given(
            &mut spec,
            [
                ("after", json!((!after.is_empty()).then_some(after))),
                ("restartLimit", limits.restarts.into()),
                ("deadlineSeconds", json!(limits.deadline)),
                ("ttlSecondsAfterFinished", json!(self.spec.ttl_seconds_after_finished)),
                ("suspend", json!(self.spec.suspend.then_some(true))),
            ],
        );
        spec
    }
}
