//! GPU types, zones and racks.

use super::*;

const RACK: &str = "example.com/rack";
const BLOCK: &str = "example.com/block";

/// Nodes n1, n2 and so on, of 8 GPUs each, with these types and zones.
fn cluster(nodes: &[(&str, &str)]) -> World {
    let mut world = World::new(nodes.len(), "1");
    for (number, (gpu_type, zone)) in nodes.iter().enumerate() {
        let node = world.node(&format!("n{}", number + 1));
        node.gpu = Some(GpuType { label: Some("gpu"), ..GpuType::named(gpu_type) });
        node.labels.insert(ZONE.into(), (*zone).into());
    }
    world
}

/// Two blocks of two racks, with 1, 2, 2 and 3 nodes. Both blocks call theirs r1 and r2.
fn racks() -> World {
    let mut world = cluster(&[("H100", "a"); 8]);
    world.settings.topology_labels = vec![BLOCK.into(), RACK.into()];
    let places = [
        ("b1", "r1"),
        ("b1", "r2"),
        ("b2", "r1"),
        ("b2", "r2"),
        ("b2", "r2"),
        ("b1", "r2"),
        ("b2", "r1"),
        ("b2", "r2"),
    ];
    for (number, (block, rack)) in places.into_iter().enumerate() {
        world
            .node(&format!("n{}", number + 1))
            .labels
            .extend([(BLOCK.into(), block.into()), (RACK.into(), rack.into())]);
    }
    world
}

fn group<'w>(world: &'w mut World, name: &str, min: u32, max: u32) -> &'w mut Workload {
    let job = world.submit(name, min, max, gpus(1));
    job.is_group = true;
    job
}

fn speed_policy(world: &mut World) {
    world.settings.policy = *Policy::ALL.iter().find(|policy| policy.name == "speed").unwrap();
}

/// A long job that scales perfectly, has been measured on these types, and was last on the first.
fn compared_on(speeds: &[(&str, f64)]) -> Outlook {
    let mut progress = Progress { total: Some(1_000_000), gpu_type: Some(speeds[0].0.into()), ..Progress::default() };
    for ((name, speed), size) in speeds.iter().flat_map(|each| [(each, 2), (each, 8)]) {
        record_speed(&mut progress.speeds, Some(name), (size, 1), speed * f64::from(size), None);
    }
    Outlook::new(Some(&progress), None, None)
}

impl World {
    /// After a plan has been carried out.
    fn nodes_of(&mut self, job: &str) -> String {
        Vec::from_iter(nodes_of(&self.carry_out().targets[&job.into()])).join(" ")
    }
}

#[test]
fn a_group_takes_the_fastest_type_that_holds_it_in_one_zone() {
    for policy in Policy::ALL {
        let mut world =
            cluster(&[("H100", "a"), ("T4", "b"), ("H100", "c"), ("A100", "a"), ("H100", "c"), ("T4", "b")]);
        world.settings.policy = *policy;
        group(&mut world, "a", 16, 16);
        assert_eq!(world.nodes_of("a"), "n3 n5");
        assert_eq!(world.says("a").1, "has its 16 trainers");
    }
}

#[test]
fn a_group_grows_only_within_its_type_and_independent_trainers_go_anywhere() {
    let mut world = cluster(&[("H100", "a"), ("H100", "a"), ("T4", "a"), ("H100", "b")]);
    group(&mut world, "a", 1, 32);
    assert_eq!(world.nodes_of("a"), "n1 n2");
    assert!(world.says("a").1.ends_with("a group keeps to its GPU type and its zone"), "{:?}", world.says("a"));
    world.end("a");
    world.submit("b", 1, 32, gpus(1));
    assert_eq!(world.sizes(), [32]);
}

