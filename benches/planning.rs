//! Planning time on a production cluster's nodes and pods with 1,000 jobs, and on ten times all of that.
//!
//! `cargo bench --bench planning -- DIR [LIST] [POLICY]`, where DIR has the `openb` lists of Weng et al., USENIX ATC 2023.

// The library keeps these to itself, and this uses only a part of them.
#![allow(dead_code, unused_imports, unused_macros, clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../src/autoscaler/mod.rs"]
mod autoscaler;
#[path = "../src/model/mod.rs"]
mod model;
#[path = "../src/progress/mod.rs"]
mod progress;
#[path = "../src/supervisor"]
mod supervisor {
    pub mod log;
    pub mod protocol;
}

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use autoscaler::{Member, Memory, Plan, Policy, Settings, Snapshot, Workload};
use model::*;
use progress::{Outlook, record_speed};

/// As in the daemon.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const GPU: &str = "nvidia.com/gpu";
const RUNS: usize = 7;
const MOST_PLANS: usize = 50;

type Row = HashMap<String, String>;

fn rows(file: &Path) -> Vec<Row> {
    let reader = csv::Reader::from_path(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    reader.into_deserialize().map(Result::unwrap).collect()
}

fn number(row: &Row, column: &str) -> i64 {
    row[column].parse().unwrap()
}

fn resources(row: &Row, gpus: i64, pods: i64) -> Resources {
    Resources::from_iter([
        (CPU, number(row, "cpu_milli")),
        (MEMORY, number(row, "memory_mib") << 20),
        (GPU, gpus),
        (PODS, pods),
    ])
}

/// A pod that takes a fraction of a GPU takes none here, as where a sharing plug-in counts those itself.
fn requirements(pod: &Row) -> PodRequirements {
    let models: Vec<String> = pod["gpu_spec"].split('|').filter(|model| !model.is_empty()).map(Into::into).collect();
    let rule = Requirement { key: "model".into(), operator: "In".into(), values: models.clone() };
    let affinities =
        Vec::from_iter((!models.is_empty()).then(|| vec![Term { match_expressions: vec![rule], ..Term::default() }]));
    let gpus = if number(pod, "gpu_milli") == 1000 { number(pod, "num_gpu") } else { 0 };
    PodRequirements {
        requests: resources(pod, gpus, 1),
        constraints: Constraints { affinities, ..Constraints::default() },
        ..PodRequirements::default()
    }
}

/// Pods are bound to the first node that takes them, or left unschedulable. Jobs copy pods that use whole GPUs.
fn cluster(nodes: &[Row], pods: &[Row], copies: usize, has_types: bool) -> Snapshot {
    let (mut snapshot, mut random) = (Snapshot::default(), fastrand::Rng::with_seed(1));
    let shapes: Vec<PodRequirements> = pods.iter().map(requirements).collect();
    let trainers: Vec<&PodRequirements> =
        shapes.iter().filter(|requirements| requirements.requests.get(GPU) > 0).collect();
    for copy in 0..copies {
        let node = |row: &Row| {
            let (name, labels) =
                (format!("{}-{copy}", row["sn"]).into(), [("model".into(), row["model"].clone())].into());
            let gpu = (has_types && !row["model"].is_empty()).then(|| GpuType::named(&row["model"]));
            Arc::new(Node {
                name,
                labels,
                gpu,
                allocatable: resources(row, number(row, "gpu"), 110),
                ..Node::default()
            })
        };
        let mut free: Vec<(Arc<Node>, Resources)> =
            nodes.iter().map(node).map(|node| (node.clone(), node.allocatable.clone())).collect();
        for (at, requirements) in shapes.iter().enumerate() {
            let fits = |(node, free): &&mut (Arc<Node>, Resources)| {
                requirements.requests.iter().all(|(name, amount)| free.get(name) >= amount)
                    && requirements.constraints.mismatch(node).is_none()
            };
            let node = free.iter_mut().find(fits).map(|(node, free)| {
                requirements.requests.iter().for_each(|(name, amount)| free.set(name, free.get(name) - amount));
                node.name.clone()
            });
            let unschedulable =
                node.is_none().then(|| Unschedulable { since: snapshot.now, message: String::new(), is_error: false });
            snapshot.pods.push(Arc::new(Pod {
                uid: format!("{copy}-{at}").as_str().into(),
                requirements: requirements.clone().into(),
                node,
                unschedulable,
                ..Pod::default()
            }));
        }
        snapshot.nodes.extend(free.into_iter().map(|(node, _)| node));
        for at in 0..1000 {
            let (name, mut progress) = (
                format!("job-{copy}-{at}"),
                Progress { total: Some(random.u64(1000..1_000_000)), ..Progress::default() },
            );
            let exponent = random.f64();
            progress.gpu_type = has_types.then(|| "T4".into());
            [1, 4].into_iter().filter(|_| at % 2 == 0).for_each(|size| {
                record_speed(
                    &mut progress.speeds,
                    progress.gpu_type.as_deref(),
                    (size, 1),
                    f64::from(size).powf(exponent),
                    None,
                )
            });
            snapshot.jobs.push(Workload {
                key: JobKey {
                    namespace: format!("team-{}", at % 20).into(),
                    name: name.as_str().into(),
                    uid: name.as_str().into(),
                    ..JobKey::default()
                },
                sizes: Sizes::range(1, 2 << random.u32(0..5)),
                is_group: true,
                trainer: PodRequirements {
                    runs_to_completion: true,
                    ..trainers[random.usize(..trainers.len())].clone()
                }
                .into(),
                outlook: Outlook::new(Some(&progress), None, None),
                ..Workload::default()
            });
        }
    }
    snapshot
}

fn carried_out(snapshot: &Snapshot, plan: &Plan) -> Snapshot {
    let mut after = snapshot.clone();
    after.pods.retain(|pod| pod.owner().is_none());
    for job in &mut after.jobs {
        (job.members, job.placed_on) = (Vec::new(), plan.targets[&job.key.uid].placed_on.clone());
        for (slot, node) in plan.targets[&job.key.uid].placement.iter() {
            let membership = Some(Box::new(Membership { owner: Some(job.key.clone()), ..Membership::default() }));
            let uid = format!("{}-{slot}", job.key.name).as_str().into();
            let pod = Arc::new(Pod {
                uid,
                requirements: Arc::new((*job.trainer).clone()),
                node: Some(node.clone()),
                membership,
                ..Pod::default()
            });
            after.pods.push(pod.clone());
            job.members.push(Member {
                slot: slot.clone(),
                node: node.clone(),
                pod: Some(pod),
                on_standby: false,
                survives_restarts: false,
            });
            (job.started, job.is_training) = (true, true);
        }
    }
    after
}

/// Carries plans out until one changes nothing.
fn settled(snapshot: &Snapshot, first: &Plan, settings: &Settings) -> (Snapshot, Memory) {
    let (mut snapshot, mut memory) = (carried_out(snapshot, first), first.memory.clone());
    for _ in 0..MOST_PLANS {
        let plan = autoscaler::plan(&snapshot, settings, &memory);
        if plan.targets.values().all(|target| target.change.is_none()) {
            break;
        }
        (snapshot, memory) = (carried_out(&snapshot, &plan), plan.memory);
    }
    (snapshot, memory)
}

/// The median time, and the plan.
fn time(snapshot: &Snapshot, settings: &Settings, memory: &Memory) -> (Duration, Plan) {
    let run = |_| {
        let start = Instant::now();
        let plan = autoscaler::plan(snapshot, settings, memory);
        (start.elapsed(), plan)
    };
    let mut runs: Vec<_> = (0..RUNS).map(run).collect();
    runs.sort_by_key(|(time, _)| *time);
    runs.swap_remove(RUNS / 2)
}

fn main() {
    let mut words = std::env::args().skip(1).filter(|word| !word.starts_with('-'));
    let folder: PathBuf = words.next().expect("name the folder with the openb lists").into();
    let only: Vec<String> = words.collect();
    let nodes = rows(&folder.join("openb_node_list_all_node.csv"));
    println!("pods       policy  jobs are   1 time     10 times   ratio  with types   ratio  trainers  with types");
    for list in ["default", "gpuspec33"] {
        let pods = rows(&folder.join(format!("openb_pod_list_{list}.csv")));
        let clusters =
            [(1, false), (10, false), (1, true)].map(|(copies, has_types)| cluster(&nodes, &pods, copies, has_types));
        for &policy in Policy::ALL.iter().filter(|policy| only.iter().all(|word| word == list || word == policy.name)) {
            let settings = Settings {
                policy,
                max_load: "0.97".parse().unwrap(),
                reserve_after: Duration::from_secs(300),
                ..Settings::default()
            };
            let cold = clusters.each_ref().map(|snapshot| time(snapshot, &settings, &Memory::default()));
            let settled = [0, 1, 2].map(|at| settled(&clusters[at], &cold[at].1, &settings));
            let settled = settled.map(|(snapshot, memory)| time(&snapshot, &settings, &memory));
            for (state, [(small, plan), (large, _), (typed, typed_plan)]) in [("all new", cold), ("settled", settled)] {
                let [trainers, typed_trainers] = [plan, typed_plan]
                    .map(|plan| plan.targets.values().map(|target| target.placement.trainers()).sum::<u32>());
                let [ratio, typed_ratio] = [large, typed].map(|time| time.div_duration_f64(small));
                let ([small, large, typed], policy) = ([small, large, typed].map(|time| time.as_millis()), policy.name);
                println!(
                    "{list:10} {policy:7} {state:8} {small:5} ms {large:9} ms {ratio:7.1} {typed:8} ms {typed_ratio:7.2} {trainers:9} {typed_trainers:11}"
                );
            }
        }
    }
}
