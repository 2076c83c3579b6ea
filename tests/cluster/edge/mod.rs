//! Sedna's jobs with real agents. On hollow nodes, the tests play the workers.

mod faults;
mod federated;
mod kubelet;
mod real;
pub mod site;
mod stock;
mod upgrade;

use std::collections::BTreeSet;

use site::*;

use crate::harness::*;

#[test]
fn the_example_federated_job_is_accepted_as_it_is_and_gets_its_pods() {
    check_learning_jobs(&[FEDERATED.into()]);
}

#[test]
#[ignore = "needs BELLOWS_SAMPLES"]
fn published_samples_of_learning_jobs_are_accepted_as_they_are_and_get_their_pods() {
    check_learning_jobs(&published_samples("sedna"));
}

fn check_learning_jobs(manifests: &[String]) {
    let site = Site::new(1, &["--edge-open"]);
    let (stage, nodes) = (&site.stage, regex::Regex::new("nodeName: +\\S+[^}\n]").unwrap());
    for manifest in manifests.iter().filter(|text| !text.contains("JointInference")) {
        let manifest =
            nodes.replace_all(manifest, format!("nodeName: {}", stage.node(1))).replace("$IMAGE", "example.com/x");
        stage.apply(&manifest);
        let object = serde_saphyr::from_multiple::<Value>(&manifest).unwrap().pop().unwrap();
        let (spec, job) = (&object["spec"], format!("{}/{}", text(&object["kind"]).to_lowercase(), name(&object)));
        let models = [&spec["initialModel"], &spec["deploySpec"]["model"], &spec["aggregationWorker"]["model"]]
            .map(|each| ("Model", each));
        let trainers = spec["trainingWorkers"].as_array().into_iter().flatten();
        let datasets = trainers.chain([spec]).map(|each| ("Dataset", &each["dataset"]));
        for (kind, named) in models.into_iter().chain(datasets).filter(|(_, named)| named.is_object()) {
            let node = (kind == "Dataset").then(|| stage.node(1));
            let spec: Value = [("url", "/data/x".into()), ("format", "txt".into())]
                .into_iter()
                .chain(node.map(|node| ("nodeName", node)))
                .collect();
            stage.apply(json!({"apiVersion": "sedna.io/v1alpha1", "kind": kind, "metadata": {"name": named["name"]}, "spec": spec}));
        }
        match &job[..2] {
            "fe" => drop(site.sedna().shows(&job, "2 trainers at work")),
            "in" => drop((site.sedna().shows(&job, "waiting for the agent"), site.sedna().running(&job, "inference"))),
            "li" => drop(site.sedna().shows(&job, "waiting for the agent")),
            _ => {}
        }
        stage.cluster.delete(&site.sedna().path(&job));
        let left = || {
            [stage.path("pods"), stage.path("services")]
                .iter()
                .map(|path| stage.cluster.list(path).len())
                .sum::<usize>()
        };
        eventually("its pods and Service to go", || (left() == 0).then_some(()));
    }
}

fn add_bucket_secret(site: &Site, name: &str) {
    let cluster = &site.stage.cluster;
    let annotations = json!({"s3-endpoint": cluster.s3("endpoint").trim_start_matches("http://"), "s3-usehttps": "0", "note": "private"});
    let keys = json!({"ACCESS_KEY_ID": cluster.s3("access_key"), "SECRET_ACCESS_KEY": cluster.s3("secret_key"), "OTHER": "private"});
    cluster.post(
        &site.stage.path("secrets"),
        &json!({"metadata": {"name": name, "annotations": annotations}, "stringData": keys}),
    );
}

