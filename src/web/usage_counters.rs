//! Usage as counters. They are summed from what the cluster stores, so a new leader goes on where the last one stopped.

use std::{collections::BTreeMap, sync::atomic::AtomicU64};

use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

use crate::{model::Loss, usage::Account};

type Labels = Vec<(&'static str, String)>;
/// A metric's name and help.
type Metric = (&'static str, &'static str);

const HELD: Metric = ("gpu_seconds", "GPU time that jobs have held");
const LOST: Metric = ("lost_gpu_seconds", "The part of that which interruptions have cost");
const WAITED: Metric = ("pending_seconds", "Time that jobs have waited");

/// The highest value that each series has shown. A sum can fall a little when an estimate is replaced by a count, and
/// Prometheus would take that for a reset.
#[derive(Default)]
pub struct UsageCounters(BTreeMap<(Metric, Labels), f64>);

impl UsageCounters {
    pub fn register(&mut self, registry: &mut Registry, accounts: &[Account]) {
        let mut sums: BTreeMap<(Metric, Labels), f64> = BTreeMap::new();
        for Account { namespace, usage, .. } in accounts {
            let owner = [("namespace", namespace.to_string()), ("team", usage.team.clone().unwrap_or_default())];
            let mut add = |metric, label: Option<_>, amount| {
                *sums.entry((metric, owner.iter().cloned().chain(label).collect())).or_default() += amount;
            };
            for (gpu_type, seconds) in &usage.total.gpu_seconds_by_type {
                let is_plain = |c: char| c.is_alphanumeric() || " +-._".contains(c);
                add(HELD, Some(("gpu_type", gpu_type.replace(|c| !is_plain(c), "_"))), *seconds);
            }
            for loss in Loss::ALL {
                add(LOST, Some(("cause", format!("{loss:?}"))), usage.total.lost_to(loss));
            }
            add(WAITED, None, usage.total.wait_seconds);
        }
        sums.iter_mut().for_each(|(series, sum)| *sum = self.0.get(series).map_or(*sum, |shown| shown.max(*sum)));
        self.0 = sums;
        for metric @ (name, help) in [HELD, LOST, WAITED] {
            let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
            for ((_, labels), sum) in self.0.iter().filter(|((each, _), _)| *each == metric) {
                family.get_or_create(labels).inc_by(*sum);
            }
            registry.register(name, help, family);
        }
    }
}
