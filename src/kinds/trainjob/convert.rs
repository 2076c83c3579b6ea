//! A TrainJob and its runtime as ElasticJobs, by way of the JobSet that Kubeflow would make of them.

use std::num::NonZeroU32;

use serde_json::{Value, json};

use super::{
    patches::{JobSet, LAUNCHER, NODE},
    spec::{MlPolicy, Runtime, RuntimeRef, Spec},
    torchtune,
};
use crate::kinds::{
    Remark, Settings,
    convert::{Jobs, Source},
    elastic::check_quantities,
    jobset::Set,
    replicas::{Group, Replicas, Template, cpu_processes, merge, mpi_group, read, set_given, spec_of},
};

pub const MIN_NODES: &str = "bellows.dev/min-nodes";
pub const MAX_NODES: &str = "bellows.dev/max-nodes";
/// In front of the path of a key in the runtime, so that the message still leads to a line of the TrainJob.
const IN_RUNTIME: &str = "spec.runtimeRef: in the runtime, spec";
/// The runtime is kept in an annotation, and the daemon must not spend long on what one user wrote.
const MOST_KIB: usize = 128;
const ALL_PARTS: [&str; 5] = ["image", "command", "args", "env", "resources"];

/// `runtime` is the spec of the runtime that the TrainJob names.
pub fn convert(source: &Source, runtime: &Value, warnings: &mut Vec<String>) -> Result<Vec<Value>, Remark> {
    for (field, spec) in [("spec", &source.object["spec"]), (IN_RUNTIME, runtime)] {
        if spec.to_string().len() > MOST_KIB << 10 {
            return Err(format!("{field}: above the limit of {MOST_KIB} KiB").into());
        }
    }
    let spec: Spec = read("spec", spec_of(source.object, warnings)?, warnings)?;
    let Runtime { ml_policy, pod_group_policy, template } = read(IN_RUNTIME, runtime, warnings)?;
    if pod_group_policy.is_some() {
        warnings
            .push(format!("{IN_RUNTIME}.podGroupPolicy: left out; Bellows starts a job only when its minimum fits"));
    }
    if let Some(manager) = spec.managed_by.as_ref().filter(|manager| !manager.starts_with("trainer.kubeflow.org/")) {
        warnings.push(format!("spec.managedBy: Bellows runs the job, and not {manager}"));
    }
    let mut jobset = JobSet(template.into());
    jobset.apply_overrides(&spec)?;
    // What Kubeflow would have put on its JobSet goes on the ElasticJobs.
    let mut object = json!({"metadata": {}});
    for key in ["labels", "annotations"] {
        let given = Some(&jobset.0["metadata"][key]).filter(|all| all.as_object().is_some_and(|all| !all.is_empty()));
        merge(&mut object, &json!({"metadata": {key: given}}));
    }
    // Only a label on the TrainJob itself has Kueue suspend it.
    let labels = object.pointer_mut("/metadata/labels").and_then(Value::as_object_mut);
    labels.into_iter().for_each(|all| all.retain(|key, _| !key.starts_with("kueue.x-k8s.io/")));
    merge(&mut object, source.object);
    Source { object: &object, ..*source }.to_elastic_jobs(warnings, |name, object, settings, warnings| {
        let nodes = spec.trainer.num_nodes.or(ml_policy.num_nodes).map_or(1, |nodes| nodes.get().into());
        let bounds = annotated_bounds(object, warnings)?.bounds((nodes, nodes));
        let job = TrainJob { spec: &spec, policy: &ml_policy, runtime: RuntimeRef::of(object)?.1, nodes, bounds };
        job.into_jobs(name, jobset, settings, warnings)
    })
}

fn annotated_bounds(object: &Value, warnings: &mut Vec<String>) -> Result<Settings, String> {
    let annotations = &object["metadata"]["annotations"];
    let keys = annotations.as_object().into_iter().flat_map(|all| all.keys());
    for key in keys.filter(|key| key.starts_with("bellows.dev/") && ![MIN_NODES, MAX_NODES].contains(&key.as_str())) {
        warnings
            .push(format!("metadata.annotations.{key}: it has no effect; Bellows reads {MIN_NODES} and {MAX_NODES}"));
    }
    let read = |key: &str| {
        let parse = |text: &str| {
            text.trim()
                .parse()
                .map(NonZeroU32::get)
                .map_err(|_| format!("metadata.annotations.{key}: {text:?} is not a number above 0"))
        };
        annotations[key].as_str().map(parse).transpose()
    };
    match (read(MIN_NODES)?, read(MAX_NODES)?) {
        (Some(min), Some(max)) if min > max => {
            Err(format!("metadata.annotations.{MIN_NODES}: {min} is above {MAX_NODES}, which is {max}"))
        }
        (min, max) => Ok(Settings { min, max, ..Settings::default() }),
    }
}

struct TrainJob<'a> {
    spec: &'a Spec,
    policy: &'a MlPolicy,
    runtime: String,
    nodes: u32,
    bounds: (u32, u32),
}

