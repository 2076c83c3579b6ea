//! Real containers and an unmodified `torchrun`, on one real node with 4 made-up GPUs.

use crate::harness::*;

#[test]
#[ignore = "needs root"]
fn torchrun_training_learns_through_resizes_and_the_loss_of_its_host() {
    let training = Training::new(&["--restart-limit", "0", UNMEASURED]);
    let stage = &training.stage;
    let command =
        ["torchrun", "/examples/train.py", "--checkpoint-dir=/shared", "--steps=99999", "--step-seconds=0.05"];
    training.occupy("first", 2);
    stage.submit(training.job("a", "Torch", 2, 4, &command));
    training.trains(1, 2);
    stage.cluster.delete(&stage.job_path("first"));
    training.trains(2, 4);
    training.occupy("second", 2);
    training.trains(3, 2);
    stage.cluster.delete(&stage.pod_path(&stage.pods("a")[0]));
    training.trains(4, 2);
    stage.cluster.delete(&stage.job_path("second"));
    training.trains(5, 4);
    training.write("finish", "");
    let status = stage.reaches("a", "Succeeded");
    assert_eq!((history(&status), &status["restarts"]), (vec![4, 2, 4], &json!(0)));

    training.assert_it_learnt_and_lost_no_step();
}

#[test]
#[ignore = "needs root"]
fn survivors_that_block_for_ever_are_restarted_for_free() {
    let training = Training::new(&["--restart-limit", "0"]);
    let script = "import os, signal, time\n\
                  signal.signal(signal.SIGTERM, signal.SIG_IGN)\n\
                  print(os.environ['RANK'], file=open('/shared/starts', 'a'), flush=True)\n\
                  while not os.path.exists('/shared/finish'): time.sleep(0.1)\n";
    training.write("block.py", script);
    let (stage, starts) = (&training.stage, |count| {
        eventually("the workers", || (training.lines("starts").len() == count).then_some(()))
    });
    stage.submit(
        training
            .job("a", "Torch", 2, 2, &["torchrun", "/shared/block.py"])
            .with_pod("terminationGracePeriodSeconds", 3),
    );
    starts(2);
    stage.cluster.delete(&stage.pod_path(&stage.pods("a")[1]));
    starts(4);
    training.write("finish", "");
    assert_eq!(stage.reaches("a", "Succeeded")["restarts"], 0);
}

#[test]
#[ignore = "needs root"]
fn a_script_that_always_crashes_runs_once_more_than_the_limit_and_its_log_stays_readable() {
    let training = Training::new(&["--restart-limit", "2", "--autoclean"]);
    let script = "import os, torch.distributed as dist\n\
                  dist.init_process_group('gloo')\n\
                  if os.environ['BELLOWS_INDEX'] == '1':\n    \
                      print('run', file=open('/shared/runs', 'a'), flush=True)\n    \
                      raise ValueError('bad batch')\n\
                  dist.barrier()\n";
    training.write("crash.py", script);
    let stage = &training.stage;
    stage.submit(training.job("a", "Torch", 2, 2, &["torchrun", "/shared/crash.py"]));
    let status = stage.reaches("a", "Failed");
    let failure = &status["lastFailure"];
    assert_eq!(
        json!([training.lines("runs").len(), status["restarts"], failure["index"], failure["exitCode"]]),
        json!([3, 2, 1, 1])
    );
    assert_mentions(&failure["logTail"], "ValueError: bad batch");
    eventually("the peer to go", || (stage.pods("a").len() == 1).then_some(()));
    assert!(stage.cluster.kubectl(&["logs", "a-trainer-1"]).unwrap().contains("bad batch"));
}

#[test]
#[ignore = "needs root"]
fn a_gang_trains_under_plain_python_with_its_shared_memory() {
    let training = Training::new(&["--restart-limit", "0"]);
    let script = "dd if=/dev/zero of=/dev/shm/batch bs=1M count=100 && ! dd if=/dev/zero of=/dev/shm/more bs=1M count=100 \
                  && rm /dev/shm/* && exec python /examples/train.py --checkpoint-dir=/shared --steps=20";
    training
        .stage
        .submit(training.job("a", "Gang", 2, 2, &["sh", "-c", script]).with("spec/trainers/sharedMemory", "128Mi"));
    training.stage.reaches("a", "Succeeded");
    let log = training.lines("train.log");
    assert_eq!([&log[0], &log[log.len() - 1]], ["start step 0 trainers 2", "done step 20"]);
    stays(2, || training.stage.pods("a").len());
}

