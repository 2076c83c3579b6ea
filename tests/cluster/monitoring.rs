//! Metrics, probes and JSON logs.

use crate::harness::*;

#[track_caller]
fn shows(address: &str, lines: &[&str]) {
    for line in lines {
        eventually(line, || fetch(address, "/metrics").1.lines().any(|shown| shown == *line).then_some(()));
    }
}

#[test]
fn the_metrics_follow_load_jobs_resizes_and_restarts() {
    let stage = Stage::alone(&["--nodes", "2x8"], &["--max-load", "0.75", "--log-format", "json"]);
    let address = stage.daemon.as_ref().unwrap().address_of("metrics");
    stage.start(job("a", "Independent", 2, 16), 12);
    let pods = stage.start(job("b", "Torch", 4, 4), 4);
    stage.exit(&pods[1], 1, "broken");
    stage.submit(job("c", "Torch", 99, 99));
    shows(
        &address,
        &[
            r#"bellows_leader 1.0"#,
            r#"bellows_restarts_total{cause="Failure"} 1"#,
            r#"bellows_restarts_total{cause="NodeLost"} 0"#,
            r#"bellows_resizes_total{cause="WaitingJob"} 1"#,
            r#"bellows_allocatable{resource="cpu"} 128.0"#,
            r#"bellows_ceiling{resource="nvidia.com/gpu"} 12.0"#,
            r#"bellows_requested{resource="nvidia.com/gpu"} 12.0"#,
            r#"bellows_jobs{phase="Running"} 2.0"#,
            r#"bellows_waiting_jobs{reason="TooLarge"} 1.0"#,
            r#"bellows_trainers{state="running"} 12.0"#,
            r#"bellows_wait_seconds_count 2"#,
        ],
    );
    let (_, metrics) = fetch(&address, "/metrics");
    assert!(metrics.contains(r#"bellows_api_requests_total{method="POST",code="201"}"#), "{metrics}");
    assert!(
        !metrics.contains("bellows_plan_seconds_count 0") && !metrics.contains("bellows_longest_wait_seconds 0.0\n")
    );

    let log = stage.daemon.as_ref().unwrap().log();
    let lines: Vec<Value> =
        log[..log.rfind('\n').unwrap()].lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["job"] == "default/a" && text(&line["message"]).starts_with("Resized")));
}

#[test]
fn a_standby_is_ready_but_tells_nothing_of_the_cluster() {
    let stage = Stage::new(1, &["--leader-elect"]);
    let mut standby = Daemon::spawn(&stage.cluster, &["--leader-elect", "--namespace", &stage.namespace]);
    standby.wait_for_line("waiting for the lease");
    let [leader, standby] = [stage.daemon.as_ref().unwrap(), &standby].map(|daemon| daemon.address_of("metrics"));
    assert_eq!(
        [fetch(&leader, "/readyz"), fetch(&standby, "/readyz")],
        [(200, "leading\n".into()), (200, "standing by\n".into())]
    );
    assert_eq!([fetch(&leader, "/healthz").0, fetch(&standby, "/healthz").0], [200, 200]);
    let (_, metrics) = fetch(&standby, "/metrics");
    assert!(metrics.contains("bellows_leader 0") && !metrics.contains("bellows_jobs"), "{metrics}");

    let mut second = Daemon::spawn(&stage.cluster, &["--metrics-address", &leader]);
    assert_eq!(second.exit_status().code(), Some(1));
    assert!(second.log().contains("(see --metrics-address): Address already in use"));
}

#[test]
fn a_daemon_that_is_cut_off_says_so_and_stays_alive() {
    let mut stage = Stage::new(1, &[]);
    stage.daemon = None;
    let mut relay = Relay::start(&stage.cluster);
    relay.kubeconfig["clusters"][0]["cluster"]["proxy-url"] = relay.url.clone().into();
    let run = ["run", "--kubeconfig", relay.write_kubeconfig(), "--namespace", &stage.namespace];
    // A leader, its standby, and one that has no lease to renew.
    let daemons = ["--leader-elect=true", "--leader-elect=true", "--leader-elect=false"].map(|flag| {
        let daemon = Daemon::spawn_with(&stage.cluster, &[&run[..], &[flag]].concat());
        (daemon.address_of("metrics"), daemon.address_of("dashboard"), daemon)
    });
    let notice = |dashboard: &str| fetch(dashboard, "/api/overview/60").1.contains("cut off from the API server");
    relay.set_paused(true);
    for (probes, dashboard, _) in &daemons {
        eventually("the outage", || {
            (fetch(probes, "/readyz") == (503, "cut off from the API server\n".into())).then_some(())
        });
        assert!(notice(dashboard) && fetch(probes, "/healthz").0 == 200);
    }
    // After so long the standby could take the lease, and the leader would then exit.
    let [leader, standby, alone] = daemons;
    drop(standby);
    relay.set_paused(false);
    for (probes, dashboard, _) in &[leader, alone] {
        eventually("the recovery", || (fetch(probes, "/readyz") == (200, "leading\n".into())).then_some(()));
        assert!(!notice(dashboard));
    }
}
