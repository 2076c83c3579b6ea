//! Reads a file of manifests as `kubectl` does, and remembers the line of every key.

use std::{
    fmt,
    io::{self, Read},
};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned, UserMessageFormatter};

use crate::model::decode_text;

pub const MAX_FILE_BYTES: usize = 16 << 20;

/// A warning or an error about a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    pub line: Option<u64>,
    pub message: String,
}

impl From<String> for Remark {
    fn from(message: String) -> Self {
        Self { line: None, message }
    }
}

/// One byte more than the limit is enough to refuse the file.
pub fn read_within_limit(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}

/// One Kubernetes object, or what should be one.
pub struct Document {
    pub value: Value,
    line: u64,
    root: Node,
}

impl Document {
    /// Finds the line for a message that begins with a key's path, or else that of the nearest key around it.
    pub fn remark(&self, message: String) -> Remark {
        let path = message.split(": ").next().unwrap_or_default();
        Remark { line: Some(self.root.line_of(path).unwrap_or(self.line)).filter(|line| *line > 0), message }
    }
}

/// The objects in the file, with those of a List in its place, and warnings about keys that are given twice.
pub fn read(bytes: &[u8]) -> Result<(Vec<Document>, Vec<Remark>), Remark> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err("the file is above the limit of 16 MiB".to_owned().into());
    }
    let text = decode_text(bytes).map_err(|line| Remark {
        line,
        message: "this is neither UTF-8 nor UTF-16 with a byte order mark; save the file as UTF-8".into(),
    })?;
    // Files that were joined keep their marks.
    let roots = parse(&text.replace("\n\u{feff}", "\n"))?;
    let (mut documents, mut warnings) = (Vec::new(), Vec::new());
    for (line, root) in roots.into_iter().flat_map(|(line, root)| root.into_objects(line)) {
        documents.push(Document { value: root.to_value(&mut warnings), line, root });
    }
    Ok((documents, warnings))
}

/// The one document of a file that [`read`] has taken, with each value as its type wants it.
pub fn read_as<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, Remark> {
    let text = decode_text(bytes).unwrap_or_default();
    let options = serde_saphyr::options! {duplicate_keys: DuplicateKeyPolicy::LastWins, with_snippet: false};
    let found =
        serde_saphyr::from_multiple_with_options(&text, options).map_err(|error| syntax_error(&text, &error))?;
    found.into_iter().next().ok_or(Remark { line: None, message: "the file has no manifest".into() })
}

/// A file of settings, which may be empty.
pub fn read_settings<T: serde::de::DeserializeOwned + Default>(bytes: &[u8]) -> Result<T, Remark> {
    if read(bytes)?.0.is_empty() { Ok(T::default()) } else { read_as(bytes) }
}

fn parse(text: &str) -> Result<Vec<(u64, Node)>, Remark> {
    let options = serde_saphyr::options! {
        // As for kubectl, which reads YAML 1.1: a defaultMode of 0644 is 420.
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_documents: 100_000,
            max_nodes: 4_000_000,
            max_events: 8_000_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    match serde_saphyr::from_multiple_with_options::<Spanned<Node>>(text, options) {
        Ok(roots) => Ok(roots.into_iter().map(|root| (root.referenced.line(), root.value)).collect()),
        // JSON objects may also simply follow one another.
        Err(error) => (serde_json::Deserializer::from_str(text).into_iter::<Value>())
            .map(|object| object.map(|object| (0, Node::Plain(object))))
            .collect::<Result<_, _>>()
            .map_err(|_| syntax_error(text, &error)),
    }
}

fn syntax_error(text: &str, error: &serde_saphyr::Error) -> Remark {
    let line = error.location().map(|at| at.line()).filter(|line| *line > 0);
    let said = error.render_with_formatter(&UserMessageFormatter);
    let said = said.split(" at line ").next().unwrap_or_default();
    let key = |line: &str| {
        let (key, _) = line.trim_start_matches([' ', '\t', '-', '"']).split_once(':')?;
        let key = key.trim_end_matches('"');
        (!key.is_empty() && key.len() < 80 && key.chars().all(|c| c.is_alphanumeric() || "-_./".contains(c)))
            .then(|| key.to_owned())
    };
    let nearest = line.and_then(|line| text.lines().take(line as usize).filter_map(key).last());
    Remark { line, message: nearest.map_or(said.into(), |key| format!("near {key}: {said}")) }
}

/// A value, with the line of each of its keys and items.
enum Node {
    Plain(Value),
    List(Vec<(u64, Node)>),
    Map(Vec<(u64, String, Node)>),
}

impl Node {
    fn to_value(&self, warnings: &mut Vec<Remark>) -> Value {
        match self {
            Self::Plain(value) => value.clone(),
            Self::List(items) => items.iter().map(|(_, item)| item.to_value(warnings)).collect(),
            Self::Map(entries) => {
                let mut map = serde_json::Map::new();
                for (line, key, value) in entries {
                    if map.insert(key.clone(), value.to_value(warnings)).is_some() {
                        let message = format!("{key}: given twice; only this one counts");
                        warnings.push(Remark { line: Some(*line), message });
                    }
                }
                map.into()
            }
        }
    }

    fn into_objects(self, line: u64) -> Vec<(u64, Self)> {
        let names_a_list = |(_, key, kind): &(_, String, Self)| {
            key == "kind"
                && matches!(kind, Self::Plain(Value::String(kind)) if kind == "List" || kind.ends_with("JobList"))
        };
        match self {
            Self::Plain(Value::Null) => Vec::new(),
            Self::List(items) => items,
            Self::Map(entries) if entries.iter().any(names_a_list) => {
                let items = entries.into_iter().filter(|(_, key, _)| key == "items");
                items.flat_map(|(line, _, items)| items.into_objects(line)).collect()
            }
            object => vec![(line, object)],
        }
    }

    fn line_of(&self, path: &str) -> Option<u64> {
        let (line, inner, rest) = match self {
            Self::Plain(_) => return None,
            Self::List(items) => {
                let (at, rest) = path.strip_prefix('[')?.split_once(']')?;
                let (line, item) = items.get(at.parse::<usize>().ok()?)?;
                (line, item, rest)
            }
            Self::Map(entries) => {
                let matching = entries.iter().filter_map(|(line, key, value)| {
                    let (start, rest) = path.split_at_checked(key.len())?;
                    (start.eq_ignore_ascii_case(key) && (rest.is_empty() || rest.starts_with(['.', '['])))
                        .then_some((line, value, rest))
                });
                // A key may have dots of its own.
                matching.min_by_key(|(.., rest)| rest.len())?
            }
        };
        inner.line_of(rest.trim_start_matches('.')).or(Some(*line))
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! visit_plain {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Plain(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    visit_plain!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str);

    /// kubectl sends 2.0 as 2.
    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        let is_whole = value.fract() == 0.0 && value.abs() < 1e15;
        Ok(Node::Plain(if is_whole { (value as i64).into() } else { value.into() }))
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Plain(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Plain(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element::<Spanned<Node>>()? {
            items.push((item.referenced.line(), item.value));
        }
        Ok(Node::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = access.next_entry::<Spanned<String>, Node>()? {
            entries.push((key.defined.line(), key.value, value));
        }
        Ok(Node::Map(entries))
    }
}
