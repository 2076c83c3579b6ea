//! The process: its flags, its errors, its signals and its lease.

use std::{net::TcpListener, process::Command};

use crate::harness::*;

#[track_caller]
fn fails_with_one_line(command: &mut Command, code: i32, words: &str) {
    let output = command.output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), error.lines().count()), (Some(code), 1), "{error}");
    assert!(error.contains(words), "{error}");
}

#[test]
fn a_bad_flag_gives_one_line() {
    for (flag, words) in [
        ("--max-load=1.5", "\"1.5\" is not a share above 0 and at most 1"),
        ("--max-load=gpu=1", "\"gpu\" is not a resource name"),
        ("--scale-cooldown=5", "with its unit"),
        ("--gc-interval=0s", "above 0"),
        ("--workers=0", "--workers"),
        ("--restart-limit=-1", "--restart-limit"),
        ("--policy=fast", "possible values: fair, speed"),
        ("--edge-open=perhaps", "--edge-open"),
        ("--max-lode=1", "a similar argument exists: '--max-load'"),
    ] {
        fails_with_one_line(bellows().args(["run", flag]), 2, words);
    }
    fails_with_one_line(bellows().arg("run").env("BELLOWS_API_QPS", "0"), 2, "--api-qps");
    let agent = ["agent", "--hub=127.0.0.1:0", "--root=/nonexistent", "--allowed-roots=/data,"];
    fails_with_one_line(bellows().args(agent), 2, "write absolute paths");
    fails_with_one_line(bellows().args(["-autoclean", "-outer"]), 2, "-outer is not a flag");
    fails_with_one_line(bellows().arg("-incluster"), 1, "no cluster to use");
    fails_with_one_line(bellows().args(["convert", "--min=3", "--max=2"]), 2, "--min 3 is above --max 2");
    fails_with_one_line(bellows().args(["convert", "/nonexistent/job.yaml"]), 1, "cannot read /nonexistent/job.yaml");
}

#[test]
fn a_cluster_that_cannot_be_found_or_reached_gives_one_line() {
    fails_with_one_line(bellows().arg("run"), 1, "no cluster to use: give --kubeconfig");
    fails_with_one_line(bellows().args(["run", "--kubeconfig=/nonexistent/config"]), 1, "/nonexistent/config");

    // Our own port, which hangs up on whoever connects.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}],
    });
    let file = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("unreachable.kubeconfig");
    std::fs::write(&file, kubeconfig.to_string()).unwrap();
    fails_with_one_line(
        bellows().arg("run").env("KUBECONFIG", &file),
        1,
        &format!("cannot reach the cluster at {server}"),
    );
    fails_with_one_line(bellows().args(["run", "--context=other"]).env("KUBECONFIG", &file), 1, "other");
}

#[test]
fn missing_permissions_give_one_line() {
    let cluster = Cluster::shared();
    let allowed = std::fs::read_to_string(cluster.path("daemon.kubeconfig")).unwrap();
    let file = cluster.path("nobody.kubeconfig");
    std::fs::write(&file, allowed.replace("\"as\":\"bellows\"", "\"as\":\"nobody\"")).unwrap();
    for (flags, words) in [
        (vec![], "cannot take the lease"),
        (vec!["--leader-elect=false"], "cannot install the CRDs"),
        (vec!["--leader-elect=false", "--install-crds=false"], "cannot list"),
    ] {
        fails_with_one_line(bellows().arg("run").args(flags).env("KUBECONFIG", &file), 1, words);
    }
}

#[test]
fn sigterm_stops_the_leader_cleanly_and_frees_the_lease_for_a_standby() {
    let mut stage = Stage::new(1, &["--leader-elect"]);
    stage.start(job("a", "Torch", 2, 2), 2);
    let pods = stage.pod_uids("a");
    let mut standby = Daemon::spawn(&stage.cluster, &["--leader-elect", "--namespace", &stage.namespace]);
    standby.wait_for_line("waiting for the lease");
    stays(false, || standby.log().contains("ready"));

    let mut leader = stage.daemon.take().unwrap();
    leader.signal("TERM");
    assert!(leader.exit_status().success());
    stage.start(job("b", "Torch", 2, 2), 2);
    standby.signal("TERM");
    assert!(standby.exit_status().success());
    let lease = stage
        .cluster
        .get(&format!("/apis/coordination.k8s.io/v1/namespaces/default/leases/bellows-{}", stage.namespace));
    assert_eq!((&lease.unwrap()["spec"]["holderIdentity"], stage.pod_uids("a")), (&Value::Null, pods));
}

#[test]
fn a_frozen_leader_is_replaced_and_exits_when_it_wakes() {
    let mut stage = Stage::new(1, &["--leader-elect"]);
    let mut frozen = stage.daemon.take().unwrap();
    frozen.signal("STOP");
    stage.start_daemon();
    stage.start(job("a", "Torch", 2, 2), 2);
    let pods = stage.pod_uids("a");
    frozen.signal("CONT");
    assert_eq!((frozen.exit_status().code(), stage.pod_uids("a")), (Some(1), pods));
    assert!(frozen.log().contains("lost the lease"));
}
