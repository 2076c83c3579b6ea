//! The values that a job's metrics have had, in a bounded number of points.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;

const MOST_POINTS: usize = 64;

/// Each point has the seconds since 1970, and the value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct MetricHistory(Arc<BTreeMap<String, Vec<[f64; 2]>>>);

impl MetricHistory {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Without the metrics that are no longer read.
    pub fn only(mut self, is_wanted: impl Fn(&str) -> bool) -> Self {
        Arc::make_mut(&mut self.0).retain(|name, _| is_wanted(name));
        self
    }

    /// With these as the latest values.
    pub fn with(&self, latest: &BTreeMap<String, f64>, now: Time) -> Self {
        let series = |(name, value): (&String, &f64)| {
            let mut points = self.0.get(name).cloned().unwrap_or_default();
            if points.last().is_none_or(|[_, last]| last != value) {
                points.push([now.timestamp() as f64, *value]);
            }
            // The point whose neighbours are closest goes, so those that stay are spread over the whole run.
            let gap = |at: &usize| (points[at + 1][0] - points[at - 1][0]) as i64;
            if let Some(at) = (1..MOST_POINTS).filter(|_| points.len() > MOST_POINTS).min_by_key(gap) {
                points.remove(at);
            }
            (name.clone(), points)
        };
        Self(Arc::new(BTreeMap::clone(&self.0).into_iter().chain(latest.iter().map(series)).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_of_full_precision_is_no_news_after_it_was_stored() {
        let latest = [("loss".into(), 1.972_199_320_793_151_9)].into();
        let stored = serde_json::to_string(&MetricHistory::default().with(&latest, Time::UNIX_EPOCH)).unwrap();
        let stored: MetricHistory = serde_json::from_str(&stored).unwrap();
        assert_eq!(stored.with(&latest, Time::MAX_UTC), stored);
    }

    #[test]
    fn a_long_run_keeps_its_first_and_last_values_and_an_even_spread_between() {
        let history = (0..5000_i32).fold(MetricHistory::default(), |history, step| {
            history.with(&[("loss".into(), f64::from(step))].into(), Time::from_timestamp(step.into(), 0).unwrap())
        });
        let points = &history.0["loss"];
        assert_eq!((points.len(), points[0], points[63]), (64, [0.0; 2], [4999.0; 2]));
        assert!(points.windows(2).all(|pair| pair[1][0] - pair[0][0] < 200.0));
        assert_eq!(history.with(&[("loss".into(), 4999.0)].into(), Time::MAX_UTC), history);
    }
}