#[test]
fn of_two_jobs_on_different_nodes_that_share_an_output_dir_in_a_bucket_the_younger_waits_and_says_why() {
    let mut site = Site::with_object_store(2, &["--edge-open"]);
    let (cluster, list) = (site.stage.cluster.clone(), "edge/knowledge/data/train/1/data.txt");
    for (node, name, first) in [(1, "first", 0), (2, "second", 1000)] {
        site.add_agent(&["--open"]);
        add_bucket_secret(&site, name);
        site.append(&format!("/srv/edge/data/{name}.txt"), &numbered(first..first + 250));
        let in_bucket = format!("credentialName: {name}\n  outputDir: s3:/");
        site.apply(&LIFELONG.replace("tasks", name).replace("outputDir: /srv", &in_bucket), &[node; 4]);
    }
    let sedna = site.sedna();
    sedna.running("ll/first", "train");
    sedna.shows("ll/second", "lifelonglearningjob/first has the outputDir s3://edge/knowledge too");
    stays((numbered(0..200), json!(0)), || (cluster.object(list), sedna.status("ll/second")["round"].take()));

    cluster.delete(&sedna.path("ll/first"));
    sedna.running("ll/second", "train");
    assert_eq!(cluster.object(list), numbered(1000..1200));
}

#[test]
fn four_nodes_share_rounds_through_a_bucket_and_none_is_sent_a_credential_that_it_has_no_use_for() {
    let mut site = Site::with_object_store(4, &["--edge-open"]);
    (0..4).for_each(|_| site.add_agent(&["--open"]));
    let (cluster, sedna, job) = (&site.stage.cluster, site.sedna(), "il/points");
    add_bucket_secret(&site, "s3");
    let manifest = INCREMENTAL
        .replace("url: /srv", "credentialName: s3, url: s3:/")
        .replace("outputDir: /srv", "credentialName: s3\n  outputDir: s3:/");
    site.apply(&manifest, &[1, 2, 3, 4]);
    let trusted = || -> Vec<BTreeSet<String>> {
        let has_keys = |object: &Value| object["metadata"]["annotations"]["sedna.io/credential"].is_string();
        let named = |object: Value| format!("{}{}", &text(&object["kind"])[..1], name(&object));
        site.agents.iter().map(|agent| agent.received().into_iter().filter(has_keys).map(named).collect()).collect()
    };
    let sets = |all: [&str; 4]| all.map(|names| names.split_whitespace().map(String::from).collect::<BTreeSet<_>>());
    let inference = sedna.running(job, "inference");
    for round in 1..=3 {
        cluster.put_object("edge/data/points.txt", &numbered(0..250 * round));
        let trainer = sedna.running(job, "train");
        let first = 250 * (round - 1);
        assert_eq!(cluster.object(&format!("edge/output/data/train/{round}/data.txt")), numbered(first..first + 200));
        assert!(
            cluster
                .object(&format!("edge/output/data/train/{round}/dataIndex.txt"))
                .starts_with(&format!("s3://edge/data/\n{first}.jpg\n"))
        );
        let url = format!("{}/m.json", variable(&trainer, "MODEL_URL"));
        cluster.put_object(&url[5..], &format!("model {round}"));
        site.report(
            &trainer,
            json!({"kind": "train", "status": "completed", "results": [{"format": "json", "url": url}]}),
        );
        site.stage.exit(&trainer, 0, "");
        let judge = sedna.running(job, "eval");
        assert_eq!(
            cluster.object(&format!("edge/output/data/eval/{round}/data.txt")).lines().count() as u64,
            50 * round
        );
        site.report(&judge, scores(0.9));
        site.stage.exit(&judge, 0, "");
        if round < 3 {
            let folder = "/var/lib/sedna/model-hot-update/default/incrementallearningjob/points";
            eventually("the swap", || {
                site.read(&format!("{folder}/model_config.json")).contains(&format!("round-{round}")).then_some(())
            });
            assert_eq!(site.read(&format!("{folder}/m.json")), format!("model {round}"));
            site.report(&inference, json!({"kind": "deploy", "status": "completed"}));
        }
        assert!(!sedna.reaches(job, round, "Train/Waiting").to_string().contains("Failed"));
        assert_eq!(cluster.object("edge/models/served.json"), format!("model {round}"));
        if round == 2 {
            assert_eq!(trusted(), sets(["Dpoints Ipoints", "", "", "Ipoints Mserved"]));
            cluster.patch(&sedna.path(job), json!({"spec": {"deploySpec": {"model": {"hotUpdateEnabled": false}}}}));
        }
    }
    assert_eq!(trusted(), sets(["Dpoints Ipoints", "", "Ipoints Mserved", "Ipoints Mserved"]));
    assert!(!site.file("/var/lib/sedna/model-hot-update/default/incrementallearningjob/points").exists());
    // A table on the node, for the same bucket.
    site.append("/srv/edge/data/table.csv", &format!("file label\n{}", numbered(1000..1250)));
    cluster.patch(&sedna.path("dataset/points"), json!({"spec": {"url": "/srv/edge/data/table.csv", "format": "csv"}}));
    assert_eq!(
        variable(&sedna.running(job, "train"), "TRAIN_DATASET_URL"),
        "/downloads/edge/output/data/train/4/data.csv"
    );
    assert_eq!(cluster.object("edge/output/data/train/4/data.csv"), format!("file label\n{}", numbered(1000..1200)));
    let logs: String =
        site.agents.iter().map(|agent| &agent.process).chain(&site.stage.daemon).map(Daemon::log).collect();
    let stored = cluster.kubectl(&["get", "il,datasets,models,pods,events", "-o", "json"]).unwrap();
    assert!(!(logs + &stored).contains(cluster.s3("secret_key")));
    assert!(!site.agents.iter().flat_map(Agent::received).any(|object| object.to_string().contains("private")));
}

