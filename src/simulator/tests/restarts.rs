//! What starts, resizes and failures cost, and how the daemon keeps that low.

use std::collections::BTreeSet;

use super::*;

fn every_policy() -> [PolicyName; 6] {
    [Fixed, Tiresias, Optimus, Paddle, ours("fair"), ours("speed")]
}

#[test]
fn a_realistic_start_waits_for_its_pods_under_every_policy_and_only_steps_are_goodput() {
    for policy in every_policy() {
        let trace = "submit,duration,trainers,application\n60,850,4,bert\n";
        let report = run(trace, &Setup { realistic: true, ..setup(policy, 1) });
        // 30 s for the pods, and 120 s until the first step.
        assert_eq!((report.avg_jct_s, report.goodput), (Some(1000.0), 0.85), "{policy}");
    }
}

#[test]
fn a_forced_shrink_loses_the_steps_since_the_last_checkpoint() {
    for policy in [Optimus, ours("fair")] {
        let end = |checkpoint: u32| {
            let trace = format!("submit,duration,trainers,min,checkpoint\n60,3000,4,2,{checkpoint}\n600,9000,2,2,0\n");
            run(&trace, &setup(policy, 1)).usage.jobs[0].1.last().unwrap().0
        };
        // It has trained for 510 s, of which 110 s are unsaved. At half the size they take 1.826 times as long.
        assert!((end(400) - end(0) - 110.0 * 1.826).abs() < 1.0, "{policy}: {} {}", end(400), end(0));
    }
}

#[test]
fn a_resize_in_place_costs_less_than_a_start() {
    for policy in [Optimus, ours("fair")] {
        let trace = "submit,duration,trainers,min,serial,checkpoint\n60,3000,4,2,0,0\n600,9000,2,2,0,0\n";
        let report = run(trace, &Setup { realistic: true, ..setup(policy, 1) });
        // It trains from 170 to 600, stops for 10 s and restarts for 80 s. The rest takes twice as long.
        assert_eq!(report.usage.jobs[0].1.last().unwrap().0, 690.0 + 2.0 * (3000.0 - 430.0), "{policy}");
    }
}

#[test]
fn growth_waits_for_the_next_checkpoint() {
    let trace = "submit,duration,trainers,max,serial,restart\n60,800,2,2,0,0\n60,9000,2,4,0,50\n";
    let report = run(trace, &Setup { realistic: true, noise: 0.0, ..setup(ours("fair"), 1) });
    // It trains from 140, and the other job ends at 890.
    let history = &report.usage.jobs[1].1;
    assert_eq!(history.iter().find(|(_, gpus)| *gpus == 4.0).unwrap().0, 1340.0, "{history:?}");
}

#[test]
fn the_steps_that_a_forced_shrink_lost_do_not_keep_a_job_from_growing_back() {
    let trace = "submit,duration,trainers,min,max,restart,checkpoint\n0,20000,8,4,16,200,900\n2000,600,8,8,8,60,300\n";
    for policy in ["fair", "speed"] {
        let report = run(trace, &Setup { realistic: true, ..setup(ours(policy), 4) });
        assert!(report.utilization > 0.85, "{policy}: {:?}", report.usage.jobs[0]);
    }
}

#[test]
fn jobs_outlive_failing_nodes_under_every_policy() {
    for policy in every_policy() {
        let (nodes, round) = ("3x128".parse().unwrap(), Duration::from_secs(600));
        let report = run(
            "submit,duration,trainers,gpus\n0,900000,2,128\n",
            &Setup { realistic: true, nodes, round, ..setup(policy, 1) },
        );
        assert!(report.finished == 1 && report.resizes > 0 && report.goodput < 0.999, "{}", table_of(&[report]));
    }
}

#[test]
fn priorities_and_guarantees_apply() {
    let wait = |second: &str, guarantees: &[(&str, u32)]| {
        let trace = format!("submit,duration,trainers,team,priority\n60,5000,4,a,0\n1200,100,4,{second}\n");
        let guarantees = guarantees.iter().map(|(team, gpus)| (team.to_string(), *gpus)).collect();
        run(&trace, &Setup { guarantees, ..setup(ours("fair"), 1) }).avg_wait_s
    };
    assert_eq!([wait("b,0", &[]), wait("b,0", &[("b", 4)]), wait("a,5", &[])], [1950.0, 0.0, 0.0]);
}

#[test]
fn a_stream_of_small_jobs_restarts_a_large_one_a_few_times_and_it_grows_back_afterwards() {
    for (policy, seed) in ["fair", "speed"].into_iter().flat_map(|policy| (0..5).map(move |seed| (policy, seed))) {
        let mut trace = String::from("submit,duration,trainers,min,restart,serial\n0,4000,32,8,30,0\n");
        let (mut random, mut time) = (fastrand::Rng::with_seed(seed), 100);
        while time < 340 {
            let size = random.u32(1..=2);
            trace += &format!("{time},{},{size},{size},0,0\n", random.u32(30..=90));
            time += random.u32(10..=20);
        }
        let until = Some(Duration::from_secs(1200));
        let report = run(&trace, &Setup { round: Duration::from_secs(4), noise: 0.0, until, ..setup(ours(policy), 8) });
        let history = &report.usage.jobs[0].1;
        let restarts: BTreeSet<_> =
            history.iter().map(|(time, _)| *time as u32).filter(|time| (100..340).contains(time)).collect();
        let last_size = history.last().unwrap().1;
        assert!(restarts.len() <= 3 && report.avg_wait_s < 10.0 && last_size == 32.0, "{policy}, {seed}: {history:?}");
    }
}

#[test]
fn one_bad_reading_does_not_cap_a_job_for_good() {
    let trace = "submit,duration,trainers,min,max,serial\n0,40000,4,1,32,0.02\n";
    let jct = |seed| run(trace, &Setup { noise: 0.2, seed, ..setup(ours("fair"), 8) }).avg_jct_s.unwrap();
    let mut times: Vec<f64> = (1..=40).map(jct).collect();
    times.sort_by(f64::total_cmp);
    assert!(times[39] < 1.15 * times[20], "{times:?}");
}

#[test]
fn a_paused_job_is_not_failed_and_finishes_after_the_short_ones() {
    let short: String = (0..6).map(|_| "1800,600,4,4,short\n").collect();
    let trace = format!("submit,duration,trainers,min,application\n60,600,4,4,short\n120,40000,4,4,long\n{short}");
    let [with, without] =
        [true, false].map(|pause_long_jobs| run(&trace, &Setup { pause_long_jobs, ..setup(ours("fair"), 1) }));
    assert!(
        with.finished == 8 && with.avg_jct_s.unwrap() < 0.5 * without.avg_jct_s.unwrap(),
        "{}",
        table_of(&[with, without])
    );
}