impl TrainJob<'_> {
    fn into_jobs(
        self,
        name: &str,
        mut jobset: JobSet,
        settings: &Settings,
        warnings: &mut Vec<String>,
    ) -> Result<Jobs, String> {
        let (Spec { trainer, initializer, .. }, policy) = (self.spec, self.policy);
        let unsupported = [("xgboost", &policy.xgboost), ("flux", &policy.flux)];
        if let Some((framework, _)) = unsupported.into_iter().find(|(_, policy)| policy.is_some()) {
            return Err(format!("{IN_RUNTIME}.mlPolicy.{framework}: not supported; Bellows has torch, jax and mpi"));
        }
        trainer
            .resources_per_node
            .iter()
            .try_for_each(|given| check_quantities("spec.trainer.resourcesPerNode", given))?;
        let main = jobset.step("trainer").unwrap_or(if policy.mpi.is_some() { LAUNCHER } else { NODE }.into());
        jobset.apply_initializer("dataset", initializer.dataset.as_ref(), &main)?;
        jobset.apply_initializer("model", initializer.model.as_ref(), &main)?;
        let own_command =
            jobset.container(&main, NODE).map(|container| container["command"].clone()).unwrap_or_default();
        match &policy.mpi {
            Some(mpi) => {
                jobset.apply_trainer(&main, 1, trainer, &ALL_PARTS[..if mpi.run_launcher_as_node { 5 } else { 4 }])?;
                jobset.apply_trainer(NODE, self.nodes, trainer, &["image", "env", "resources"])?;
            }
            None => jobset.apply_trainer(&main, self.nodes, trainer, &ALL_PARTS)?,
        }
        let set = Set::read(name, &format!("{IN_RUNTIME}.template.spec"), &jobset.0["spec"], NODE, warnings)?;
        let mut jobs = set.into_jobs(settings, warnings, |mut all, _, warnings| {
            let first = Replicas::take(&mut all, &main).ok_or(format!(
                "{IN_RUNTIME}: other replicated jobs wait for the trainer to complete, which is not supported"
            ))?;
            let group = match policy.mpi {
                Some(_) => self.mpi(first, Replicas::take(&mut all, NODE), warnings)?,
                None => self.gang(first, &own_command, settings, warnings)?,
            };
            Ok(Group { others: all, bounds: Some(self.bounds), ..group })
        })?;
        for spec in jobs.steps.iter_mut().map(|(_, spec)| spec).chain([&mut jobs.spec]) {
            // The SDK reads a finished job's logs from its pods.
            spec["autoclean"] = false.into();
            let (suspend, deadline) = (self.spec.suspend.then_some(true), self.spec.active_deadline_seconds);
            set_given(spec, [("suspend", json!(suspend)), ("deadlineSeconds", json!(deadline))]);
        }
        Ok(jobs)
    }

    fn gang(
        &self,
        mut nodes: Replicas,
        own_command: &Value,
        settings: &Settings,
        warnings: &mut Vec<String>,
    ) -> Result<Group, String> {
        let template = &mut nodes.template;
        if let Some(torch) = &self.policy.torch {
            if torch.elastic_policy.is_some() {
                warnings.push(format!("{IN_RUNTIME}.mlPolicy.torch.elasticPolicy: left out, as by Kubeflow; annotate the job with {MIN_NODES} and {MAX_NODES}"));
            }
            let reserved = ["PET_NNODES", "PET_NPROC_PER_NODE", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT"];
            template.drop_variables(&reserved, warnings);
            let processes =
                processes(self.spec.trainer.num_proc_per_node.as_ref().or(torch.num_proc_per_node.as_ref()), template)?;
            template.set_variable("PET_NPROC_PER_NODE", processes);
            if template.main()["command"] == json!(["tune", "run"]) {
                let (args, (_, most)) =
                    (self.spec.trainer.args.as_deref().unwrap_or_default(), settings.bounds(self.bounds));
                template.container()["command"] =
                    torchtune::command(&self.runtime, own_command, args, most, processes)?.into();
            }
        } else if self.policy.jax.is_some() {
            template.set_variable("JAX_NUM_PROCESSES", "$(WORLD_SIZE)");
            template.set_variable("JAX_PROCESS_ID", "$(RANK)");
            template.set_variable("JAX_COORDINATOR_ADDRESS", "$(MASTER_ADDR):$(MASTER_PORT)");
        }
        Ok(Group::new("Gang", nodes))
    }

    fn mpi(&self, launcher: Replicas, nodes: Option<Replicas>, warnings: &mut Vec<String>) -> Result<Group, String> {
        let mpi = self.policy.mpi.as_ref();
        if let Some(other) = mpi.and_then(|mpi| mpi.mpi_implementation.as_ref()).filter(|name| *name != "OpenMPI") {
            return Err(format!("{IN_RUNTIME}.mlPolicy.mpi.mpiImplementation: {other} is not supported; use OpenMPI"));
        }
        let given = self.spec.trainer.num_proc_per_node.as_ref().and_then(|text| text.parse().ok());
        // As in Kubeflow, the default of 1 gives way to the number of GPUs.
        let slots = given.or(mpi.and_then(|mpi| mpi.num_proc_per_node).filter(|slots| slots.get() > 1));
        let is_node = mpi.is_some_and(|mpi| mpi.run_launcher_as_node);
        let mut group = mpi_group(launcher, nodes, is_node, slots.map(NonZeroU32::get), warnings)?;
        group.trainers.count = self.nodes;
        Ok(group)
    }
}

/// One for each GPU, or else for each CPU.
fn processes(told: Option<&String>, template: &Template) -> Result<u64, String> {
    match (told.map_or("auto", String::as_str), template.gpus()) {
        ("auto" | "gpu", gpus @ 1..) => Ok(gpus.unsigned_abs()),
        ("auto" | "gpu" | "cpu", _) => Ok(cpu_processes(template, ["requests", "limits"])),
        (number, _) => (number.parse().map(|count: NonZeroU32| count.get().into()))
            .map_err(|_| format!("spec.trainer.numProcPerNode: {number:?} is not auto, cpu, gpu or a number above 0")),
    }
}
