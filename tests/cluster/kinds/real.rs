//! Each kind's example on a real kubelet, and Kubeflow's own SDK.

use std::process::{Command, Stdio};

use super::*;
use crate::chart::{ROOT, output, tool};

impl Training {
    /// The manifest's objects with the node's image, and with a folder of this name in place of their claim.
    fn localised(&self, manifest: &str, folder: &str, packages: Option<&str>) -> Value {
        let given = packages.map(|group| {
            self.with_packages(job("a", "Gang", 1, 1), group)["spec"]["trainers"]["template"]["spec"].take()
        });
        let mut all = json!(objects(manifest));
        edit_pods(&mut all, &|pod| {
            let path = self.folder.join(folder);
            pod["containers"][0]["image"] = self.stage.cluster.info["image"].clone();
            pod["volumes"] = json!([{"name": "checkpoints", "hostPath": {"path": path, "type": "DirectoryOrCreate"}}]);
            if let Some(given) = &given {
                pod["containers"][0]["env"] = given["containers"][0]["env"].clone();
                for list in ["/volumes", "/containers/0/volumeMounts"] {
                    pod.pointer_mut(list)
                        .unwrap()
                        .as_array_mut()
                        .unwrap()
                        .push(given.pointer(list).unwrap()[1].clone());
                }
            }
        });
        all
    }

    /// Converts the objects, and waits until their job has trained as one group of `size`.
    fn trains_as_one_group(&self, objects: &Value, job: &str, size: u32, is_supervised: bool) {
        for object in super::objects(&convert(&objects.to_string(), &[])) {
            let is_changed = object["kind"] == "ElasticJob" && !is_supervised;
            self.stage.apply(if is_changed { object.with("spec/supervisor", false) } else { object });
        }
        let status = self.stage.wait_for(job, "its end", |status| status["completionTime"].is_string());
        assert_eq!(json!([status["phase"], status["restarts"]]), json!(["Succeeded", 0]), "{status}");
        let starts: Vec<_> =
            self.lines(&format!("{job}/train.log")).into_iter().filter(|line| line.starts_with("start")).collect();
        assert_eq!(starts, [format!("start step 0 trainers {size}")]);
    }
}

/// A supervisor would override the addresses, and so hide a name that does not resolve.
#[test]
#[ignore = "needs root"]
fn jobs_meet_through_their_old_controllers_names_and_variables_alone() {
    let training = Training::new(&[]);
    for (file, job, packages) in [
        ("jobset", "set", None),
        ("indexed-job", "indexed", None),
        ("volcano", "volcano", None),
        ("paddlejob", "paddle", Some("paddle")),
    ] {
        training.trains_as_one_group(&training.localised(&example(file), job, packages), job, 2, false);
    }
}

#[test]
#[ignore = "needs root"]
fn an_mpijob_and_a_volcano_job_that_were_written_for_ssh_run_their_ranks_without_it() {
    let training = Training::with_mpi(&[]);
    let (mpi_job, argument) =
        (objects(&example("mpijob")).remove(0), "spec/mpiReplicaSpecs/Launcher/template/spec/containers/0/args/0");
    // Ranks that come and go between two looks of the supervisor get no verdict.
    let wait = "import os, time\nwhile not os.path.exists('/shared/finish'): time.sleep(0.2)";
    let program = format!("{}\n{wait}", text(mpi_job.pointer(&format!("/{argument}")).unwrap()));
    let task = |name: &str, replicas: u32, script: &str| {
        let container = json!({"name": name, "command": ["sh", "-c", format!("mkdir -p /var/run/sshd && {script}")]});
        json!({"name": name, "replicas": replicas, "template": {"spec": {"containers": [container]}}})
    };
    let launch = format!(
        "/usr/sbin/sshd && mpiexec --host $(tr '\\n' , </etc/volcano/worker.host) -np 2 python -c \"{program}\""
    );
    let tasks = [task("launcher", 1, &launch), task("worker", 2, "/usr/sbin/sshd -D")];
    let volcano = objects(&example("volcano"))
        .remove(0)
        .with("spec/plugins", json!({"ssh": [], "svc": []}))
        .with("spec/tasks", tasks);
    for (mut job, mpi) in [(mpi_job.with(argument, program), "openmpi-5"), (volcano, "openmpi-4")] {
        edit_pods(&mut job, &|pod| {
            pod["containers"][0]["image"] = training.mpi_image(mpi).into();
            pod["containers"][0]["volumeMounts"] = json!([{"name": "shared", "mountPath": "/shared"}]);
            pod["volumes"] = json!([{"name": "shared", "hostPath": {"path": training.folder}}]);
        });
        training.stage.apply(convert(&job.to_string(), &[]));
        training
            .stage
            .wait_for(name(&job), "a rank in each slot", |status| status["supervisor"]["groupFormed"] == true);
    }
    training.write("finish", "");
    for (job, launcher) in [("mpi", "mpi-launcher"), ("volcano", "volcano-launcher-0")] {
        let status = training.stage.wait_for(job, "its end", |status| status["completionTime"].is_string());
        assert_eq!(
            json!([status["phase"], status["restarts"], status["supervisor"]]),
            json!(["Succeeded", 0, {"groupFormed": true}])
        );
        let log = training.stage.cluster.kubectl(&["logs", launcher, "-c", "launcher"]).unwrap();
        assert_eq!(log.matches("ranks: 2").count(), 2, "{log}");
    }
}

