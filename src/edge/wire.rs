//! Sedna's messages between hub and node, and what a Bellows hub and agent add, which stock peers ignore or are not sent.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use super::{
    API_VERSION, Credential, EdgeKey, EdgeKind, EdgeObject,
    api::{Stage, State},
};
use crate::model::{Time, is_name};

pub const NODE_HEADER: &str = "node-name";
/// In the handshake of a peer that knows [`Operation::Ack`] and [`Operation::Synced`].
pub const BELLOWS_HEADER: &str = "bellows-protocol";
pub const CREDENTIAL: &str = "sedna.io/credential";
const MOST_HELD_BYTES: usize = 32 << 10;
/// What a node says first.
pub const HELLO: &str = "{\"namespace\":\"\",\"resourceKind\":\"\",\"resourceName\":\"\",\"operation\":\"\"}\n";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Insert,
    Delete,
    Status,
    /// The report with this id has had its effect stored, or can have none.
    Ack,
    /// Whatever was not inserted on this connection is no longer the node's.
    Synced,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Header {
    namespace: String,
    resource_kind: String,
    resource_name: String,
    operation: Operation,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u64>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Envelope {
    header: Header,
    content: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    /// Absent for a kind that is not ours.
    pub key: Option<EdgeKey>,
    pub operation: Operation,
    pub id: Option<u64>,
    pub content: Vec<u8>,
}

impl Message {
    pub fn new(operation: Operation, key: &EdgeKey, content: &impl Serialize) -> Self {
        Self { key: Some(key.clone()), operation, id: None, content: json!(content).to_string().into() }
    }

    pub fn encode(&self) -> String {
        let mut header = Header { operation: self.operation, id: self.id, ..Header::default() };
        if let Some(EdgeKey { kind, namespace, name }) = self.key.clone() {
            let is_capitalised = self.operation == Operation::Status && kind != EdgeKind::Federated;
            header.resource_kind = if is_capitalised { kind.name().into() } else { kind.singular() };
            (header.namespace, header.resource_name) = (namespace, name);
        }
        format!("{}\n", json!(Envelope { header, content: Some(BASE64_STANDARD.encode(&self.content)) }))
    }

    /// The error quotes nothing of the frame, which may hold a credential.
    pub fn decode(frame: &[u8]) -> Result<Self, &'static str> {
        let Envelope { header, content } = serde_json::from_slice(frame).map_err(|_| "a message is malformed")?;
        let key = |kind| EdgeKey { kind, namespace: header.namespace.clone(), name: header.resource_name.clone() };
        Ok(Self {
            key: owner_kind(&header.resource_kind).map(key).filter(|key| is_name(&key.namespace) && is_name(&key.name)),
            operation: header.operation,
            id: header.id,
            content: BASE64_STANDARD
                .decode(content.unwrap_or_default())
                .map_err(|_| "a message's content is not base64")?,
        })
    }
}

/// Sedna's SDK calls a federated job `default`.
pub fn owner_kind(name: &str) -> Option<EdgeKind> {
    EdgeKind::named(name).or((name == "default").then_some(EdgeKind::Federated))
}

/// An object as a node is sent it.
pub fn write_object(object: &EdgeObject, credential: Option<&Credential>) -> Value {
    let EdgeObject { key, uid, generation, created, spec, status, .. } = object;
    let mut annotations = object.annotations.clone();
    annotations.remove(CREDENTIAL);
    annotations.extend(credential.map(|credential| (CREDENTIAL.into(), json!(credential).to_string())));
    let metadata = json!({"name": key.name, "namespace": key.namespace, "uid": uid, "generation": generation,
        "creationTimestamp": created, "annotations": annotations});
    let status = if status.is_null() { &json!({}) } else { status };
    json!({"apiVersion": API_VERSION, "kind": key.kind.name(), "metadata": metadata, "spec": spec, "status": status})
}

pub fn read_object(key: EdgeKey, content: &[u8]) -> Option<EdgeObject> {
    let whole: Value = serde_json::from_slice(content).ok()?;
    let metadata = &whole["metadata"];
    Some(EdgeObject {
        uid: metadata["uid"].as_str().map_or_else(|| key.to_string(), Into::into),
        key,
        generation: metadata["generation"].as_i64().unwrap_or(0),
        created: Time::deserialize(&metadata["creationTimestamp"]).unwrap_or_default(),
        deleting: false,
        annotations: BTreeMap::deserialize(&metadata["annotations"]).unwrap_or_default(),
        spec: whole.get("spec")?.clone(),
        status: whole["status"].clone(),
    })
}

/// What a node says of a job or a dataset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    pub phase: String,
    pub status: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Files>,
    pub output: Option<Output>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number_of_samples: Option<u64>,
    /// The rest is ours. These three tell a repeat from a later job's or round's report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    /// Why, or with the status `running`, what the node is waiting for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl Report {
    pub fn of(stage: Stage, state: State) -> Self {
        Self { phase: format!("{stage:?}"), status: format!("{state:?}"), ..Self::default() }
    }

    pub fn because(self, why: impl Into<String>) -> Self {
        Self { message: Some(why.into()), ..self }
    }

    /// Reads a report that may have to be held, and so keeps no more of a large one than can be used.
    pub fn read(content: &[u8]) -> Option<Self> {
        let mut report: Self = serde_json::from_slice(content).ok()?;
        if content.len() > MOST_HELD_BYTES {
            report.output.iter_mut().for_each(|output| output.files.forget_metrics());
        }
        if content.len() > MOST_HELD_BYTES && json!(report).to_string().len() > MOST_HELD_BYTES {
            let failed = Self::of(report.stage()?, State::Failed).because("its report is far too large");
            report = Self { round: report.round, ..failed };
        }
        Some(report)
    }

    pub fn stage(&self) -> Option<Stage> {
        [Stage::Train, Stage::Eval, Stage::Deploy].into_iter().find(|stage| is_called(stage, &self.phase))
    }

    pub fn state(&self) -> Option<State> {
        let reported = [State::Ready, State::Running, State::Completed, State::Failed];
        reported.into_iter().find(|state| is_called(state, &self.status))
    }

    /// As a condition keeps it.
    pub fn data(&self) -> Data {
        let output = self.output.as_ref().map(|output| output.files.clone().tidied());
        Data { input: self.input.clone().map(Files::tidied), output }
    }
}

