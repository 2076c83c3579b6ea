//! Scripts that were not written for Bellows, under each usual start command. `scripts/launchers` runs them all.

use crate::harness::*;

/// The job goes from 2 trainers to 3 and back, as one group that resumes each time and never loses its first two pods.
fn is_resized_in_place(command: &[&str], packages: Option<&str>, files: &[(&str, &str)]) {
    let training = Training::supervised(&["--restart-limit=0", UNMEASURED]);
    let stage = &training.stage;
    files.iter().for_each(|(name, content)| training.write(name, content));
    let flags = ["--checkpoint-dir=/shared", "--steps=5000", "--step-seconds=0.1"];
    let job = training.job("a", "Torch", 2, 2, &[command, &flags].concat());
    let first = stage.start(packages.into_iter().fold(job, |job, group| training.with_packages(job, group)), 2);
    for (start, size) in [(1, 2), (2, 3), (3, 2)] {
        training.resize("a", size);
        training.trains(start, size);
    }
    training.write("finish", "");
    let status = stage.reaches("a", "Succeeded");
    assert_eq!(json!([history(&status), status["restarts"], status["interruptions"]]), json!([[3, 2], 0, 0]));
    assert_eq!(
        (stage.pod_uids("a"), &status["supervisor"]),
        (first.iter().map(uid).collect(), &json!({"groupFormed": true}))
    );

    // Lone copies would each write a first line. Every script saves at each tenth step.
    let (mut reached, mut starts) = (0, Vec::new());
    for line in training.lines("train.log") {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["start", "step", step, "trainers", size] => {
                assert!((reached - 20..=reached).contains(&step.parse().unwrap()), "{line}, after step {reached}");
                starts.push(size.to_owned());
            }
            ["step", step, ..] => reached = step.parse::<i64>().unwrap(),
            _ => panic!("{line}"),
        }
    }
    assert_eq!(starts, ["2", "3", "2"]);
    let log = training.log("a-trainer-1");
    assert_eq!(log.matches("as node 1 of ").count(), 3, "{log}");
    println!("{}", log.lines().filter(|line| line.starts_with("[bellows]")).collect::<Vec<_>>().join("\n"));
}

#[test]
#[ignore = "needs root"]
fn a_standalone_torchrun_in_a_shell_script_that_sets_its_own_python_path() {
    let script = "export PYTHONPATH=.\ntorchrun --standalone --nnodes 1 /examples/launchers/train_ddp.py \"$@\" | tee /tmp/log\n";
    is_resized_in_place(&["sh", "/shared/run.sh"], None, &[("run.sh", script)]);
}

#[test]
#[ignore = "needs root"]
fn accelerate_launch() {
    is_resized_in_place(
        &["accelerate", "launch", "/examples/launchers/train_accelerate.py"],
        Some("transformers"),
        &[],
    );
}

/// `scripts/test` leaves these out.
mod matrix {
    use super::is_resized_in_place;

    macro_rules! start_commands {
        ($($name:ident: $command:expr, $packages:expr;)*) => {$(
            #[test]
            #[ignore = "needs root"]
            fn $name() {
                is_resized_in_place(&$command, $packages, &[]);
            }
        )*};
    }

    start_commands! {
        torchrun: ["torchrun", "/examples/launchers/train_ddp.py"], None;
        torchrun_with_a_literal_size: ["torchrun", "--nnodes=4", "--node_rank=0", "/examples/launchers/train_ddp.py"], None;
        plain_python: ["python", "/examples/launchers/train_ddp.py"], None;
        plain_python_in_a_shell: ["sh", "-c", "cd /examples/launchers && python train_ddp.py \"$@\"; exit", "sh"], None;
        hugging_face_trainer: ["python", "/examples/launchers/train_trainer.py"], Some("transformers");
        accelerate_in_a_shell: ["sh", "-c", "cd /examples/launchers && accelerate launch train_accelerate.py \"$@\"; exit", "sh"], Some("transformers");
        lightning: ["python", "/examples/launchers/train_lightning.py"], Some("launchers");
        lightning_under_torchrun: ["torchrun", "/examples/launchers/train_lightning.py"], Some("launchers");
        deepspeed: ["deepspeed", "/examples/launchers/train_deepspeed.py"], Some("launchers");
        deepspeed_in_a_shell: ["sh", "-c", "cd /examples/launchers && deepspeed train_deepspeed.py \"$@\"; exit", "sh"], Some("launchers");
        jax: ["python", "/examples/launchers/train_jax.py"], Some("launchers");
    }
}
