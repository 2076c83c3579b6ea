//! Learns how fast each GPU type is from the jobs that have run on more than one.
//!
//! An estimate starts from the type's usual speed. The namespace's jobs correct it, then those of them that run the
//! same program, and then the job itself. No namespace's logs have a say in another's estimates.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
    sync::Arc,
};

use super::snapshot::Workload;
use crate::model::{GpuType, Time, Uid};

const JOBS_PER_NAMESPACE: usize = 200;
/// What the estimate so far counts for, beside one job's comparison.
const DOUBT: f64 = 0.25;
/// How much faster than its estimate a type is hoped to be, until some job has compared it with another.
const HOPE: f64 = 1.5;
const PASSES: usize = 6;
/// No reading makes one type more than about twenty times as fast as another.
const WIDEST_LOG_RATIO: f64 = 3.0;

/// One job's speeds, as thousandths of their logarithms.
#[derive(Debug, PartialEq, Eq)]
struct Comparison {
    submitted: Time,
    program: Arc<str>,
    log_speeds: Vec<(String, i32)>,
}

/// The comparisons in each namespace. They outlast their jobs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TypeSpeeds {
    comparisons: BTreeMap<Arc<str>, BTreeMap<Uid, Arc<Comparison>>>,
    is_hopeful: bool,
}

impl TypeSpeeds {
    pub(super) fn with(&self, jobs: &[Workload], is_hopeful: bool) -> Self {
        let mut known = Self { is_hopeful, ..self.clone() };
        for job in jobs {
            let thousandths = |speed: f64| (speed.ln().clamp(-WIDEST_LOG_RATIO, WIDEST_LOG_RATIO) * 1000.0) as i32;
            let speeds = job.outlook.speeds_by_type().into_iter();
            let log_speeds: Vec<_> = speeds.map(|(name, speed)| (name.into(), thousandths(speed))).collect();
            if !log_speeds.is_empty() {
                let comparison = Comparison { submitted: job.waiting_since, program: job.program.clone(), log_speeds };
                known
                    .comparisons
                    .entry(job.key.namespace.clone())
                    .or_default()
                    .insert(job.key.uid.clone(), comparison.into());
            }
        }
        for jobs in known.comparisons.values_mut().filter(|jobs| jobs.len() > JOBS_PER_NAMESPACE) {
            let mut by_age: Vec<_> = jobs.iter().map(|(uid, each)| (each.submitted, uid.clone())).collect();
            by_age.sort();
            by_age.iter().rev().skip(JOBS_PER_NAMESPACE).for_each(|(_, uid)| drop(jobs.remove(uid)));
        }
        known
    }

    /// Beside the slowest of them, for those of `types` that a job has compared: in one namespace, or in any.
    pub fn measured(&self, types: &[&GpuType], namespace: Option<&str>) -> Vec<Option<f64>> {
        let namespaces =
            self.comparisons.iter().filter(|(name, _)| namespace.is_none_or(|namespace| namespace == &***name));
        let all: Vec<_> = namespaces.flat_map(|(_, jobs)| jobs.values()).map(|each| points(each, types)).collect();
        let logs = corrected(usual(types), &all).into_iter().enumerate();
        let logs: Vec<_> = logs.map(|(at, log)| is_compared(at, &all).then_some(log)).collect();
        let slowest = logs.iter().flatten().copied().fold(f64::INFINITY, f64::min);
        logs.into_iter().map(|log| Some((log? - slowest).exp())).collect()
    }
}

/// Gives jobs their speed on each of some types, and works out once what several have in common.
pub(super) struct Estimator<'a> {
    known: &'a TypeSpeeds,
    types: &'a [&'a GpuType],
    /// Each type's estimate, and whether a job has compared it.
    by_namespace: HashMap<&'a str, (Vec<f64>, Vec<bool>)>,
    by_program: HashMap<(&'a str, &'a str), Rc<[f64]>>,
}

impl<'a> Estimator<'a> {
    pub fn new(known: &'a TypeSpeeds, types: &'a [&'a GpuType]) -> Self {
        Self { known, types, by_namespace: HashMap::new(), by_program: HashMap::new() }
    }

    /// In the order of the types, beside the average type.
    pub fn speeds(&mut self, job: &'a Workload) -> Rc<[f64]> {
        let (types, jobs) = (self.types, self.known.comparisons.get(&job.key.namespace));
        if let Some(told) = &job.true_speeds {
            return normalised(types.iter().map(|gpu| told.get(&gpu.name).map_or(0.0, |speed| speed.ln())).collect());
        }
        let of = |program: Option<&str>| -> Vec<_> {
            let all = jobs.into_iter().flat_map(BTreeMap::values);
            all.filter(|each| program.is_none_or(|name| name == &*each.program))
                .map(|each| points(each, types))
                .collect()
        };
        let (start, compared) = self.by_namespace.entry(&job.key.namespace).or_insert_with(|| {
            let all = of(None);
            (corrected(usual(types), &all), (0..types.len()).map(|at| is_compared(at, &all)).collect())
        });
        let of_program = self.by_program.entry((&job.key.namespace, &job.program));
        let of_program = of_program.or_insert_with(|| normalised(corrected(start.clone(), &of(Some(&job.program)))));
        let speeds = match jobs.and_then(|jobs| jobs.get(&job.key.uid)) {
            Some(own) => {
                normalised(corrected(of_program.iter().map(|speed| speed.ln()).collect(), &[points(own, types)]))
            }
            None => of_program.clone(),
        };
        let Some(measured_on) = job.outlook.gpu_type().filter(|_| self.known.is_hopeful) else { return speeds };
        let hope = |at: usize| if compared[at] || &*types[at].name == measured_on { 1.0 } else { HOPE };
        speeds.iter().enumerate().map(|(at, speed)| speed * hope(at)).collect()
    }
}

/// A type's place in the list, and the logarithm of a speed on it.
type Points = Vec<(usize, f64)>;

fn points(comparison: &Comparison, types: &[&GpuType]) -> Points {
    let place = |name: &str| types.iter().position(|gpu| &*gpu.name == name);
    comparison.log_speeds.iter().filter_map(|(name, log)| Some((place(name)?, f64::from(*log) / 1000.0))).collect()
}

fn is_compared(at: usize, comparisons: &[Points]) -> bool {
    comparisons.iter().any(|points| points.len() > 1 && points.iter().any(|(of, _)| *of == at))
}

fn usual(types: &[&GpuType]) -> Vec<f64> {
    types.iter().map(|gpu| gpu.usual_speed().ln()).collect()
}

/// Least squares, by going over the types in turn. Only the differences within one comparison mean anything.
fn corrected(start: Vec<f64>, comparisons: &[Points]) -> Vec<f64> {
    let mut logs = start.clone();
    for at in (0..PASSES).flat_map(|_| 0..start.len()) {
        let (mut sum, mut weight) = (start[at] * DOUBT, DOUBT);
        for points in comparisons.iter().filter(|points| points.len() > 1) {
            let Some((_, own)) = points.iter().find(|(of, _)| *of == at) else { continue };
            let offsets = points.iter().filter(|(of, _)| *of != at).map(|(of, log)| log - logs[*of]);
            (sum, weight) = (sum + own - offsets.sum::<f64>() / (points.len() - 1) as f64, weight + 1.0);
        }
        logs[at] = sum / weight;
    }
    logs
}

fn normalised(logs: Vec<f64>) -> Rc<[f64]> {
    let mean = logs.iter().sum::<f64>() / logs.len() as f64;
    logs.iter().map(|log| (log - mean).exp()).collect()
}