#[test]
fn only_an_enrolled_node_connects_and_the_commands_say_what_its_job_waits_for_and_why_a_candidate_was_refused() {
    let mut site = Site::new(2, &[]);
    site.add_agent(&[]);
    site.add_agent(&["--open"]);
    let ([admin, user], node, job) = (site.stage.users(), site.stage.node(1), "il/points");
    site.append("/srv/edge/data/points.txt", &format!("\u{feff}{}", numbered(0..100).replace('\n', "\r\n\r\n")));
    site.apply(INCREMENTAL, &[1; 4]);
    site.agents[0].process.wait_for_line("make one with `bellows enrol");
    site.agents[1].process.wait_for_line("the hub may not be open");
    let enrol = |node: &str| format!("enrol {node} --watch-namespace {}", site.stage.namespace);
    let (for_other, for_it, ticket) = (enrol("other"), enrol(&node), site.file(&format!("{node}/ticket")));
    std::fs::write(&ticket, admin.run(&for_other).replace("other", &node)).unwrap();
    site.agents[0].process.wait_for_line("does not know this ticket");
    std::fs::write(&ticket, admin.run(&for_it)).unwrap();

    let sedna = site.sedna();
    sedna.shows(job, "80 of 200 samples");
    sedna.shows("dataset/points", "\"numberOfSamples\":100");
    for line in ["jobs", "top"] {
        assert_shows(&admin.run(line), &["il/points 0 Train/Waiting", "80 of 200 samples"]);
    }
    site.stage
        .cluster
        .patch(&sedna.path(job), json!({"spec": {"trainSpec": {"trigger": {"checkPeriodSeconds": 3600}}}}));
    site.stage
        .cluster
        .patch(&sedna.path(job), json!({"spec": {"trainSpec": {"trigger": {"condition": {"threshold": 100}}}}}));
    sedna.shows(job, "80 of 100 samples");
    site.append("/srv/edge/data/points.txt", &numbered(100..200));
    sedna.shows(job, "has its 160 samples, and trains at the trigger's next check");
    site.stage.cluster.patch(&sedna.path(job), json!({"spec": {"trainSpec": {"trigger": {"checkPeriodSeconds": 1}}}}));
    let trainer = sedna.running(job, "train");
    sedna.reaches(job, 1, "Train/Running");
    assert_shows(&admin.run("jobs"), &[&format!("il/points 1 Train/Running {node}")]);
    site.report(&trainer, json!({"kind": "train", "status": "completed", "results": [{"format": "json", "url": "/srv/edge/output/train/1/m.json"}]}));
    site.report(&sedna.running(job, "eval"), scores(0.4));
    sedna.reaches(job, 1, "Train/Waiting");
    let why = "round 1 was not promoted: accuracy_delta is -0.1, and the rule is accuracy_delta > 0.02";
    assert_shows(&admin.run("explain points"), &["il/points is at Train/Waiting", why, "Deploy/Completed"]);
    assert!(fetch(&site.stage.daemon.as_ref().unwrap().address_of("dashboard"), "/api/overview/60").1.contains(why));
    assert_eq!(site.read("/srv/edge/models/served.json"), "[0, 0, 0]");
    for (round, format, words) in [
        (2, "pb", "Eval failed: the training made no model of format json"),
        (3, "json", "Deploy failed: cannot fetch"),
    ] {
        site.append("/srv/edge/data/points.txt", &numbered(round * 200..round * 200 + 200));
        sedna.reaches(job, round, "Train/Running");
        let pod_of = |task| {
            sedna
                .pods(job, task)
                .into_iter()
                .find(|pod| text(&pod["metadata"]["labels"]["bellows.dev/round"]).parse() == Ok(round))
                .unwrap()
        };
        let results = json!([{"format": format, "url": format!("/srv/edge/output/train/{round}/never-written")}]);
        site.report(&pod_of("train"), json!({"kind": "train", "status": "completed", "results": results}));
        if format == "json" {
            sedna.reaches(job, round, "Eval/Running");
            site.report(&pod_of("eval"), scores(0.9));
        }
        sedna.shows(job, words);
    }
    user.fails("explain ll/points", "no job points");
    admin.fails("suspend points", "il/points is an edge job");

    let (agent, body) =
        (&site.agents[0], json!({"name": "w", "namespace": "a", "ownerName": "b", "ownerKind": "default"}).to_string());
    assert!(agent.process.address_of("API").starts_with("127.0.0.1:"));
    let bodies = [
        ("w", body.clone()),
        ("v", body.clone()),
        ("w", body.replace("default", "x")),
        ("w", "{".into()),
        ("w", body + &" ".repeat(513 << 10)),
    ];
    assert_eq!(bodies.map(|(worker, body)| agent.post(worker, &body).0), [200, 400, 400, 400, 413]);
    site.stage.cluster.patch(&sedna.path("dataset/points"), json!({"spec": {"url": "/etc/shadow"}}));
    sedna.shows(job, "/etc/shadow is outside the agent's --allowed-roots");
    admin.run(&format!("{for_it} --revoke"));
    admin.fails(&format!("{for_it} --revoke"), "is not enrolled");
    assert!(admin.feed(&for_other, "").2.contains("has no node other"));
    sedna.shows(job, "waiting for the agent");
}

