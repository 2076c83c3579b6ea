//! The jobs of a sweep side by side: the values that each was given, and the metrics that it has reached.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    any_job::{AnyJob, Found},
    screen::{Line, Tone, plain, span},
    words,
};
use crate::{
    api::labels,
    model::{Job, Time},
};

#[derive(Default)]
pub struct SweepColumns {
    keys: BTreeSet<String>,
    metrics: BTreeSet<String>,
}

fn values(found: &Found) -> BTreeMap<String, String> {
    let text = found.object["metadata"]["annotations"][labels::SWEEP].as_str();
    serde_json::from_str(text.unwrap_or_default()).unwrap_or_default()
}

impl SweepColumns {
    pub fn widen(&mut self, found: &Found) {
        self.keys.extend(values(found).into_keys());
        if let AnyJob::Elastic(job) = &found.job {
            self.metrics.extend(job.status.metrics.keys().cloned());
        }
    }

    pub fn headings(&self) -> Line {
        let names = ["NAME", "PHASE"].into_iter().chain(self.keys.iter().chain(&self.metrics).map(String::as_str));
        names.chain(["PROGRESS", "GPU-HOURS", "REASON"]).map(|name| span(name, Tone::Strong)).collect()
    }

    pub fn row(&self, found: &Found, job: &Job, now: Time) -> Line {
        let (status, values) = (&job.status, values(found));
        let given = self.keys.iter().map(|key| values.get(key).cloned());
        let reached = self.metrics.iter().map(|name| status.metrics.get(name).map(f64::to_string));
        let used = status.usage.as_ref().map(|usage| words::hours(usage.as_of(now).total.gpu_seconds));
        let cells = given.chain(reached).chain([words::progress(job), used, Some(format!("{:?}", status.reason))]);
        let first = [plain(&job.key.name), span(format!("{:?}", status.phase), status.phase)];
        first.into_iter().chain(cells.map(|cell| plain(cell.unwrap_or("-".into())))).collect()
    }
}
