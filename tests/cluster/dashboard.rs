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

#[test]
fn only_quoted_text_is_struck_out() {
    let stage = Stage::new(1, &[]);
    let variables = json!([{"name": "MODE", "value": "trainers"}]);
    stage.submit(job("a", "Torch", 200, 200).with_pod("containers/0/env", variables));
    let said = stage.wait_for("a", "a reason", |status| text(&status["message"]).contains("trainers"));
    let page: Value = serde_json::from_str(&fetch(&dashboard(&stage), "/api/overview/60").1).unwrap();
    assert_eq!(page["jobs"][0]["message"], said["message"]);
}

#[test]
#[ignore = "needs Chromium"]
fn it_works_by_keyboard_while_it_refreshes_and_its_address_keeps_the_view() {
    let mut stage = Stage::alone(&["--nodes", "2x8"], &["--restart-limit", "0"]);
    let crash = json!({"exitCode": 137, "reason": "OOMKilled", "message": format!("oh {}", "no ".repeat(300))});
    let failed = json!({"phase": "Failed", "containerStatuses": [container("main", json!({"terminated": crash}))]});
    stage.set_pod_status(&stage.start(job("crashed", "Torch", 1, 1), 1)[0], failed);
    stage.reaches("crashed", "Failed");
    stage.start(job("sweep-a", "Torch", 2, 9), 9);
    stage.submit(job("sweep-b", "Torch", 99, 99));
    let mut browser = Browser::open(&stage.cluster.path("browser"), &dashboard(&stage));
    let size = json!({"width": 1000, "height": 400, "deviceScaleFactor": 1, "mobile": false});
    browser.call("Emulation.setDeviceMetricsOverride", size);
    browser.shows("default/sweep-b Pending");

    // Every control is reached in order, and keeps the focus while the rows around it change places.
    let controls = "[...document.querySelectorAll('a, button, select, input')]";
    for at in 0..browser.evaluate(&format!("{controls}.length")).as_u64().unwrap() {
        browser.press("Tab");
        assert_eq!(browser.evaluate(&format!("{controls}.indexOf(document.activeElement)")), at);
    }
    browser.evaluate("document.querySelector('input').focus()");
    ["Tab", "Tab"].into_iter().for_each(|key| browser.press(key));
    let focused = browser.evaluate("document.activeElement.textContent");
    stage.start(job("later", "Torch", 1, 1), 1);
    stage.edit("sweep-a", json!({"suspend": true}));
    browser.shows("default/sweep-a Suspended");
    assert_eq!(browser.evaluate("document.activeElement.textContent"), focused);
    stage.edit("sweep-a", json!({"suspend": false, "trainers": {"max": 6}}));
    browser.shows("default/sweep-a Running 6");

    let rows = "[...document.querySelector('input').closest('section').querySelectorAll('td a')].map((a) => a.text)";
    for (filter, found) in [("sweep pending", "default/sweep-b"), ("oomkilled", "default/crashed")] {
        browser.evaluate("document.querySelector('input').select()");
        browser.call("Input.insertText", json!({"text": filter}));
        assert_eq!(browser.evaluate(rows), json!([found]));
    }
    browser.evaluate("document.querySelector('select').focus()");
    browser.press("ArrowDown");
    browser.evaluate("document.querySelector('input').focus()");
    browser.press("Tab");
    let view = "[document.querySelector('input')?.value, document.querySelector('select')?.value, Math.round(scrollY)]";
    let before = browser.evaluate(view);
    assert!(before[1] == "3600" && before[2].as_u64() > Some(0), "{before}");
    browser.press("Enter");
    browser.shows("Latest failure");

    browser.press("Tab");
    browser
        .evaluate("window.log = document.activeElement; log.scrollLeft = 200; getSelection().selectAllChildren(log)");
    browser.refreshes();
    let state = "[log.tagName, log === document.activeElement, log.scrollLeft, `${getSelection()}`.slice(0, 5)]";
    assert_eq!(browser.evaluate(state), json!(["PRE", true, 200, "oh no"]));
    for action in ["history.back()", "window.isOld = true; location.reload()"] {
        browser.evaluate(action);
        let is_restored =
            |browser: &mut Browser| browser.evaluate(view) == before && browser.evaluate("!window.isOld") == true;
        eventually("the view", || is_restored(&mut browser).then_some(()));
    }

    let history = json!({"metrics": {"loss": -0.5}, "metricHistory": {"loss": [[1.0, 2.0], [2.0, 1.0], [3.0, -0.5]]}});
    stage.cluster.patch(&format!("{}/status", stage.job_path("sweep-a")), json!({"status": history}));
    browser.evaluate("location.hash = '#/jobs/default/sweep-a'");
    browser.shows("Metrics over time loss -0.5");
    browser.shows("Goodput");
    let heights = "[...document.querySelector('[aria-label=\"Trainers over time\"] .curve').points].map((point) => 176 - point.y)";
    let mut heights: Vec<f64> = serde_json::from_value(browser.evaluate(heights)).unwrap();
    heights.dedup();
    assert_eq!(Vec::from_iter(heights.iter().map(|each| (9.0 * each / heights[0]).round())), [9.0, 0.0, 6.0]);

    browser.evaluate("location.hash = '#/?top=600'");
    browser.shows("Usage in the last 7 days");
    stage.daemon = None;
    browser.shows("The daemon does not answer");
    assert_eq!(
        browser.evaluate("scrollY > 0 && document.getElementById('connection').getBoundingClientRect().top >= 0"),
        true
    );
    browser.evaluate("document.querySelector('td a').click()");
    eventually("the old page to go", || {
        (browser.evaluate("document.querySelector('main').innerText") == "").then_some(())
    });

    stage.start_daemon();
    eventually("the history", || {
        let page: Value = serde_json::from_str(&fetch(&dashboard(&stage), "/api/overview/900").1).unwrap();
        let band = page["history"]["jobs"].as_array()?.iter().find(|band| band["job"] == "default/sweep-a")?;
        [9.0, 6.0].iter().all(|size| band["amounts"].as_array().unwrap().contains(&json!(size))).then_some(())
    });
}

