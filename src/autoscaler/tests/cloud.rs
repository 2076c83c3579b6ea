use super::*;

#[test]
fn growth_keeps_to_the_selected_nodes_and_only_a_minimum_goes_elsewhere() {
    let mut world = World::new(3, "1");
    world.node("n3").labels.insert("pool".into(), "reserved".into());
    let reserved = Requirement { key: "pool".into(), operator: "Exists".into(), values: vec![] };
    world.settings.growth_nodes = Some(Term { match_expressions: vec![reserved], ..Term::default() });
    world.submit("a", 2, 24, gpus(1));
    assert_eq!((nodes_of(&world.target("a")), world.sizes()), (["n3"].into(), vec![8]));
    assert!(world.says("a").1.contains("--grow-node-selector"));
    world.submit("b", 8, 24, gpus(1));
    assert_eq!(world.sizes().iter().sum::<u32>(), 16);
}

#[test]
fn a_node_that_is_to_be_terminated_is_left_in_one_plan_despite_the_cooldown_and_tolerations() {
    for (is_group, max, size) in [(true, 24, 24), (false, 32, 24), (true, 8, 8)] {
        let mut world = World::new(4, "1");
        let tolerant = Constraints {
            tolerations: vec![Toleration { operator: "Exists".into(), ..Toleration::default() }],
            ..Constraints::default()
        };
        world.submit("a", 2, max, PodRequirements { constraints: tolerant, ..gpus(1) }).is_group = is_group;
        world.carry_out();
        world.job("a").cooldown_until = Some(Time::MAX_UTC);
        world.node("n1").is_leaving = true;
        let target = world.target("a");
        assert_eq!(
            target.change.clone().unwrap(),
            ResizeReason { cause: ResizeCause::RoomLost, message: "node n1 is about to be terminated".into() }
        );
        assert!(!nodes_of(&target).contains("n1") && world.sizes() == [size]);
        assert_eq!(world.target("a").change, None);
    }
}

#[test]
fn a_groups_first_trainer_avoids_spot_nodes_if_it_can() {
    for (steady_gpus, host) in [(1, "n4"), (0, "n1")] {
        let mut world = World::new(3, "1");
        ["n1", "n2", "n3"].into_iter().for_each(|name| world.node(name).is_spot = true);
        world.snapshot.nodes.push(Arc::new(node("n4", steady_gpus)));
        world.submit("a", 2, 8, gpus(1)).is_group = true;
        assert_eq!(&*world.target("a").placement[&Slot::trainer(0)], host);
    }
}

#[test]
fn only_a_job_that_more_nodes_would_help_asks_for_them() {
    let mut world = World::new(1, "1");
    world.settings.makes_placeholders = true;
    world.snapshot.quotas.push(Arc::new(Quota {
        namespace: "team".into(),
        requests: vec![(GPU.into(), 24)],
        ..Quota::default()
    }));
    for (name, size) in [("runs", 8), ("waits", 16), ("no-quota-left", 4), ("over-quota", 32)] {
        world.submit(name, size, size, gpus(1));
    }
    let asking = |world: &World| {
        world
            .plan()
            .targets
            .into_iter()
            .filter(|(_, target)| target.wants_nodes)
            .map(|(job, _)| job)
            .collect::<Vec<_>>()
    };
    assert_eq!(asking(&world), ["waits".into()]);
    world.settings.makes_placeholders = false;
    assert_eq!(asking(&world), []);
}

#[test]
fn a_doomed_node_makes_a_pending_optional_resize_a_forced_one() {
    let mut world = World::new(3, "1");
    world.submit("a", 2, 8, gpus(1));
    world.carry_out();
    world.job("a").change = Some(ResizeReason { cause: ResizeCause::IdleCapacity, message: String::new() });
    world.node("n1").is_leaving = true;
    assert_eq!(world.target("a").change.unwrap().cause, ResizeCause::RoomLost);
}

#[test]
fn resources_that_no_node_has_cost_no_counters_and_still_keep_their_job_waiting() {
    let mut world = World::new(100, "1");
    for job in 0..10 {
        let mut trainer = gpus(1);
        (0..3000).for_each(|resource| trainer.requests.set(&format!("example.com/{job}-{resource:04}"), 1));
        world.submit(&format!("greedy-{job}"), 1, 1, trainer);
    }
    world.submit("plain", 8, 8, gpus(1));
    let state = state::from_snapshot(&world.snapshot, &world.settings.max_load, None, &[], &TypeSpeeds::default());
    assert_eq!(state.ledger().resources().len(), 2);
    assert_eq!(world.sizes().iter().sum::<u32>(), 8);
    let (reason, message) = world.says("greedy-3");
    assert!(
        reason == Reason::TooLarge && message.contains("no node it can use has any example.com/3-0000"),
        "{message}"
    );
}
