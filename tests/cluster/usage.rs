//! What jobs have used, beside their pods' own times.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    time::Duration,
};

use chrono::{DateTime, Utc};

use crate::harness::*;

/// From when it was scheduled until its container ended.
fn lifetime(pod: &Value) -> Option<i64> {
    let time = |value: &Value| text(value).parse::<DateTime<Utc>>().ok();
    let scheduled = pod["status"]["conditions"].as_array()?.iter().find(|each| each["type"] == "PodScheduled")?;
    let end = time(&pod["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"])?;
    Some((end - time(&scheduled["lastTransitionTime"])?).num_seconds())
}

#[test]
fn usage_agrees_with_the_pods_through_resizes_a_suspension_a_kill_and_the_deletion() {
    let mut stage = Stage::new(1, &[]);
    let ([_, user], viewer) = (stage.users(), stage.user_with_role("view"));
    let mut watch = Command::new(text(&stage.cluster.info["kubectl"]))
        .args(["get", "--raw", &stage.path("pods?watch=true&labelSelector=bellows.dev/job%3Da")])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let events = BufReader::new(watch.stdout.take().unwrap()).lines().map_while(Result::ok);
    let events = std::thread::spawn(|| events.collect::<Vec<_>>());
    let train = || std::thread::sleep(Duration::from_secs(15));

    stage.start(job("a", "Torch", 1, 4).with_gpus(2), 4);
    train();
    stage.start(job("b", "Torch", 4, 4), 4);
    stage.runs("a", 2);
    stage.says(name(&stage.submit(job("waits", "Torch", 8, 8))), "InsufficientCapacity");
    train();
    user.run("delete waits");
    user.run("suspend a");
    stage.has_no_pods("a");
    user.run("delete b");
    stage.has_no_pods("b");
    user.run("resume a");
    stage.runs("a", 4);
    stage.daemon = None;
    train();
    stage.start_daemon();
    let versions = || {
        let records = stage.cluster.list(&format!("/apis/bellows.dev/v1/namespaces/{}/usagerecords", stage.namespace));
        let all = records.into_iter().chain(stage.cluster.get(&stage.job_path("a")));
        Vec::from_iter(all.map(|object| object["metadata"]["resourceVersion"].clone()))
    };
    std::thread::sleep(Duration::from_secs(4));
    stays(versions(), versions);
    let sizes = stage.status("a")["usage"]["sizes"].as_array().unwrap().clone();
    assert_eq!(Vec::from_iter(sizes.iter().map(|size| &size["trainers"])), [4, 2, 0, 4]);

    stage.daemon = None;
    user.run("delete a");
    stage.start_daemon();
    stage.has_no_pods("a");
    let records = || stage.cluster.list(&format!("/apis/bellows.dev/v1/namespaces/{}/usagerecords", stage.namespace));
    let is_final = |record: &Value| record["status"]["usage"]["current"]["gpus"].is_null();
    eventually("the final record", || records().iter().all(is_final).then_some(()));
    let _ = (watch.kill(), watch.wait());
    let pods =
        events.join().unwrap().into_iter().map(|line| serde_json::from_str::<Value>(&line).unwrap()["object"].take());
    let lifetimes: BTreeMap<_, _> = pods.filter_map(|pod| Some((uid(&pod), lifetime(&pod)?))).collect();
    let held = 2.0 * lifetimes.values().sum::<i64>() as f64;

    let report = viewer.json("usage -o json");
    let [a, b, waits] = [0, 1, 2].map(|at| &report["items"][at]);
    let counted = a["gpuSeconds"].as_f64().unwrap();
    println!("{} pods held {held} GPU-seconds, and {counted} were counted", lifetimes.len());
    assert!(lifetimes.len() == 10 && (counted / held - 1.0).abs() <= 0.02, "{counted} for {lifetimes:?}");
    assert!(b["gpuSeconds"].as_f64() >= Some(60.0) && waits["waitSeconds"].as_f64() >= Some(14.0), "{report}");
    let total = report["total"]["gpuSeconds"].as_f64().unwrap();
    let csv = user.run("usage --by namespace,team -o csv");
    assert!(csv.contains(&format!("\n{},(no team),{total:.0},", stage.namespace)), "{csv}");
    assert_shows(&user.run("usage --by day --since 1d"), &["DAY GPU-HOURS", &Utc::now().date_naive().to_string()]);

    stage.start_daemon();
    let metrics = fetch(&stage.daemon.as_ref().unwrap().address_of("metrics"), "/metrics").1;
    let counter = metrics.lines().find(|line| line.starts_with("bellows_gpu_seconds_total{")).expect(&metrics);
    assert_eq!(counter.rsplit(' ').next().unwrap().parse(), Ok(total));
    assert!(!stage.cluster.allows(
        &format!("{}-edit", stage.namespace),
        &stage.namespace,
        "delete",
        "usagerecords.bellows.dev"
    ));
}
