//! How both policies use measured speeds.

use clap::ValueEnum;

use super::*;
use crate::progress::UnsavedWork;

const LONG: u64 = 1_000_000;
const SCALES: [(u32, f64); 3] = [(2, 2.0), (4, 3.9), (8, 7.5)];
const FLAT: [(u32, f64); 3] = [(2, 2.0), (4, 2.05), (8, 2.0)];

fn world(nodes: usize, policy: &str) -> World {
    let mut world = World::new(nodes, "1");
    world.settings.policy = Policy::from_str(policy, false).unwrap();
    world
}

fn submit(world: &mut World, name: &str, max: u32, outlook: Outlook) {
    let job = world.submit(name, 1, max, gpus(1));
    (job.is_group, job.outlook) = (true, outlook);
}

#[test]
fn a_measured_job_grows_to_twice_its_largest_size_and_no_further_than_it_gains() {
    for policy in ["fair", "speed"] {
        let mut world = world(4, policy);
        submit(&mut world, "scales", 32, measured(&SCALES, LONG));
        submit(&mut world, "flat", 32, measured(&FLAT, LONG));
        assert_eq!(world.sizes(), [16, 2], "{policy:?}");
        assert_eq!([world.says("scales").0, world.says("flat").0], [Reason::Measuring, Reason::NoGain]);
    }
}

#[test]
fn the_spare_room_goes_to_the_job_that_turns_out_to_scale() {
    for policy in ["fair", "speed"] {
        let mut world = world(1, policy);
        ["flat", "scales"].into_iter().for_each(|name| submit(&mut world, name, 8, Outlook::default()));
        assert_eq!(world.sizes(), [4, 4]);
        world.job("flat").outlook = measured(&FLAT[..2], LONG);
        world.job("scales").outlook = measured(&SCALES[..2], LONG);
        let sizes = world.sizes();
        assert!(sizes[0] <= 2 && sizes[0] + sizes[1] == 8, "{policy:?}: {sizes:?}");
    }
}

#[test]
fn independent_trainers_are_not_given_up_for_being_scattered() {
    let mut world = world(0, "speed");
    world.snapshot.nodes.extend([node("n1", 1), node("n2", 3)].map(Arc::new));
    world.submit("sweep", 1, 4, gpus(1));
    assert_eq!(world.sizes(), [4]);
    world.snapshot.nodes.push(Arc::new(node("full", 8)));
    world.add_pod("other", gpus(8), Some("full"));
    world.job("sweep").outlook = measured(&[(2, 1.27), (6, 1.86)], 1000);
    assert_eq!(world.sizes(), [4]);
}

#[test]
fn speed_finds_out_which_of_two_equal_jobs_scales_and_then_settles() {
    for scaler in [0, 1] {
        let mut world = world(0, "speed");
        world.snapshot.nodes.push(Arc::new(node("n1", 4)));
        ["a", "b"].into_iter().for_each(|name| submit(&mut world, name, 3, Outlook::default()));
        let (mut seen, mut history) = ([Vec::new(), Vec::new()], Vec::new());
        for _ in 0..8 {
            for (job, size) in history.push_mut(world.sizes()).iter().enumerate() {
                seen[job].push((*size, if job == scaler { f64::from(*size) } else { 1.0 }));
                world.snapshot.jobs[job].outlook = measured(&seen[job], LONG);
            }
        }
        assert!(history[3..].iter().all(|sizes| sizes[scaler] == 3), "{history:?}");
    }
}

#[test]
fn speed_favours_the_job_with_less_left_without_starving_the_other() {
    let mut world = world(2, "speed");
    submit(&mut world, "long", 16, measured(&SCALES, LONG));
    submit(&mut world, "short", 16, measured(&SCALES, 20_000));
    let sizes = world.sizes();
    assert!(sizes[1] >= 8 && sizes[1] >= sizes[0] && sizes[0] >= 1, "{sizes:?}");
}

#[test]
fn a_resize_that_would_not_repay_its_pause_is_not_made() {
    for policy in ["fair", "speed"] {
        for (left, size) in [(100, 4), (LONG, 8)] {
            let mut world = world(1, policy);
            submit(&mut world, "a", 4, measured(&SCALES, left));
            world.carry_out();
            world.job("a").sizes = Sizes::range(1, 8);
            assert_eq!(world.sizes(), [size], "{policy:?}");
            assert_eq!(world.says("a").0 == Reason::BestUse, size == 4);
        }
    }
}