fn is_called(value: &impl std::fmt::Debug, word: &str) -> bool {
    format!("{value:?}").eq_ignore_ascii_case(word)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Output {
    #[serde(flatten)]
    pub files: Files,
    pub owner_info: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Data {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Files>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Files>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Files {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelInfo>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub models: Option<Vec<ModelInfo>>,
    #[serde(rename = "dataURL", skip_serializing_if = "String::is_empty")]
    pub data_url: String,
    #[serde(rename = "dataIndexURL", skip_serializing_if = "String::is_empty")]
    pub index_url: String,
    #[serde(rename = "outputDir", skip_serializing_if = "String::is_empty")]
    pub output_dir: String,
}

impl Files {
    pub fn of(models: Vec<ModelInfo>) -> Self {
        Self { models: Some(models), ..Self::default() }
    }

    pub fn models(&self) -> &[ModelInfo] {
        if self.model.is_some() { self.model.as_slice() } else { self.models.as_deref().unwrap_or_default() }
    }

    pub fn forget_metrics(&mut self) {
        self.models.iter_mut().flatten().chain(&mut self.model).for_each(|model| model.metrics = None);
    }

    fn tidied(self) -> Self {
        Self { model: None, models: Some(self.models().to_vec()).filter(|models| !models.is_empty()), ..self }
    }
}

/// The types are those of Sedna's local controller, which could not read a job's history otherwise.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelInfo {
    pub format: String,
    pub url: String,
    pub classes: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "if_named")]
    pub metrics: Option<BTreeMap<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_soc_versions: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history_metric: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_metric: Option<BTreeMap<String, BTreeMap<String, f64>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number_of_model: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number_of_unseen_sample: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number_of_labeled_unseen_sample: Option<i64>,
}

/// The SDK sends whatever the user's training returns, such as a bare loss. That must not cost the model.
fn if_named<'de, D: Deserializer<'de>>(metrics: D) -> Result<Option<BTreeMap<String, Value>>, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(metrics)?).ok())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn key() -> EdgeKey {
        EdgeKey { kind: EdgeKind::Incremental, namespace: "a".into(), name: "b".into() }
    }

    #[test]
    fn a_message_is_one_line_with_its_kind_in_the_case_that_its_direction_has() {
        let frame = |operation| Message::new(operation, &key(), &json!({})).encode();
        let expected = r#"{"content":"e30=","header":{"namespace":"a","operation":"insert","resourceKind":"incrementallearningjob","resourceName":"b"}}"#;
        assert_eq!(frame(Operation::Insert), format!("{expected}\n"));
        assert!(frame(Operation::Status).contains("\"IncrementalLearningJob\""));
        assert_eq!(Message::decode(HELLO.as_bytes()), Ok(Message::default()));
    }

    #[test]
    fn a_model_is_kept_whatever_its_training_returned() {
        for metrics in [json!(0.3), json!([1, 2]), json!("done"), Value::Null, json!({"loss": vec![0.123; 9000]})] {
            let content = json!({"output": {"models": [{"url": "/m", "metrics": metrics}]}}).to_string();
            let output = Report::read(content.as_bytes()).unwrap().output.unwrap();
            assert_eq!(output.files.models(), [ModelInfo { url: "/m".into(), ..ModelInfo::default() }]);
        }
    }

    fn any_json() -> impl Strategy<Value = Value> {
        let words =
            "header|content|operation|resourceKind|id|status|input|output|models|model|url|metrics|spec|metadata";
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<f64>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            ".{0,6}".prop_map(Value::from)
        ];
        leaf.prop_recursive(5, 40, 4, move |inner| {
            let object = prop::collection::btree_map(words, inner.clone(), 0..4).prop_map(Value::from_iter);
            prop_oneof![object, prop::collection::vec(inner, 0..3).prop_map(Value::from)]
        })
    }

    proptest! {
        #[test]
        fn a_message_comes_through_whole_and_no_part_of_one_passes_for_it(content: Vec<u8>, id: Option<u64>, cut: prop::sample::Index) {
            let message = Message { key: Some(key()), operation: Operation::Status, id, content };
            let frame = message.encode();
            prop_assert_eq!(Message::decode(frame.as_bytes()), Ok(message));
            prop_assert!(Message::decode(&frame.as_bytes()[..cut.index(frame.len() - 1)]).is_err());
        }

        #[test]
        fn whatever_is_decoded_can_be_stored_and_read_again(json in any_json(), bytes: Vec<u8>) {
            for frame in [json.to_string().into_bytes(), bytes] {
                if let Ok(message) = Message::decode(&frame) {
                    prop_assert_eq!(Message::decode(message.encode().as_bytes()), Ok(message));
                }
                if let Some(report) = Report::read(&frame) {
                    prop_assert_eq!(Data::deserialize(json!(report.data())).unwrap(), report.data());
                }
                if let Some(object) = read_object(key(), &frame) {
                    prop_assert_eq!(&write_object(&object, None)["spec"], &object.spec);
                }
            }
        }
    }
}