#[test]
#[ignore = "needs root"]
fn an_exit_of_zero_on_sigterm_is_no_success_even_if_the_daemon_missed_the_deletion() {
    let mut training = Training::new(&["--restart-limit", "0"]);
    let script = "trap 'exit 0' TERM; echo up >> /shared/starts; while true; do sleep 0.1; done";
    let pod = training.stage.start(training.job("a", "Independent", 1, 1, &["sh", "-c", script]), 1).remove(0);
    eventually("the trap to be set", || training.lines("starts").pop());
    let stage = &mut training.stage;
    stage.daemon = None;
    stage.cluster.delete(&stage.pod_path(&pod));
    eventually("the kubelet to finish", || {
        stage.pods("a").pop().filter(|pod| pod["metadata"]["deletionGracePeriodSeconds"] == 0)
    });
    stage.start_daemon();
    stage.runs_without("a", 1, &pod);
}

#[test]
#[ignore = "needs root"]
fn the_kubelets_reasons_for_not_starting_a_pod_reach_the_status() {
    let training = Training::new(&[]);
    let (stage, idle) = (&training.stage, |name| training.job(name, "Independent", 1, 1, &["sleep", "999"]));
    let from_secret = json!([{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "token", "key": "value"}}}]);
    stage.submit(idle("variable").with_pod("containers/0/env", from_secret));
    stage.submit(idle("volume").with_pod("volumes", json!([{"name": "shared", "secret": {"secretName": "token"}}])));
    stage.submit(
        idle("image")
            .with_pod("containers/0/image", "bellows.local/none:1")
            .with_pod("containers/0/imagePullPolicy", "Never"),
    );
    assert_mentions(&stage.says("image", "ImagePullFailed")["message"], "bellows.local/none:1");
    for name in ["variable", "volume"] {
        assert_mentions(&stage.says(name, "SetupFailed")["message"], "secret \"token\" not found");
    }
    stage.cluster.post(&stage.path("secrets"), &json!({"metadata": {"name": "token"}, "stringData": {"value": "x"}}));
    stage.runs("variable", 1);
    stage.runs("volume", 1);
}

#[test]
#[ignore = "needs root"]
fn paddle_training_learns_through_resizes_with_an_etcd_of_its_own() {
    let training = Training::new(&["--restart-limit", "0", UNMEASURED, "--etcd-image", "bellows.local/pytorch:dev"]);
    let stage = &training.stage;
    let launch = "python -m paddle.distributed.launch /examples/train_paddle.py --checkpoint-dir=/shared --steps=99999 --step-seconds=0.05";
    let job = training.job("dense", "Paddle", 2, 3, &launch.split(' ').collect::<Vec<_>>());
    let job = training.with_packages(job, "paddle");
    training.occupy("first", 2);
    stage.submit(job);
    training.trains(1, 2);
    stage.cluster.delete(&stage.job_path("first"));
    training.trains(2, 3);
    training.occupy("second", 2);
    training.trains(3, 2);
    training.write("finish", "");
    let status = stage.reaches("dense", "Succeeded");
    assert_eq!((history(&status), &status["restarts"], &status["interruptions"]), (vec![3, 2], &json!(0), &json!(0)));
    training.assert_it_learnt_and_lost_no_step();
}

#[test]
#[ignore = "needs root"]
fn a_converted_pytorchjob_trains_to_the_end_whether_or_not_its_master_is_like_its_workers() {
    let training = Training::new(&["--restart-limit", "0"]);
    let example: Value = serde_saphyr::from_str(include_str!("../../examples/pytorchjob.yaml")).unwrap();
    for (name, launcher, master_args) in
        [("alike", "python", Value::Null), ("unlike", "torchrun", json!(["--checkpoint-every=50"]))]
    {
        let command = [launcher, "/examples/train.py", &format!("--checkpoint-dir=/shared/{name}"), "--steps=100"];
        let template = &training.job(name, "Gang", 1, 1, &command)["spec"]["trainers"]["template"];
        let job = (example.clone().with("metadata/name", name).with("spec/runPolicy/backoffLimit", 0))
            .with("spec/pytorchReplicaSpecs/Worker/template", template.clone())
            .with(
                "spec/pytorchReplicaSpecs/Master/template",
                template.clone().with("spec/containers/0/args", master_args),
            );
        training.stage.apply(convert(&job.to_string(), &[]));
        training.stage.reaches(name, "Succeeded");
        let log = training.lines(&format!("{name}/train.log"));
        assert_eq!([&log[0], &log[log.len() - 1]], ["start step 0 trainers 3", "done step 100"]);
    }
}