#[test]
fn rounds_that_are_reported_while_the_hub_is_away_arrive_in_order_and_an_elastic_job_makes_room_for_a_worker() {
    let mut site = Site::new(1, &["--edge-open"]);
    site.add_agent(&["--open"]);
    site.stage.start(job("a", "Torch", 2, 8), 8);
    let hungry = FEDERATED.replacen("        nodeName: n1\n", "", 1).replacen(
        "{name: main,",
        "{name: main, resources: {limits: {nvidia.com/gpu: 3}},",
        1,
    );
    site.apply(&hungry.replace("      spec:\n", "      metadata: {labels: {site: any}}\n      spec:\n"), &[1; 4]);
    site.apply(&FEDERATED.replace("name: sites", "name: others"), &[1; 5]);
    let (bystander, service) =
        (site.sedna().running("fl/others", "aggregation"), site.stage.path("services/others-aggregation"));
    let service_uid = uid(&site.stage.cluster.get(&service).unwrap());
    site.stage.cluster.patch(&site.sedna().path("fl/sites"), json!({"spec": {"transmitter": {"ws": {}}}}));
    site.sedna().shows("fl/sites", "\"observedGeneration\":2");
    site.sedna().shows("fl/sites", "2 trainers at work");
    site.stage.runs("a", 5);
    site.sedna().shows("fl/sites", "Dataset east: cannot read /srv/edge/data/east.txt");
    site.append("/srv/edge/data/east.txt", "");
    eventually("a count of 0", || {
        Some(site.sedna().status("dataset/east"))
            .filter(|status| status["numberOfSamples"] == 0 && status["message"].is_null())
    });

    site.agents[0].cut(true);
    let trainers = eventually("the first trainers to go", || {
        Some(site.sedna().pods("fl/sites", "train")).filter(|pods| pods.len() == 2)
    });
    assert!(trainers.iter().all(|pod| pod["metadata"]["labels"]["site"] == "any"));
    for (round, trainer) in (1..=5).flat_map(|round| trainers.iter().map(move |trainer| (round, trainer))) {
        let (results, info) =
            (json!([{"metrics": {"round": round}}]), json!({"currentRound": round, "updateTime": "T"}));
        site.report(trainer, json!({"kind": "train", "status": "running", "results": results, "ownerInfo": info}));
    }
    trainers.iter().chain(&site.sedna().pods("fl/sites", "aggregation")).for_each(|pod| site.stage.exit(pod, 0, ""));
    site.sedna().shows("fl/sites", "Succeeded");
    site.restart_agent(0);
    site.start_daemon();
    site.agents[0].cut(false);
    let status = site.sedna().shows("fl/sites", "Round 5 reaches at T");
    assert_eq!(states(&status).concat(), format!("{}/Complete", "/Training".repeat(5)));
    site.sedna().shows("model/shared", r#"{"key":"round","value":"5"}"#);
    site.stage.runs("a", 8);
    assert_eq!(
        [uid(&site.sedna().running("fl/others", "aggregation")), uid(&site.stage.cluster.get(&service).unwrap())],
        [uid(&bystander), service_uid]
    );
}

#[test]
fn a_watch_shows_edge_jobs_beside_the_others_and_a_name_that_several_have_deletes_none() {
    let site = Site::new(1, &["--edge-open"]);
    let [admin, _] = site.stage.users();
    let watch = admin.start("jobs -w");
    watch.prints("NAME PHASE");
    site.apply(INCREMENTAL, &[1; 4]);
    watch.prints("\n\nEDGE JOB ROUND STAGE");
    watch.prints("waiting for the agent");
    admin.fails("logs points --role train", "il/points is at Train/Waiting, and has no train pod with a log");
    admin.fails("logs points --role trainer", "it has train, eval, inference");
    admin.fails("logs fl/points", "did you mean il/points?");
    assert!(admin.feed("submit -", INCREMENTAL).2.contains("kubectl apply -f"));
    admin.fails("logs points -t 0", "chosen with --role");
    site.apply(&LIFELONG.replace("name: tasks", "name: points"), &[1; 4]);
    site.stage.start(job("points", "Torch", 1, 1), 1);
    watch.prints("points Running");
    admin.fails("delete points", "several jobs are named points; write ej/points or il/points or ll/points");
    assert_eq!(admin.run("delete il/points il/points"), "incrementallearningjob.sedna.io/points deleted\n");
    watch.prints("il/points 0 Deleted");
    eventually("its pod to go", || site.sedna().pods("il/points", "inference").is_empty().then_some(()));
    assert_shows(&admin.run("jobs"), &["points Running", "ll/points"]);
}
