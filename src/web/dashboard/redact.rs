//! Strikes a job's variables out of text. A program may print its environment as it dies, and a refusal may quote it.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::model::{Job, Reason};

/// Shorter values, such as `1` or `true`, would strike out half of every message.
const SHORTEST_SECRET: usize = 6;

pub fn without_variables(text: &str, job: &Job) -> String {
    without_variables_in(text, job.spec.all_roles().map(|role| &role.template))
}

/// Bellows' own words stay. It puts a colon, a bracket or quotation marks in front of anybody else's.
pub fn with_quotes_struck(message: &str, job: &Job) -> String {
    let start = message.find(": ").into_iter().chain(message.find(['"', '`', '('])).min();
    let (own, quoted) = message.split_at(start.unwrap_or(message.len()));
    format!("{own}{}", without_variables(quoted, job))
}

pub fn status_message(job: &Job) -> String {
    use Reason::*;
    match job.status.reason {
        // The planner quotes nobody.
        NoMatchingNode | TooLarge | InsufficientCapacity | Reserved | WaitingForRoom | AtMaximum | AtCeiling
        | FairShare | Cooldown | RegrowDelay | TeamLimit | TeamShare | Measuring | NoGain | BestUse | Rewinding
        | NoCheckpoint | RestartBudget | Headroom | Paused => job.status.message.clone(),
        _ => with_quotes_struck(&job.status.message, job),
    }
}

pub fn without_variables_in<'a>(text: &str, templates: impl Iterator<Item = &'a Value>) -> String {
    fn items(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().into_iter().flatten()
    }
    let specs = templates.map(|template| &template["spec"]);
    let containers = specs.flat_map(|spec| items(&spec["containers"]).chain(items(&spec["initContainers"])));
    let values = containers.flat_map(|container| items(&container["env"])).map(|variable| &variable["value"]);
    let values: Vec<String> =
        values.map(|value| value.as_str().map_or_else(|| value.to_string(), Into::into)).collect();
    strike(text, &values.iter().flat_map(|value| value.lines()).map(str::trim).collect())
}

/// Lines are cut to length, and a log to its end, so a part of a secret counts where a line or the text is cut.
fn strike(text: &str, secrets: &BTreeSet<&str>) -> String {
    let (bytes, mut is_struck) = (text.as_bytes(), vec![false; text.len()]);
    for secret in secrets.iter().map(|secret| secret.as_bytes()).filter(|secret| secret.len() >= SHORTEST_SECRET) {
        for start in 0..bytes.len() {
            let length = bytes[start..].iter().zip(secret).take_while(|(a, b)| a == b).count();
            let is_cut = length >= SHORTEST_SECRET && matches!(bytes.get(start + length), None | Some(b'\n'));
            if is_cut || length == secret.len() {
                is_struck[start..start + length].fill(true);
            }
        }
        let rest = (SHORTEST_SECRET..=secret.len().min(bytes.len())).rfind(|end| secret.ends_with(&bytes[..*end]));
        is_struck[..rest.unwrap_or(0)].fill(true);
    }
    let mut shown = String::new();
    for (at, letter) in text.char_indices() {
        match is_struck[at] {
            false => shown.push(letter),
            true if at == 0 || !is_struck[at - 1] => shown.push_str("•••"),
            true => {}
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_and_cut_values_are_struck_out_once() {
        let secrets = BTreeSet::from(["hunter2-and-more", "••", "true"]);
        let text = "2-and-more true\nTOKEN=hunter2-and-more;\nTOKEN=hunter2\nhunter2 is no value";
        assert_eq!(strike(text, &secrets), "••• true\nTOKEN=•••;\nTOKEN=•••\nhunter2 is no value");
    }
}
