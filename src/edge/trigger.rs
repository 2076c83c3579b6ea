//! Whether a round starts, and whether its candidate is promoted. Both answers come with their reason.

use std::{cmp::Ordering, time::Duration};

use serde_json::Value;

use super::{
    api::{Cycle, Trigger},
    location,
    wire::ModelInfo,
};
use crate::model::keep_start;

const SAMPLES: &str = "num_of_samples";

/// The first thing wrong with a job, outside its templates.
pub fn check_cycle(cycle: &Cycle) -> Result<(), String> {
    if cycle.train_share <= 0.0 || cycle.train_share > 1.0 {
        return Err(format!("spec.dataset.trainProb: {} is not above 0 and at most 1", cycle.train_share));
    } else if cycle.train_trigger.condition.metric != SAMPLES {
        return Err(format!("spec.trainSpec.trigger.condition.metric: the only one is {SAMPLES}"));
    }
    location::check_storage(&cycle.output_dir).map_err(|why| format!("spec.outputDir: {why}"))?;
    cycle.train_trigger.check().map_err(|why| format!("spec.trainSpec.trigger.{why}"))?;
    let deploying = cycle.incremental.iter().try_for_each(|each| each.deploy_trigger.check());
    deploying.map_err(|why| format!("spec.deploySpec.trigger.{why}"))
}

impl Trigger {
    fn check(&self) -> Result<(), String> {
        let times = self.timer.iter().flat_map(|timer| [("start", &timer.start), ("end", &timer.end)]);
        if let Some((name, time)) = times.into_iter().find(|(_, time)| minute_of(time).is_none()) {
            return Err(format!("timer.{name}: {:?} is not a time from 00:00 to 24:00", keep_start(time, 20)));
        } else if self.check_period_seconds.is_some_and(|seconds| seconds < 0) {
            return Err("checkPeriodSeconds: it cannot be below 0".into());
        } else if self.metric().is_none() {
            return Err("condition.metric: write NAME or NAME[INDEX]".into());
        }
        let operator = keep_start(&self.condition.operator, 20);
        self.accepted().map(drop).ok_or(format!("condition.operator: {operator:?} is not >, >=, <, <=, = or !="))
    }

    pub(super) fn period(&self) -> Duration {
        Duration::from_secs(self.check_period_seconds.filter(|seconds| *seconds > 0).map_or(60, i64::unsigned_abs))
    }

    fn accepted(&self) -> Option<fn(Ordering) -> bool> {
        Some(match self.condition.operator.as_str() {
            ">" | "gt" => Ordering::is_gt,
            ">=" | "ge" => Ordering::is_ge,
            "<" | "lt" => Ordering::is_lt,
            "<=" | "le" => Ordering::is_le,
            "=" | "==" | "eq" => Ordering::is_eq,
            "!=" | "ne" => Ordering::is_ne,
            _ => return None,
        })
    }

    fn holds(&self, value: f64) -> bool {
        let excess = value - self.condition.threshold;
        let order = if excess.abs() < 1e-6 { Some(Ordering::Equal) } else { excess.partial_cmp(&0.0) };
        order.zip(self.accepted()).is_some_and(|(order, accepts)| accepts(order))
    }

    fn metric(&self) -> Option<(&str, Option<usize>)> {
        match self.condition.metric.split_once('[') {
            Some((name, index)) => Some((name, Some(index.strip_suffix(']')?.parse().ok()?))),
            None => Some((&self.condition.metric, None)),
        }
    }

    /// Why it cannot fire in this minute of the day.
    pub(super) fn why_closed(&self, minute: u32) -> Option<String> {
        let timer = self.timer.as_ref()?;
        let (start, end) = (minute_of(&timer.start)?, minute_of(&timer.end)?);
        let is_open = if start <= end { (start..=end).contains(&minute) } else { minute >= start || minute <= end };
        (!is_open).then(|| format!("its timer is open only from {} to {}", timer.start, timer.end))
    }

    pub(super) fn rule(&self) -> String {
        let condition = &self.condition;
        format!("{} {} {}", keep_start(&condition.metric, 100), condition.operator, condition.threshold)
    }

    /// What a training pool of this size waits for.
    pub(super) fn why_waiting(&self, samples: u64, minute: u32) -> Option<String> {
        if samples == 0 || !self.holds(samples as f64) {
            let (threshold, rule) = (self.condition.threshold, self.rule());
            return Some(format!("has {samples} of {threshold} samples; it trains at {rule}"));
        }
        self.why_closed(minute).map(|why| format!("has its {samples} samples, but {why}"))
    }

    /// Whether the metrics of candidate and baseline promote the candidate, and why.
    pub(super) fn should_promote(&self, evaluated: &[ModelInfo]) -> (bool, String) {
        match self.measure(evaluated) {
            Ok(value) => {
                let (name, shown) = (keep_start(&self.condition.metric, 100), (value * 1e6).round() / 1e6);
                (self.holds(value), format!("{name} is {shown}, and the rule is {}", self.rule()))
            }
            Err(why) => (false, why),
        }
    }