#[test]
fn a_group_moves_when_that_pays_and_it_can_resume() {
    for (policy, max, saves_work, moves) in
        [(0, 16, false, true), (1, 16, false, true), (0, 8, false, false), (1, 8, true, true)]
    {
        let mut world = cluster(&[("H100", "a"), ("H100", "a"), ("T4", "a")]);
        world.settings.policy = Policy::ALL[policy];
        group(&mut world, "first", 16, 16);
        group(&mut world, "a", 8, max).saves_work = saves_work;
        assert_eq!(world.nodes_of("a"), "n3");
        world.end("first");
        let change = world.target("a").change.map(|change| (change.cause, change.message));
        let reason = (ResizeCause::BetterNodes, "it moves to H100 GPUs in zone a, where it does better".into());
        assert_eq!(change, moves.then_some(reason), "{policy} {max} {saves_work}");
    }
}

#[test]
fn a_group_does_not_move_to_more_gpus_that_are_much_slower() {
    let mut world = cluster(&[("H100", "a"), ("T4", "a"), ("T4", "a")]);
    group(&mut world, "a", 1, 16);
    assert_eq!([world.nodes_of("a"), world.nodes_of("a")], ["n1", "n1"]);
}

#[test]
fn a_minimum_that_fits_no_other_way_spans_zones_before_types_and_says_so() {
    let mut world = cluster(&[("H100", "a"), ("T4", "a"), ("H100", "b")]);
    group(&mut world, "a", 12, 24);
    assert_eq!(world.nodes_of("a"), "n1 n3");
    assert!(world.says("a").1.ends_with("it spans H100 GPUs in the zones a and b, as its minimum fit no other way"));
    world.job("a").sizes = Sizes::range(20, 24);
    assert_eq!(world.sizes(), [24]);
    assert!(world.says("a").1.contains("it spans H100 and T4 GPUs in the zones a and b"), "{:?}", world.says("a"));
}

#[test]
fn a_group_that_had_to_span_gathers_when_it_can_unless_an_earlier_release_placed_it() {
    for (is_from_earlier_release, nodes) in [(false, "n1 n2"), (true, "n2 n3")] {
        for policy in Policy::ALL {
            let mut world = cluster(&[("H100", "a"), ("H100", "a"), ("T4", "a")]);
            world.settings.policy = *policy;
            world.add_pod("other", gpus(8), Some("n1"));
            group(&mut world, "a", 16, 16).saves_work = true;
            assert_eq!(world.nodes_of("a"), "n2 n3");
            world.end("other");
            if is_from_earlier_release {
                world.job("a").placed_on = PlacedOn::default();
            }
            assert_eq!(world.nodes_of("a"), nodes);
        }
    }
}

#[test]
fn a_group_that_loses_a_node_starts_again_on_one_type() {
    let mut world = cluster(&[("H100", "a"), ("H100", "a"), ("T4", "a"), ("T4", "a")]);
    group(&mut world, "a", 16, 16);
    assert_eq!(world.nodes_of("a"), "n1 n2");
    world.snapshot.nodes.remove(0);
    assert_eq!(world.nodes_of("a"), "n3 n4");
}

#[test]
fn a_leader_with_a_gpu_keeps_to_the_type_and_other_roles_prefer_the_zone() {
    let mut world = cluster(&[("H100", "a"), ("T4", "b"), ("T4", "b")]);
    let role = |role: &str, each| PodSet {
        role: role.into(),
        indexes: vec![0],
        requirements: gpus(each).into(),
        labels: Labels::default(),
    };
    let job = group(&mut world, "a", 8, 8);
    (job.leader, job.support) = (Some("master".into()), vec![role("master", 1), role("ps", 0)]);
    assert_eq!(world.nodes_of("a"), "n2 n3");
}

#[test]
fn a_job_gets_only_the_types_that_it_accepts() {
    let mut world = cluster(&[("H100-80GB", "a"), ("A100-40GB", "a"), ("T4", "a")]);
    let accepting = |types: &[&str], gibibytes: Option<i64>| {
        let (mut trainer, types) = (gpus(1), types.iter().map(|name| (*name).into()).collect());
        trainer.constraints.gpus =
            AcceptedGpus { types, least_memory: gibibytes.map(|n| n << 30), ..Default::default() };
        trainer
    };
    world.submit("a", 1, 32, accepting(&["t4"], None));
    world.submit("b", 1, 32, accepting(&[], Some(40)));
    world.submit("c", 1, 32, accepting(&["B200"], None));
    assert_eq!([world.nodes_of("a"), world.nodes_of("b")], ["n3", "n1 n2"]);
    let message = "a trainer can use none of the 3 nodes: 3 without the GPUs that it accepts (B200)";
    assert_eq!(world.says("c"), (Reason::NoMatchingNode, message.into()));
}

