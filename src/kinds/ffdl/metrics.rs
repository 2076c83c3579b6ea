//! `evaluation_metrics` as `spec.progress`: a group's iteration is the job's step, and its scalars are metrics.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::manifest::{Capture, Metrics, given};
use crate::{kinds::elastic::MAX_METRICS, model::ProgressSpec, progress::Patterns};

const LONGEST_PATTERN: usize = 1000;
const NUMBER: &str = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?";
/// What FfDL's patterns write as `%{INT:name}`.
const SHORTHANDS: [(&str, &str); 11] = [
    ("INT", "[-+]?[0-9]+"),
    ("FLOAT", NUMBER),
    ("NUMBER", NUMBER),
    ("WORD", r"\w+"),
    ("NOTSPACE", r"\S+"),
    ("SPACE", r"\s*"),
    ("DATA", ".*?"),
    ("ANY", ".*"),
    ("GREEDYDATA", ".*"),
    ("GLOG_STAMP", r"[IWEF]?[0-9]{4} [0-9:.]+"),
    ("TIMESTAMP_ISO8601", r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9:.,]*[0-9](?:Z|[-+][0-9:]+)?"),
];

static GROUPS: LazyLock<Result<Regex, regex::Error>> =
    LazyLock::new(|| Regex::new(r"%\{(?<kind>\w+)(?::(?<name>\w+))?\}|\(\?P?<(?<own>\w+)>"));

pub fn progress(metrics: &Metrics, warnings: &mut Vec<String>) -> Option<Value> {
    let Some(groups) = metrics.groups.as_ref().filter(|groups| !groups.is_empty()) else {
        let kind = given(&metrics.kind).unwrap_or("such");
        warnings.push(format!("evaluation_metrics: {kind} files are stored with the logs, but not read; progress comes from what the learner prints"));
        return None;
    };
    let (mut counter, mut found) = (None, Vec::new());
    for (name, group) in groups {
        let (field, regex) = (format!("evaluation_metrics.groups.{name}"), given(&group.regex).unwrap_or_default());
        let is_number =
            |capture: &Capture| given(&capture.kind).is_none_or(|kind| !kind.eq_ignore_ascii_case("string"));
        let mut times: Vec<_> = group.etimes.iter().flatten().filter(|(_, capture)| is_number(capture)).collect();
        times.sort_by_key(|(name, _)| !["iteration", "step"].contains(&name.as_str()));
        // Steps are read from single lines.
        let lines = regex.split('\n').flat_map(|line| line.split(r"\n"));
        let step = times.first().and_then(|(_, capture)| lines.clone().find_map(|line| pattern(line, capture, "step")));
        counter = if name == "train" { step.or(counter) } else { counter.or(step) };
        for (scalar, capture) in group.scalars.iter().flatten() {
            let name = format!("{name}.{scalar}");
            match pattern(regex, capture, "value").filter(|_| is_number(capture) && name.len() <= 63 && found.len() < MAX_METRICS) {
                Some(pattern) => found.push(json!({"name": name, "pattern": pattern})),
                None => warnings.push(format!("{field}.scalars.{scalar}: left out; it takes a number from a group of a valid regex, and a job has at most {MAX_METRICS}")),
            }
        }
    }
    Some(json!({"pattern": counter, "metrics": found}))
}

/// `regex` with the capture's group under the name `wanted`, and no other named.
fn pattern(regex: &str, capture: &Capture, wanted: &str) -> Option<String> {
    let (source, mut is_known) = (given(&capture.value)?.trim_matches(['$', '{', '}']), true);
    let rewritten = GROUPS.as_ref().ok()?.replace_all(regex, |found: &Captures| {
        let is_wanted = found.name("name").or(found.name("own")).is_some_and(|name| name.as_str() == source);
        let opening = if is_wanted { format!("(?P<{wanted}>") } else { "(?:".into() };
        let Some(kind) = found.name("kind") else { return opening };
        let meaning = SHORTHANDS.iter().find(|(name, _)| *name == kind.as_str());
        is_known &= meaning.is_some();
        format!("{opening}{})", meaning.map_or("", |(_, meaning)| meaning))
    });
    let trial = match wanted {
        "step" => ProgressSpec { pattern: Some(rewritten.to_string()), ..ProgressSpec::default() },
        _ => ProgressSpec { metrics: vec![(String::new(), rewritten.to_string())], ..ProgressSpec::default() },
    };
    (is_known && rewritten.len() <= LONGEST_PATTERN && Patterns::new(&trial).is_ok()).then(|| rewritten.into())
}
