//! Who held how much of the main resource over the last day. Only changes are kept.
//!
//! A new leader begins with the sizes that jobs' usage has recorded. What other pods held before it is not known.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use serde_json::{Value, json};

use super::views::{Holder, has_accelerators, holdings, main_ceiling};
use crate::{
    controller::Overview,
    model::{ResourceName, Time, TimeExt},
    usage::Account,
};

const KEPT: Duration = Duration::from_secs(24 * 3600);
const SHORTEST_CHART: Duration = Duration::from_secs(60);
const POINTS: u32 = 240;
/// The rest are drawn as one band.
const NAMED_JOBS: usize = 10;

#[derive(Default)]
pub struct History {
    resource: ResourceName,
    ceiling: Steps,
    holders: BTreeMap<Holder, Steps>,
}

/// An amount from each time on, and 0 before the first.
#[derive(Default)]
struct Steps(VecDeque<(Time, f64)>);

impl Steps {
    fn at(&self, time: Time) -> f64 {
        self.0.partition_point(|(from, _)| *from <= time).checked_sub(1).map_or(0.0, |at| self.0[at].1)
    }

    /// Returns whether there is anything left to remember.
    fn record(&mut self, now: Time, amount: f64) -> bool {
        if self.0.back().is_none_or(|(_, latest)| *latest != amount) {
            self.0.push_back((now, amount));
        }
        while self.0.get(1).is_some_and(|(from, _)| now.since(*from) > KEPT) {
            self.0.pop_front();
        }
        self.0.len() > 1 || amount > 0.0
    }
}

impl History {
    pub fn record(&mut self, overview: &Overview) {
        let Some(load) = overview.loads.first() else { return };
        let ceiling = main_ceiling(overview);
        if load.resource != self.resource {
            *self = Self { resource: load.resource.clone(), ..Self::default() };
            if has_accelerators(overview) {
                self.recall(overview.accounts(), overview.now, ceiling);
            }
        }
        let mut held: BTreeMap<Holder, f64> = BTreeMap::new();
        holdings(overview).for_each(|(_, holder, amount)| *held.entry(holder).or_default() += amount);
        self.note(overview.now, ceiling, &held);
    }

    fn recall(&mut self, accounts: Vec<Account>, now: Time, ceiling: f64) {
        for Account { job, usage, .. } in accounts.into_iter().filter(|account| account.job.is_some()) {
            let sizes = usage.sizes.iter().filter(|size| size.time < now);
            let mut steps = Steps(
                sizes.map(|size| (size.time, f64::from(size.trainers) * f64::from(usage.gpus_per_trainer))).collect(),
            );
            let latest = steps.0.back().map_or(0.0, |(_, amount)| *amount);
            if steps.record(now, latest) {
                self.holders.insert(job, steps);
            }
        }
        let first = self.holders.values().filter_map(|steps| Some(steps.0.front()?.0)).min();
        self.ceiling.0.extend(first.map(|first| (first, ceiling)));
    }

    fn note(&mut self, now: Time, ceiling: f64, held: &BTreeMap<Holder, f64>) {
        self.ceiling.record(now, ceiling);
        for holder in held.keys() {
            self.holders.entry(holder.clone()).or_default();
        }
        self.holders.retain(|holder, steps| steps.record(now, held.get(holder).copied().unwrap_or(0.0)));
    }

    /// Bands from the bottom up, over as much of `span` as there is.
    pub fn chart(&self, now: Time, span: Duration) -> Value {
        let known = self.ceiling.0.front().map_or(Duration::ZERO, |(first, _)| now.since(*first));
        let span = span.min(known).clamp(SHORTEST_CHART, KEPT);
        let times: Vec<Time> = (0..=POINTS).rev().map(|back| now.minus(span * back / POINTS)).collect();
        let sample = |steps: &Steps| -> Vec<f64> { times.iter().map(|time| steps.at(*time)).collect() };
        let is_in_view = |steps: &Steps| steps.0.back().is_some_and(|(last, amount)| *amount > 0.0 || *last > times[0]);
        let jobs = self
            .holders
            .iter()
            .filter_map(|(holder, steps)| Some((holder.as_ref().filter(|_| is_in_view(steps))?, steps)));
        let mut jobs: Vec<_> =
            jobs.map(|(job, steps)| (job, steps.0.front().map(|(first, _)| *first), sample(steps))).collect();
        jobs.sort_by_cached_key(|(.., amounts)| -(amounts.iter().sum::<f64>() * 1000.0) as i64);
        let rest = jobs.split_off(NAMED_JOBS.min(jobs.len()));
        jobs.sort_by_key(|(job, first, _)| (*first, *job));
        let summed: Vec<f64> =
            (0..times.len()).map(|at| rest.iter().fold(0.0, |sum, (.., amounts)| sum + amounts[at])).collect();
        json!({
            "from": times[0],
            "ceiling": sample(&self.ceiling),
            "otherPods": sample(self.holders.get(&None).unwrap_or(&Steps::default())),
            "otherJobs": summed,
            "jobs": jobs.iter().map(|(job, _, amounts)| json!({"job": super::views::label(job), "amounts": amounts})).collect::<Value>(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::JobKey;

    fn job(number: usize) -> Holder {
        Some(JobKey { namespace: "n".into(), name: number.to_string().into(), ..JobKey::default() })
    }

    #[test]
    fn the_largest_jobs_are_named_the_bands_add_up_and_a_day_later_all_is_forgotten() {
        let (mut history, hour) =
            (History::default(), |hours: u64| Time::UNIX_EPOCH.plus(Duration::from_secs(3600 * hours)));
        history.note(
            hour(0),
            99.0,
            &(1..=12).map(|number| (job(number), number as f64)).chain([(None, 5.0)]).collect(),
        );
        history.note(hour(1), 99.0, &[(job(12), 20.0)].into());
        let chart = history.chart(hour(2), KEPT);
        let named = |at: usize| {
            chart["jobs"].as_array().unwrap().iter().map(|band| band["amounts"][at].as_f64().unwrap()).sum::<f64>()
        };
        assert_eq!(
            json!([named(0), chart["otherJobs"][0], chart["otherPods"][0], named(240)]),
            json!([75.0, 3.0, 5.0, 20.0])
        );
        history.note(hour(26), 99.0, &[(job(12), 20.0)].into());
        assert_eq!((history.holders.len(), history.holders[&job(12)].0.len()), (1, 1));
    }
}