fn pytorch_job(name: &str, script: &str) -> String {
    let script = format!("{script} --checkpoint-dir=/checkpoints --steps=20");
    let index = json!({"fieldRef": {"fieldPath": "metadata.labels['training.kubeflow.org/replica-index']"}});
    let container = json!({"name": "pytorch", "command": ["sh", "-c", script], "env": [{"name": "INDEX", "valueFrom": index}],
        "volumeMounts": [{"name": "checkpoints", "mountPath": "/checkpoints"}]});
    let workers = json!({"Worker": {"replicas": 2, "template": {"spec": {"containers": [container]}}}});
    json!({"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": name}, "spec": {"pytorchReplicaSpecs": workers}}).to_string()
}

#[test]
#[ignore = "needs root"]
fn pytorchjobs_that_name_a_worker_or_fix_their_size_train() {
    let (training, script) = (Training::supervised(&[]), "/examples/launchers/train_ddp.py");
    let named = format!("torchrun --nnodes=2 --node_rank=$INDEX --master_addr=named-worker-0 {script}");
    training.trains_as_one_group(&training.localised(&pytorch_job("named", &named), "named", None), "named", 2, false);

    let grown = training.localised(&pytorch_job("grown", &format!("torchrun --nnodes=2 {script}")), "grown", None);
    training.trains_as_one_group(
        &grown.with("0/spec/elasticPolicy", json!({"minReplicas": 3, "maxReplicas": 3})),
        "grown",
        3,
        false,
    );

    let accelerate =
        pytorch_job("accelerate", "accelerate launch --num_machines 2 /examples/launchers/train_accelerate.py");
    training.trains_as_one_group(
        &training.localised(&accelerate, "accelerate", Some("transformers")),
        "accelerate",
        2,
        true,
    );
}

