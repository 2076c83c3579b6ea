//! The dashboard, over HTTP and in a real browser.

use crate::harness::*;

const MARKUP: &str = "<img src=x onerror=\"window.isHacked=1\"><b>bold</b>";

fn dashboard(stage: &Stage) -> String {
    stage.daemon.as_ref().unwrap().address_of("dashboard")
}

#[test]
fn it_only_reads_answers_only_to_its_own_names_and_shows_no_variables() {
    let stage = Stage::new(1, &["--restart-limit", "0", "--dashboard-hosts", "gpus.example.com"]);
    let address = dashboard(&stage);
    assert!(address.starts_with("127.0.0.1:"));
    for (host, code) in [
        ("localhost:1", 200),
        ("[::1]", 200),
        ("GPUs.example.com", 200),
        ("example.com", 403),
        ("localhost.example.com", 403),
        ("192.0.2.7", 403),
    ] {
        for path in ["/", "/api/overview/60"] {
            assert_eq!(send_http(&address, &format!("GET {path} HTTP/1.0\r\nHost: {host}")).0, code, "{host}");
        }
    }
    let path = format!("/api/jobs/{}/a", stage.namespace);
    assert_eq!(
        [send_http(&address, &format!("DELETE {path} HTTP/1.0\r\nHost: localhost")).0, fetch(&address, &path).0],
        [405, 404]
    );

    let pods = stage
        .start(job("a", "Torch", 1, 1).with_pod("containers/0/env", json!([{"name": "TOKEN", "value": "hunter2"}])), 1);
    stage.exit(&pods[0], 1, "denied with TOKEN=hunter2");
    let page = eventually("the failure", || Some(fetch(&address, &path).1).filter(|page| page.contains("denied with")));
    assert!(!(page + &fetch(&address, "/api/overview/60").1).contains("hunter2"));
}

#[test]
#[ignore = "needs Chromium"]
fn a_job_appears_and_resizes_without_a_reload_and_markup_in_its_failure_stays_text() {
    let mut stage = Stage::alone(&["--nodes", "2x8"], &["--restart-limit", "0"]);
    let mut browser = Browser::open(&stage.cluster.path("browser"), &dashboard(&stage));
    browser.shows("No jobs yet");
    browser.evaluate("window.isFirstLoad = true");
    stage.submit(job("a", "Torch", 2, 16));
    browser.shows("default/a Running 16 of 2–16");
    let pods = stage.start(job("b", "Torch", 6, 6), 6);
    stage.submit(job("c", "Torch", 12, 12));
    browser.shows("default/a Running 10 of 2–16");
    browser.shows("InsufficientCapacity needs 12 trainers");
    browser.shows("default/a default/b Ceiling");
    assert_eq!(
        browser
            .evaluate("['polygon', '.ceiling', '.nodes .bar'].map((each) => document.querySelectorAll(each).length)"),
        json!([2, 1, 2])
    );

    browser.evaluate("document.querySelector('td a[href$=\"/a\"]').click()");
    browser.shows("16 → 10 WaitingJob to free capacity for job b");
    browser.evaluate("location.hash = '#/jobs/default/b'");
    stage.exit(&pods[0], 1, MARKUP);
    browser.shows(MARKUP);
    assert_eq!(
        browser.evaluate("[window.isFirstLoad, 'isHacked' in window, document.images.length]"),
        json!([true, false, 0])
    );

    let background = |browser: &mut Browser| browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let light = background(&mut browser);
    browser.evaluate("document.getElementById('theme').click()");
    assert_ne!(background(&mut browser), light);
    browser.call(
        "Emulation.setDeviceMetricsOverride",
        json!({"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": false}),
    );
    for (page, words) in [("#/jobs/default/a", "Resizes"), ("#/", "Nodes")] {
        browser.evaluate(&format!("location.hash = '{page}'"));
        browser.shows(words);
        assert_eq!(
            browser.evaluate("document.documentElement.scrollWidth <= innerWidth"),
            true,
            "{page} is wider than a phone"
        );
    }
    let node = node_of(&pods[0]);
    let conditions = json!([{"type": "Ready", "status": "True"}, {"type": "KernelDeadlock", "status": "True"}]);
    stage.patch_node(&format!("{node}/status"), json!({"status": {"conditions": conditions}}));
    browser.shows("Suspect nodes");
    browser.shows("its condition KernelDeadlock is True");
    stage.daemon = None;
    browser.shows("The daemon does not answer");
}
