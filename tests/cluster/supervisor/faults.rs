//! Kills the daemon, a supervisor or a whole pod at a random point of each resize, on a real kubelet.
//!
//! `BELLOWS_SUPERVISOR_SEEDS` is a range such as `1..40`, and each seed is one resize with one fault.

use std::time::Duration;

use crate::harness::*;

/// Every trainer notes its attempt ten times a second, and goes on for a moment after SIGTERM, as if to save.
const SCRIPT: &str = r#"beat() { echo ${PET_RDZV_ID##*-} $BELLOWS_TRAINERS $BELLOWS_INDEX >> /shared/beats; sleep 0.1; }
trap 'beat; beat; beat; exit 0' TERM
until [ -e /shared/finish ]; do beat; done"#;

#[test]
#[ignore = "needs root"]
fn no_fault_during_a_resize_costs_a_restart_or_runs_two_attempts_at_once() {
    let seeds = std::env::var("BELLOWS_SUPERVISOR_SEEDS").unwrap_or("1..4".into());
    let (first, last) = seeds.split_once("..").expect("BELLOWS_SUPERVISOR_SEEDS is a range such as 1..40");
    let seeds: Vec<u64> = (first.parse().unwrap()..=last.parse().unwrap()).collect();
    let mut training = Training::supervised(&["--restart-limit=0"]);
    // More interruptions in a row than this would no longer be free.
    for (number, seeds) in seeds.chunks(8).enumerate() {
        let job = &format!("job{number}");
        let manifest =
            training.job(job, "Torch", 2, 2, &["sh", "-c", SCRIPT]).with_pod("terminationGracePeriodSeconds", 3);
        training.stage.start(manifest, 2);
        for (seed, size) in seeds.iter().zip([3, 2].repeat(4)) {
            training.resize(job, size);
            strike(&mut training, job, *seed);
            trains_at(&training, job, size);
        }

        training.stage.daemon = None;
        let before = training.lines("beats").len();
        eventually("training without a daemon", || (training.lines("beats").len() > before + 20).then_some(()));
        training.write("finish", "");
        let has_ended = |pod: &Value| pod["status"]["phase"] == "Succeeded";
        eventually("the trainers to finish", || training.stage.pods(job).iter().all(has_ended).then_some(()));
        training.stage.start_daemon();
        assert_eq!(training.stage.reaches(job, "Succeeded")["restarts"], 0);

        let attempt = |line: &String| line.split(' ').next().unwrap().parse::<u32>().unwrap();
        assert!(training.lines("beats").iter().map(attempt).is_sorted(), "two attempts ran at once in {seeds:?}");
        ["beats", "finish"].iter().for_each(|file| std::fs::remove_file(training.folder.join(file)).unwrap());
    }
}

fn strike(training: &mut Training, job: &str, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (delay, pod) = (Duration::from_millis(random.u64(..5000)), format!("{job}-trainer-{}", random.u32(..3)));
    let fault = ["daemon", "KILL", "pod", "STOP"][seed as usize % 4];
    println!("seed {seed}: {fault} {pod} after {delay:?}");
    std::thread::sleep(delay);
    let stage = &mut training.stage;
    // The pod may not be there at this point.
    let _ = match fault {
        "daemon" => return stage.start_daemon(),
        "pod" => stage.cluster.kubectl(&["delete", "pod", &pod, "--grace-period=1", "--wait=false"]),
        signal => {
            let kill = format!("kill -{signal} `ps -o pid,args | awk '$2 ~ /bellows-supervisor$/ {{print $1}}'`");
            stage.cluster.kubectl(&["exec", &pod, "-c", "main", "--", "sh", "-c", &kill])
        }
    };
}

fn trains_at(training: &Training, job: &str, size: usize) {
    eventually(&format!("{size} trainers to train as one attempt"), || {
        let status = training.stage.status(job);
        assert_eq!((status["phase"] == "Failed", &status["restarts"]), (false, &json!(0)), "{status}");
        let beats = training.lines("beats");
        let has_beaten =
            |index| beats.iter().filter(|beat| **beat == format!("{} {size} {index}", status["attempt"])).count() > 30;
        (status["phase"] == "Running" && (0..size).all(has_beaten)).then_some(())
    });
}