#[test]
#[ignore = "needs Chromium"]
fn many_holders_long_node_names_two_makes_of_gpu_teams_and_a_cordon_all_show() {
    let mut stage = Stage::without_daemon(&[]);
    let named = |number: u32| format!("gke-training-a100-pool-1f3c9a2e-{number:04x}");
    (0..66).for_each(|number| drop(stage.cluster.post("/api/v1/nodes", &node(&named(number), "default", 1))));
    let amd = node("amd-1", "default", 0).with("status/allocatable", json!({"pods": "9", "amd.com/gpu": "4"}));
    stage.cluster.post("/api/v1/nodes", &amd);
    stage.cluster.post("/api/v1/namespaces", &json!({"metadata": {"name": "other"}}));
    eventually("the account", || stage.cluster.get("/api/v1/namespaces/other/serviceaccounts/default"));
    stage.cluster.post("/api/v1/namespaces/other/pods", &json!({"metadata": {"name": "p"}, "spec": pod_spec(1)}));
    stage.start_daemon();
    let team = json!({"namespaces": ["default"], "limit": {"cpu": 100}});
    stage.apply(json!({"apiVersion": "bellows.dev/v1", "kind": "Team", "metadata": {"name": "vision"}, "spec": team}));
    (0..54).for_each(|number| drop(stage.submit(job(&format!("j{number}"), "Torch", 1, 1))));
    let mut browser = Browser::open(&stage.cluster.path("browser"), &dashboard(&stage));
    for words in [
        "vision nvidia.com/gpu 54",
        "(no team) nvidia.com/gpu 1",
        "amd.com/gpu 0 of 4",
        "amd-1 0/4",
        "of 66, ceiling 66",
    ] {
        browser.shows(words);
    }
    let distinct = |selector: &str| {
        let whole = "(each) => each.scrollWidth <= Math.max(each.clientWidth, each.parentNode.clientWidth)";
        format!(
            "new Set([...document.querySelectorAll('{selector}')].filter({whole}).map((each) => each.innerText)).size"
        )
    };
    assert_eq!([".nodes .name > :first-child", ".nodes a"].map(|each| browser.evaluate(&distinct(each))), [67, 54]);
    assert_shows(&stage.users()[0].run("top"), &["vision nvidia.com/gpu 54", "(no team) nvidia.com/gpu 1"]);
    stage.patch_node(&named(0), json!({"spec": {"unschedulable": true}}));
    browser.shows("of 66, ceiling 65");
}
