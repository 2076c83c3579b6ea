//! Bellows's own ElasticJob. Every other kind is read as one, or converted to one.

mod crd;
pub mod spec;
mod storage;
mod validate;

use std::sync::Arc;

use clap::ArgMatches;
use serde_json::Value;
pub use spec::MAX_METRICS;
pub use validate::{check_quantities, check_template, read_spec};

use super::{Converter, FlagError, JobKind, Purpose, Settings};
use crate::{
    api::{JobApi, Options, Reading},
    model::Kind,
};

const KIND: Kind = Kind::ELASTIC_JOB;

pub struct Elastic;

impl JobKind for Elastic {
    fn names(&self) -> &'static [&'static str] {
        const { &[KIND.0.kind] }
    }

    fn converter(&self, _: &ArgMatches, _: &Settings) -> Result<Converter, FlagError> {
        Ok(Box::new(|source, warnings| {
            let is_checked = source.is(KIND.group(), KIND.kind) && source.settings.purpose == Purpose::Submit;
            is_checked.then(|| source.to_elastic_job(warnings, with_bounds))
        }))
    }

    fn api(&self, _: Option<&ArgMatches>, options: &Options) -> Option<Arc<dyn JobApi>> {
        Some(Arc::new(Api(options.clone())))
    }
}

struct Api(Options);

impl JobApi for Api {
    fn kind(&self) -> Kind {
        KIND
    }

    fn crd(&self) -> Value {
        crd::crd()
    }

    fn read_job(&self, namespace: &str, name: &str, object: &Value) -> Reading {
        let (mut spec, problem) = read_spec(name, &object["spec"], &self.0);
        spec.convention = super::ALL.iter().find_map(|kind| kind.convention(namespace, name, &object["spec"]));
        Reading { spec, problem, warnings: Vec::new() }
    }
}

fn with_bounds(_: &str, object: &Value, settings: &Settings, warnings: &mut Vec<String>) -> Result<Value, String> {
    let is_stray = |key: &&String| !["apiVersion", "kind", "metadata", "spec", "status"].contains(&key.as_str());
    let strays = object.as_object().into_iter().flat_map(|all| all.keys()).filter(is_stray);
    warnings.extend(strays.map(|key| format!("{key}: not a key of an ElasticJob, so it is ignored")));
    let mut spec = object["spec"].clone();
    if let Some(trainers) =
        spec.get_mut("trainers").filter(|trainers| trainers.is_object() && settings.min.or(settings.max).is_some())
    {
        let written = |key: &str| trainers[key].as_u64().and_then(|size| u32::try_from(size).ok());
        let min = written("min").unwrap_or(1);
        let (min, max) = settings.bounds((min, written("max").unwrap_or(min)));
        (trainers["min"], trainers["max"]) = (min.into(), max.into());
    }
    Ok(spec)
}
