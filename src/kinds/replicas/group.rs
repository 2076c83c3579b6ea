//! Which of a job's sets of pods become its trainers and its roles, and the ElasticJob's spec that follows.

use serde_json::{Value, json};

use super::{
    Template,
    command::{fixed_size, follow_cpus, follow_size},
    hosts::own_hosts,
};
use crate::{
    api::without_nulls,
    kinds::{
        Settings,
        elastic::spec::{ConvertedFrom, MAX_ROLE_NAME_LENGTH, ReplicaType},
    },
    model::{TRAINER, count, keep_start},
};

/// The pods of one replica type, task or replicated job.
pub struct Replicas {
    pub replica_type: ReplicaType,
    pub field: String,
    pub count: u32,
    /// The ElasticJob's rules, or null.
    pub on_exit: Value,
    pub template: Template,
}

impl Replicas {
    pub fn new(name: &str, field: String, count: u32, on_exit: Value, template: Template) -> Self {
        Self {
            replica_type: ReplicaType { name: name.into(), ..ReplicaType::default() },
            field,
            count,
            on_exit,
            template,
        }
    }

    pub fn name(&self) -> &str {
        &self.replica_type.name
    }

    /// Takes the one of this name out of the list.
    pub fn take(all: &mut Vec<Self>, name: &str) -> Option<Self> {
        Some(all.remove(all.iter().position(|each| each.name() == name)?))
    }

    fn role_name(&self) -> String {
        let usable = self.replica_type.role.as_deref().unwrap_or(self.name());
        let is_taken = usable == TRAINER || !usable.starts_with(char::is_alphabetic);
        let name = if is_taken { format!("role-{usable}") } else { usable.into() };
        keep_start(&name, MAX_ROLE_NAME_LENGTH).trim_end_matches('-').into()
    }
}

pub struct Group {
    pub runtime: &'static str,
    pub trainers: Replicas,
    /// The type of trainer 0, if it is not that of the other trainers. `trainers` counts it.
    pub first: Option<ReplicaType>,
    pub leader: Option<Replicas>,
    pub others: Vec<Replicas>,
    pub succeeds_when: Option<&'static str>,
    /// The sizes that the job itself allows.
    pub bounds: Option<(u32, u32)>,
    /// Why the size cannot change, whatever the commands say, with the path of its key in front.
    pub fixed_by: Option<String>,
    /// False if the pods number themselves in a way that the supervisor must not override.
    pub is_supervised: bool,
}

impl Group {
    pub fn new(runtime: &'static str, trainers: Replicas) -> Self {
        let (first, leader, others, succeeds_when, bounds, fixed_by) = Default::default();
        Self { runtime, trainers, first, leader, others, succeeds_when, bounds, fixed_by, is_supervised: true }
    }

    /// Gives one pod rank 0. If it is like the trainers, it is simply trainer 0.
    pub fn led_by(mut self, leader: Replicas) -> Self {
        if leader.on_exit == self.trainers.on_exit && leader.template.value == self.trainers.template.value {
            self.first = Some(ReplicaType { replicas: Some(1), ..leader.replica_type });
            self.trainers.count += 1;
        } else {
            self.leader = Some(leader);
        }
        self
    }

    /// For a controller that tells its pods nothing of ranks, so that only their commands say how they belong together.
    /// The job ends with the set that is named `deciding`, or else with all. `None` if there are no pods.
    pub fn by_commands(mut all: Vec<Replicas>, deciding: Option<&str>, warnings: &mut Vec<String>) -> Option<Self> {
        let decider = deciding.and_then(|name| all.iter().position(|each| each.name() == name));
        let decides_alone = decider.is_some_and(|at| all[at].count == 1 && all.len() > 1);
        let leader = decider.filter(|_| decides_alone).map(|at| all.remove(at));
        let likeness = |each: &Replicas| (each.template.gpus() > 0, each.name().contains("worker"), each.count);
        let largest = (0..all.len()).rev().max_by_key(|at| likeness(&all[*at]))?;
        let trainers = all.remove(decider.filter(|_| !decides_alone).unwrap_or(largest));
        if all.is_empty() && leader.is_none() {
            return Some(Self::of_one_set(trainers, warnings));
        }
        let joins = |each: &Replicas| each.template.names_peers() && !each.template.has_one_node_call();
        // It must be waited for, or else its peers wait for it.
        let can_lead = |only: &Replicas| only.count == 1 && (deciding.is_none() || (joins(only) && joins(&trainers)));
        let leader = leader.or_else(|| matches!(&all[..], [only] if can_lead(only)).then(|| all.remove(0)));
        let is_one_group = all.is_empty() && leader.iter().chain([&trainers]).all(joins);
        let group =
            Self { others: all, succeeds_when: decides_alone.then_some("Leader"), ..Self::new("Gang", trainers) };
        Some(match leader {
            Some(leader) if is_one_group => group.led_by(leader),
            leader => Self { leader, ..group }.with_own_ranks(),
        })
    }