    /// A list without an index counts as its mean.
    fn measure(&self, evaluated: &[ModelInfo]) -> Result<f64, String> {
        let [candidate, baseline] = evaluated else {
            return Err(format!("the evaluation must report 2 models, and it reported {}", evaluated.len()));
        };
        let (name, index) = self.metric().unwrap_or_default();
        let values = match (numbers(candidate, name), name.strip_suffix("_delta")) {
            (Err(_), Some(name)) => match (numbers(candidate, name)?, numbers(baseline, name)?) {
                (new, old) if new.len() == old.len() => new.iter().zip(old).map(|(new, old)| new - old).collect(),
                _ => return Err(format!("candidate and baseline have lists of different lengths for {name}")),
            },
            (values, _) => values?,
        };
        match index {
            Some(index) => values.get(index).copied().ok_or(format!("{name} has no element {index}")),
            None => Ok(values.iter().sum::<f64>() / values.len() as f64),
        }
    }
}

fn numbers(model: &ModelInfo, name: &str) -> Result<Vec<f64>, String> {
    let numbers = match model.metrics.as_ref().and_then(|metrics| metrics.get(name)) {
        Some(Value::Array(list)) if !list.is_empty() => list.iter().map(Value::as_f64).collect(),
        other => other.and_then(Value::as_f64).map(|number| vec![number]),
    };
    numbers.ok_or(format!("the evaluation has no number or list of numbers for {}", keep_start(name, 100)))
}

fn minute_of(time: &str) -> Option<u32> {
    let (hours, minutes) = time.split_once(':').filter(|(_, minutes)| minutes.len() == 2)?;
    let [hours, minutes] = [hours.parse::<u8>().ok()?, minutes.parse().ok()?].map(u32::from);
    Some(hours * 60 + minutes).filter(|minute| minutes < 60 && *minute <= 24 * 60)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn trigger(metric: &str, operator: &str, threshold: f64, timer: Value) -> Trigger {
        from_value(
            json!({"timer": timer, "condition": {"metric": metric, "operator": operator, "threshold": threshold}}),
        )
        .unwrap()
    }

    #[test]
    fn scalars_and_lists_are_compared_and_a_refusal_says_why() {
        for (metric, new, old, is_promoted, words) in [
            ("p_delta", json!(0.9), json!(0.7), true, "p_delta is 0.2, and the rule is p_delta > 0.1"),
            ("p_delta", json!(0.8), json!(0.7), false, "p_delta is 0.1,"),
            ("p_delta", json!([0.9, 0.5]), json!([0.5, 0.5]), true, "p_delta is 0.2,"),
            ("p_delta[1]", json!([0.9, 0.5]), json!([0.5, 0.5]), false, "is 0,"),
            ("p[0]", json!([0.9]), Value::Null, true, "is 0.9,"),
            ("p[2]", json!([0.9, 0.5]), Value::Null, false, "no element 2"),
            ("p_delta", json!([0.9, 0.5]), json!([0.5]), false, "different lengths"),
            ("p_delta", json!([]), json!("a"), false, "no number"),
            ("q", json!(1), json!(1), false, "no number or list of numbers for q"),
        ] {
            let models: Vec<ModelInfo> = from_value(json!([{"metrics": {"p": new}}, {"metrics": {"p": old}}])).unwrap();
            let (outcome, why) = trigger(metric, ">", 0.1, Value::Null).should_promote(&models);
            assert!(outcome == is_promoted && why.contains(words), "{metric}: {why}");
        }
        assert!(trigger("p", ">", 0.1, Value::Null).should_promote(&[]).1.contains("must report 2"));
    }

    #[test]
    fn every_operator_has_both_its_spellings_and_near_values_are_equal() {
        for (spellings, expected) in
            [("> gt", "001"), (">= ge", "011"), ("< lt", "100"), ("<= le", "110"), ("= == eq", "010"), ("!= ne", "101")]
        {
            for operator in spellings.split(' ') {
                let holds = |value| u8::from(trigger("p", operator, 5.0, Value::Null).holds(value)).to_string();
                assert_eq!([4.0, 5.000_000_1, 6.0].map(holds).concat(), expected, "{operator}");
            }
        }
    }

    #[test]
    fn a_timer_includes_both_ends_and_may_span_midnight() {
        let why_waiting = |start, end, minute| {
            trigger(SAMPLES, ">", 500.0, json!({"start": start, "end": end})).why_waiting(501, minute)
        };
        assert_eq!([119, 120, 1439].map(|minute| why_waiting("02:00", "24:00", minute).is_none()), [false, true, true]);
        assert_eq!(
            [0, 60, 61, 1320].map(|minute| why_waiting("22:00", "1:00", minute).is_none()),
            [true, true, false, true]
        );
        assert!(trigger(SAMPLES, ">", 500.0, Value::Null).why_waiting(412, 0).unwrap().contains("412 of 500 samples"));
    }
}
