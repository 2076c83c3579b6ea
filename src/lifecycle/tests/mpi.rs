//! Jobs whose one command starts the ranks in all trainers.

use super::*;
use crate::api::labels;
use crate::model::Phase::*;
use crate::supervisor::protocol::{Instruction, Order};

fn container(spec: &mut Value) -> &mut Value {
    &mut spec["trainers"]["template"]["spec"]["containers"][0]
}

fn mpi(min: u32, max: u32) -> Value {
    let mut spec = spec("MPI", min, max);
    container(&mut spec)["command"] = json!(["mpirun", "train"]);
    spec
}

/// The launcher has no GPU, and the trainers have no command.
fn led(min: u32, max: u32) -> Value {
    let mut spec = with_role(mpi(min, max), json!({"name": "launcher", "leader": true}));
    spec["roles"][0]["template"]["spec"]["containers"][0]["resources"] = json!({});
    (container(&mut spec)["command"], container(&mut spec)["args"]) = (Value::Null, json!(["-D"]));
    spec
}

fn launcher() -> Slot {
    Slot { role: "launcher".into(), index: 0 }
}

#[test]
fn the_launcher_is_told_of_every_trainer_and_only_a_leaders_trainers_run_their_command() {
    let mut settings = JobSettings::default();
    settings.storage.transfer_image = Some("bellows".into());
    let described = |spec: &Value, slot: Slot| {
        let new = NewPod { slot, node: None, attempt: 0, size: 2, supervisor: Some(Order::Run) };
        let pod = pod_manifest(&job(spec), &new, "name", &settings);
        let told = pod["metadata"]["annotations"][labels::INSTRUCTION].as_str().unwrap();
        let told = serde_json::from_str::<Instruction>(told).unwrap().mpi.unwrap();
        let short = |name: &str| name.split_once('.').unwrap().0.to_owned();
        let hosts: Vec<_> = told.hosts.iter().map(|host| short(&host.name)).collect();
        let container = &pod["spec"]["containers"][0];
        let command = &container["command"].as_array().unwrap()[2..];
        json!([short(&told.launcher.name), hosts, told.runs_command, command, container["args"]])
    };
    let (hosts, command) = (["job-trainer-0", "job-trainer-1"], ["mpirun", "train"]);
    assert_eq!(described(&mpi(2, 2), Slot::trainer(0)), json!(["job-trainer-0", hosts, true, command, null]));
    assert_eq!(described(&mpi(2, 2), Slot::trainer(1)), json!(["job-trainer-0", [], false, command, null]));
    assert_eq!(described(&led(2, 2), launcher()), json!(["job-launcher-0", hosts, true, command, null]));
    assert_eq!(described(&led(2, 2), Slot::trainer(0)), json!(["job-launcher-0", [], true, [], null]));
}

#[test]
fn a_launcher_takes_no_share_of_the_batch_and_the_variable_sets_the_slots() {
    let mut spec = led(1, 8);
    spec["trainers"]["globalBatch"] = json!({"total": 12, "perProcess": 1});
    container(&mut spec)["env"] = json!([{"name": "BELLOWS_MPI_SLOTS", "value": "3"}]);
    let sizes = &job(&spec).spec.sizes;
    assert_eq!((1..=8).filter(|size| sizes.allows(*size)).collect::<Vec<_>>(), [1, 2, 4]);
}

#[test]
fn a_spec_that_rules_out_the_supervisor_is_refused_by_its_field() {
    let (mut off, mut entrypoint) = (mpi(2, 2), led(2, 2));
    off["supervisor"] = json!(false);
    entrypoint["roles"][0]["template"] = entrypoint["trainers"]["template"].clone();
    for (spec, field) in [
        (off, "spec.supervisor:"),
        (entrypoint, "spec.roles[0].template.spec.containers[0].command:"),
        (spec("MPI", 2, 2), "spec.trainers.template.spec.containers[0].command:"),
    ] {
        let problem = job(&spec).problem.unwrap_or_default();
        assert!(problem.starts_with(field), "{problem:?} does not name {field}");
    }
}

#[test]
fn without_the_daemons_image_it_waits_with_no_pods_and_says_why() {
    let mut sim = Sim::start_with(&mpi(2, 2), |sim| sim.settings.storage.transfer_image = None);
    sim.run(5);
    assert_eq!((sim.status().phase, sim.status().reason, sim.made.len()), (Pending, Reason::SetupFailed, 0));
    assert!(sim.status().message.contains("--transfer-image"), "{}", sim.status().message);
    sim.settings.storage.transfer_image = Some("bellows".into());
    sim.run(5);
    assert_eq!(sim.state(), (Running, 2, 0));

    // It trains on, but never gets a pod that mpirun could not reach.
    sim.settings.storage.transfer_image = None;
    sim.run(5);
    assert_eq!(sim.state(), (Running, 2, 0));
    sim.edit(&mpi(3, 3));
    sim.run(40);
    assert_eq!((sim.status().phase, sim.status().reason, sim.made.len()), (Pending, Reason::SetupFailed, 2));
}

#[test]
fn the_launchers_exit_ends_the_job_and_frees_its_trainers_at_once() {
    for (spec, slot) in [(mpi(2, 2), Slot::trainer(0)), (led(2, 2), launcher())] {
        let mut sim = Sim::start(&spec);
        let uid = sim.uid(&slot);
        sim.end(&uid, 0);
        sim.run(3);
        assert_eq!((sim.status().phase, sim.pods.iter().map(|pod| &pod.uid).collect()), (Succeeded, vec![&uid]));
    }
}

#[test]
fn ranks_that_filled_one_size_are_judged_again_at_the_next() {
    let mut sim = Sim::start_with(&led(2, 2), |sim| sim.supervisors.has_peers = Some(true));
    sim.run(10);
    assert_eq!(sim.status().supervisor.group_formed, Some(true));
    sim.supervisors.has_peers = Some(false);
    sim.edit(&led(2, 3));
    sim.run(90);
    assert_eq!((sim.state(), sim.status().reason), ((Running, 3, 0), Reason::GroupNotFormed));
    sim.edit(&led(2, 4));
    sim.run(10);
    assert_eq!(sim.state(), (Running, 3, 0));
}

#[test]
fn a_crash_of_mpirun_is_not_held_against_its_node_if_ranks_ran_on_others() {
    let blames_a_node = |spec: &Value| {
        let mut sim = Sim::start(spec);
        sim.command_fails(0, false);
        sim.run(15);
        assert_eq!(sim.state(), (Running, 4, 1));
        !sim.status().node_history.is_empty()
    };
    let mut torch = mpi(4, 4);
    torch["runtime"] = json!("Torch");
    assert_eq!([blames_a_node(&torch), blames_a_node(&mpi(4, 4))], [true, false]);
}
