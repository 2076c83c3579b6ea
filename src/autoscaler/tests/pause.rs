//! `--pause-long-jobs`.

use super::*;

const HOUR: u64 = 3600;

fn submit(world: &mut World, name: &str, size: u32, steps_left: u64) {
    let job = world.submit(name, size, size, gpus(1));
    (job.is_group, job.can_be_paused, job.outlook) = (true, true, measured(&[(size, size.into())], steps_left));
}

/// A long job has all 8 GPUs, and three short ones of 4 wait.
fn overloaded() -> World {
    let mut world = World::new(1, "1");
    (world.settings.pauses_long_jobs, world.settings.min_runtime) = (true, Duration::from_secs(600));
    submit(&mut world, "long", 8, 10_000_000);
    world.carry_out();
    ["a", "b", "c"].into_iter().for_each(|name| submit(&mut world, name, 4, 1000));
    world.wait(600);
    world
}

fn pause(world: &mut World) {
    assert_eq!(world.target("long").change.unwrap().cause, ResizeCause::Paused);
    assert_eq!(world.sizes()[0], 0);
    world.job("long").paused = Some(world.snapshot.now);
}

#[test]
fn a_long_job_waits_while_short_ones_pass_and_resumes_when_they_have() {
    let mut world = overloaded();
    pause(&mut world);
    assert_eq!((world.sizes(), world.says("long").0), (vec![0, 4, 4, 0], Reason::Paused));
    world.end("a");
    assert_eq!(world.sizes(), [0, 4, 4]);
    ["b", "c"].into_iter().for_each(|name| world.end(name));
    assert_eq!(world.sizes(), [8]);
}

#[test]
fn a_job_is_paused_only_if_asked_for_known_to_resume_and_among_its_peers() {
    let changes: [fn(&mut World); 6] = [
        |world| ["a", "b", "c"].into_iter().for_each(|name| world.job(name).outlook = Outlook::default()),
        |world| world.settings.pauses_long_jobs = false,
        |world| world.job("long").can_be_paused = false,
        |world| world.job("long").trainer = PodRequirements { priority: 1, ..gpus(1) }.into(),
        |world| world.job("long").outlook = measured(&[(8, 8.0)], 10_000),
        |world| world.settings.min_runtime = Duration::from_secs(HOUR),
    ];
    for (at, change) in changes.into_iter().enumerate() {
        let mut world = overloaded();
        change(&mut world);
        assert_eq!(world.sizes(), [8, 0, 0, 0], "change {at}");
    }
}

#[test]
fn no_job_is_paused_for_ones_that_cannot_use_its_capacity() {
    let mut world = overloaded();
    ["a", "b", "c"].into_iter().for_each(|name| world.job(name).sizes = Sizes::range(9, 9));
    assert_eq!(world.target("long").change, None);
}

#[test]
fn a_paused_job_gets_its_turn_in_an_endless_stream_of_short_ones() {
    let mut world = overloaded();
    pause(&mut world);
    let mut running = Vec::new();
    for number in 0..24 {
        world.wait(600);
        let first = world.snapshot.jobs[1..].iter().find(|job| job.started).map(|job| job.key.name.clone());
        first.into_iter().for_each(|name| world.end(&name));
        submit(&mut world, &format!("short-{number}"), 4, 1000);
        let is_running = world.sizes()[0] == 8;
        if running.last() == Some(&true) && !is_running {
            world.job("long").paused = Some(world.snapshot.now);
        }
        running.push(is_running);
    }
    let first = running.iter().position(|is_running| *is_running).unwrap();
    assert!((11..=16).contains(&first) && running[first..first + 3] == [true; 3], "{running:?}");
}
