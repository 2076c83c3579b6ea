use super::*;

/// Four nodes of 8 GPUs, filled by job `a` of 2-32 trainers.
fn full() -> World {
    let mut world = World::new(4, "1");
    world.submit("a", 2, 32, gpus(1));
    assert_eq!(world.sizes(), [32]);
    world
}

fn quota(gpus: i64) -> Arc<Quota> {
    Arc::new(Quota {
        namespace: "team".into(),
        name: "gpus".into(),
        requests: vec![(GPU.into(), gpus)],
        ..Quota::default()
    })
}

#[test]
fn elastic_jobs_share_what_a_fixed_job_leaves_and_grow_back() {
    let mut world = full();
    world.submit("b", 2, 32, gpus(1));
    assert_eq!(world.sizes(), [16, 16]);
    world.submit("fixed", 8, 8, gpus(1));
    assert_eq!(world.sizes(), [12, 12, 8]);
    world.end("fixed");
    assert_eq!(world.sizes(), [16, 16]);
}

#[test]
fn equal_jobs_that_arrive_one_by_one_end_within_one_trainer() {
    let mut world = World::new(4, "1");
    for name in ["a", "b", "c", "d", "e"] {
        world.submit(name, 2, 20, gpus(1));
        world.carry_out();
    }
    assert_eq!(world.sizes(), [7, 7, 6, 6, 6]);
}

#[test]
fn shares_are_equal_in_fulfilment_rather_than_in_trainers() {
    let mut world = World::new(4, "0.5");
    world.submit("small", 2, 10, gpus(1));
    world.submit("large", 2, 18, gpus(1));
    assert_eq!(world.sizes(), [6, 10]);
}

#[test]
fn growth_stops_at_the_ceiling_but_a_minimum_need_only_fit() {
    let mut world = World::new(4, "0.5");
    world.submit("a", 2, 32, gpus(1));
    assert_eq!(world.sizes(), [16]);
    let why = "has 16 of 2-32 trainers; --max-load 0.5 allows 16 GPUs in use, out of 32 GPUs on its nodes";
    assert_eq!(world.says("a"), (Reason::AtCeiling, why.into()));
    world.submit("fixed", 24, 24, gpus(1));
    assert_eq!(world.sizes(), [2, 24]);
}

#[test]
fn the_default_ceiling_leaves_no_gpu_of_a_small_cluster_idle() {
    let mut world = World::new(1, "0.97");
    world.submit("a", 1, 99, gpus(1));
    assert_eq!(world.sizes(), [8]);
}

#[test]
fn load_above_the_ceiling_shrinks_only_the_jobs_that_use_that_resource() {
    let mut world = World::new(2, "0.5");
    world.submit("gpu", 1, 8, gpus(1));
    world.submit("cpu", 1, 8, PodRequirements { requests: Resources::from_iter([(CPU, 1000), (PODS, 1)]), ..gpus(0) });
    assert_eq!(world.sizes(), [8, 8]);
    world.add_pod("service", gpus(5), Some("n2"));
    assert_eq!(world.target("gpu").change.unwrap().cause, ResizeCause::OverCeiling);
    assert_eq!(world.sizes(), [3, 8]);
}

#[test]
fn the_ceiling_counts_only_nodes_that_the_job_can_use() {
    let mut world = World::new(4, "0.5");
    Arc::make_mut(&mut world.snapshot.nodes[0]).down_since = Some(Time::UNIX_EPOCH);
    Arc::make_mut(&mut world.snapshot.nodes[1]).taints = vec![Taint { key: "other".into(), ..Taint::default() }];
    world.submit("a", 1, 32, gpus(1));
    assert_eq!(world.sizes(), [8]);
}

#[test]
fn trainers_are_packed_onto_few_nodes() {
    let mut world = World::new(4, "1");
    world.add_pod("service", gpus(3), Some("n3"));
    world.submit("a", 1, 16, gpus(1));
    world.submit("b", 1, 5, gpus(1));
    assert_eq!(nodes_of(&world.target("a")).len(), 2);
    assert_eq!(nodes_of(&world.target("b")), ["n3"].into());
}

