//! The hub as Sedna's own local controller meets it, written from the protocol and with none of our types.

use std::{net::TcpStream, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use tokio_tungstenite::tungstenite::{self, Message, WebSocket, client::IntoClientRequest};

use super::site::*;
use crate::harness::*;

struct Stock(WebSocket<TcpStream>, String);

impl Stock {
    fn connect(site: &Site, node: usize) -> Self {
        let mut request = format!("ws://{}/", site.hub()).into_client_request().unwrap();
        request.headers_mut().insert("Node-Name", site.stage.node(node).parse().unwrap());
        let stream = TcpStream::connect(site.hub()).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(180))).unwrap();
        let mut socket = tungstenite::client(request, stream).unwrap().0;
        socket
            .send(Message::text(
                "{\"namespace\":\"\",\"resourceKind\":\"\",\"resourceName\":\"\",\"operation\":\"\"}\n",
            ))
            .unwrap();
        Self(socket, site.stage.namespace.clone())
    }

    fn say(&mut self, kind: &str, body: Value) {
        let header =
            json!({"namespace": self.1, "resourceKind": kind, "resourceName": "points", "operation": "status"});
        self.0
            .send(Message::text(format!(
                "{}\n",
                json!({"header": header, "content": BASE64_STANDARD.encode(body.to_string())})
            )))
            .unwrap();
    }

    /// Reads up to a message such as `insert model served`, where a job's has its state too.
    #[track_caller]
    fn hears(&mut self, expected: &str) -> Value {
        eventually(expected, || {
            let Message::Text(frame) = self.0.read().unwrap() else { return None };
            let envelope: Value = serde_json::from_str(frame.strip_suffix('\n').unwrap()).unwrap();
            let object: Value =
                serde_json::from_slice(&BASE64_STANDARD.decode(text(&envelope["content"])).unwrap()).unwrap();
            let [operation, kind, name] =
                ["operation", "resourceKind", "resourceName"].map(|key| text(&envelope["header"][key]));
            assert!(
                ["insert", "delete"].contains(&operation) && kind == text(&object["kind"]).to_lowercase(),
                "{envelope}"
            );
            format!("{operation} {kind} {name} {}", states(&object["status"]).pop().unwrap_or_default())
                .starts_with(expected)
                .then_some(object)
        })
    }
}

#[test]
fn a_stock_node_is_sent_its_objects_moves_its_job_on_and_is_told_what_is_no_longer_its_own() {
    const JOB: &str = "IncrementalLearningJob";
    let site = Site::new(2, &["--edge-open"]);
    let sedna = site.sedna();
    site.apply(INCREMENTAL, &[1; 4]);
    sedna.shows("il/points", "waiting for the agent");
    let (mut node, mut stranger) = (Stock::connect(&site, 1), Stock::connect(&site, 2));
    node.hears("insert model initial");
    node.hears("insert incrementallearningjob points Train/Waiting");
    let model = |url: &str| json!({"format": "json", "url": url, "classes": null});
    let input = |list: &str| json!({"models": [model("/srv/edge/models/initial.json")], "dataURL": list, "outputDir": "/srv/edge/output/train/1"});
    let ready = |list: &str| json!({"phase": "Train", "status": "Ready", "input": input(list), "output": null});
    stranger.say("Dataset", json!({"numberOfSamples": 1}));
    stranger.say(JOB, ready("/srv/edge/output/theirs"));
    let metrics = site.stage.daemon.as_ref().unwrap().address_of("metrics");
    eventually("both to be refused", || {
        fetch(&metrics, "/metrics").1.contains("edge_reports_total{result=\"refused\"} 2").then_some(())
    });

    node.say("Dataset", json!({"numberOfSamples": 627}));
    node.say(JOB, ready("/srv/edge/output/data/train/1/data.txt"));
    node.hears("delete model initial");
    let job = node.hears("insert incrementallearningjob points Train/Running");
    let condition = &job["status"]["conditions"][1];
    assert_eq!(
        (&condition["message"], &job["metadata"]["annotations"]["sedna.io/Train"]),
        (&json!("reported by lc"), &json!(site.stage.node(1)))
    );
    assert_eq!(
        serde_json::from_str::<Value>(text(&condition["data"])).unwrap(),
        json!({"input": input("/srv/edge/output/data/train/1/data.txt")})
    );
    assert!(sedna.shows("dataset/points", "627")["updateTime"].is_string());
    node.say(JOB, json!({"phase": "train", "status": "completed", "output": {"models": [model("/srv/edge/output/train/1/m")], "ownerInfo": null}}));
    node.hears("insert model served");
    node.hears("insert incrementallearningjob points Eval/Waiting");

    site.stage.cluster.patch(&sedna.path("dataset/points"), json!({"spec": {"nodeName": site.stage.node(2)}}));
    node.hears("delete dataset points");
    let mut stranger = Stock::connect(&site, 2);
    stranger.hears("insert incrementallearningjob points Eval/Waiting");
    site.stage.cluster.delete(&sedna.path("il/points"));
    stranger.hears("delete incrementallearningjob points");
}

#[test]
fn a_report_that_races_another_write_of_the_status_erases_nothing() {
    let site = Site::new(1, &["--edge-open"]);
    let (sedna, daemon) = (site.sedna(), site.stage.daemon.as_ref().unwrap());
    site.apply(INCREMENTAL, &[1; 4]);
    let mut node = Stock::connect(&site, 1);
    node.hears("insert incrementallearningjob points Train/Waiting");
    for attempt in 1..=10 {
        // It wakes to both at once, and has the report before its watch has caught up.
        daemon.signal("STOP");
        let message = format!("word {attempt}.");
        node.say("IncrementalLearningJob", json!({"phase": "train", "status": "running", "message": message}));
        site.stage
            .cluster
            .patch(&format!("{}/status", sedna.path("il/points")), json!({"status": {"attempt": attempt}}));
        daemon.signal("CONT");
        assert_eq!(sedna.shows("il/points", &message)["attempt"], attempt);
    }
}
