//! What the daemon counts as it goes. Every label comes from a small fixed set.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::model::{ResizeCause, RestartCause, Status, TimeExt};

/// A daemon asks the API server something at least every 5 s, so this is more than one lost request.
const LONGEST_API_SILENCE: Duration = Duration::from_secs(20);

type Labels<const N: usize> = [(&'static str, String); N];
type Register = Box<dyn Fn(&mut Registry) + Send>;

pub struct Metrics {
    api_requests: Family<Labels<2>, Counter>,
    last_api_answer: Mutex<Option<Instant>>,
    resizes: Family<Labels<1>, Counter>,
    restarts: Family<Labels<1>, Counter>,
    restarts_given_back: Counter,
    wait: Histogram,
    planning: Histogram,
    others: Mutex<Vec<Register>>,
}

fn cause(cause: impl std::fmt::Debug) -> Labels<1> {
    [("cause", format!("{cause:?}"))]
}

impl Default for Metrics {
    fn default() -> Self {
        let metrics = Self {
            api_requests: Family::default(),
            last_api_answer: Mutex::default(),
            resizes: Family::default(),
            restarts: Family::default(),
            restarts_given_back: Counter::default(),
            wait: Histogram::new([1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0]),
            planning: Histogram::new(exponential_buckets(0.001, 2.0, 15)),
            others: Mutex::default(),
        };
        // A series that appears with its first event hides that event from `increase`.
        ResizeCause::ALL.into_iter().for_each(|each| drop(metrics.resizes.get_or_create(&cause(each))));
        RestartCause::COUNTED.into_iter().for_each(|each| drop(metrics.restarts.get_or_create(&cause(each))));
        metrics
    }
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        let requests = "Requests to the API server, other than the caches' lists and watches";
        registry.register("api_requests", requests, self.api_requests.clone());
        registry.register("resizes", "Changes of a job's size or place", self.resizes.clone());
        registry.register(
            "restarts",
            "Restarts other than resizes. Only Failure counts against a limit",
            self.restarts.clone(),
        );
        let given_back = "Counted restarts that turned out to be a bad node's doing";
        registry.register("restarts_given_back", given_back, self.restarts_given_back.clone());
        registry.register("wait_seconds", "How long a job was pending", self.wait.clone());
        registry.register("plan_seconds", "How long one plan of the whole cluster took", self.planning.clone());
        self.others.lock().iter().for_each(|register| register(registry));
    }

    /// Has `register` add further metrics whenever these are read.
    pub fn add(&self, register: impl Fn(&mut Registry) + Send + 'static) {
        self.others.lock().push(Box::new(register));
    }

    /// `code` is absent if no answer came.
    pub fn note_request(&self, method: &str, code: Option<u16>) {
        // A server without its etcd, or one that no longer knows us, is as good as none.
        if code.is_some_and(|code| code < 500 && code != 401) {
            *self.last_api_answer.lock() = Some(Instant::now());
        }
        let code = code.map_or("none".into(), |code| code.to_string());
        self.api_requests.get_or_create(&[("method", method.into()), ("code", code)]).inc();
    }

    /// The time since the API server's latest answer, once there has been one.
    pub fn api_silence(&self) -> Option<Duration> {
        self.last_api_answer.lock().map(|answered| answered.elapsed())
    }

    /// For how long the daemon has been cut off from the API server, if it is.
    pub fn cut_off_for(&self) -> Option<Duration> {
        self.api_silence().filter(|silence| *silence > LONGEST_API_SILENCE)
    }

    pub fn note_plan(&self, took: Duration) {
        self.planning.observe(took.as_secs_f64());
    }

    /// Counts what happened between two stored statuses of a job.
    pub fn note_status(&self, before: &Status, after: &Status) {
        if let Some(resize) = after.new_resize(before) {
            self.resizes.get_or_create(&cause(resize.cause)).inc();
        }
        if let Some(restart) = after.new_restart(before).filter(|new| RestartCause::COUNTED.contains(&new.cause)) {
            self.restarts.get_or_create(&cause(restart.cause)).inc();
        }
        let [was, is] = [before, after].map(|status| status.node_history.restarts_given_back);
        self.restarts_given_back.inc_by(is.saturating_sub(was).into());
        if let (None, Some(admitted)) = (before.admission_time, after.admission_time) {
            self.wait.observe(admitted.since(after.waiting_since().unwrap_or(admitted)).as_secs_f64());
        }
    }
}
