//! What a job has used. Field comments here appear in `kubectl explain`.

use std::collections::BTreeMap;

use chrono::{NaiveDate, NaiveTime};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Time, TimeExt};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    #[serde(flatten)]
    pub total: Amounts,
    /// The same for each day, in UTC.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, Amounts>")]
    pub days: BTreeMap<NaiveDate, Amounts>,
    /// The Team of the job's namespace, when its usage was first counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    /// Until when it has been counted. It is brought up to date whenever the status changes.
    pub time: Time,
    /// What has been adding to it since then.
    // Server-side apply turns an object that has lost all of its fields into a null, which it then refuses.
    #[serde(skip_serializing_if = "Rates::is_empty")]
    pub current: Rates,
    /// The GPUs of each trainer.
    pub gpus_per_trainer: u32,
    /// The job's latest sizes, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sizes: Vec<SizeChange>,
}

impl Usage {
    /// The job has held no GPU, and has hardly waited.
    pub fn is_trifling(&self) -> bool {
        self.total.gpu_seconds == 0.0 && self.current.gpus.is_empty() && !self.has_waited()
    }

    /// For longer than it takes to look at a new job.
    pub fn has_waited(&self) -> bool {
        self.total.wait_seconds >= 10.0
    }

    pub fn add_on(&mut self, day: NaiveDate, amounts: &Amounts) {
        if *amounts != Amounts::default() {
            self.total.add(amounts);
            self.days.entry(day).or_default().add(amounts);
        }
    }

    /// Each second of the span adds `rate`.
    pub fn add_span(&mut self, mut from: Time, until: Time, rate: &Amounts) {
        while from < until && *rate != Amounts::default() {
            let midnight = from.date_naive().succ_opt().map(|day| day.and_time(NaiveTime::MIN).and_utc());
            let end = midnight.map_or(until, |midnight| midnight.min(until));
            self.add_on(from.date_naive(), &rate.times(end.since(from).as_secs_f64()));
            from = end;
        }
    }

    /// As it will be counted, if nothing has changed since it last was.
    pub fn as_of(&self, now: Time) -> Self {
        let mut usage = Self { time: now.max(self.time), ..self.clone() };
        for (gpu_type, gpus) in &self.current.gpus {
            usage.add_span(self.time, now, &self.current.of_gpus(gpu_type, *gpus));
        }
        usage.add_span(self.time, now, &self.current.of_waiting());
        usage
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Amounts {
    /// The GPU time that its pods have held, from when each was scheduled until it ended.
    pub gpu_seconds: f64,
    /// The same for each type of GPU.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub gpu_seconds_by_type: BTreeMap<String, f64>,
    /// The time that it has been Pending, other than for the jobs in spec.after.
    #[serde(skip_serializing_if = "is_zero")]
    pub wait_seconds: f64,
    /// The part of its GPU time that Resizes, Restarts and BadNodes have each cost.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, f64>")]
    pub lost_gpu_seconds: BTreeMap<Loss, f64>,
}

fn is_zero(number: &f64) -> bool {
    *number == 0.0
}

impl Amounts {
    /// The sums keep three decimals, which JSON stores exactly.
    pub fn add(&mut self, other: &Self) {
        let add = |sum: &mut f64, more: f64| *sum = ((*sum + more) * 1000.0).round() / 1000.0;
        add(&mut self.gpu_seconds, other.gpu_seconds);
        add(&mut self.wait_seconds, other.wait_seconds);
        for (name, seconds) in &other.gpu_seconds_by_type {
            add(self.gpu_seconds_by_type.entry(name.clone()).or_default(), *seconds);
        }
        for (loss, seconds) in &other.lost_gpu_seconds {
            add(self.lost_gpu_seconds.entry(*loss).or_default(), *seconds);
        }
    }

    fn times(&self, factor: f64) -> Self {
        let mut product = self.clone();
        let parts = product.gpu_seconds_by_type.values_mut().chain(product.lost_gpu_seconds.values_mut());
        parts.chain([&mut product.gpu_seconds, &mut product.wait_seconds]).for_each(|amount| *amount *= factor);
        product
    }

    pub fn lost(&self) -> f64 {
        self.lost_gpu_seconds.values().sum()
    }

    pub fn lost_to(&self, loss: Loss) -> f64 {
        self.lost_gpu_seconds.get(&loss).copied().unwrap_or(0.0)
    }

    /// The share of the GPU time that was not lost.
    pub fn goodput(&self) -> Option<f64> {
        (self.gpu_seconds > 0.0).then(|| (1.0 - self.lost() / self.gpu_seconds).max(0.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Loss {
    Resizes,
    Restarts,
    BadNodes,
}

impl Loss {
    pub const ALL: [Self; 3] = [Self::Resizes, Self::Restarts, Self::BadNodes];
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Rates {
    /// The GPUs that its pods hold, by type.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub gpus: BTreeMap<String, u32>,
    /// It is waiting.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub waiting: bool,
    /// What last interrupted its training.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interrupted_by: Option<Loss>,
    /// The percentage of its trainers that have yet to run again after that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_percent: Option<u32>,
}

impl Rates {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether anything is adding to the usage.
    pub fn is_open(&self) -> bool {
        self.waiting || !self.gpus.is_empty()
    }

    /// What a second of holding these GPUs adds.
    pub fn of_gpus(&self, gpu_type: &str, gpus: u32) -> Amounts {
        let gpus = f64::from(gpus);
        let idle = self.idle_percent.map(|percent| gpus * f64::from(percent) / 100.0).filter(|idle| *idle > 0.0);
        Amounts {
            gpu_seconds: gpus,
            gpu_seconds_by_type: [(gpu_type.into(), gpus)].into(),
            wait_seconds: 0.0,
            lost_gpu_seconds: self.interrupted_by.zip(idle).into_iter().collect(),
        }
    }

    pub fn of_waiting(&self) -> Amounts {
        Amounts { wait_seconds: u8::from(self.waiting).into(), ..Amounts::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SizeChange {
    /// From when.
    pub time: Time,
    /// The trainers that the job was given.
    pub trainers: u32,
}
