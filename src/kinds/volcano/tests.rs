use serde_json::{Value, json};

use crate::kinds::tests::*;

fn task(name: &str, replicas: u32, script: &str) -> Value {
    json!({"name": name, "replicas": replicas, "template": {"spec": {"containers": [{"name": "main", "command": ["sh", "-c", script]}]}}})
}

fn job(plugins: Value, tasks: Value) -> Value {
    with(with(example(VOLCANO), "spec/plugins", plugins), "spec/tasks", tasks)
}

#[test]
fn the_pytorch_plugins_ranks_hosts_and_variables_follow_the_size() {
    let (job, _) = converted(&[&example(VOLCANO)], Some(4));
    assert_eq!(outline(&job["spec"]), json!(["Gang", 2, 4, [], "Leader"]));
    let last = pod(&job, "trainer", 2, 3);
    assert_eq!(
        (&*host(&last), labels(&last, "volcano.sh", ["job-name", "task-spec"])),
        ("volcano-worker-1.volcano", ["volcano", "worker"])
    );
    assert_eq!(
        variables(&last, ["RANK", "MASTER_ADDR", "MASTER_PORT", "VC_TASK_INDEX", "VC_WORKER_NUM", "VC_WORKER_HOSTS"]),
        ["2", "volcano-master-0.volcano", "29500", "1", "2", "volcano-worker-0.volcano,volcano-worker-1.volcano"]
    );
    assert_eq!(last["spec"]["schedulerName"], Value::Null);
}

#[test]
fn tasks_that_read_their_host_files_get_them_and_keep_their_size() {
    let script = "cat /etc/volcano/param_server.host";
    let written = job(json!({"svc": null}), json!([task("param-server", 2, script), task("worker", 3, script)]));
    let ends = json!([{"event": "TaskCompleted", "action": "CompleteJob"}]);
    let (job, _) = converted(&[&with(written, "spec/policies", ends)], Some(8));
    assert_eq!(outline(&job["spec"]), json!(["Gang", 3, 3, ["param-server"], null]));
    let pod = pod(&job, "trainer", 0, 3);
    let file = &pod["spec"]["volumes"][0]["downwardAPI"]["items"][0];
    let annotation = file["fieldRef"]["fieldPath"].as_str().unwrap().split('\'').nth(1).unwrap();
    assert_eq!(file["path"], "param_server.host");
    assert_eq!(
        pod["metadata"]["annotations"][annotation],
        "volcano-param-server-0.volcano\nvolcano-param-server-1.volcano"
    );
}

#[test]
fn a_launcher_and_its_sshd_workers_become_an_mpi_job() {
    let tasks = json!([
        task("worker", 1, "mkdir -p /var/run/sshd; /usr/sbin/sshd -D"),
        task("master", 1, "/usr/sbin/sshd; mpirun --host $MPI_HOST a")
    ]);
    for plugins in [json!({"ssh": [], "svc": []}), json!({"mpi": ["--port=22"]})] {
        let spec = converted(&[&job(plugins, tasks.clone())], None).0["spec"].take();
        assert_eq!(
            (outline(&spec), &main_container(&spec)["command"]),
            (json!(["MPI", 1, 1, ["master"], "Leader"]), &Value::Null)
        );
    }
    let launcher = pod(&converted(&[&job(json!({"mpi": []}), tasks)], None).0, "master", 0, 1);
    assert_eq!(launcher["spec"]["containers"][0]["command"], json!(["sh", "-c", "true; mpirun --host $MPI_HOST a"]));
    assert_eq!(
        variables(&launcher, ["MPI_HOST", "VC_WORKER_HOSTS"]),
        ["$(VC_WORKER_HOSTS)", "volcano-worker-0.volcano"]
    );
}

#[test]
fn workers_whose_image_starts_sshd_are_mpi_workers_too() {
    let workers = with(task("worker", 2, ""), "template/spec/containers/0/command", Value::Null);
    let (job, _) =
        converted(&[&job(json!({"ssh": [], "svc": []}), json!([task("master", 1, "mpirun a"), workers]))], None);
    assert_eq!(job["spec"]["runtime"], "MPI");
}

#[test]
fn a_job_that_ends_with_any_task_is_refused_if_it_is_unclear_which() {
    let written = job(json!({"svc": []}), json!([task("head", 1, "drive"), task("worker", 3, "ray start --block")]));
    let ends = json!([{"event": "TaskCompleted", "action": "CompleteJob"}]);
    assert_refused(&[&with(written, "spec/policies", ends)], "spec.policies:");
}

#[test]
fn policies_become_exit_rules_and_the_rest_is_named() {
    let policies = json!([{"exitCode": 3, "action": "AbortJob"}, {"events": ["PodFailed", "PodEvicted"], "action": "RestartJob"}, {"event": "PodPending", "action": "AbortJob"}]);
    let (job, warnings) =
        converted(&[&with(with(example(VOLCANO), "spec/policies", policies), "spec/queue", json!("q"))], None);
    let expected = json!([[{"codes": 3, "action": "Fail"}, {"action": "Retry"}], 3]);
    assert_eq!(json!([job["spec"]["trainers"]["onExit"], job["spec"]["restartLimit"]]), expected);
    assert_eq!(keys(&warnings), ["spec.policies[2]", "spec.queue"]);
    assert_refused(&[&with(example(VOLCANO), "spec/plugins/ray", json!([]))], "spec.plugins.ray:");
    assert_refused(
        &[&with(example(VOLCANO), "spec/volumes", json!([{"mountPath": "/a", "volumeClaim": {}}]))],
        "spec.volumes[0]:",
    );
}
