//! The Paddle operator's TrainingJob. It is read as the ElasticJob that means the same, plus what no ElasticJob can say.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    pods::{MASTER, Options, PSERVER, Pods},
    spec::{self, Layout, Root, TrainingJobSpec},
};
use crate::lifecycle::runtime::{Runtime, gang::Gang, independent::Independent};
use crate::model::{InPlace, MAX_REPLICAS, Spec, TRAINER, fingerprint};
use crate::{
    api::{self, Reading, read_loosely},
    kinds::elastic::{
        check_quantities, read_spec,
        spec::{MAX_LISTED_PEERS, MAX_NAME_LENGTH},
    },
};

const MAX_PORTS: usize = 1000;

pub struct TrainingJob {
    spec: TrainingJobSpec,
    unknown_keys: Vec<String>,
}

impl TrainingJob {
    pub fn parse(object: &Value) -> Result<Self, String> {
        let (Root { spec, .. }, unknown_keys) = read_loosely("", object)?;
        Ok(Self { spec, unknown_keys })
    }

    /// The fewest and most trainers.
    pub fn bounds(&self, options: &Options) -> Result<(u32, u32), String> {
        let (spec, trainer) = (&self.spec, &self.spec.trainer);
        if spec.layout()? == Layout::Local && !(options.outter && trainer.min_instance > 0) {
            return Ok((1, 1));
        }
        let min = trainer.min_instance;
        let max = if trainer.max_instance == 0 { min } else { trainer.max_instance };
        let most = if spec.fault_tolerant { MAX_REPLICAS } else { MAX_LISTED_PEERS };
        if !(1..=max).contains(&min) {
            Err(format!("spec.trainer.min-instance: {min} is not from 1 to max-instance, which is {max}"))
        } else if max > most {
            Err(format!("spec.trainer.max-instance: {max} is above the limit of {most}"))
        } else if options.outter && min < max && !spec.fault_tolerant {
            Err(format!(
                "spec.trainer.max-instance: only a job with fault_tolerant can go from {min} to {max} trainers"
            ))
        } else {
            Ok((min, max))
        }
    }

    /// The spec of the ElasticJob with the same pods. It leaves the walltime out.
    pub fn elastic_spec(&self, name: &str, (min, max): (u32, u32), options: &Options) -> Result<Value, String> {
        let spec = &self.spec;
        // Trainers that work in lockstep must know their true number. The others are told their minimum, as ever.
        let trainers = if min < max && !spec.fault_tolerant { "$(BELLOWS_TRAINERS)".into() } else { min.to_string() };
        let pods = Pods { name, spec, options, layout: spec.layout()?, trainers };
        self.check(&pods)?;
        let mut roles = Vec::new();
        if spec.fault_tolerant {
            roles.push(json!({"name": MASTER, "leader": true, "template": pods.master()}));
        }
        if pods.layout == Layout::ParameterServers && spec.pserver.min_instance > 0 {
            let (replicas, template) = (spec.pserver.min_instance, pods.pserver());
            roles.push(
                json!({"name": PSERVER, "replicas": replicas, "restartWithTrainers": true, "template": template}),
            );
        }
        let mut elastic = json!({
            "runtime": if spec.fault_tolerant { Independent.id() } else { Gang.id() },
            "trainers": {"min": min, "max": max, "template": pods.trainer()},
        });
        if !roles.is_empty() {
            elastic["roles"] = roles.into();
        }
        if spec.suspend {
            elastic["suspend"] = true.into();
        }
        if !spec.fault_tolerant {
            elastic["trainers"]["onExit"] = json!([{"action": "Fail"}]);
        }
        Ok(elastic)
    }

    fn check(&self, pods: &Pods) -> Result<(), String> {
        for (key, ports) in [("port", pods.job_ports()), ("trainer_port", pods.trainer_ports())] {
            if !ports.is_empty() && (ports.start == 0 || ports.end > 65536 || ports.len() > MAX_PORTS) {
                let (first, last) = (ports.start, ports.end - 1);
                return Err(format!("spec.{key}: ports {first} to {last} are not at most {MAX_PORTS} from 1 to 65535"));
            }
        }
        if self.spec.pserver.min_instance > MAX_LISTED_PEERS {
            return Err(format!("spec.pserver.min-instance: above the limit of {MAX_LISTED_PEERS}"));
        }
        self.roles()
            .into_iter()
            .try_for_each(|(name, role)| check_quantities(&format!("spec.{name}.resources"), &role.resources))
    }