    /// For pods of one template that can reach each other. Joining pods that were meant to work apart would average
    /// their gradients, so that is never done without a word.
    pub fn of_one_set(trainers: Replicas, warnings: &mut Vec<String>) -> Self {
        let (template, field) = (&trainers.template, trainers.template.container_field());
        if trainers.count > 1 && template.runs_alone() {
            warnings.push(format!("{field}: its launcher is told of no other node, so each pod goes on training alone; give it --nnodes to make them one group"));
            return Self::independent(trainers);
        } else if trainers.count > 1 && template.has_one_node_call() {
            return Self::new("Gang", trainers).with_own_ranks();
        } else if trainers.count > 1 && !template.names_peers() {
            warnings.push(format!("{field}: it names no peers, and is run as one group; if each pod works alone, set runtime to Independent"));
            let reads_index = ["_INDEX", "-index"].iter().any(|word| template.mentions(word));
            let fixed_by = reads_index.then(|| format!("{field}: it may choose its share of the work by its index"));
            return Self { fixed_by, ..Self::new("Gang", trainers) };
        }
        Self::new("Gang", trainers)
    }

    /// For pods that each do their own share of the work.
    pub fn independent(trainers: Replicas) -> Self {
        let fixed_by =
            Some(format!("{}: its pods are no group, and each has its own share of the work", trainers.field));
        Self { fixed_by, ..Self::new("Independent", trainers) }
    }

    /// Leaves it to the pods' commands who meets whom.
    pub fn with_own_ranks(self) -> Self {
        let fixed_by = Some(format!("{}: the job's pods choose their own ranks", self.trainers.field));
        Self { fixed_by, is_supervised: false, ..self }
    }

    /// For a controller under which the job ends only when all its pods have, unless something else has been settled.
    pub fn wait_for_all(&mut self) {
        self.succeeds_when = self.succeeds_when.or((!self.others.is_empty()).then_some("AllPods"));
    }

    /// The templates of the pods that have a rank.
    pub fn ranked(&mut self) -> impl Iterator<Item = &mut Template> {
        self.leader.iter_mut().chain([&mut self.trainers]).map(|each| &mut each.template)
    }

    pub fn templates(&mut self) -> impl Iterator<Item = &mut Template> {
        self.leader.iter_mut().chain([&mut self.trainers]).chain(&mut self.others).map(|each| &mut each.template)
    }

    /// The fewest and the most trainers. `job` is the old job's name.
    fn settle_size(&mut self, job: &str, settings: &Settings, warnings: &mut Vec<String>) -> (u32, u32) {
        let written = (self.trainers.count, self.trainers.count);
        let wanted = settings.bounds(self.bounds.unwrap_or(written));
        if wanted == written {
            return written;
        }
        let name = self.trainers.name().to_owned();
        let named_host = |template: &Template| {
            let text = template.value["spec"].to_string();
            let host = own_hosts(&text, job, &[&name])
                .find(|host| host[job.len()..].replace(&name, "").contains(|c| ('1'..='9').contains(&c)))?;
            Some(format!("{}: it names the host {host}", template.field))
        };
        let cause = self.fixed_by.clone();
        if let Some(cause) = cause.or_else(|| self.templates().find_map(|each| fixed_size(each).or(named_host(each)))) {
            warnings.push(format!("{cause}, so the job stays at {}", count(written.0, "trainer")));
            return written;
        }
        self.ranked().for_each(|template| follow_size(template, warnings));
        wanted
    }

    /// `from` lacks only its replica types.
    pub fn into_spec(
        mut self,
        job: &str,
        mut from: ConvertedFrom,
        settings: &Settings,
        warnings: &mut Vec<String>,
    ) -> Value {
        let (min, max) = self.settle_size(job, settings, warnings);
        self.templates().for_each(|template| follow_cpus(template, warnings));
        let Self { runtime, trainers, first, leader, others, succeeds_when, is_supervised, .. } = self;
        from.own_ranks = !is_supervised;
        let (leaders, mut roles) = (usize::from(leader.is_some()), Vec::new());
        for (at, role) in leader.into_iter().chain(others).enumerate() {
            let name = role.role_name();
            from.replica_types.push(ReplicaType {
                role: Some(name.clone()),
                replicas: Some(role.count),
                ..role.replica_type
            });
            roles.push(json!({
                "name": name,
                "replicas": role.count,
                "leader": (at < leaders).then_some(true),
                // TensorFlow knows from the roles' names which of them do.
                "restartWithTrainers": (at >= leaders && runtime != "TensorFlow").then_some(true),
                "onExit": role.on_exit,
                "template": role.template.finish(),
            }));
        }
        from.replica_types.extend(first.into_iter().chain([ReplicaType { role: None, ..trainers.replica_type }]));
        without_nulls(json!({
            "runtime": runtime,
            "trainers": {
                "min": min,
                "max": max,
                "preferred": Some(trainers.count).filter(|count| min < max && (min..=max).contains(count)),
                "onExit": trainers.on_exit,
                "template": trainers.template.finish(),
            },
            "roles": (!roles.is_empty()).then_some(roles),
            "succeedsWhen": succeeds_when,
            "supervisor": (!is_supervised).then_some(false),
            "convertedFrom": from,
        }))
    }
}
