//! Rules about other pods, filler, and moving a minimum.

use super::*;
use crate::progress::UnsavedWork;

/// Four nodes, each filled by one of the jobs a to d.
fn fragmented(prepare: impl Fn(&mut Workload)) -> World {
    let mut world = World::new(4, "1");
    for name in ["a", "b", "c", "d"] {
        let job = world.submit(name, 1, 8, gpus(1));
        job.is_group = true;
        prepare(job);
        world.carry_out();
    }
    world.cooldown = Duration::from_secs(60);
    world.snapshot.jobs.iter_mut().for_each(|job| job.cooldown_until = Some(Time::MAX_UTC));
    world
}

#[test]
fn moving_a_minimum_restarts_only_that_job_if_there_is_a_free_gpu_for_it() {
    let mut world = fragmented(|job| job.sizes = Sizes::range(1, 7));
    let before = world.plan();
    world.submit("large", 1, 1, gpus(8));
    let after = world.plan();
    let changed = before.targets.iter().filter(|(job, target)| after.targets[job].placement != target.placement);
    assert_eq!((changed.count(), after.targets[&"large".into()].placement.trainers()), (1, 1));
}

#[test]
fn a_minimum_is_not_moved_if_it_would_lose_its_work_or_outranks_the_newcomer() {
    let unsaved = |job: &mut Workload| job.outlook.unsaved = Some(UnsavedWork::new(None, Duration::from_secs(3600)));
    let fixed = |job: &mut Workload| job.sizes = Sizes::range(5, 5);
    let saving = |job: &mut Workload| (job.sizes, job.saves_work) = (Sizes::range(5, 5), true);
    let outranking = |job: &mut Workload| Arc::make_mut(&mut job.trainer).priority = 1;
    let changes: [fn(&mut Workload); 5] = [|_| (), unsaved, fixed, saving, outranking];
    for (number, (change, expected)) in changes.into_iter().zip([1, 0, 0, 1, 0]).enumerate() {
        let mut world = fragmented(|_| ());
        world.snapshot.jobs.iter_mut().for_each(change);
        world.carry_out();
        world.snapshot.jobs.iter_mut().for_each(change);
        world.submit("large", 1, 1, gpus(8));
        assert_eq!(world.target("large").placement.trainers(), expected, "case {number}");
    }
}

#[test]
fn two_jobs_with_one_host_port_share_the_nodes_and_another_port_is_no_obstacle() {
    let mut world = World::new(4, "1");
    world.submit("a", 1, 4, with_port(80));
    assert_eq!(world.sizes(), [4]);
    world.submit("b", 1, 4, with_port(80));
    world.submit("c", 1, 4, with_port(81));
    let plan = world.clone().issue();
    assert!(!plan.targets[&"b".into()].clear, "the port is still taken");
    assert_eq!(world.sizes(), [2, 2, 4]);
    assert_eq!(
        world.says("a").1,
        "has 2 of 1-4 trainers; the nodes with capacity for 1 more trainer of 1 GPU are ruled out by its host ports"
    );
}

#[test]
fn pods_that_share_a_read_write_once_volume_get_the_node_that_can_be_freed_for_all_of_them() {
    let mut world = World::new(2, "1");
    world.add_pod("web", gpus(6), Some("n1"));
    world.submit("a", 1, 8, gpus(1));
    assert_eq!(world.sizes(), [8]);
    let claims = vec![Claim { name: "data".into(), access: Access::OneNode }];
    world.submit("b", 4, 4, PodRequirements { colocation: Colocation { claims, ..Colocation::default() }, ..gpus(1) });
    assert_eq!(nodes_of(&world.target("b")), ["n2"].into());
}

#[test]
fn filler_gives_way_to_a_minimum_before_any_job_shrinks_but_not_to_growth() {
    let mut world = World::new(2, "1");
    world.add_pod("filler", PodRequirements { priority: -1, ..gpus(8) }, Some("n1"));
    world.submit("a", 1, 16, gpus(1));
    assert_eq!(world.sizes(), [8]);
    world.submit("b", 8, 8, gpus(1));
    let plan = world.plan();
    assert!(plan.targets[&"b".into()].clear && plan.targets[&"a".into()].victims.is_empty());
}