    fn roles(&self) -> [(&str, &spec::RoleSpec); 3] {
        [(MASTER, &self.spec.master), (PSERVER, &self.spec.pserver), (TRAINER, &self.spec.trainer)]
    }

    pub fn walltime(&self) -> Option<u64> {
        Some(self.spec.annotations.walltime).filter(|seconds| *seconds > 0)
    }

    /// What its owner may expect to have an effect, and has none.
    pub fn warnings(&self) -> Vec<String> {
        let unknown =
            self.unknown_keys.iter().map(|key| format!("{key}: not a key of a TrainingJob, so it is ignored"));
        let mut warnings: Vec<String> = unknown.collect();
        for (name, role) in self.roles() {
            for (key, is_ignored) in [
                ("etcd-endpoint", !role.etcd_endpoint.is_empty()),
                ("entrypoint", name == MASTER && !role.entrypoint.is_empty()),
                ("min-instance", name == MASTER && role.min_instance > 1),
                ("workspace", name != TRAINER && !role.workspace.is_empty()),
                ("passes", name != TRAINER && role.passes > 0),
            ] {
                warnings.extend(is_ignored.then(|| format!("spec.{name}.{key}: has no effect on a {name}")));
            }
        }
        warnings
    }

    /// Keys that are set, though they have never had an effect.
    pub fn idle_keys(&self) -> impl Iterator<Item = &'static str> + use<> {
        let spec = &self.spec;
        let keys = [
            ("spec.mountpath", !spec.mountpath.is_empty()),
            ("spec.nfsmount", !spec.nfsmount.is_empty()),
            ("spec.annotations.userid", !spec.annotations.userid.is_empty()),
            ("spec.annotations.usergroupid", !spec.annotations.usergroupid.is_empty()),
            ("spec.pserver.max-instance", spec.pserver.max_instance > spec.pserver.min_instance),
        ];
        keys.into_iter().filter(|(_, is_set)| *is_set).map(|(key, _)| key)
    }

    fn to_model(&self, namespace: &str, name: &str, bounds: (u32, u32), options: &Options) -> Result<Spec, String> {
        let (mut spec, problem) = read_spec(name, &self.elastic_spec(name, bounds, options)?, &api::Options::default());
        problem.map_or(Ok(()), Err)?;
        // New bounds or a new etcd image must not restart a running job.
        let mut made_from =
            self.elastic_spec(name, (1, 1), &Options { outter: options.outter, ..Options::default() })?;
        made_from.as_object_mut().map(|fields| fields.remove("suspend"));
        made_from.sort_all_objects();
        spec.revision = fingerprint(&made_from.to_string());
        spec.walltime = self.walltime().map(Duration::from_secs);
        for role in spec.roles.iter_mut().chain([&mut spec.trainers]) {
            role.field = format!("spec.{}", role.name);
            // Trainers look the others' addresses up once, so those pods must outlive a crash.
            role.in_place = match &*role.name {
                MASTER => Some(InPlace::Unlimited),
                PSERVER => Some(InPlace::Limited),
                _ => None,
            };
            let is_indexed = &*role.name == TRAINER || (&*role.name == PSERVER && self.spec.has_framework());
            let label = format!("{name}-{}-idx", role.name);
            role.index_label = (is_indexed && label.len() <= MAX_NAME_LENGTH).then(|| format!("{namespace}/{label}"));
        }
        Ok(spec)
    }
}

pub fn read(namespace: &str, name: &str, object: &Value, options: &Options) -> Reading {
    let job = TrainingJob::parse(object);
    let mut warnings = job.as_ref().map(TrainingJob::warnings).unwrap_or_default();
    let (spec, problem) = match &job {
        Ok(job) => match job.bounds(options).and_then(|bounds| job.to_model(namespace, name, bounds, options)) {
            Ok(spec) => (Some(spec), None),
            // The pods that an edit leaves behind keep their rules, as far as those can still be read.
            Err(problem) => (job.to_model(namespace, name, (1, 1), options).ok(), Some(problem)),
        },
        Err(problem) => (None, Some(problem.clone())),
    };
    if spec.as_ref().is_some_and(|spec| spec.trainers.index_label.is_none()) {
        warnings.push("metadata.name: too long for the trainers' index label; use bellows.dev/index".into());
    }
    // Under this runtime, such pods are not touched.
    let walltime = job.ok().and_then(|job| job.walltime()).map(Duration::from_secs);
    let spec = spec.unwrap_or(Spec { runtime: Independent.id(), walltime, ..Spec::default() });
    Reading { spec: Spec { reports_replica_statuses: true, ..spec }, problem, warnings }
}