#[test]
#[ignore = "needs root"]
fn kubeflows_sdk_trains_a_function_on_two_nodes_and_watches_an_annotated_job_through_its_resizes() {
    let (sdk, mut training) = (tool("kubeflow"), Training::supervised(&[UNMEASURED]));
    training.stage.serve_train_jobs();
    let (stage, runtime) =
        (&training.stage, "/apis/trainer.kubeflow.org/v1alpha1/clustertrainingruntimes/torch-distributed");
    let mut shipped = stage.cluster.get(runtime).unwrap();
    let bash = ["bin", "usr/bin"].map(|folder| sdk.join(format!("../bash/bash-static/{folder}/bash-static")));
    edit_pods(&mut shipped, &|pod| {
        pod["containers"][0]["image"] = stage.cluster.info["image"].clone();
        pod["containers"][0]["volumeMounts"] = json!([{"name": "bash", "mountPath": "/usr/local/bin/bash"}]);
        pod["volumes"] =
            json!([{"name": "bash", "hostPath": {"path": bash.iter().find_map(|path| path.canonicalize().ok())}}]);
    });
    stage.cluster.patch(runtime, shipped);
    // The SDK cannot act as another user, so it gets a service account that has the edit role.
    stage
        .cluster
        .kubectl(&["create", "rolebinding", "sdk", "--clusterrole=edit", "--serviceaccount=default:default"])
        .unwrap();
    let account = "system:serviceaccount:default:default";
    eventually("the role", || {
        stage.cluster.allows(account, "default", "create", "trainjobs.trainer.kubeflow.org").then_some(())
    });
    let kubeconfig = stage.cluster.write_kubeconfig("sdk.kubeconfig", account);
    let (settings, token) = (
        objects(&std::fs::read_to_string(&kubeconfig).unwrap()).remove(0),
        stage.cluster.kubectl(&["create", "token", "default"]).unwrap(),
    );
    std::fs::write(&kubeconfig, settings.with("users/0/user", json!({"token": token.trim()})).to_string()).unwrap();
    let python = |arguments: &[&str]| {
        let mut command = Command::new(sdk.join("bin/python"));
        command.env_clear().env("KUBECONFIG", &kubeconfig).arg(format!("{ROOT}/tests/kubeflow_sdk.py")).args(arguments);
        command
    };

    let printed = output(&mut python(&["train"])).unwrap();
    let expected =
        ["runtimes: ['torch-distributed']", "listed: [True]", "status: Running", "status: Complete", "left: []"];
    assert_shows(&printed, &[&expected[..], &["rank 0 of 2 learnt 1.00", "rank 1 of 2 learnt 1.00"]].concat());
    eventually("its pods to go", || stage.cluster.list(&stage.path("pods")).is_empty().then_some(()));

    let mut job = training.localised(&example("trainjob"), "", None)[0].take().with("spec/trainer/image", Value::Null);
    job = job.with("spec/trainer/command/3", "--steps=5000").with("spec/trainer/args", json!(["--step-seconds=0.1"]));
    training.occupy("first", 2);
    stage.apply(job.with("spec/trainer/resourcesPerNode/limits", json!({"nvidia.com/gpu": 1})));
    let watcher = python(&["watch", "ddp"]).stdout(Stdio::piped()).spawn().unwrap();
    training.trains(1, 2);
    stage.cluster.delete(&stage.job_path("first"));
    training.trains(2, 4);
    training.occupy("second", 2);
    training.trains(3, 2);
    training.write("finish", "");
    stage.train_job_says("ddp", "Complete", "Completed");
    assert_eq!((history(&stage.status("ddp")), &stage.status("ddp")["restarts"]), (vec![4, 2], &json!(0)));
    let shown = String::from_utf8(watcher.wait_with_output().unwrap().stdout).unwrap();
    println!("{shown}");
    let (before, after) = shown.split_once("Created with 4 of 2").unwrap();
    assert!([before, after].iter().all(|part| part.contains("Running with 2 of 2")) && after.contains("Complete"));
}

/// `scripts/test` leaves these out.
mod matrix {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn each_example_forms_one_group_under_the_supervisor() {
        let training = Training::supervised(&[]);
        for (file, job, packages) in [
            ("jobset", "set", None),
            ("indexed-job", "indexed", None),
            ("volcano", "volcano", None),
            ("paddlejob", "paddle", Some("paddle")),
            ("jaxjob", "jax", Some("launchers")),
        ] {
            training.trains_as_one_group(&training.localised(&example(file), job, packages), job, 2, true);
        }
    }

    #[test]
    #[ignore = "needs root"]
    fn a_jax_script_joins_with_its_operators_variables_alone() {
        let (training, script) = (Training::new(&[]), include_str!("../../../examples/launchers/train_jax.py"));
        let join = "initialize(f\"{env['COORDINATOR_ADDRESS']}:{env['COORDINATOR_PORT']}\", int(env['NUM_PROCESSES']), int(env['PROCESS_ID']))";
        let script = format!("from os import environ as env\n{}", script.replace("initialize()", join));
        let command = json!(["python", "-c", script, "--checkpoint-dir=/checkpoints", "--steps=20"]);
        let job = training.localised(&example("jaxjob"), "jax", Some("launchers"));
        training.trains_as_one_group(
            &job.with("0/spec/jaxReplicaSpecs/Worker/template/spec/containers/0/command", command),
            "jax",
            2,
            false,
        );
    }
}
