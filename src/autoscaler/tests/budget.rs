//! The restart budget, and the headroom that it leaves for new jobs.

use clap::ValueEnum;

use super::*;

const PAUSE: f64 = 30.0;

/// A group of 8 to 32 trainers has all 32 GPUs.
fn full_cluster(policy: &str) -> World {
    let mut world = World::new(4, "1");
    world.settings.policy = Policy::from_str(policy, false).unwrap();
    world.settings.regrow_delay = Duration::from_secs(300);
    world.wait(100_000);
    world.submit("large", 8, 32, gpus(1)).is_group = true;
    assert_eq!(world.sizes(), [32]);
    world
}

fn charge(world: &mut World, name: &str, resizes: usize, cause: ResizeCause) {
    world.job(name).budget = RestartBudget::new(vec![(world.snapshot.now, cause); resizes], PAUSE);
}

#[test]
fn a_job_that_owes_three_resizes_grows_only_once_it_has_repaid_one() {
    for policy in ["fair", "speed"] {
        let mut world = full_cluster(policy);
        world.submit("other", 16, 16, gpus(1));
        assert_eq!(world.sizes(), [16, 16]);
        charge(&mut world, "large", 3, ResizeCause::IdleCapacity);
        world.end("other");
        world.wait(299);
        assert_eq!((world.sizes(), world.says("large").0), (vec![16], Reason::RestartBudget), "{policy}");
        world.wait(1);
        assert_eq!(world.sizes(), [32], "{policy}");
    }
}

#[test]
fn a_second_arrival_waits_briefly_and_then_leaves_headroom_until_arrivals_stop() {
    for policy in ["fair", "speed"] {
        let mut world = full_cluster(policy);
        world.submit("first", 2, 2, gpus(1));
        charge(&mut world, "large", 0, ResizeCause::WaitingJob);
        assert_eq!(world.sizes(), [30, 2], "{policy}");
        charge(&mut world, "large", 1, ResizeCause::WaitingJob);
        world.submit("second", 1, 1, gpus(1));
        assert_eq!((world.sizes(), world.says("second").0), (vec![30, 2, 0], Reason::RestartBudget), "{policy}");
        world.wait(20);
        assert_eq!((world.sizes(), world.says("large").0), (vec![23, 2, 1], Reason::Headroom), "{policy}");
        world.submit("third", 2, 2, gpus(1));
        assert_eq!(world.sizes(), [23, 2, 1, 2], "{policy}");
        ["first", "second", "third"].into_iter().for_each(|name| world.end(name));
        assert_eq!(world.sizes(), [23], "{policy}");
        world.wait(300);
        assert_eq!(world.sizes(), [32], "{policy}");
    }
}

#[test]
fn a_job_of_higher_priority_does_not_wait() {
    let mut world = full_cluster("fair");
    charge(&mut world, "large", 3, ResizeCause::WaitingJob);
    world.submit("urgent", 2, 2, PodRequirements { priority: 10, ..gpus(1) });
    assert_eq!(world.sizes()[1], 2);
}

#[test]
fn only_a_peer_shrinks_in_place_of_a_job_that_cannot_afford_it() {
    for (priority, sizes) in [(0, [8, 7, 1]), (10, [8, 8, 0])] {
        let mut world = World::new(2, "1");
        world.wait(100_000);
        world.submit("spent", 1, 8, gpus(1)).is_group = true;
        world.submit("other", 7, 8, PodRequirements { priority, ..gpus(1) }).is_group = true;
        world.carry_out();
        charge(&mut world, "spent", 6, ResizeCause::IdleCapacity);
        world.job("other").sizes = Sizes::range(7, 16);
        world.submit("new", 1, 1, gpus(1));
        assert_eq!(world.sizes(), sizes, "at priority {priority}");
    }
}

#[test]
fn a_peer_with_unsaved_work_does_not_shrink_in_place_of_another() {
    let mut world = World::new(2, "1");
    world.wait(100_000);
    world.submit("spent", 1, 8, gpus(1)).is_group = true;
    world.submit("unsaved", 7, 8, gpus(1)).is_group = true;
    world.carry_out();
    charge(&mut world, "spent", 6, ResizeCause::IdleCapacity);
    let unsaved = world.job("unsaved");
    unsaved.sizes = Sizes::range(7, 16);
    unsaved.outlook.unsaved = Some(crate::progress::UnsavedWork::new(None, Duration::from_secs(36_000)));
    world.submit("new", 1, 1, gpus(1));
    world.wait(20);
    assert_eq!(world.sizes()[1..], [8, 1]);
}

#[test]
fn a_job_near_its_end_keeps_its_share() {
    for (steps_left, kept) in [(1000, 8), (1_000_000, 4)] {
        let mut world = World::new(1, "1");
        let job = world.submit("old", 1, 7, gpus(1));
        (job.is_group, job.outlook) = (true, measured(&[(4, 4.0), (7, 7.0)], steps_left));
        world.submit("new", 1, 1, gpus(1));
        world.carry_out();
        charge(&mut world, "old", 0, ResizeCause::IdleCapacity);
        world.job("new").sizes = Sizes::range(1, 7);
        let sizes = world.sizes();
        assert!(sizes[0].abs_diff(kept) <= 1, "{steps_left}: {sizes:?}");
        assert_eq!(world.says("new").0 == Reason::RestartBudget, steps_left == 1000);
    }
}

#[test]
fn a_job_without_a_total_is_expected_to_be_as_long_as_its_like_in_its_own_namespace() {
    let running = |step| {
        let mut progress = Progress { step, trainers: 1, ..Progress::default() };
        [1, 2, 4, 8]
            .into_iter()
            .for_each(|size| record_speed(&mut progress.speeds, None, (size, 1), size.into(), None));
        Outlook::new(Some(&progress), None, None)
    };
    for (namespace, is_held_back) in [("team", true), ("other", false)] {
        let mut world = World::new(1, "1");
        world.settings.policy = Policy::from_str("speed", false).unwrap();
        let earlier = world.submit("earlier", 1, 1, gpus(1));
        (earlier.program, earlier.outlook, earlier.key.namespace) =
            ("long".into(), running(1_000_000), namespace.into());
        world.carry_out();
        world.end("earlier");
        for name in ["long", "unknown"] {
            let job = world.submit(name, 1, 8, gpus(1));
            (job.is_group, job.program, job.outlook) = (true, name.into(), running(10));
        }
        let sizes = world.sizes();
        assert_eq!(sizes[0] < sizes[1], is_held_back, "{namespace}: {sizes:?}");
    }
}