#[test]
fn the_fast_gpus_go_to_the_job_that_gains_most_from_them() {
    let mut world = cluster(&[("x", "a"), ("y", "a"), ("y", "a")]);
    speed_policy(&mut world);
    for name in ["little", "much"] {
        group(&mut world, name, 1, 8);
        world.carry_out();
    }
    assert_eq!([world.nodes_of("little"), world.nodes_of("much")], ["n1", "n2"]);
    world.job("little").outlook = compared_on(&[("x", 1.1), ("y", 1.0)]);
    world.job("much").outlook = compared_on(&[("y", 1.0), ("x", 8.0)]);
    assert_eq!(world.nodes_of("much"), "n1");
    assert!(!world.nodes_of("little").contains("n1") && world.sizes() == [8, 8]);
}

#[test]
fn a_job_starts_from_what_similar_jobs_in_its_namespace_have_shown() {
    for (namespace, program, node) in [("team", "same", "n2"), ("team", "other", "n1"), ("elsewhere", "same", "n1")] {
        let mut world = cluster(&[("A100", "a"), ("V100", "a")]);
        for (name, on_v100) in [("same", 3.0), ("other", 0.3)] {
            let job = group(&mut world, name, 8, 8);
            (job.program, job.outlook) = (name.into(), compared_on(&[("A100", 1.0), ("V100", on_v100)]));
            world.carry_out();
            world.end(name);
        }
        let job = group(&mut world, "new", 8, 8);
        (job.key.namespace, job.program) = (namespace.into(), program.into());
        assert_eq!(world.nodes_of("new"), node, "{namespace} {program}");
    }
}

#[test]
fn a_group_is_packed_into_the_smallest_domain_that_holds_it() {
    for (size, nodes) in [(16, "n2 n6"), (24, "n4 n5 n8"), (40, "n3 n4 n5 n7 n8")] {
        let mut world = racks();
        group(&mut world, "a", size, size);
        assert_eq!(world.nodes_of("a"), nodes);
    }
}

#[test]
fn a_required_level_limits_growth_and_keeps_a_job_waiting_with_the_reason() {
    let mut world = racks();
    let required = |level: &str| TopologyRequest { required: Some(level.into()), preferred: None };
    group(&mut world, "a", 20, 64).topology = required(RACK);
    assert_eq!(world.nodes_of("a"), "n4 n5 n8");
    assert!(world.says("a").1.ends_with("it must stay within one example.com/rack"));
    for (min, level, reason, words) in [
        (
            20,
            RACK,
            Reason::InsufficientCapacity,
            "within one example.com/rack; the capacity that it could have is spread",
        ),
        (25, RACK, Reason::TooLarge, "the largest would hold 24 even if empty"),
        (9, HOSTNAME, Reason::TooLarge, "the largest would hold 8 even if empty"),
        (1, "example.com/aisle", Reason::NoMatchingNode, "--topology-labels"),
    ] {
        group(&mut world, "b", min, min).topology = required(level);
        let (said, message) = world.says("b");
        assert!(said == reason && message.contains(words), "{said:?} {message}");
        world.end("b");
    }
}

#[test]
fn a_preferred_level_is_worth_shrinking_others_for_and_widens_if_it_must() {
    for (size, nodes) in [(20, "n4 n5 n8"), (32, "n3 n5 n7 n8")] {
        let mut world = racks();
        world.submit("other", 1, 8, gpus(1));
        [1, 2, 3, 5, 6, 7, 8].into_iter().for_each(|number| world.cordon(&format!("n{number}")));
        world.carry_out();
        world.snapshot.nodes.iter_mut().for_each(|node| Arc::make_mut(node).taints.clear());
        group(&mut world, "a", size, size).topology.preferred = Some(RACK.into());
        assert_eq!(world.nodes_of("a"), nodes);
    }
}

