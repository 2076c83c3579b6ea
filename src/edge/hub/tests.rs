use std::time::Duration;

use futures::{SinkExt, StreamExt};
use serde_json::json;
use tokio::{io::DuplexStream, task::JoinHandle};
use tokio_tungstenite::{
    WebSocketStream, client_async,
    tungstenite::{Message as Frame, client::IntoClientRequest},
};

use super::*;
use crate::edge::{Credential, socket, wire};

type Socket = WebSocketStream<DuplexStream>;

fn key(name: &str) -> EdgeKey {
    EdgeKey { kind: EdgeKind::Dataset, namespace: "a".into(), name: name.into() }
}

fn routed(name: &str) -> RoutedObject {
    let object = wire::read_object(key(name), br#"{"spec": {}}"#).unwrap().into();
    RoutedObject {
        object,
        credential: None,
        lacks_credential: false,
        credential_use: CredentialUse::Now,
        revision: String::new(),
    }
}

fn route(hub: &Hub, name: &str, node: &str) {
    hub.publish(&key(name), [(node.into(), vec![routed(name)])].into());
}

/// With why the hub's end of it stops.
async fn connect(hub: &Arc<Hub>, node: &str) -> (Socket, JoinHandle<String>) {
    let ((ours, theirs), hub) = (tokio::io::duplex(4 << 20), hub.clone());
    let end = tokio::spawn(async move { connection::run_session(&hub, theirs, &Auth::Open).await.unwrap_err() });
    let mut request = "ws://hub/any/path".into_client_request().unwrap();
    request.headers_mut().insert(wire::NODE_HEADER, node.parse().unwrap());
    (client_async(request, ours).await.unwrap().0, end)
}

async fn hears(socket: &mut Socket, operation: Operation, name: &str) {
    let message = socket::receive(socket).await.unwrap();
    assert_eq!((message.operation, message.key), (operation, Some(key(name))));
}

#[tokio::test(start_paused = true)]
async fn a_node_gets_all_that_is_its_own_on_each_connection_and_the_newest_connection_wins() {
    let hub = Hub::new(HubMetrics::default(), |_| ());
    ["kept", "moved"].into_iter().for_each(|name| route(&hub, name, "n1"));
    let (mut first, first_end) = connect(&hub, "n1").await;
    hears(&mut first, Operation::Insert, "kept").await;
    hears(&mut first, Operation::Insert, "moved").await;
    let (second, second_end) = connect(&hub, "n1").await;
    assert!(first_end.await.unwrap().contains("newer") && hub.connected_since("n1").is_some());
    drop(second);
    second_end.await.unwrap();
    route(&hub, "moved", "n2");
    let mut third = connect(&hub, "n1").await.0;
    hears(&mut third, Operation::Delete, "moved").await;
    hears(&mut third, Operation::Insert, "kept").await;
}

#[tokio::test(start_paused = true)]
async fn a_node_that_answers_pings_stays_and_a_silent_one_is_dropped() {
    let hub = Hub::new(HubMetrics::default(), |_| ());
    let ((mut lively, _), (_silent, end)) = (connect(&hub, "n1").await, connect(&hub, "n2").await);
    for _ in 0..8 {
        assert!(lively.next().await.unwrap().unwrap().is_ping());
    }
    assert!(end.await.unwrap().contains("no answer"));
    assert_eq!(["n1", "n2"].map(|node| hub.connected_since(node).is_some()), [true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_malformed_or_oversized_message_ends_only_its_own_connection() {
    let hub = Hub::new(HubMetrics::default(), |_| ());
    let mut bystander = connect(&hub, "n1").await.0;
    for frame in ["{".into(), r#"{"content": "?"}"#.into(), format!("{{{}}}", " ".repeat(socket::MOST_UPSTREAM_BYTES))]
    {
        let (mut socket, end) = connect(&hub, "n2").await;
        let _ = socket.send(Frame::text(frame)).await;
        assert!(!end.await.unwrap().contains("no answer"));
    }
    let unknown = json!({"header": {"resourceKind": "reidjob", "operation": "dance"}, "content": "e30=", "more": 1});
    let report = Message { id: Some(7), ..Message::new(Operation::Status, &key("d"), &json!({"numberOfSamples": 3})) };
    for frame in [wire::HELLO.into(), unknown.to_string(), report.encode()] {
        bystander.send(Frame::text(frame)).await.unwrap();
    }
    // It is acknowledged only once its effect is stored.
    for outcome in [ReportOutcome::Early, ReportOutcome::Taken] {
        assert!(socket::within(Duration::from_secs(1), socket::receive(&mut bystander)).await.is_err());
        assert_eq!(hub.pending_reports(&key("d")).len(), 1);
        hub.acknowledge(&key("d"), &[outcome]);
    }
    assert_eq!((socket::receive(&mut bystander).await.unwrap().id, hub.pending_reports(&key("d")).len()), (Some(7), 0));
}

#[test]
fn a_changed_credential_is_sent_again_and_a_stock_node_gets_it_early_and_its_object_no_earlier() {
    let steps = [
        (None, CredentialUse::Later),
        (Some("old"), CredentialUse::Later),
        (Some("old"), CredentialUse::Now),
        (Some("new"), CredentialUse::Now),
        (None, CredentialUse::Now),
    ];
    for (is_bellows, expected) in [(true, ["bare", "", "old", "new", "bare"]), (false, ["", "old", "", "new", "bare"])]
    {
        let hub = Hub::new(HubMetrics::default(), |_| ());
        let session = hub.join("n1", is_bellows);
        let sent = steps.map(|(secret, credential_use)| {
            let facts = |secret| json!({"s3-endpoint": "s3", "ACCESS_KEY_ID": "id", "SECRET_ACCESS_KEY": secret});
            let facts = secret.map(|secret| serde_json::from_value(facts(secret)).unwrap());
            let credential = facts.map(|facts| Credential::read(&facts, &facts).unwrap());
            let routed =
                RoutedObject { lacks_credential: credential.is_none(), credential, credential_use, ..routed("d") };
            hub.publish(&key("d"), [("n1".into(), vec![routed])].into());
            hub.updates(&session, false).pop().map_or("", |Message { content, operation, .. }| {
                assert_eq!(operation, Operation::Insert);
                ["old", "new"]
                    .into_iter()
                    .find(|word| String::from_utf8_lossy(&content).contains(word))
                    .unwrap_or("bare")
            })
        });
        assert_eq!(sent, expected);
    }
}