#[test]
fn a_whole_node_is_emptied_for_a_job_that_needs_one() {
    let mut world = full();
    world.submit("whole", 1, 1, gpus(8));
    let plan = world.carry_out();
    let (a, whole) = (&plan.targets[&"a".into()], &plan.targets[&"whole".into()]);
    assert_eq!((a.placement.trainers(), a.victims.len()), (24, 8));
    assert!(nodes_of(a).is_disjoint(&nodes_of(whole)));
    assert_eq!(
        a.change,
        Some(ResizeReason { cause: ResizeCause::WaitingJob, message: "to free capacity for job whole".into() })
    );
}

#[test]
fn a_job_that_finds_every_gpu_held_is_told_its_whole_need_and_who_holds_them() {
    let mut world = World::new(2, "1");
    ["a", "b"].iter().for_each(|name| _ = world.submit(name, 8, 8, gpus(1)));
    world.carry_out();
    world.submit("wide", 15, 15, gpus(1));
    let message = &world.plan().targets[&"wide".into()].message;
    assert!(message.starts_with("needs 15 trainers of 1 GPU each; the minimums of 2 jobs"), "{message}");
}

#[test]
fn nobody_shrinks_for_a_job_that_would_still_not_fit() {
    let mut world = World::new(4, "1");
    for (name, used) in [("n1", 4), ("n2", 3), ("n3", 2), ("n4", 5)] {
        world.add_pod(name, gpus(used), Some(name));
    }
    world.submit("a", 2, 32, gpus(1));
    world.carry_out();
    world.submit("whole", 1, 1, gpus(8));
    world.submit("wide", 17, 17, gpus(1));
    world.submit("huge", 1, 1, gpus(9));
    world.submit("endless", 33, 33, gpus(1));
    assert_eq!(world.sizes(), [18, 0, 0, 0, 0]);
    for (job, reason, message) in [
        (
            "whole",
            Reason::InsufficientCapacity,
            "needs 8 GPUs on one node; the most that shrinking can free is 6, on n3",
        ),
        (
            "wide",
            Reason::InsufficientCapacity,
            "needs 17 trainers of 1 GPU each; shrinking other jobs frees capacity for 16, and their minimums or other pods hold the rest",
        ),
        ("huge", Reason::TooLarge, "a trainer needs 9 GPUs on one node; the largest node it can use has 8 GPUs"),
        (
            "endless",
            Reason::TooLarge,
            "needs 33 trainers of 1 GPU each; the 4 nodes it can use would hold 32 even if empty",
        ),
    ] {
        assert_eq!(world.says(job), (reason, message.into()));
    }
}

#[test]
fn a_job_waits_for_room_for_its_supporting_roles_too() {
    let mut world = World::new(1, "1");
    world.add_pod("service", gpus(3), Some("n1"));
    world.submit("a", 4, 8, gpus(1)).support = vec![PodSet {
        role: "ps".into(),
        indexes: vec![0, 1],
        requirements: gpus(1).into(),
        labels: Labels::default(),
    }];
    assert!(world.target("a").placement.is_empty());
    world.end("service");
    let placement = world.target("a").placement;
    assert_eq!((placement.trainers(), placement.len()), (6, 8));
}

#[test]
fn only_listed_sizes_are_used() {
    let mut world = World::new(1, "1");
    world.submit("a", 2, 8, gpus(1)).sizes = Sizes::range(2, 8).only(u32::is_power_of_two).unwrap();
    assert_eq!(world.sizes(), [8]);
    world.submit("fixed", 1, 1, gpus(1));
    assert_eq!(world.sizes(), [4, 1]);
}

#[test]
fn promised_room_is_not_used_until_it_is_free_and_nobody_shrinks_twice() {
    let mut world = full();
    world.submit("fixed", 8, 8, gpus(1));
    world.issue();
    for forgetful in [false, true] {
        if forgetful {
            world.job("fixed").members.clear();
        }
        let (a, fixed) = (world.target("a"), world.target("fixed"));
        assert_eq!((a.placement.trainers(), a.victims.len()), (24, 0));
        assert_eq!((fixed.placement.trainers(), fixed.clear, fixed.reason), (8, false, Reason::WaitingForRoom));
    }
    world.snapshot.pods.retain(|pod| pod.deletion.is_none());
    assert!(world.target("fixed").clear);
}