#[test]
#[ignore = "needs root"]
fn the_spare_room_goes_to_the_job_whose_log_shows_that_it_scales_and_a_new_daemon_remembers() {
    let mut training = Training::new(&["--policy", "speed", "--progress-interval", "2s", "--restart-limit", "0"]);
    let script = "import os, sys, time\n\
                  speed = 10 * (int(os.environ['WORLD_SIZE']) if sys.argv[1] == 'scales' else 1)\n\
                  start = time.time()\n\
                  while True:\n    \
                      time.sleep(0.5)\n    \
                      done = (start - float(sys.argv[2])) * 10 + (time.time() - start) * speed\n    \
                      print(f'step {int(done)}/10000000', flush=True)\n";
    training.write("count.py", script);
    let epoch = (chrono::Utc::now().timestamp() - 100).to_string();
    for name in ["flat", "scales"] {
        let job = training.job(name, "Gang", 1, 3, &["python", "/shared/count.py", name, &epoch]);
        training.stage.submit(job.with_pod("terminationGracePeriodSeconds", 1));
    }
    let stage = &mut training.stage;
    let sizes_measured = |status: &Value| status["progress"]["speeds"].as_array().map_or(0, Vec::len);
    stage.wait_for("scales", "a speed at 3 trainers", |status| {
        status["progress"]["trainers"] == 3 && status["progress"]["stepsPerSecond"].as_f64() > Some(25.0)
    });
    let flat = stage.wait_for("flat", "a speed with 1 trainer", |status| {
        status["progress"]["trainers"] == 1 && status["progress"]["secondsLeft"].is_number()
    });
    let pods = |stage: &Stage| ["flat", "scales"].map(|name| stage.pod_uids(name));
    stage.runs("flat", 1);
    stage.runs("scales", 3);
    let before = pods(stage);
    stage.start_daemon();
    stays(before, || pods(stage));
    assert!(sizes_measured(&stage.status("flat")) >= sizes_measured(&flat).max(2), "{flat}");
}

#[test]
#[ignore = "needs root"]
fn the_last_ranks_steps_and_rank_0s_checkpoint_are_shown_up_to_the_last_step_of_a_job_that_is_cleaned() {
    let training = Training::new(&["--progress-interval", "3s", "--restart-limit", "0"]);
    let script = "import os, time\n\
                  is_last = os.environ['RANK'] == '1'\n\
                  for step in range(1, 101):\n    \
                      time.sleep(0.2)\n    \
                      if is_last: print(f'iteration {step}/100', flush=True)\n    \
                      elif step == 50: print('saved checkpoint from iteration 50', flush=True)\n";
    training.write("pipeline.py", script);
    let job = training.job("pipeline", "Gang", 2, 2, &["python", "/shared/pipeline.py"]);
    training.stage.submit(job.with("spec/autoclean", true));
    let status = training.stage.reaches("pipeline", "Succeeded");
    assert_eq!(json!([status["progress"]["step"], status["savesWork"]]), json!([100, true]), "{status}");
}

#[test]
#[ignore = "needs root"]
fn hugging_face_trainer_is_resized_shows_its_progress_and_ends_where_a_fixed_size_does() {
    let training = Training::new(&["--progress-interval", "2s", "--restart-limit", "0"]);
    let stage = &training.stage;
    let job = |name: &str, step_seconds: &str| {
        let folder = format!("--checkpoint-dir=/shared/{name}");
        let job = training.job(name, "Torch", 1, 1, &["torchrun", "/examples/train_hf.py", &folder, step_seconds]);
        training
            .with_packages(job, "transformers")
            .with("spec/trainers/globalBatch", json!({"total": 32, "perProcess": 8}))
    };
    let trains_with = |trainers: u32| {
        let is_step = |line: &&String| line.starts_with("step ") && line.ends_with(&format!("trainers {trainers}"));
        eventually("15 steps", || {
            (training.lines("elastic/train.log").iter().filter(is_step).count() >= 15).then_some(())
        });
    };

    // Sizes that are asked for, since on two cores no measurement would lead to them.
    stage.submit(job("elastic", "--step-seconds=0.5"));

    let status = stage.wait_for("elastic", "a speed", |status| status["progress"]["secondsLeft"].is_number());
    assert_eq!(status["progress"]["total"], 150);
    for trainers in [4, 2] {
        stage.edit("elastic", json!({"trainers": {"min": trainers, "max": trainers}}));
        trains_with(trainers);
    }
    stage.submit(job("fixed", "--step-seconds=0"));
    stage.reaches("fixed", "Succeeded");
    let status = stage.reaches("elastic", "Succeeded");
    assert_eq!(json!([history(&status), status["restarts"], status["progress"]["percent"]]), json!([[4, 2], 0, 100]));

    let positions = |name: &str| -> Vec<String> {
        let log = training.lines(&format!("{name}/train.log"));
        log.iter()
            .filter(|line| !line.starts_with("start "))
            .map(|line| line.split(" trainers").next().unwrap().into())
            .collect()
    };
    assert_eq!(positions("elastic"), positions("fixed"));
    assert_eq!(positions("elastic").last().unwrap(), "done step 150 epoch 3.00");
    println!("{}\n{}", status["resizes"], status["progress"]);
}
