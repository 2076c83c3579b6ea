use super::*;

const COLD: (&str, &str) = ("hotUpdateEnabled: true", "hotUpdateEnabled: false");

fn last_failure(sim: &Sim) -> String {
    let last = sim.status().conditions.into_iter().rfind(|each| each.state == State::Failed).unwrap();
    format!("{}: {}", last.reason, last.message)
}

#[test]
fn a_round_passes_through_sednas_conditions_and_only_a_cold_promotion_replaces_the_inference_pod() {
    for (edits, ending, inference_pods) in
        [(&[][..], "Ready Starting Running Completed", 1), (&[COLD], "Ready Completed", 2)]
    {
        let mut sim = Sim::new(INCREMENTAL, edits);
        sim.set("inference", WorkerState::Running);
        sim.train_and_evaluate(1);
        sim.takes("n1", sim.ready("Deploy", 1));
        sim.say("n1", json!({"phase": "deploy", "status": "completed"}));
        let states: Vec<_> = sim.status().conditions.iter().map(|each| format!("{:?}", each.state)).collect();
        assert_eq!(
            states.join(" "),
            format!("{}Waiting {ending} Waiting", "Waiting Ready Starting Running Completed ".repeat(2))
        );
        assert_eq!((sim.made("inference").len(), sim.pods.len()), (inference_pods, 3));
        assert_eq!(
            (&*sim.job.annotations["sedna.io/Eval"], sim.job.annotations.contains_key("sedna.io/Deploy")),
            ("n1", edits.is_empty())
        );
    }
}

#[test]
fn a_report_counts_only_from_the_node_whose_turn_it_is_and_for_the_jobs_own_places() {
    let mut sim = Sim::new(INCREMENTAL, &[]);
    assert_eq!(sim.say("stranger", sim.ready("Train", 1)), no_role());
    for url in [
        "/etc/x",
        "/srv/edge/output/../x",
        "/srv/edge/output",
        "/srv/edge/output2/x",
        "/srv/edge/output/a;/etc/x",
        "s3://srv/edge/output/x",
    ] {
        let mut report = sim.ready("Train", 1);
        report["input"]["dataURL"] = url.into();
        assert!(
            matches!(sim.say("n1", report), ReportOutcome::Refused(_)) && sim.status().message.contains("refused"),
            "{url}"
        );
    }
    sim.takes("n1", sim.ready("Train", 1));
    assert_eq!((sim.say("stranger", sim.completed("train", 1)), &*sim.state()), (no_role(), "Train/Starting"));
}

#[test]
fn a_quick_workers_report_is_held_until_its_pod_is_seen_bound() {
    let mut sim = Sim::new(INCREMENTAL, &[("        nodeName: n1\n", "")]);
    sim.takes("n1", sim.ready("Train", 1));
    assert_eq!(sim.say("n2", sim.completed("train", 1)), ReportOutcome::Early);
    sim.change("train", |pod, _| pod.node = Some("n2".into()));
    assert!(sim.look(&[], routes).contains_key("n2") && sim.job.annotations["sedna.io/Train"] == "n2");
    sim.takes("n2", sim.completed("train", 1));
}

#[test]
fn no_repeated_or_late_report_and_no_earlier_pod_moves_a_later_round() {
    let mut sim = Sim::new(INCREMENTAL, &[COLD]);
    sim.train_and_evaluate(1);
    let worker = variables(&sim.made("eval")[0]["spec"]["containers"][0])["WORKER_NAME"].to_owned();
    let refusal = json!({"phase": "Deploy", "status": "Completed", "round": 1});
    sim.takes("n1", refusal.clone());
    let evaluation = json!({"phase": "eval", "status": "completed", "worker": worker});
    let repeats = [
        sim.ready("Train", 1),
        sim.completed("train", 1),
        sim.ready("Eval", 1),
        evaluation,
        sim.ready("Deploy", 1),
        refusal,
    ];
    for next in [
        sim.ready("Train", 2),
        sim.completed("train", 2),
        sim.ready("Eval", 2),
        sim.completed("eval", 2),
        sim.ready("Deploy", 2),
    ] {
        let before = sim.status();
        repeats.iter().for_each(|report| {
            assert_eq!(sim.say("n1", report.clone()), ReportOutcome::Stale, "{report} at {}", sim.state())
        });
        sim.wait(100);
        assert_eq!(sim.status(), before);
        sim.takes("n1", next);
    }
}