#[test]
fn a_pod_that_never_finishes_terminating_is_not_waited_for() {
    let mut world = World::new(2, "1");
    world.add_pod("stuck", gpus(8), Some("n1")).deletion =
        Some(Deletion { deadline: Time::UNIX_EPOCH, complete: false, is_torn: false });
    world.submit("a", 1, 16, gpus(1));
    assert!(!world.issue().targets[&"a".into()].clear);
    world.wait(120);
    let target = world.target("a");
    assert_eq!((target.placement.trainers(), target.clear), (8, true));
}

#[test]
fn a_shrink_takes_unbound_trainers_first() {
    let mut world = full();
    let member = &mut world.job("a").members[5];
    let pending = Arc::make_mut(member.pod.as_mut().unwrap());
    pending.node = None;
    let uid = pending.uid.clone();
    world.submit("fixed", 1, 1, gpus(1));
    assert_eq!(world.target("a").victims, [uid].into());
}

#[test]
fn a_shrunk_group_keeps_its_host_in_place_and_has_no_gaps() {
    let mut world = World::new(4, "1");
    world.submit("a", 2, 32, gpus(1)).is_group = true;
    let host = world.carry_out().targets[&"a".into()].placement[&Slot::trainer(0)].clone();
    world.submit("whole", 3, 3, gpus(8));
    let a = world.target("a");
    assert_eq!(nodes_of(&a), [&*host].into());
    assert!(a.placement.keys().map(|slot| slot.index).eq(0..8));
    assert_eq!(a.victims.len(), 32);
}

#[test]
fn a_trainer_whose_node_is_gone_is_replaced_under_its_index_despite_the_cooldown() {
    let mut world = World::new(2, "1");
    world.submit("a", 1, 2, gpus(4));
    world.carry_out();
    world.job("a").cooldown_until = Some(Time::MAX_UTC);
    world.snapshot.nodes.remove(0);
    let target = world.target("a");
    assert_eq!(target.placement, [0, 1].map(|index| (Slot::trainer(index), "n2".into())).into_iter().collect());
    assert_eq!(target.change, Some(ResizeReason { cause: ResizeCause::RoomLost, message: "node n1 was lost".into() }));
}

#[test]
fn a_job_that_cannot_keep_its_minimum_gives_up_the_rest() {
    let mut world = World::new(2, "1");
    world.submit("a", 12, 12, gpus(1));
    world.carry_out();
    world.snapshot.nodes.remove(0);
    assert_eq!(world.sizes(), [0]);
}

#[test]
fn a_node_that_refused_a_pod_is_avoided() {
    let mut world = World::new(2, "1");
    world.submit("a", 1, 16, gpus(1)).backoff =
        Some(SchedulingBackoff { avoid_nodes: vec!["n1".into()], ..SchedulingBackoff::default() });
    assert_eq!(nodes_of(&world.target("a")), ["n2"].into());
}

#[test]
fn the_cooldown_delays_growth_but_not_making_room() {
    let mut world = full();
    world.cooldown = Duration::from_secs(60);
    world.submit("x", 4, 4, gpus(1));
    assert_eq!(world.sizes(), [28, 4]);
    world.submit("y", 4, 4, gpus(1));
    assert_eq!(world.sizes(), [24, 4, 4]);
    world.end("x");
    world.wait(59);
    assert_eq!((world.sizes(), world.says("a").0), (vec![24, 4], Reason::Cooldown));
    world.wait(1);
    assert_eq!(world.sizes(), [28, 4]);
}

#[test]
fn higher_priority_starts_first_and_grows_first() {
    let mut world = World::new(1, "1");
    world.submit("low", 5, 8, gpus(1));
    world.submit("high", 5, 6, PodRequirements { priority: 10, ..gpus(1) });
    assert_eq!(world.sizes(), [0, 6]);

    let mut world = full();
    world.submit("high", 2, 32, PodRequirements { priority: 10, ..gpus(1) });
    assert_eq!(world.sizes(), [2, 30]);
}

#[test]
fn an_unschedulable_pod_gets_room_that_regrowth_leaves_alone() {
    let mut world = full();
    world.add_pod("service", gpus(4), None);
    assert_eq!(world.target("a").change.unwrap().cause, ResizeCause::OtherPods);
    assert_eq!((world.sizes(), world.sizes()), (vec![28], vec![28]));
}

