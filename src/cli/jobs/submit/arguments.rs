//! Changes an argument of a job's command, once or for each value of a sweep.

use std::collections::BTreeMap;

use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::{
    manifest::{field, set_entry, set_label, trainer},
    settings::pair,
};
use crate::api::labels;

pub const MOST_SWEEP_JOBS: usize = 100;

/// A key, and its values.
pub type Axis = (String, Vec<String>);

pub fn assignment(text: &str) -> Result<(String, String), String> {
    pair(text.trim_start_matches(['-', '+']), '=')
}

pub fn axis(text: &str) -> Result<Axis, String> {
    let (key, values) = assignment(text)?;
    // A comma inside brackets belongs to its value, as in layers=[1,2],[3,4].
    let mut depth = 0;
    let is_separator = move |c: char| {
        depth += i32::from("([{".contains(c)) - i32::from(")]}".contains(c));
        c == ',' && depth == 0
    };
    let values: Vec<String> = values.split(is_separator).map(|value| value.trim().into()).collect();
    if values.iter().any(String::is_empty) { Err("a value is empty".into()) } else { Ok((key, values)) }
}

/// Sets `--KEY VALUE`, `--KEY=VALUE`, `KEY=VALUE`, `{KEY}` and the variable `KEY`, wherever the trainer has them.
/// A job that has none would run as before, and waste its GPUs.
pub fn set(job: &mut Value, key: &str, value: &str) -> Result<(), String> {
    let placeholder = format!("{{{key}}}");
    // `${KEY}` is the shell's, and gets its value from the variable.
    let fill = |text: &str, value: &str| {
        let variable = format!("${placeholder}");
        let parts: Vec<_> = text.split(&variable).collect();
        let filled = parts.iter().map(|part| part.replace(&placeholder, value)).collect::<Vec<_>>().join(&variable);
        parts.iter().any(|part| part.contains(&placeholder)).then_some(filled)
    };
    let quoted = shlex::try_quote(value).map_err(|error| error.to_string())?;
    let in_script =
        format!(r#"((?:^|\s)(?:--{0}(?:=|\s+)|\+{{0,2}}{0}=))(?:"[^"]*"|'[^']*'|[^\s;&|]+)"#, regex::escape(key));
    let in_script = Regex::new(&in_script).map_err(|error| error.to_string())?;
    let (mut is_found, mut previous) = (false, String::new());
    let container = trainer(job).ok_or("the job has no container")?;
    for list in ["command", "args"] {
        for word in container.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            let old = word.as_str().unwrap_or_default().to_owned();
            // What follows `sh -c` or `bash -lc` is read by a shell.
            let is_script = ["-c", "-lc", "-ec", "-xc", "-exc", "-euc"].contains(&&*previous);
            let name = old.split_once('=').map(|(name, _)| name);
            let new = if previous.strip_prefix("--") == Some(key) && !old.starts_with("--") {
                Some(value.to_owned())
            } else if is_script && (in_script.is_match(&old) || fill(&old, "").is_some()) {
                let script = in_script.replace_all(&old, |found: &Captures| format!("{}{quoted}", &found[1]));
                fill(&script, &quoted).or(Some(script.into()))
            } else if let Some(name) = name.filter(|name| name.trim_start_matches(['-', '+']) == key) {
                Some(format!("{name}={value}"))
            } else {
                fill(&old, value)
            };
            is_found |= new.map(|new| *word = new.into()).is_some();
            previous = old;
        }
    }
    for variable in container.get_mut("env").and_then(Value::as_array_mut).into_iter().flatten() {
        let filled = variable["value"].as_str().and_then(|old| fill(old, value));
        let new = if variable["name"] == key { Some(value.into()) } else { filled };
        is_found |= new.map(|new| *variable = json!({"name": variable["name"], "value": new})).is_some();
    }
    is_found.then_some(()).ok_or(format!(
        "the job has no argument or variable {key}; put --{key} {placeholder} into its command, or give -e {key}=0"
    ))
}

/// One job for each combination of values, named after `job` and numbered from 1. The last key changes fastest.
pub fn sweep(job: &Value, axes: &[Axis]) -> Result<Vec<Value>, String> {
    let size = axes.iter().fold(1_usize, |size, (_, values)| size.saturating_mul(values.len()));
    if size > MOST_SWEEP_JOBS {
        return Err(format!("the sweep would have {size} jobs, and the limit is {MOST_SWEEP_JOBS}"));
    } else if BTreeMap::from_iter(axes.iter().cloned()).len() < axes.len() {
        return Err("a key is swept twice".into());
    }
    let (name, digits) = (job["metadata"]["name"].as_str().unwrap_or_default(), size.to_string().len());
    let member = |number: usize| {
        let (mut member, mut rest, mut chosen) = (job.clone(), number, BTreeMap::new());
        for (key, values) in axes.iter().rev() {
            let value = &values[rest % values.len()];
            set(&mut member, key, value)?;
            chosen.insert(key, value);
            rest /= values.len();
        }
        *field(&mut member, "metadata.name") = format!("{name}-{:0digits$}", number + 1).into();
        // Jobs that shared a folder would resume from each other's checkpoints.
        if let Some(Value::String(folder)) = member.pointer_mut("/spec/storage/subPath") {
            *folder += &format!("-{}", number + 1);
        }
        set_label(&mut member, labels::SWEEP, name);
        set_entry(field(&mut member, "metadata.annotations"), labels::SWEEP, &json!(chosen).to_string());
        Ok(member)
    };
    (0..size).map(member).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(command: &str) -> Value {
        let container = json!({"command": shlex::split(command)});
        json!({"metadata": {"name": "s"}, "spec": {"trainers": {"template": {"spec": {"containers": [container]}}}}})
    }

    #[test]
    fn an_argument_is_changed_however_it_is_written_and_stays_one_word() {
        for (before, after) in [
            ("t.py --lr 1 --lr-decay 2", "t.py --lr 'a b' --lr-decay 2"),
            ("t.py -lr x --lr=1 min_lr=2", "t.py -lr x '--lr=a b' min_lr=2"),
            ("t.py +lr=1 out/{lr} ${lr}", "t.py '+lr=a b' 'out/a b' ${lr}"),
            ("sh -c 't.py --lr 1; echo {lr}'", r#"sh -c "t.py --lr 'a b'; echo 'a b'""#),
        ] {
            let mut changed = job(before);
            set(&mut changed, "lr", "a b").unwrap();
            assert_eq!(changed, job(after), "{before}");
        }
        assert!(set(&mut job("t.py --lr-decay 2 --lr --fast"), "lr", "1").unwrap_err().contains("no argument"));
    }

    #[test]
    fn a_sweep_has_every_combination_once() {
        assert_eq!(axis("+a=[1,2],[3]").unwrap(), ("a".into(), vec!["[1,2]".into(), "[3]".into()]));
        let axes = [axis("lr=1,2").unwrap(), axis("--bs=3,4,5").unwrap()];
        let mut jobs = sweep(&job("--lr 0 --bs 0"), &axes).unwrap();
        let commands = jobs.iter_mut().map(|job| trainer(job).unwrap()["command"].clone());
        let values: Vec<_> = commands.map(|words| format!("{}{}", words[1], words[3]).replace('"', "")).collect();
        assert_eq!((values.join(" "), &jobs[5]["metadata"]["name"]), ("13 14 15 23 24 25".into(), &json!("s-6")));
    }
}