#[test]
fn a_job_below_priority_0_is_preempted_unless_the_newcomers_class_never_preempts() {
    for (priority, never_preempts, sizes) in [(-1, false, [0, 8]), (-1, true, [8, 0]), (0, false, [8, 0])] {
        let mut world = World::new(1, "1");
        world.submit("low", 8, 8, PodRequirements { priority, ..gpus(1) });
        world.carry_out();
        world.submit("high", 8, 8, PodRequirements { priority: 1000, never_preempts, ..gpus(1) });
        assert_eq!(world.sizes(), sizes);
    }
}

#[test]
fn of_two_jobs_on_unreachable_nodes_only_as_many_give_up_as_can_be_replaced() {
    let mut world = World::new(3, "1");
    for name in ["a", "b"] {
        world.submit(name, 8, 8, gpus(1)).is_group = true;
    }
    world.carry_out();
    for name in ["a", "b"] {
        let node = world.job(name).members[0].node.clone();
        world.node(&node).down_since = Some(Time::UNIX_EPOCH);
        world.job(name).unreachable_nodes = vec![node];
    }
    assert_eq!(["a", "b"].map(|name| world.target(name).gives_up_unreachable), [true, false]);
}

#[test]
fn jobs_with_rules_that_only_the_scheduler_can_judge_take_turns_and_no_turn_lasts() {
    let mut world = World::new(2, "1");
    let colocation = Colocation { is_incomplete: true, ..Colocation::default() };
    for name in ["a", "b"] {
        world.submit(name, 2, 2, PodRequirements { colocation: colocation.clone(), ..gpus(1) });
    }
    let clear = |plan: Plan| ["a", "b"].map(|name| plan.targets[&name.into()].clear);
    assert_eq!(clear(world.issue()), [true, false]);
    world.wait(44);
    assert_eq!(clear(world.issue()), [true, false]);
    world.wait(1);
    assert!(clear(world.issue())[1]);
}

#[test]
fn a_job_that_spreads_several_pods_to_a_node_has_capacity_reserved_like_any_other() {
    let mut world = World::new(2, "1");
    for name in ["n1", "n2"] {
        world.node(name).labels.insert(HOSTNAME.into(), name.into());
    }
    world.submit("small", 14, 14, gpus(1));
    world.carry_out();
    let rules = vec![Requirement { key: "app".into(), operator: "Exists".into(), values: Vec::new() }];
    let selector = PodSelector { rules, ..PodSelector::default() };
    let colocation =
        Colocation { spread: vec![Spread { selector, max_skew: 1, honours_taints: false }], ..Colocation::default() };
    world.submit("spread", 8, 8, PodRequirements { colocation, ..gpus(1) }).labels =
        [("app", "a")].into_iter().collect();
    world.wait(300);
    world.submit("newcomer", 1, 1, gpus(1));
    assert_eq!(world.says("newcomer").0, Reason::Reserved);
}

#[test]
fn a_read_write_once_volume_that_may_not_be_attached_does_not_keep_a_large_minimum_from_running() {
    for (min, size) in [(2, 8), (9, 16)] {
        let mut world = World::new(2, "1");
        let claims = vec![Claim { name: "data".into(), access: Access::OneNodeIfPossible }];
        let colocation = Colocation { claims, ..Colocation::default() };
        world.submit("a", min, 16, PodRequirements { colocation, ..gpus(1) });
        assert_eq!(world.sizes(), [size]);
    }
}

#[test]
fn a_group_cannot_keep_a_node_from_others_by_making_it_suspect() {
    let mut world = World::new(2, "1");
    world.add_pod("web", gpus(8), Some("n2"));
    world.submit("a", 1, 8, gpus(1)).is_group = true;
    assert_eq!(world.sizes(), [8]);
    world.job("a").suspect_nodes = vec!["n1".into()];
    world.submit("b", 4, 4, gpus(1));
    assert_eq!(world.target("b").placement.trainers(), 4);
}

#[test]
fn a_job_that_cannot_go_back_to_its_node_is_told_the_true_reason() {
    type Change = fn(&mut World);
    let changes: [(Change, &str); 3] = [
        (|world| world.cordon("n1"), "node n1 is cordoned"),
        (|world| world.job("a").trainer = gpus(9).into(), "it asks for 9 GPUs, which node n1 does not have"),
        (
            |world| Arc::make_mut(&mut world.job("a").trainer).constraints.selector = [("a".into(), "b".into())].into(),
            "its node selector or affinity no longer allows node n1",
        ),
    ];
    for (change, message) in changes {
        let mut world = World::new(1, "1");
        world.submit("a", 1, 1, gpus(1));
        world.issue();
        change(&mut world);
        assert_eq!(world.target("a").change.unwrap().message, message);
    }
}