#[test]
fn pods_that_cannot_be_pinned_are_given_the_labels_of_their_type_and_zone_until_that_is_refused() {
    let mut world = cluster(&[("H100", "a"), ("T4", "a")]);
    Arc::make_mut(&mut group(&mut world, "a", 2, 16).trainer).constraints.unmodelled = true;
    assert_eq!(world.target("a").unpinned[0].labels, ["gpu", ZONE]);
    world.job("a").refusals = 1;
    assert_eq!(world.target("a").unpinned[0].labels, ["gpu", ZONE], "only its growth was refused");
    world.job("a").minimum_was_refused = true;
    assert!(world.target("a").unpinned[0].labels.is_empty());
}

#[test]
fn pods_that_cannot_be_pinned_are_given_the_hosts_of_a_type_that_no_label_names() {
    let mut world = cluster(&[("H100", "a"), ("H100", "a"), ("L4", "a")]);
    for name in ["n1", "n2", "n3"] {
        world.node(name).labels.insert(HOSTNAME.into(), name.into());
        world.node(name).gpu.iter_mut().for_each(|gpu| gpu.label = None);
    }
    Arc::make_mut(&mut group(&mut world, "a", 2, 4).trainer).constraints.unmodelled = true;
    assert_eq!(world.target("a").unpinned[0].hosts_by_type, [["n1", "n2"]]);
}

#[test]
fn a_leader_that_can_never_fit_in_the_level_that_the_trainers_require_goes_beside_it() {
    for (trainers, leaders_rack) in [(2, "r2"), (3, "r1")] {
        let mut world = racks();
        [1, 2, 6].into_iter().for_each(|number| world.cordon(&format!("n{number}")));
        let master =
            PodSet { role: "master".into(), indexes: vec![0], requirements: gpus(8).into(), labels: Labels::default() };
        let job = world.submit("a", trainers, trainers, gpus(8));
        (job.is_group, job.leader, job.support) = (true, Some("master".into()), vec![master]);
        job.topology.required = Some(RACK.into());
        let placement = world.target("a").placement;
        for (slot, node) in placement.iter() {
            assert_eq!(world.node(node).labels[RACK], if slot.is_trainer() { "r2" } else { leaders_rack });
        }
        assert_eq!(placement.trainers(), trainers);
    }
}

#[test]
fn a_group_moves_to_the_zone_where_its_teams_guarantee_is_lent_out() {
    for policy in Policy::ALL {
        let mut world = cluster(&[("H100", "a"), ("H100", "a"), ("H100", "b")]);
        world.settings.policy = *policy;
        world.add_team("owner", 16, None, 1);
        group(&mut world, "borrower", 2, 16);
        assert_eq!(world.nodes_of("borrower"), "n1 n2");
        group(&mut world, "a", 2, 32).key.namespace = "owner".into();
        assert_eq!([world.sizes(), world.sizes()], [[8, 16], [8, 16]], "{policy:?}");
    }
}

#[test]
fn a_job_is_told_of_unknown_memory_an_unknown_level_and_a_limit_that_it_can_never_meet() {
    let mut world = cluster(&[("A100", "a"), ("T4", "a")]);
    let limits = vec![("gpu.bellows.dev/A100".into(), 4)];
    let team = Team { name: "team".into(), namespaces: vec!["team".into()], limits, ..Team::default() };
    world.snapshot.teams.push(team.into());
    for (gpu_type, least_memory, ending) in [
        ("A100-40GB", None, "(A100-40GB; no label gives the memory of A100)"),
        ("T4", Some(1 << 30), "; no label gives the memory of T4)"),
        ("H100-80GB", None, "(H100-80GB)"),
        ("A100", None, "needs 6 trainers of 1 GPU each; team team is limited to 4 A100 GPUs"),
    ] {
        let gpus = AcceptedGpus { types: vec![gpu_type.into()], least_memory, ..Default::default() };
        Arc::make_mut(&mut group(&mut world, "a", 6, 6).trainer).constraints.gpus = gpus;
        assert!(world.says("a").1.ends_with(ending), "{:?}", world.says("a"));
        world.end("a");
    }
    group(&mut world, "a", 1, 1).topology.preferred = Some("rak".into());
    assert!(world.says("a").1.contains("its preferred topology is ignored, as no node has rak"));
}