#[test]
fn a_pod_that_succeeds_without_a_report_fails_its_round_but_not_while_its_node_is_away() {
    let mut sim = Sim::new(INCREMENTAL, &[]);
    sim.takes("n1", sim.ready("Train", 1));
    sim.connected = None;
    sim.set("train", WorkerState::Succeeded(sim.now));
    sim.wait(3600);
    assert!(sim.status().message.ends_with("; waiting for the agent on n1 to connect"));
    sim.connected = Some(sim.now);
    sim.wait(29);
    assert_eq!(sim.state(), "Train/Starting");
    sim.wait(1);
    assert!(sim.state() == "Train/Waiting" && last_failure(&sim).starts_with("NoReport"));
    assert!(summary(&sim.job).message.starts_with("round 1 failed; "));
}

#[test]
fn lost_pods_are_replaced_but_neither_they_nor_a_crash_loop_go_on_for_ever() {
    let mut sim = Sim::new(INCREMENTAL, &[]);
    sim.takes("n1", sim.ready("Train", 1));
    for _ in 0..3 {
        sim.pods.clear();
        sim.wait(1);
    }
    assert_eq!((sim.made("train").len(), sim.made("inference").len()), (3, 4));
    assert!(last_failure(&sim).starts_with("PodLost"));
    sim.takes("n1", sim.ready("Train", 2));
    sim.change("train", |_, worker| (worker.restarts, worker.problem) = (3, Some("boom".into())));
    assert!(last_failure(&sim).ends_with("restarted 3 times: boom") && sim.pods.len() == 1);
}

#[test]
fn a_pod_that_its_node_has_no_room_for_waits_for_the_scheduler_there() {
    let mut sim = Sim::new(INCREMENTAL, &[]);
    sim.takes("n1", sim.ready("Train", 1));
    sim.set("train", WorkerState::Rejected);
    let spec = &sim.made("train")[1]["spec"];
    assert!(spec["nodeName"].is_null() && spec["affinity"].to_string().contains("[\"n1\"]") && sim.pods.len() == 2);
}

#[test]
fn history_and_pods_stay_bounded_and_the_newest_outputs_outlast_any_number_of_failures() {
    let (mut sim, mut sizes) = (Sim::new(INCREMENTAL, &[COLD]), Vec::new());
    for round in 101..=160 {
        sim.train_and_evaluate(round);
        sim.takes("n1", sim.ready("Deploy", round));
        sizes.push((sim.job.status.to_string().len(), sim.pods.len()));
    }
    assert_eq!((sizes[59], sizes[59].1), (sizes[9], 5));
    for round in 161..190 {
        sim.takes("n1", sim.ready("Train", round));
        sim.takes("n1", json!({"phase": "train", "status": "completed", "output": {"models": []}}));
    }
    let status = sim.status();
    assert!(
        status.conditions.len() == 62
            && status.trained()[0].url.contains("/160/")
            && status.output(Stage::Train).is_empty()
    );
    assert_eq!((status.conditions[1].stage, last_failure(&sim)), (Stage::Eval, ": it reported no model".into()));
}

#[test]
fn a_status_does_not_grow_with_the_digits_of_its_round() {
    let mut sim = Sim::new(INCREMENTAL, &[COLD]);
    let sizes = [100, 1000, 100_000].map(|first| {
        for round in first..first + 10 {
            sim.train_and_evaluate(round);
            sim.takes("n1", sim.ready("Deploy", round));
        }
        sim.job.status.to_string().len()
    });
    assert!(sizes.is_sorted_by(|earlier, later| later <= earlier), "{sizes:?}");
}

