//! Invariants over random clusters. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` choose other and more cases.

use proptest::{
    collection::vec,
    option,
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;

const RACK: &str = "example.com/rack";

#[derive(Clone, Debug)]
struct Needs {
    gpus: i64,
    cpus: i64,
    priority: i32,
    zone: Option<u8>,
}

#[derive(Clone, Debug)]
enum Event {
    Submit { needs: Needs, min: u32, extra: u32, even_only: bool, is_group: bool, helpers: u32 },
    Pod(Needs),
    End(usize),
    LoseNode(usize),
    Wait(u64),
}

#[derive(Clone, Debug)]
struct Story {
    /// GPUs and zone.
    nodes: Vec<(i64, u8)>,
    percent: u32,
    quota: Option<i64>,
    cooldown: u64,
    twists: Twists,
    /// A plan is carried out after each batch.
    batches: Vec<Vec<Event>>,
}

/// What only some clusters have.
#[derive(Clone, Debug, Default)]
struct Twists {
    policy: Policy,
    /// The guarantee, limit and weight of each. Jobs take turns among them and a namespace in no team.
    teams: Vec<(i64, Option<i64>, u32)>,
    /// Jobs take turns among these: the exponent of their speed-up and their steps left, or no readings.
    curves: Vec<Option<(f64, u64)>>,
    /// And among these: the host port of their trainers, or none.
    ports: Vec<Option<u16>>,
    /// Nodes take turns among these: a GPU type, a zone and a rack. If there are any, every fifth job requires one rack.
    places: Vec<(&'static str, u8, u8)>,
}

fn twists() -> impl Strategy<Value = Twists> {
    let teams = option::of(vec((0..24_i64, option::weighted(0.3, 0..30_i64), 1..4_u32), 1..3))
        .prop_map(Option::unwrap_or_default);
    let curves = vec(option::of((0.0..1.0, 1..100_000_u64)), 0..4);
    let ports = vec(option::weighted(0.4, 80..82_u16), 0..4);
    let place = (prop::sample::select(vec!["T4", "V100", "A100"]), 0..2_u8, 0..2_u8);
    let places = option::of(vec(place, 2..5)).prop_map(Option::unwrap_or_default);
    (prop::sample::select(Policy::ALL), teams, curves, ports, places)
        .prop_map(|(policy, teams, curves, ports, places)| Twists { places, ports, policy, teams, curves })
}

impl Twists {
    fn apply(&self, job: &mut Workload, turn: usize) {
        if let Some(team) = (turn % (self.teams.len() + 1)).checked_sub(1) {
            job.key.namespace = format!("t{team}").into();
        }
        if let Some(Some((exponent, left))) = turn.checked_rem(self.curves.len()).map(|at| self.curves[at]) {
            let gpu_type = self.places.first().map(|(name, ..)| *name);
            job.outlook = measured_on(gpu_type, &[2, 6].map(|size| (size, f64::from(size).powf(exponent))), left);
        }
        job.topology.required = (!self.places.is_empty() && turn % 5 == 4).then(|| RACK.into());
        if let Some(port) = turn.checked_rem(self.ports.len()).and_then(|at| self.ports[at]) {
            Arc::make_mut(&mut job.trainer).colocation = with_port(port).colocation;
        }
    }

    /// Only a job that has been training since the last plan has work to lose.
    fn train(&self, job: &mut Workload) {
        let turn: usize = job.key.name[1..].parse().unwrap();
        let left = turn.checked_rem(self.curves.len()).and_then(|at| Some(self.curves[at]?.1));
        let unsaved = |left: u64| crate::progress::UnsavedWork::new(None, Duration::from_secs(left % 1000));
        job.outlook.unsaved = left.filter(|left| job.started && left.is_multiple_of(3)).map(unsaved);
    }
}

fn needs() -> impl Strategy<Value = Needs> {
    let gpus = prop::sample::select(vec![0, 1, 1, 1, 2, 4, 8]);
    let priority = prop::sample::select(vec![0, 0, 0, 1]);
    (gpus, 0..24_i64, priority, option::weighted(0.3, 0..2_u8)).prop_map(|(gpus, cpus, priority, zone)| Needs {
        gpus,
        cpus,
        priority,
        zone,
    })
}

fn story() -> impl Strategy<Value = Story> {
    let helpers = prop::sample::select(vec![0, 0, 0, 2]);
    let submit = (needs(), 1..6_u32, 0..20_u32, prop::bool::weighted(0.2), any::<bool>(), helpers).prop_map(
        |(needs, min, extra, even_only, is_group, helpers)| Event::Submit {
            needs,
            min,
            extra,
            even_only,
            is_group,
            helpers,
        },
    );
    let event = prop_oneof![
        8 => submit,
        3 => needs().prop_map(Event::Pod),
        3 => (0..12_usize).prop_map(Event::End),
        1 => (0..8_usize).prop_map(Event::LoseNode),
        2 => (1..400_u64).prop_map(Event::Wait),
    ];
    let nodes = vec((prop::sample::select(vec![0, 4, 8, 8]), 0..2_u8), 1..8);
    let percent = prop::sample::select(vec![50, 80, 97, 100]);
    (
        nodes,
        percent,
        option::weighted(0.2, 1..30_i64),
        prop::sample::select(vec![0, 60]),
        option::of(twists()),
        vec(vec(event, 1..4), 1..8),
    )
        .prop_map(|(nodes, percent, quota, cooldown, twists, batches)| Story {
            nodes,
            percent,
            quota,
            cooldown,
            twists: twists.unwrap_or_default(),
            batches,
        })
}

impl Needs {
    fn requirements(&self) -> PodRequirements {
        let mut requirements = PodRequirements { priority: self.priority, ..gpus(self.gpus) };
        requirements.requests.set(CPU, self.cpus * 1000);
        requirements.constraints.selector.extend(self.zone.map(|zone| ("zone".into(), zone.to_string())));
        requirements
    }
}

impl Story {
    /// Calls `check` with the world as it stands before each plan.
    fn play(&self, mut check: impl FnMut(&World) -> Result<(), TestCaseError>) -> Result<(), TestCaseError> {
        let mut world = World::new(0, &(f64::from(self.percent) / 100.0).to_string());
        world.cooldown = Duration::from_secs(self.cooldown);
        for (number, (gpus, zone)) in self.nodes.iter().enumerate() {
            let mut node =
                Node { labels: [("zone".into(), zone.to_string())].into(), ..node(&format!("n{number}"), *gpus) };
            if let Some((name, zone, rack)) =
                number.checked_rem(self.twists.places.len()).map(|at| self.twists.places[at])
            {
                node.labels.extend([(ZONE.into(), zone.to_string()), (RACK.into(), rack.to_string())]);
                node.gpu = (*gpus > 0).then(|| GpuType::named(name));
            }
            world.snapshot.nodes.push(node.into());
        }
        world.settings.topology_labels = vec![RACK.into()];
        let quota = |gpus| Quota { namespace: "team".into(), requests: vec![(GPU.into(), gpus)], ..Quota::default() };
        world.snapshot.quotas.extend(self.quota.map(quota).map(Arc::new));
        world.settings.policy = self.twists.policy;
        world.settings.min_runtime = Duration::from_secs(100);
        for (number, (guaranteed, limit, weight)) in self.twists.teams.iter().enumerate() {
            world.add_team(
                &format!("t{number}"),
                limit.map_or(*guaranteed, |limit| limit.min(*guaranteed)),
                *limit,
                *weight,
            );
        }
        let mut turns = 0..;
        for batch in &self.batches {
            for event in batch {
                let turn = turns.next().unwrap();
                event.happen(&mut world, &format!("x{turn}"));
                if let (Event::Submit { .. }, Some(job)) = (event, world.snapshot.jobs.last_mut()) {
                    self.twists.apply(job, turn);
                }
            }
            world.snapshot.jobs.iter_mut().for_each(|job| self.twists.train(job));
            check(&world)?;
            world.carry_out();
            bind_waiting_pods(&mut world);
        }
        Ok(())
    }
}

impl Event {
    fn happen(&self, world: &mut World, name: &str) {
        match self {
            Self::Submit { needs, min, extra, even_only, is_group, helpers } => {
                let job = world.submit(name, *min, min + extra, needs.requirements());
                job.is_group = *is_group;
                job.sizes = job.sizes.only(|size| size % 2 == 0).filter(|_| *even_only).unwrap_or(job.sizes.clone());
                let requirements = Needs { gpus: 0, cpus: 8, ..needs.clone() }.requirements().into();
                job.support.extend((*helpers > 0).then(|| PodSet {
                    role: "ps".into(),
                    indexes: (0..*helpers).collect(),
                    requirements,
                    labels: Labels::default(),
                }));
            }
            Self::Pod(needs) => drop(world.add_pod(name, needs.requirements(), None)),
            Self::End(number) => world.end(&format!("x{number}")),
            Self::LoseNode(number) => world.snapshot.nodes.retain(|node| *node.name != format!("n{number}")),
            Self::Wait(seconds) => world.wait(*seconds),
        }
    }
}

fn used(world: &World, node: &Node) -> Resources {
    let mut used = Resources::default();
    let pods = world.snapshot.pods.iter().filter(|pod| pod.node.as_ref() == Some(&node.name));
    pods.for_each(|pod| used.add(&pod.requirements.requests));
    used
}

fn can_use(requirements: &PodRequirements, node: &Node) -> bool {
    requirements.constraints.mismatch(node).is_none() && node.allocatable.covers(&requirements.requests)
}

/// Plays a scheduler that takes the first node that fits, whatever the plan had in mind.
fn bind_waiting_pods(world: &mut World) {
    for at in 0..world.snapshot.pods.len() {
        let pod = world.snapshot.pods[at].clone();
        let fits = |node: &&Arc<Node>| {
            let mut used = used(world, node);
            used.add(&pod.requirements.requests);
            pod.node.is_none() && can_use(&pod.requirements, node) && node.allocatable.covers(&used)
        };
        if let Some(node) = world.snapshot.nodes.iter().find(fits).map(|node| node.name.clone()) {
            Arc::make_mut(&mut world.snapshot.pods[at]).node = Some(node);
        }
    }
}

fn carried_out(world: &World) -> (World, Plan) {
    let mut after = world.clone();
    let plan = after.carry_out();
    (after, plan)
}

fn settles(world: &World) -> Result<(), TestCaseError> {
    let (after, plan) = carried_out(world);
    for (job, next) in after.plan().targets {
        prop_assert_eq!(&next.placement, &plan.targets[&job].placement, "{:?}", job);
        prop_assert!(next.victims.is_empty() && next.change.is_none() && next.clear, "{next:?}");
    }
    Ok(())
}

/// Until when the world's plan is kept, if it is.
fn kept_until(world: &World) -> Option<Time> {
    let later = Snapshot { now: timers::horizon(&world.snapshot), ..world.snapshot.clone() };
    timers::lasts(&world.plan(), &later, &world.settings).then_some(later.now)
}

fn config() -> Config {
    let from_environment = Config::default();
    let rng_seed = match from_environment.rng_seed {
        RngSeed::Random => RngSeed::Fixed(1),
        chosen => chosen,
    };
    Config { rng_seed, failure_persistence: None, ..from_environment }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_job_has_an_allowed_size_with_all_its_roles_or_nothing(story in story()) {
        story.play(|world| {
            let plan = world.plan();
            for job in &world.snapshot.jobs {
                let target = &plan.targets[&job.key.uid];
                let (size, helpers) = (target.placement.trainers(), job.support.iter().map(|part| part.indexes.len()).sum::<usize>());
                let complete = job.sizes.allows(size) && target.placement.len() - size as usize == helpers;
                prop_assert!(target.placement.is_empty() || complete, "{target:?}");
                prop_assert!(target.message.contains(|c: char| c.is_ascii_digit()), "{target:?}");
                let gapless = (0..size).all(|index| target.placement.contains_key(&Slot::trainer(index)));
                prop_assert!(gapless || !job.is_group, "{target:?}");
            }
            Ok(())
        })?;
    }

    #[test]
    fn no_node_or_quota_is_overfilled_and_constraints_hold(story in story()) {
        story.play(|world| {
            let (after, _) = carried_out(world);
            for node in &after.snapshot.nodes {
                prop_assert!(node.allocatable.covers(&used(&after, node)), "{node:?}");
                let mut pods = after.snapshot.pods.iter().filter(|pod| pod.node.as_ref() == Some(&node.name));
                let ports: Vec<_> = pods.clone().flat_map(|pod| &pod.requirements.colocation.host_ports).map(|port| port.port).collect();
                prop_assert_eq!(ports.iter().collect::<BTreeSet<_>>().len(), ports.len());
                prop_assert!(pods.all(|pod| can_use(&pod.requirements, node)));
            }
            let used = |namespace: &str| after.snapshot.pods.iter().filter(|pod| &*pod.namespace == namespace).map(|pod| pod.requirements.requests.get(GPU)).sum::<i64>();
            prop_assert!(used("team") <= story.quota.unwrap_or(i64::MAX));
            for (number, (_, limit, _)) in story.twists.teams.iter().enumerate() {
                let used = used(&format!("t{number}"));
                prop_assert!(used <= limit.unwrap_or(i64::MAX));
            }
            Ok(())
        })?;
    }

    #[test]
    fn no_job_is_above_its_minimum_while_its_nodes_are_above_the_ceiling(story in story()) {
        story.play(|world| {
            let (after, plan) = carried_out(world);
            for job in world.snapshot.jobs.iter().filter(|job| plan.targets[&job.key.uid].placement.trainers() > job.sizes.min()) {
                let nodes = || after.snapshot.nodes.iter().filter(|node| can_use(&job.trainer, node));
                for (name, trainer) in job.trainer.requests.iter() {
                    let load: i64 = nodes().map(|node| used(&after, node).get(name)).sum();
                    let limit = nodes().map(|node| node.allocatable.get(name)).sum::<i64>() * i64::from(story.percent);
                    let holds = if is_device(name) { (load - trainer) * 100 < limit } else { load * 100 <= limit };
                    prop_assert!(holds, "{}: {load} of {name}", job.key);
                }
            }
            Ok(())
        })?;
    }

    #[test]
    fn a_job_is_within_the_level_that_it_requires_and_a_group_that_spans_says_so(story in story()) {
        story.play(|world| {
            let plan = world.plan();
            for job in &world.snapshot.jobs {
                let target = &plan.targets[&job.key.uid];
                let has_trainers = |node: &&Arc<Node>| target.placement.iter().any(|(slot, on)| slot.is_trainer() && *on == node.name);
                let nodes = || world.snapshot.nodes.iter().filter(has_trainers);
                let racks: BTreeSet<_> = nodes().map(|node| [ZONE, RACK].map(|key| node.labels.get(key))).collect();
                prop_assert!(job.topology.required.is_none() || racks.len() <= 1, "{target:?}");
                let gpu_type = |node: &Node| node.gpu.clone().filter(|_| job.trainer.requests.get(GPU) > 0).map(|gpu| gpu.name);
                let domains: BTreeSet<_> = nodes().map(|node| (node.labels.get(ZONE), gpu_type(node))).collect();
                prop_assert_eq!(target.message.contains("it spans"), job.is_group && domains.len() > 1, "{:?}", target);
            }
            Ok(())
        })?;
    }

    #[test]
    fn a_plan_that_was_carried_out_asks_for_nothing_more(story in story()) {
        story.play(settles)?;
    }

    #[test]
    fn a_plan_is_kept_only_while_planning_afresh_would_give_the_same(story in story(), step in 1..30_u64) {
        story.play(|world| {
            let (mut after, _) = carried_out(world);
            let (kept, until) = (after.plan(), kept_until(&after));
            after.memory = kept.memory.clone();
            for _ in 0..3 {
                after.wait(step);
                if Some(after.snapshot.now) <= until {
                    prop_assert_eq!(after.plan(), kept.clone());
                }
            }
            Ok(())
        })?;
    }

    #[test]
    fn nobody_shrinks_again_while_victims_terminate(story in story()) {
        story.play(|world| {
            let mut midway = world.clone();
            let plan = midway.issue();
            for (job, next) in midway.plan().targets {
                prop_assert_eq!(&next.placement, &plan.targets[&job].placement, "{:?}", job);
            }
            Ok(())
        })?;
    }

    #[test]
    fn the_order_of_the_input_does_not_matter(story in story(), salt in any::<u32>()) {
        story.play(|world| {
            let mut shuffled = world.clone();
            let rank = |name: &str| fingerprint(&format!("{name}{salt}"));
            shuffled.snapshot.teams.reverse();
            shuffled.snapshot.nodes.sort_by_key(|node| rank(&node.name));
            shuffled.snapshot.pods.sort_by_key(|pod| rank(pod.uid.as_str()));
            shuffled.snapshot.jobs.sort_by_key(|job| rank(&job.key.name));
            shuffled.snapshot.jobs.iter_mut().for_each(|job| job.members.sort_by_key(|member| rank(&member.slot.to_string())));
            prop_assert_eq!(shuffled.plan(), world.plan());
            Ok(())
        })?;
    }
}

#[test]
fn a_plan_is_kept_until_a_cooldown_ends_and_not_when_a_reservation_is_about_to_begin() {
    let mut world = World::new(1, "1");
    world.submit("running", 4, 4, gpus(1));
    world.submit("pending", 8, 8, gpus(1));
    world.carry_out();
    let now = world.snapshot.now;
    assert_eq!(kept_until(&world), Some(now.plus(timers::HORIZON)));
    world.job("running").cooldown_until = Some(now.plus(Duration::from_secs(20)));
    assert_eq!(kept_until(&world), Some(now.plus(Duration::from_millis(19_999))));
    world.wait(280);
    world.submit("small", 1, 1, gpus(1));
    world.submit("later", 4, 4, gpus(1));
    world.carry_out();
    assert_eq!(kept_until(&world), None);
}

#[test]
fn a_pod_that_gets_room_late_in_a_plan_counts_against_the_ceiling_in_that_plan() {
    let needs = |gpus, cpus, priority, zone| Needs { gpus, cpus, priority, zone };
    let job = |needs, min, extra, even_only, helpers| Event::Submit {
        needs,
        min,
        extra,
        even_only,
        is_group: false,
        helpers,
    };
    let batches = vec![
        vec![job(needs(1, 18, 0, None), 1, 7, true, 0)],
        vec![
            Event::Pod(needs(2, 0, 0, None)),
            Event::Pod(needs(1, 0, 0, None)),
            job(needs(8, 7, 1, None), 1, 1, false, 0),
        ],
        vec![job(needs(0, 20, 0, None), 5, 2, false, 2), job(needs(0, 0, 0, None), 1, 0, false, 0)],
        vec![Event::Pod(needs(1, 5, 0, Some(1)))],
        vec![job(needs(4, 21, 0, Some(1)), 1, 0, false, 0)],
    ];
    let nodes = vec![(0, 0), (8, 0), (8, 0), (8, 0), (8, 1), (8, 1), (4, 0)];
    let story = Story { nodes, percent: 50, quota: None, cooldown: 0, twists: Twists::default(), batches };
    story.play(settles).unwrap();
}

#[test]
fn a_group_that_is_placed_anew_does_not_put_its_minimum_into_reserved_capacity() {
    let needs = |gpus, cpus| Needs { gpus, cpus, priority: 0, zone: None };
    let job =
        |needs, min, extra, even_only, is_group| Event::Submit { needs, min, extra, even_only, is_group, helpers: 0 };
    let batches = vec![
        vec![Event::Pod(needs(0, 9)), job(needs(2, 19), 5, 1, false, false)],
        vec![job(needs(0, 22), 3, 1, true, false)],
        vec![Event::Wait(298)],
        vec![Event::Pod(needs(0, 18)), job(needs(0, 0), 1, 0, false, false), job(needs(0, 2), 1, 5, true, true)],
    ];
    let twists = Twists { policy: Policy::ALL[1], ..Twists::default() };
    let story = Story { nodes: vec![(8, 0), (8, 0), (4, 0)], percent: 97, quota: None, cooldown: 0, twists, batches };
    story.play(settles).unwrap();
}