#[test]
fn a_team_is_limited_and_guaranteed_by_type() {
    let mut world = cluster(&[("H100", "a"), ("H100", "a"), ("T4", "a")]);
    let h100 = |gpus| Resources::from_iter([("gpu.bellows.dev/h100", gpus)]);
    let team = |name: &str| Team { name: name.into(), namespaces: vec![name.into()], weight: 1, ..Team::default() };
    let limits = vec![("gpu.bellows.dev/H100".into(), 14)];
    world.snapshot.teams =
        [Team { limits, ..team("team") }, Team { guaranteed: h100(12), ..team("owner") }].map(Arc::new).into();
    group(&mut world, "a", 10, 16);
    assert_eq!(world.sizes(), [14]);
    assert!(world.says("a").1.ends_with("team team is limited to 14 H100 GPUs"), "{:?}", world.says("a"));

    // The T4s would not hold its minimum, and the borrower's is in the way.
    let owner = group(&mut world, "b", 12, 12);
    owner.key.namespace = "owner".into();
    Arc::make_mut(&mut owner.trainer).constraints.gpus.types = vec!["H100".into()];
    assert_eq!(world.sizes()[1], 12);
    let uses = team_uses(&world.snapshot.teams, &world.snapshot.nodes, &world.snapshot.pods, None);
    assert_eq!((&*uses[0].team, uses[0].used, uses[0].guaranteed), ("owner", 12.0, 12.0));
}

#[test]
fn a_team_grows_into_its_guarantee_of_a_type_whatever_it_uses_of_others() {
    let mut world = cluster(&[("H100", "a"), ("H100", "a"), ("T4", "a")]);
    let guaranteed = Resources::from_iter([("gpu.bellows.dev/H100", 12)]);
    world.snapshot.teams.push(
        Team { name: "owner".into(), namespaces: vec!["owner".into()], guaranteed, weight: 1, ..Team::default() }
            .into(),
    );
    world.add_pod("notebook", gpus(8), Some("n3")).namespace = "owner".into();
    group(&mut world, "a", 1, 16);
    world.carry_out();
    group(&mut world, "b", 1, 12).key.namespace = "owner".into();
    assert_eq!(world.sizes(), [4, 12]);
}

#[test]
fn an_evaluator_may_be_on_another_type() {
    let mut world = cluster(&[("H100", "a"), ("T4", "a")]);
    let evaluator =
        PodSet { role: "evaluator".into(), indexes: vec![0], requirements: gpus(1).into(), labels: Labels::default() };
    group(&mut world, "a", 8, 8).support = vec![evaluator];
    assert_eq!((world.nodes_of("a"), world.says("a").1), ("n1 n2".into(), "has its 8 trainers".into()));
}

#[test]
fn a_type_that_the_team_may_not_have_is_neither_tried_nor_counted_on_as_the_larger_one() {
    let mut world = cluster(&[[("H100-80GB", "a"); 40].as_slice(), &[("T4-16GB", "a")]].concat());
    let limits = vec![("gpu.bellows.dev/H100".into(), 0)];
    world
        .snapshot
        .teams
        .push(Team { name: "team".into(), namespaces: vec!["team".into()], limits, ..Team::default() }.into());
    group(&mut world, "a", 8, 8).topology.required = Some(HOSTNAME.into());
    assert_eq!((world.nodes_of("a"), world.target("a").smaller_gpus), ("n41".into(), None));
}

#[test]
fn nobody_shrinks_for_a_selector_that_was_not_evaluated_until_the_job_has_run() {
    let mut world = World::new(1, "1");
    group(&mut world, "a", 1, 8);
    world.carry_out();
    Arc::make_mut(&mut group(&mut world, "b", 2, 8).trainer).constraints.devices.may_not_match = true;
    assert_eq!(world.sizes(), [8, 0]);
    world.job("b").has_run = true;
    assert_eq!(world.sizes(), [4, 4]);
}
