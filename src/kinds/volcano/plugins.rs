//! Volcano's plugins, which say how a job's tasks find each other.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{file_annotation, spelt};
use crate::{
    kinds::replicas::{Group, Replicas, mpi_group, runs_sshd},
    lifecycle::push,
};

const KNOWN: [&str; 6] = ["env", "svc", "ssh", "pytorch", "mpi", "tensorflow"];
const FILES: &str = "/etc/volcano";
const PYTORCH_PORT: &str = "23456";

/// Each with its flags.
pub struct Plugins(BTreeMap<String, Vec<String>>);

impl Plugins {
    /// A plugin without flags may have no list either.
    pub fn new(written: &Value) -> Result<Self, String> {
        let mut all = BTreeMap::new();
        for (name, flags) in written.as_object().into_iter().flatten() {
            if !KNOWN.contains(&name.as_str()) {
                return Err(format!("spec.plugins.{name}: not supported; Bellows has {}", KNOWN.join(", ")));
            }
            let flags: Option<Vec<String>> = crate::api::decode(&format!("spec.plugins.{name}"), flags)?;
            let words = flags.iter().flatten().flat_map(|flag| flag.split(['=', ' '])).map(Into::into);
            all.insert(name.clone(), words.collect());
        }
        Ok(Self(all))
    }

    fn has(&self, plugin: &str) -> bool {
        self.0.contains_key(plugin)
    }

    fn flag<'a>(&'a self, plugin: &str, flag: &str, default: &'a str) -> &'a str {
        let mut pairs = self.0.get(plugin).into_iter().flat_map(|words| words.windows(2));
        pairs.find(|pair| pair[0].trim_start_matches('-') == flag).map_or(default, |pair| &pair[1])
    }

    /// `deciding` is the task whose end completes the job.
    pub fn group(
        &self,
        mut tasks: Vec<Replicas>,
        deciding: Option<&str>,
        warnings: &mut Vec<String>,
    ) -> Result<Group, String> {
        let names: Vec<String> = tasks.iter().map(|task| spelt(task.name())).collect();
        let has_hosts = self.0.keys().any(|plugin| plugin != "env" && plugin != "ssh");
        let reads_files =
            tasks.iter().find(|task| task.template.mentions(FILES)).map(|task| task.template.field.clone());
        let mut group = if self.has("pytorch") {
            self.pytorch(tasks, deciding, warnings)?
        } else if self.has("tensorflow") {
            self.tensorflow(tasks, deciding)?
        } else if self.has("mpi")
            || (self.has("ssh")
                && tasks.len() > 1
                && tasks.iter().any(|task| runs_sshd(&task.template) || task.template.runs_mpirun()))
        {
            self.mpi(tasks, warnings)?
        } else if let [only] = &tasks[..]
            && !has_hosts
            && !only.template.names_peers()
        {
            Group::independent(tasks.remove(0))
        } else {
            Group::by_commands(tasks, deciding, warnings).ok_or("spec.tasks: there must be at least 1 pod")?
        };
        if self.has("ssh") && group.runtime != "MPI" {
            warnings.push("spec.plugins.ssh: left out, since no task waits in sshd; the pods get no keys".into());
        }
        if has_hosts {
            mount_host_files(&mut group, &names);
        }
        // A pod that is kept through a resize would go on reading the old size.
        group.fixed_by =
            group.fixed_by.or(reads_files.map(|field| format!("{field}: it reads its hosts from {FILES}")));
        Ok(group)
    }

    fn pytorch(
        &self,
        mut tasks: Vec<Replicas>,
        deciding: Option<&str>,
        warnings: &mut Vec<String>,
    ) -> Result<Group, String> {
        let [master, workers] =
            ["master", "worker"].map(|role| Replicas::take(&mut tasks, self.flag("pytorch", role, role)));
        let master = master
            .filter(|master| master.count == 1)
            .ok_or("spec.plugins.pytorch: --master must name a task of 1 replica")?;
        let succeeds_when = (deciding == Some(master.name())).then_some("Leader");
        let mut group = match workers {
            Some(workers) => Group::new("Gang", workers).led_by(master),
            None => Group::new("Gang", master),
        };
        for template in group.ranked() {
            template.drop_variables(&["MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "RANK"], warnings);
            for variable in ["PET_MASTER_PORT", "MASTER_PORT"] {
                template.set_variable(variable, self.flag("pytorch", "port", PYTORCH_PORT));
            }
        }
        Ok(Group { others: tasks, succeeds_when, ..group })
    }

    fn tensorflow(&self, mut tasks: Vec<Replicas>, deciding: Option<&str>) -> Result<Group, String> {
        let workers = Replicas::take(&mut tasks, self.flag("tensorflow", "worker", "worker"));
        let workers = workers.ok_or("spec.plugins.tensorflow: --worker must name a task")?;
        for task in &mut tasks {
            let role = ["ps", "chief", "evaluator"]
                .into_iter()
                .find(|role| self.flag("tensorflow", role, role) == task.name());
            task.replica_type.role = role.map(Into::into);
        }
        let succeeds_when = (deciding == Some(self.flag("tensorflow", "chief", "chief"))).then_some("Leader");
        Ok(Group { others: tasks, succeeds_when, ..Group::new("TensorFlow", workers) })
    }

    fn mpi(&self, mut tasks: Vec<Replicas>, warnings: &mut Vec<String>) -> Result<Group, String> {
        let singles = tasks.iter().filter(|task| task.count == 1);
        let single = singles.min_by_key(|task| !task.template.runs_mpirun()).map(|task| task.name().to_owned());
        let name = if self.has("mpi") { Some(self.flag("mpi", "master", "master")) } else { single.as_deref() };
        let launcher = name.and_then(|name| Replicas::take(&mut tasks, name));
        let mut launcher = launcher
            .filter(|launcher| launcher.count == 1 && tasks.len() == 1)
            .ok_or("spec.tasks: an MPI job must have one task of 1 replica that launches, and one task of workers")?;
        if self.has("mpi") {
            let hosts = format!("$(VC_{}_HOSTS)", spelt(tasks[0].name()).to_uppercase());
            launcher.template.set_variable("MPI_HOST", hosts);
        }
        // Only the workers take ranks.
        let own = spelt(launcher.name());
        if [format!("/{own}.host"), format!("VC_{}_HOSTS", own.to_uppercase())]
            .iter()
            .any(|list| launcher.template.mentions(list))
        {
            return Err(format!(
                "{}: it lists its own pod among the hosts, and only the workers can take ranks",
                launcher.template.field
            ));
        }
        mpi_group(launcher, tasks.pop(), false, None, warnings)
    }
}

fn mount_host_files(group: &mut Group, tasks: &[String]) {
    let item = |task: &String| {
        let file = format!("{task}.host");
        json!({"fieldRef": {"fieldPath": format!("metadata.annotations['{}']", file_annotation(&file))}, "path": file})
    };
    let volume = json!({"name": "volcano-hosts", "downwardAPI": {"items": Value::from_iter(tasks.iter().map(item))}});
    for template in group.templates() {
        let pod = &mut template.value["spec"];
        push(&mut pod["volumes"], volume.clone());
        for key in ["initContainers", "containers"] {
            for container in pod.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten() {
                push(&mut container["volumeMounts"], json!({"name": volume["name"], "mountPath": FILES}));
            }
        }
    }
}