#[test]
fn no_room_is_made_for_pods_that_it_would_not_help_or_that_trainers_outrank() {
    let mut world = full();
    world.add_pod("outranked", PodRequirements { priority: -1, ..gpus(1) }, None);
    world.add_pod("gated", gpus(1), None).unschedulable = None;
    world.add_pod("too-large", gpus(9), None);
    let constraints = Constraints { unmodelled: true, ..Constraints::default() };
    world
        .add_pod("no-volume", PodRequirements { constraints, ..gpus(1) }, None)
        .unschedulable
        .as_mut()
        .unwrap()
        .message = "pod has unbound immediate PersistentVolumeClaims".into();
    assert_eq!(world.sizes(), [32]);
}

#[test]
fn room_is_left_for_a_nominated_pod() {
    let mut world = World::new(1, "1");
    world.add_pod("preemptor", gpus(3), None).nominated = Some("n1".into());
    world.submit("a", 1, 8, gpus(1));
    assert_eq!(world.sizes(), [5]);
}

#[test]
fn a_pod_that_does_not_take_its_room_loses_it_for_longer_each_time() {
    let mut world = full();
    world.add_pod("service", gpus(4), None);
    let mut changes = Vec::new();
    let mut size = 32;
    for second in 0..300 {
        let now = world.sizes()[0];
        if std::mem::replace(&mut size, now) != now {
            changes.push((second, now));
        }
        world.wait(1);
    }
    assert_eq!(changes, [(0, 28), (31, 32), (91, 28), (122, 32), (242, 28), (273, 32)]);
}

/// Job `a` has given 4 GPUs to a pod that now runs.
fn lent() -> World {
    let mut world = full();
    world.settings.regrow_delay = Duration::from_secs(300);
    world.add_pod("service", gpus(4), None);
    world.carry_out();
    world.pod("service").node = Some("n4".into());
    world.wait(1000);
    assert_eq!(world.sizes(), [28]);
    world
}

#[test]
fn room_given_to_other_pods_stays_free_for_the_regrow_delay_after_they_last_left() {
    let mut world = lent();
    world.end("service");
    assert_eq!((world.sizes(), world.says("a").0), (vec![28], Reason::RegrowDelay));
    world.wait(200);
    world.add_pod("again", gpus(4), Some("n4"));
    world.carry_out();
    world.end("again");
    world.carry_out();
    world.wait(299);
    assert_eq!(world.sizes(), [28]);
    world.wait(1);
    assert_eq!(world.sizes(), [32]);
}

#[test]
fn the_regrow_delay_holds_other_jobs_growth_but_not_their_start() {
    let mut world = lent();
    world.end("service");
    world.submit("b", 2, 32, gpus(1));
    assert_eq!(world.sizes().iter().sum::<u32>(), 30);
}

#[test]
fn the_regrow_delay_outlives_the_daemon() {
    let mut world = lent();
    world.end("service");
    world.carry_out();
    world.memory = Memory::default();
    world.wait(299);
    assert_eq!(world.sizes(), [28]);
    world.wait(1);
    assert_eq!(world.sizes(), [32]);
}

#[test]
fn a_quota_caps_growth_and_is_shared_within_its_namespace() {
    let mut world = World::new(4, "1");
    world.snapshot.quotas.push(quota(10));
    world.submit("a", 2, 32, gpus(1));
    assert_eq!(world.sizes(), [10]);
    assert_eq!(world.says("a"), (Reason::QuotaExceeded, "has 10 of 2-32 trainers; quota gpus allows 10 GPUs".into()));
    world.submit("b", 2, 32, gpus(1));
    world.submit("c", 11, 11, gpus(1));
    assert_eq!(world.sizes(), [5, 5, 0]);
    assert_eq!(world.says("c"), (Reason::QuotaExceeded, "needs 11 GPUs; quota gpus allows 10 GPUs".into()));
}

#[test]
fn a_stream_of_small_jobs_cannot_starve_a_large_one() {
    let mut world = World::new(1, "1");
    world.submit("small-0", 4, 4, gpus(1));
    world.submit("large", 8, 8, gpus(1));
    // Each small job overlaps the next, so the node is never empty by chance.
    let started = (1..20).find(|round| {
        world.submit(&format!("small-{round}"), 4, 4, gpus(1));
        world.carry_out();
        world.wait(100);
        world.end(&format!("small-{}", round - 1));
        world.carry_out();
        world.job("large").started
    });
    assert_eq!(started, Some(4));
}

