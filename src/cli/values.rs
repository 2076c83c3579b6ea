//! Reads the values of flags.

use std::time::Duration;

use crate::model::{Requirement, Term};

pub fn label_selector(text: &str) -> Result<Term, String> {
    let mut depth = 0;
    let is_separator = move |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    };
    let parts = text.split(is_separator).map(str::trim).filter(|part| !part.is_empty());
    let read =
        |part| requirement(part).ok_or(format!("{part:?} is not like a=b, a!=b, a, !a, a in (b,c) or a notin (b,c)"));
    Ok(Term { match_expressions: parts.map(read).collect::<Result<_, _>>()?, ..Term::default() })
}

fn requirement(text: &str) -> Option<Requirement> {
    let operators = [(" notin ", "NotIn"), (" in ", "In"), ("!=", "NotIn"), ("==", "In"), ("=", "In")];
    let (key, operator, values) = match operators
        .into_iter()
        .find_map(|(sign, operator)| Some((text.split_once(sign)?, sign, operator)))
    {
        Some(((key, list), sign, operator)) if sign.starts_with(' ') => {
            (key, operator, list.trim().strip_prefix('(')?.strip_suffix(')')?.split(',').collect())
        }
        Some(((key, value), _, operator)) => (key, operator, vec![value]),
        None => text.strip_prefix('!').map_or((text, "Exists", Vec::new()), |key| (key, "DoesNotExist", Vec::new())),
    };
    let is_word = |word: &&str| word.trim().chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    (!key.trim().is_empty() && values.iter().chain([&key]).all(is_word)).then(|| Requirement {
        key: key.trim().into(),
        operator: operator.into(),
        values: values.iter().map(|value| value.trim().into()).collect(),
    })
}

pub fn label_key(text: &str) -> Result<String, &'static str> {
    let is_key = text.trim().chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    is_key.then(|| text.trim().into()).ok_or("write the keys of node labels, as in example.com/block,example.com/rack")
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = humantime::parse_duration(text).map_err(|_| "write a time with its unit, such as 90s, 5m or 1h30m")?;
    if parsed > Duration::from_secs(365 * 24 * 3600) { Err("the longest time is 365d".into()) } else { Ok(parsed) }
}

pub fn interval(text: &str) -> Result<Duration, String> {
    duration(text).and_then(|parsed| if parsed.is_zero() { Err("it must be above 0".into()) } else { Ok(parsed) })
}

pub fn namespace(text: &str) -> Result<String, String> {
    let is_name = (1..=63).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    if is_name { Ok(text.into()) } else { Err("a namespace has 1 to 63 lower-case letters, digits and hyphens".into()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Node;

    #[test]
    fn selectors_mean_what_they_do_to_kubectl() {
        let node = Node { labels: [("a.io/pool".into(), "x".into())].into(), ..Node::default() };
        for (text, matches) in [
            ("a.io/pool=x", true),
            ("a.io/pool==y", false),
            ("a.io/pool in (y, x), !b", true),
            ("a.io/pool notin (x)", false),
            ("b!=c,a.io/pool", true),
        ] {
            assert_eq!(label_selector(text).unwrap().matches(&node), matches, "{text}");
        }
        assert!(["=x", "a b", "a in x", "a: b", "!"].into_iter().all(|text| label_selector(text).is_err()));
    }
}
