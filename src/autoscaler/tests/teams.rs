use super::*;

/// 32 GPUs, of which `vision` and `speech` are guaranteed 16 each.
fn two_teams() -> World {
    let mut world = World::new(4, "1");
    world.settings.min_runtime = Duration::from_secs(600);
    world.settings.reserve_after = Duration::MAX;
    world.add_team("vision", 16, None, 1);
    world.add_team("speech", 16, None, 1);
    world
}

fn submit(world: &mut World, team: &str, name: &str, (min, max): (u32, u32), priority: i32) {
    world.submit(name, min, max, PodRequirements { priority, ..gpus(1) }).key.namespace = team.into();
}

fn cause(world: &World, name: &str) -> ResizeCause {
    world.target(name).change.unwrap().cause
}

#[test]
fn an_idle_guarantee_is_lent_and_taken_back_at_once_whatever_the_priorities() {
    let mut world = two_teams();
    world.cooldown = Duration::from_secs(999);
    submit(&mut world, "vision", "a", (1, 32), 9);
    submit(&mut world, "vision", "b", (1, 32), 9);
    assert_eq!(world.sizes(), [16, 16]);
    ["a", "b"].into_iter().for_each(|name| world.job(name).cooldown_until = Some(Time::MAX_UTC));
    submit(&mut world, "speech", "c", (1, 32), 0);
    assert_eq!(world.sizes(), [8, 8, 16]);
    let (reason, message) = world.says("c");
    assert!(
        reason == Reason::TeamShare
            && message.ends_with("team speech uses 16 GPUs, with 16 GPUs guaranteed and a weight of 1"),
        "{message}"
    );
}

#[test]
fn room_beyond_the_guarantees_goes_by_weight_and_to_namespaces_in_no_team() {
    let mut world = World::new(4, "1");
    world.add_team("heavy", 2, None, 4);
    world.add_team("light", 6, None, 1);
    for (team, name) in [("heavy", "a"), ("light", "b"), ("nobody", "c")] {
        submit(&mut world, team, name, (1, 32), 0);
        world.carry_out();
    }
    assert_eq!(world.sizes(), [18, 10, 4]);
}

#[test]
fn a_limit_holds_growth_and_starts_counts_other_pods_and_shrinks_jobs_when_lowered() {
    let mut world = World::new(4, "1");
    world.add_team("web", 0, Some(12), 1);
    world.add_pod("notebook", gpus(2), Some("n1"));
    submit(&mut world, "web", "a", (4, 32), 0);
    submit(&mut world, "web", "b", (8, 8), 0);
    assert_eq!(world.sizes(), [10, 0]);
    assert_eq!(world.says("a"), (Reason::TeamLimit, "has 10 of 4-32 trainers; team web is limited to 12 GPUs".into()));
    assert_eq!(world.says("b").0, Reason::TeamLimit);
    Arc::make_mut(&mut world.snapshot.teams[0]).limits[0].1 = 3;
    assert_eq!((cause(&world, "a"), world.sizes()), (ResizeCause::TeamLimit, vec![4, 0]));
}

#[test]
fn a_borrowing_job_is_sent_back_only_after_its_minimum_runtime_and_the_newest_goes() {
    let mut world = two_teams();
    for name in ["a", "b", "c", "d"] {
        submit(&mut world, "vision", name, (8, 8), 0);
        world.carry_out();
    }
    submit(&mut world, "speech", "e", (8, 8), 0);
    world.wait(590);
    assert_eq!(world.sizes(), [8, 8, 8, 8, 0]);
    world.wait(20);
    assert_eq!(
        world.target("d").change.unwrap().message,
        "it was preempted for a job in another namespace, which has its team's guarantee or a higher priority"
    );
    assert_eq!(world.sizes(), [8, 8, 8, 0, 8]);
    // Its team's guarantee has capacity for 8 more, and the other team keeps its own.
    submit(&mut world, "speech", "f", (16, 16), 0);
    world.wait(1000);
    assert_eq!(world.sizes(), [8, 8, 8, 0, 8, 0]);
}

#[test]
fn nobody_is_sent_back_if_shrinking_is_enough_or_if_it_would_not_help() {
    let mut world = two_teams();
    submit(&mut world, "vision", "fixed", (20, 20), 0);
    submit(&mut world, "vision", "elastic", (2, 12), 0);
    world.carry_out();
    world.wait(1000);
    submit(&mut world, "speech", "a", (10, 10), 0);
    world.submit("huge", 1, 1, gpus(9)).key.namespace = "speech".into();
    assert_eq!(world.sizes(), [20, 2, 10, 0]);
}

#[test]
fn priority_sends_a_job_back_within_a_team_but_not_without_teams() {
    for (has_team, sizes) in [(true, [0, 32]), (false, [32, 0])] {
        let mut world = World::new(4, "1");
        has_team.then(|| world.add_team("vision", 32, None, 1));
        submit(&mut world, "vision", "low", (32, 32), 0);
        world.carry_out();
        submit(&mut world, "vision", "high", (32, 32), 1);
        assert_eq!(world.sizes(), sizes);
    }
}