#[test]
fn under_speed_jobs_without_readings_share_evenly_and_fill_the_cluster() {
    let mut world = world(4, "speed");
    submit(&mut world, "a", 32, Outlook::default());
    assert_eq!(world.sizes(), [32]);
    submit(&mut world, "b", 32, Outlook::default());
    assert_eq!(world.sizes(), [16, 16]);
    world.end("b");
    assert_eq!(world.sizes(), [32]);
}

#[test]
fn a_group_that_restarts_anyway_is_moved_onto_fewer_nodes() {
    for policy in ["fair", "speed"] {
        let mut world = world(3, policy);
        for (node, taken) in [("n1", 6), ("n2", 6), ("n3", 8)] {
            world.add_pod(node, gpus(taken), Some(node));
        }
        submit(&mut world, "a", 8, measured(&SCALES, LONG));
        world.carry_out();
        world.end("n3");
        assert_eq!((nodes_of(&world.target("a")), world.sizes()), (["n3"].into(), vec![8]), "{policy:?}");
    }
}

#[test]
fn priority_comes_before_speed() {
    let mut world = world(1, "speed");
    submit(&mut world, "quick", 8, measured(&SCALES, 20_000));
    world.carry_out();
    world.submit("urgent", 1, 8, PodRequirements { priority: 1, ..gpus(1) }).outlook = measured(&SCALES, LONG);
    assert_eq!(world.sizes(), [1, 7]);
}

#[test]
fn a_job_that_rewinds_is_resized_only_to_make_room() {
    let mut world = world(1, "fair");
    submit(&mut world, "a", 8, Outlook::default());
    world.carry_out();
    world.job("a").is_rewinding = true;
    world.submit("b", 2, 2, gpus(1));
    assert!(world.target("a").is_urgent && world.sizes() == [6, 2]);
    world.end("b");
    assert_eq!((world.sizes(), world.says("a").0), (vec![6], Reason::Rewinding));
}

#[test]
fn a_shrink_is_urgent_only_while_somebody_who_cannot_work_waits_for_it() {
    let mut world = world(1, "fair");
    world.submit("a", 1, 8, gpus(1));
    world.submit("b", 1, 2, gpus(1));
    world.carry_out();
    world.job("b").sizes = Sizes::range(1, 8);
    assert!(!world.issue().targets[&"a".into()].is_urgent);
    let victims = world.snapshot.pods.iter().filter(|pod| pod.deletion.is_some()).map(|pod| pod.uid.clone()).collect();
    world.job("a").victims = victims;
    world.job("b").is_training = false;
    assert!(world.target("a").is_urgent);
}

/// It has done `step` of `total` steps with one trainer, and saved none.
fn unsaved(speed: Option<f64>, step: u64, total: u64) -> Outlook {
    let mut progress =
        Progress { step, total: Some(total), trainers: 1, steps_per_second: speed, ..Progress::default() };
    speed.into_iter().for_each(|speed| record_speed(&mut progress.speeds, None, (1, 1), speed, None));
    let running = Duration::from_secs_f64(step as f64 / speed.unwrap_or(1.0));
    Outlook::new(Some(&progress), None, None).with_unsaved_work(Some(UnsavedWork::new(Some(&progress), running)))
}

#[test]
fn growth_must_repay_the_work_that_was_not_saved() {
    for policy in ["fair", "speed"] {
        for speed in [None, Some(0.01), Some(1.0), Some(10.0)] {
            for (step, total, size) in [(166, 500, 1), (5, 100_000, 2), (12_000, 100_000, 2)] {
                let mut world = world(1, policy);
                submit(&mut world, "a", 1, unsaved(speed, step, total));
                world.carry_out();
                world.job("a").sizes = Sizes::range(1, 2);
                assert_eq!(world.sizes(), [size], "{policy} {speed:?} {step}");
                assert_eq!(world.says("a").0 == Reason::NoCheckpoint, size == 1);
            }
        }
    }
}

#[test]
fn much_unsaved_work_is_given_up_only_for_a_job_that_cannot_run_otherwise() {
    for policy in ["fair", "speed"] {
        let mut world = world(1, policy);
        submit(&mut world, "a", 7, Outlook::default());
        submit(&mut world, "b", 1, Outlook::default());
        world.carry_out();
        let hour = UnsavedWork::new(None, Duration::from_secs(3600));
        world.job("a").outlook = measured(&FLAT, LONG).with_unsaved_work(Some(hour));
        world.job("b").sizes = Sizes::range(1, 7);
        assert_eq!(world.sizes(), [7, 1], "{policy}");
        assert!(policy == "speed" || world.says("b").1.contains("would lose its work"), "{:?}", world.says("b"));
        world.submit("c", 2, 2, gpus(1));
        assert_eq!(world.sizes()[2], 2, "{policy}");
    }
}
