use serde_json::{Value, json};

use crate::kinds::tests::*;

const LAUNCHER: &str = "spec/mpiReplicaSpecs/Launcher/template/spec";
const WORKER: &str = "spec/mpiReplicaSpecs/Worker/template/spec/containers/0";

#[test]
fn the_launcher_leads_and_the_workers_keep_their_names_and_slots() {
    let (job, warnings) = converted(&[&with(example(MPI), "spec/slotsPerWorker", json!(4))], Some(3));
    assert_eq!((outline(&job["spec"]), warnings), (json!(["MPI", 2, 3, ["launcher"], "Leader"]), vec![]));
    let worker = pod(&job, "trainer", 1, 2);
    assert_eq!([host(&pod(&job, "launcher", 0, 2)), host(&worker)], ["mpi-launcher.mpi", "mpi-worker-1.mpi"]);
    assert_eq!(variables(&worker, ["BELLOWS_MPI_SLOTS", "K_MPI_JOB_ROLE"]), ["4", "worker"]);
}

#[test]
fn a_worker_keeps_its_setup_and_loses_its_sshd() {
    let shell = |script: &str| json!(["/bin/bash", "-c", script]);
    for (command, args, expected) in [
        (json!(null), json!(["/usr/sbin/sshd", "-De"]), json!(null)),
        (shell("/usr/sbin/sshd -De"), json!(null), json!(null)),
        (shell("/usr/sbin/sshd; while true; do sleep 30; done"), json!(null), json!(null)),
        (json!(["sleep"]), json!(["365d"]), json!(null)),
        (json!(["sh", "-c"]), json!(["mkdir -p /run/sshd && exec /usr/sbin/sshd -D"]), json!(null)),
        (shell("set -e\nservice ssh start\nsleep infinity\n"), json!(null), json!(null)),
        (shell("pip install a && /usr/sbin/sshd -De"), json!(null), shell("pip install a && true")),
    ] {
        let worker =
            json!({"name": "w", "command": command, "args": args, "readinessProbe": {"tcpSocket": {"port": 22}}});
        let spec = converted(&[&with(example(MPI), WORKER, worker)], None).0["spec"].take();
        let left = main_container(&spec);
        assert_eq!(
            json!([left["command"], left["args"], left["readinessProbe"]]),
            json!([expected, null, null]),
            "{command}"
        );
    }
}

#[test]
fn a_launcher_that_is_a_worker_too_is_trainer_0() {
    let job = with(
        with(example(MPI), "spec/runLauncherAsWorker", json!(true)),
        &format!("{WORKER}/resources/limits/cpu"),
        json!(2),
    );
    let (job, _) = converted(&[&job], None);
    assert_eq!(outline(&job["spec"]), json!(["MPI", 3, 3, [], "Leader"]));
    let main = main_container(&job["spec"]);
    assert_eq!(json!([main["command"][0], main["resources"]["limits"]["cpu"]]), json!(["mpirun", 2]));
    assert_eq!([0, 1].map(|index| host(&pod(&job, "trainer", index, 3))), ["mpi-launcher.mpi", "mpi-worker-0.mpi"]);
}

#[test]
fn a_number_of_ranks_fixes_the_size_and_a_launcher_that_could_not_start_is_refused() {
    let launcher = |path: &str, value| with(example(MPI), &format!("{LAUNCHER}/{path}"), value);
    let (job, _) =
        converted(&[&launcher("containers/0/command", json!(["mpirun", "-x", "PATH", "-np", "2", "a"]))], Some(4));
    assert_eq!(job["spec"]["trainers"]["max"], 2);
    let counted = launcher("containers/0/command", json!(["mpirun", "-np", "$(BELLOWS_MPI_RANKS)", "a"]));
    assert_eq!(converted(&[&counted], Some(4)).0["spec"]["trainers"]["max"], 4);
    let field = "spec.mpiReplicaSpecs.Launcher.template.spec";
    assert_refused(
        &[&launcher("containers/0/command", Value::Null)],
        &format!("{field}.containers[0].command: missing"),
    );
    let polls = launcher(
        "containers/0/command",
        json!(["sh", "-c", "until nc -z mpi-worker-0 22; do sleep 1; done; mpirun a"]),
    );
    assert_refused(&[&polls], &format!("{field}.containers[0]: it waits for an sshd"));
    let wait = json!([{"name": "wait", "command": ["sh", "-c", "until ssh mpi-worker-0 true; do sleep 1; done"]}]);
    assert_refused(&[&launcher("initContainers", wait)], &format!("{field}.initContainers[0]: it waits for an sshd"));
}