#[test]
fn what_is_wrong_or_missing_is_shown_on_the_job() {
    for (edit, words) in [
        (("trainProb: 0.8", "trainProb: 8"), "spec.dataset.trainProb"),
        (("\">=\"", "more"), "spec.trainSpec.trigger.condition.operator"),
        (("checkPeriodSeconds: 1", "timer: {start: 02:00, end: 24:01}"), "timer.end"),
        (("accuracy_delta", "'a[x]'"), "spec.deploySpec.trigger.condition.metric"),
        (("outputDir: /srv", "outputDir: srv"), "spec.outputDir"),
        (("nodeName: n1\n        containers", "containers: 7\n        other"), "spec.trainSpec.template"),
        (("dataset: {name: points", "dataset: {name: none"), "there is no Dataset none"),
        (("initialModel: {name: initial", "initialModel: {name: none"), "there is no Model none"),
        (
            ("outputDir: /srv", "credentialName: bare\n  outputDir: s3://srv"),
            "Secret bare: it lacks the annotation s3-endpoint",
        ),
    ] {
        let message = Sim::new(INCREMENTAL, &[edit]).status().message;
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn each_stage_reaches_its_own_node_and_a_credential_only_the_node_that_has_to_use_it() {
    let nodes = ["        nodeName: t\n", "        nodeName: e\n", "        nodeName: p\n"]
        .map(|new| ("        nodeName: n1\n", new));
    let bucket = ("outputDir: /srv", "credentialName: out\n  outputDir: s3://srv");
    let mut sim = Sim::new(INCREMENTAL, &[nodes[0], nodes[1], nodes[2], bucket]);
    sim.set("inference", WorkerState::Running);
    let held = |sim: &Sim| {
        let show = |each: &RoutedObject| {
            let sent = wire::write_object(&each.object, each.credential.as_ref()).to_string();
            assert!(!sent.contains("private"));
            let mark = if sent.contains("hunter2") && each.credential_use == CredentialUse::Now { "!" } else { "" };
            format!(
                "{}{mark}",
                if each.object.key.kind == EdgeKind::Model {
                    each.object.key.name.clone()
                } else {
                    summary(&each.object).state
                }
            )
        };
        let all = sim.look(&[], routes).into_iter();
        all.map(|(node, objects)| format!("{node}:{}", objects.iter().map(show).collect::<Vec<_>>().join("+")))
            .collect::<Vec<_>>()
            .join(" ")
    };
    for round in [1, 2] {
        for (expected, node, report) in [
            ("n1:initial+Train/Waiting! p:Train/Waiting", "n1", sim.ready("Train", round)),
            ("n1:Train/Starting p:Train/Starting t:Train/Starting", "t", sim.completed("train", round)),
            ("n1:served+served+Eval/Waiting! p:Eval/Waiting", "n1", sim.ready("Eval", round)),
            ("e:Eval/Starting n1:Eval/Starting p:Eval/Starting", "e", sim.completed("eval", round)),
            ("e:served+served+Deploy/Waiting n1:Eval/Completed p:Eval/Completed", "e", sim.ready("Deploy", round)),
            (
                "n1:Deploy/Starting p:served+served+Deploy/Running!",
                "p",
                json!({"phase": "deploy", "status": "completed"}),
            ),
        ] {
            assert_eq!(held(&sim), expected);
            sim.takes(node, report);
        }
    }
    assert!(!format!("{}{:?}", sim.job.status, sim.made).contains("hunter2"));
}

#[test]
fn a_lifelong_job_serves_after_its_first_round_and_reports_its_own_knowledge_base() {
    let mut sim = Sim::new(
        LIFELONG,
        &[(
            "kind: LifelongLearningJob\nmetadata: {",
            "kind: LifelongLearningJob\nmetadata: {annotations: {bellows.dev/knowledge-base-url: own}, ",
        )],
    );
    sim.train_and_evaluate(1);
    assert!(sim.made("inference").is_empty());
    sim.takes("n1", sim.ready("Deploy", 1));
    sim.takes("n1", sim.ready("Train", 2));
    assert_has(
        sim.made("inference")[0],
        "MODEL_URLS=/home/data/srv/edge/knowledge/deploy/index.pkl OUTPUT_URL=/srv/edge/knowledge",
    );
    assert_has(
        sim.made("train")[0],
        "HAS_COMPLETED_INITIAL_TRAINING=false CLOUD_KB_INDEX=unset KB_SERVER=own OUTPUT_URL=/home/data/srv/edge/knowledge/train/1",
    );
    assert_has(
        sim.made("train")[1],
        "HAS_COMPLETED_INITIAL_TRAINING=true CLOUD_KB_INDEX=/srv/edge/knowledge/train/1/m.json",
    );
    let model = json!({"url": sim.model(2)["url"], "classes": ["cat"], "current_metric": {"m1": {"ap": 0.5}}, "number_of_labeled_unseen_sample": 7});
    sim.takes("n1", json!({"phase": "train", "status": "completed", "output": {"model": model}}));
    let expected = json!({
        "AIModels": {"numberOfAIModels": 1, "listOfAIModels": [{"modelID": "m1", "averagePrecision": 0.5, "numberOfTrainSamples": 7}]},
        "AIClasses": {"numberOfAIClasses": 1, "listOfAIClasses": ["cat"]},
        "samples": {"numberOfLabeledUnseenSample": 7, "numberOfUnseenSample": 0},
    });
    assert_eq!(sim.job.status["knowledgeBase"], expected);
}

#[test]
fn neither_an_edited_folder_nor_a_controller_that_lost_count_nor_a_long_history_of_epochs_stalls_a_job() {
    let mut sim = Sim::new(INCREMENTAL, &[COLD]);
    sim.takes("n1", sim.ready("Train", 4));
    let mut wordy = sim.completed("train", 4);
    wordy["output"]["models"][0]["metrics"] = json!({"loss": vec![0.123; 5000]});
    sim.takes("n1", wordy);
    let (mut restarted, trained) = (sim.ready("Eval", 4), sim.model(4));
    restarted["input"]["dataURL"] = "/srv/edge/output/data/eval/0/data.txt".into();
    sim.takes("n1", restarted);
    sim.takes("n1", sim.completed("eval", 4));
    sim.wait(3700);
    assert!(last_failure(&sim).contains("never decided"));
    sim.job.spec["outputDir"] = "/elsewhere".into();
    let mut next = sim.ready("Train", 5);
    next["input"]["models"] = json!([trained]);
    sim.takes("n1", next);
}

#[test]
fn a_job_that_sedna_ran_keeps_its_round_and_goes_on_serving() {
    let mut sim = Sim::new(LIFELONG, &[]);
    sim.train_and_evaluate(3);
    sim.takes("n1", sim.ready("Deploy", 3));
    (sim.job.status, sim.pods) = (json!({"conditions": sim.job.status["conditions"]}), Vec::new());
    sim.wait(0);
    assert_eq!((sim.status().round, sim.pods.len()), (3, 1));
}

#[test]
fn what_a_node_waits_for_is_shown_again_after_its_absence_and_not_in_the_next_state() {
    let (mut sim, mut messages) = (Sim::new(INCREMENTAL, &[]), Vec::new());
    sim.takes("n1", json!({"phase": "train", "status": "running", "message": "has 412 of 500 samples"}));
    for connected in [None, Some(sim.now)] {
        sim.connected = connected;
        sim.wait(1);
        messages.push(sim.status().message);
    }
    assert_eq!(messages, ["waiting for the agent on n1 to connect", "on n1, has 412 of 500 samples"]);
    sim.takes("n1", sim.ready("Train", 1));
    assert_eq!(sim.status().note, None);
}

#[test]
fn a_stock_controller_that_comes_back_after_a_failed_round_may_begin_it_again() {
    let mut sim = Sim::new(INCREMENTAL, &[]);
    sim.wait(5);
    sim.takes("n1", sim.ready("Train", 1));
    sim.set("train", WorkerState::Failed);
    sim.wait(5);
    assert_eq!(sim.say("n1", sim.ready("Train", 1)), ReportOutcome::Stale);
    sim.connected = Some(sim.now);
    let mut agents = sim.ready("Train", 1);
    agents["round"] = 1.into();
    assert_eq!(sim.say("n1", agents), ReportOutcome::Stale);
    sim.takes("n1", sim.ready("Train", 1));
    sim.takes("n1", sim.completed("train", 1));
}

#[test]
fn a_failed_inference_pod_is_replaced_but_only_once_a_minute() {
    let mut sim = Sim::new(INCREMENTAL, &[]);
    sim.set("inference", WorkerState::Failed);
    assert_eq!([59, 1].map(|seconds| (sim.wait(seconds), sim.made("inference").len()).1), [1, 2]);
}

#[test]
fn a_secret_goes_with_no_path_of_the_node_and_for_a_model_only_to_its_promotion() {
    let edits = [
        COLD,
        ("url: /srv/edge/data", "credentialName: data, url: /srv/edge/data"),
        ("/srv/edge/models/served", "s3://models/served"),
        ("outputDir:", "credentialName: out\n  outputDir:"),
    ];
    let mut sim = Sim::new(INCREMENTAL, &edits);
    let trusted = |sim: &Sim, object: &EdgeObject| {
        let objects = sim.look(&[], |seen| routes(EdgeSnapshot { object, ..seen })).remove("n1").unwrap();
        objects.iter().any(|each| each.credential.is_some() && each.credential_use == CredentialUse::Now)
    };
    let dataset = sim.related.iter().find(|each| each.key.kind == EdgeKind::Dataset).unwrap();
    assert_eq!([trusted(&sim, dataset), trusted(&sim, &sim.job)], [false, false]);
    sim.train_and_evaluate(1);
    assert!(trusted(&sim, &sim.job));
}