#[test]
fn reserved_room_turns_newcomers_away_but_is_not_left_idle_by_older_jobs() {
    let mut world = World::new(1, "1");
    world.submit("elastic", 2, 8, gpus(1));
    world.submit("other", 4, 4, gpus(1));
    world.submit("large", 8, 8, gpus(1));
    world.carry_out();
    world.wait(301);
    world.end("other");
    world.submit("late", 1, 1, gpus(1));
    assert_eq!(world.sizes(), [8, 0, 0]);
    let why = "needs 1 trainer; the capacity is reserved for job large, which has waited longer";
    assert_eq!(world.says("late"), (Reason::Reserved, why.into()));
}

#[test]
fn a_job_that_could_never_fit_reserves_nothing() {
    let mut world = World::new(1, "1");
    world.add_pod("service", PodRequirements { runs_to_completion: false, ..gpus(1) }, Some("n1"));
    world.submit("large", 8, 8, gpus(1));
    world.carry_out();
    world.wait(9999);
    world.submit("small", 4, 4, gpus(1));
    assert_eq!(world.sizes(), [0, 4]);
}

#[test]
fn a_job_in_another_namespace_is_never_named() {
    let mut world = full();
    world.submit("secret", 8, 8, gpus(1)).key.namespace = "other".into();
    assert_eq!(world.target("a").change.unwrap().message, "to free capacity for a job in another namespace");
}

#[test]
fn a_group_on_a_cordoned_node_grows_only_if_all_of_it_can_move() {
    let mut world = World::new(2, "1");
    world.add_pod("blocker", gpus(8), Some("n2"));
    world.submit("a", 8, 16, gpus(1)).is_group = true;
    assert_eq!(world.sizes(), [8]);
    world.cordon("n1");
    world.end("blocker");
    assert_eq!(nodes_of(&world.target("a")), ["n1"].into());
    assert!(
        world
            .says("a")
            .1
            .ends_with("node n1 takes no new pods, and growing would need other capacity for 8 of them too")
    );
    world.snapshot.nodes.push(Arc::new(node("n3", 2)));
    let target = world.target("a");
    assert_eq!((target.placement.trainers(), nodes_of(&target)), (10, ["n2", "n3"].into()));
}

#[test]
fn a_group_gives_no_room_if_the_restart_would_cost_it_its_minimum() {
    let mut world = World::new(2, "1");
    world.submit("a", 8, 16, gpus(1)).is_group = true;
    assert_eq!(world.sizes(), [16]);
    world.cordon("n1");
    world.submit("b", 1, 1, gpus(1));
    assert_eq!(world.sizes(), [16, 0]);
    world.job("a").sizes = Sizes::range(2, 16);
    assert_eq!(world.sizes(), [7, 1]);
}

#[test]
fn a_pod_that_spurns_one_node_is_offered_another() {
    let mut world = full();
    world.add_pod("service", gpus(8), None);
    let mut left_alone = BTreeSet::new();
    for _ in 0..60 {
        if world.sizes() == [24] {
            left_alone.insert(nodes_of(&world.target("a")).iter().map(ToString::to_string).collect::<Vec<_>>());
        }
        world.wait(10);
    }
    assert_eq!(left_alone.len(), 4);
}

#[test]
fn room_lost_to_a_new_quota_is_not_blamed_on_a_node() {
    let mut world = full();
    world.snapshot.quotas.push(quota(10));
    world.snapshot.pods.clear();
    world.job("a").members.iter_mut().for_each(|member| member.pod = None);
    let target = world.target("a");
    assert_eq!(target.placement.trainers(), 10);
    assert!(target.change.unwrap().message.ends_with("allows 10 GPUs"));
}

#[test]
fn a_job_with_host_ports_has_no_more_pods_than_nodes() {
    let mut world = World::new(4, "1");
    let requirements = with_port(80);
    world.submit("a", 2, 16, requirements.clone());
    world.submit("b", 5, 5, requirements);
    assert_eq!((world.sizes(), world.says("b").0), (vec![4, 0], Reason::TooLarge));
}
