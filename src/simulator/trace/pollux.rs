//! The workloads of Pollux (Qiao et al., OSDI 2021).

use std::{
    collections::{BTreeMap, btree_map::Entry},
    path::Path,
    rc::Rc,
};

use super::{LATEST, Needs, TraceJob, is_plain_name};
use crate::{
    model::{MAX_REPLICAS, Sizes},
    simulator::{
        application::Application,
        table::{InputError, Table},
        work::Work,
    },
};

const SINGLE_GPU: [&str; 1] = ["ncf"];

pub fn read(table: &Table, folder: &Path) -> Result<Vec<TraceJob>, InputError> {
    let mut applications: BTreeMap<String, Rc<Application>> = BTreeMap::new();
    let mut jobs = Vec::new();
    for row in table.rows() {
        let name = row.text("application")?;
        let application = match applications.entry(name.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) if is_plain_name(name) && folder.join(name).is_dir() => {
                new.insert(Application::read(&folder.join(name), name)?.into())
            }
            Entry::Vacant(_) => {
                return Err(row.error("application", format!("{} has no curves for {name:?}", folder.display())));
            }
        };
        let batch = row.count("batch_size", application.global_batches.0, application.global_batches.1)?;
        let requested = row.count("num_replicas", 1, MAX_REPLICAS)?;
        let limit = if SINGLE_GPU.contains(&name) { 1 } else { batch / application.local_batches.0 };
        jobs.push(TraceJob {
            name: row.text("name")?.into(),
            submitted: row.number("time", 0.0, LATEST)?,
            sizes: Sizes::range(1, limit.clamp(requested, MAX_REPLICAS)),
            requested,
            trainer: Needs::ONE_GPU,
            support: Default::default(),
            work: Work::by_epochs(application.clone(), batch),
            application: Some(name.into()),
            gpu_speeds: Default::default(),
            particulars: Default::default(),
        });
    }
    Ok(jobs)
}
