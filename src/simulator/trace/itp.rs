//! Microsoft's ITP traces, with ElasticFlow's tables of iterations per second (Gu et al., ASPLOS 2023).

use std::{
    collections::{BTreeMap, btree_map::Entry},
    path::Path,
    rc::Rc,
};

use super::{LATEST, Needs, TraceJob, is_plain_name};
use crate::{
    model::{MAX_REPLICAS, Sizes},
    simulator::{
        table::{InputError, Table},
        work::Work,
    },
};

/// By global batch, then by GPUs.
type Speeds = BTreeMap<u32, Rc<BTreeMap<u32, f64>>>;

pub fn read(table: &Table, folder: &Path) -> Result<Vec<TraceJob>, InputError> {
    let mut models: BTreeMap<String, Speeds> = BTreeMap::new();
    let mut jobs = Vec::new();
    for row in table.rows() {
        let model = row.text("model_name")?;
        let file = folder.join(format!("{model}.csv"));
        let batches = match models.entry(model.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) if is_plain_name(model) && file.is_file() => new.insert(read_speeds(&file)?),
            Entry::Vacant(_) => {
                return Err(row.error("model_name", format!("{} has no curve for {model:?}", folder.display())));
            }
        };
        let (batch, requested) = (row.count("batch_size", 1, u32::MAX)?, row.count("num_gpu", 1, MAX_REPLICAS)?);
        let speeds = batches
            .get(&batch)
            .ok_or_else(|| row.error("batch_size", format!("{model} was not measured at {batch}")))?;
        let sizes = Sizes::range(1, speeds.keys().last().copied().unwrap_or(1)).only(|size| speeds.contains_key(&size));
        jobs.push(TraceJob {
            name: row.text("job_id")?.into(),
            submitted: row.number("submission_time", 0.0, LATEST)?,
            sizes: sizes
                .filter(|sizes| sizes.allows(requested))
                .ok_or_else(|| row.error("num_gpu", format!("{model} was not measured on {requested}")))?,
            requested,
            trainer: Needs::ONE_GPU,
            support: Default::default(),
            work: Work::Listed { speeds: speeds.clone(), iterations: row.number("num_iteration", 0.0, 1e15)? },
            application: Some(model.into()),
            gpu_speeds: Default::default(),
            particulars: Default::default(),
        });
    }
    Ok(jobs)
}

fn read_speeds(file: &Path) -> Result<Speeds, InputError> {
    let table = Table::read(file, &["global_batch_size"])?;
    let size_of = |column: &String| column.parse().ok().filter(|size| (1..=MAX_REPLICAS).contains(size));
    let mut batches = Speeds::new();
    for row in table.rows() {
        let mut speeds = BTreeMap::new();
        for (column, size) in table.columns.iter().filter_map(|column| Some((column, size_of(column)?))) {
            let speed = row.optional_number(column, 0.0, 1e9)?.filter(|speed| *speed > 0.0);
            speeds.extend(speed.map(|speed| (size, speed)));
        }
        batches.insert(row.count("global_batch_size", 1, u32::MAX)?, Rc::new(speeds));
    }
    Ok(batches)
}
