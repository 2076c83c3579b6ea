//! Our own format, which `docs/simulator.md` describes.

use super::{LATEST, Needs, Particulars, Service, Trace, TraceJob};
use crate::{
    model::{MAX_REPLICAS, Sizes},
    simulator::{
        gpus::{GpuSpeeds, SPEED_RANGE, type_name},
        table::{InputError, Row, Table},
        work::Work,
    },
};

const COLUMNS: [&str; 17] = [
    "name",
    "kind",
    "submit",
    "duration",
    "trainers",
    "min",
    "max",
    "gpus",
    "cpus",
    "serial",
    "support",
    "support_cpus",
    "application",
    "team",
    "priority",
    "restart",
    "checkpoint",
];
/// A column of this and a GPU type has each job's speed on that type.
const SPEED_ON: &str = "speed_";

pub fn read(table: &Table) -> Result<Trace, InputError> {
    // A misspelt column would silently leave its default in force.
    let is_known = |column: &str| {
        let is_speed = column.strip_prefix(SPEED_ON).and_then(type_name).is_some();
        column.is_empty() || column.starts_with("note") || is_speed || COLUMNS.contains(&column)
    };
    let is_misspelt = |column: &&String| {
        let is_near = |known: &&str| {
            strsim::osa_distance(column, known) <= 1 + known.len() / 6 || column.split('_').any(|word| word == *known)
        };
        column.starts_with("speed") || COLUMNS.iter().any(is_near)
    };
    let ignored_columns: Vec<String> = table.columns.iter().filter(|column| !is_known(column)).cloned().collect();
    if let Some(unknown) = ignored_columns.iter().find(is_misspelt) {
        return Err(
            table.error(format!("{unknown:?} is not a column; they are {}, speed_TYPE and notes", COLUMNS.join(", ")))
        );
    }
    let mut trace = Trace { ignored_columns, ..Trace::default() };
    for (at, row) in table.rows().enumerate() {
        let (submitted, duration) = (row.number("submit", 0.0, LATEST)?, row.number("duration", 0.001, 1e9)?);
        let requested = row.count("trainers", 1, MAX_REPLICAS)?;
        let trainer = Needs {
            gpus: row.optional_count("gpus", 0, 1024)?.unwrap_or(1).into(),
            millicores: millicores(&row, "cpus")?,
        };
        if trainer == Needs::default() {
            return Err(row.error("gpus", "with no GPUs, cpus must be above 0"));
        }
        match row.optional_text("kind").unwrap_or("job").to_lowercase().as_str() {
            "service" => trace.services.push(Service {
                from: submitted,
                until: submitted + duration,
                pods: requested,
                needs: trainer,
            }),
            "job" => {
                let min = row.optional_count("min", 1, requested)?.unwrap_or(requested);
                let max = row.optional_count("max", requested, MAX_REPLICAS)?.unwrap_or(requested);
                let serial = row.optional_number("serial", 0.0, 1.0)?.unwrap_or(0.05);
                let support = row.optional_count("support", 0, 1000)?.unwrap_or(0);
                trace.jobs.push(TraceJob {
                    name: row.optional_text("name").map_or_else(|| format!("job-{at}"), Into::into),
                    submitted,
                    sizes: Sizes::range(min, max),
                    requested,
                    trainer,
                    support: (support, Needs { gpus: 0, millicores: millicores(&row, "support_cpus")? }),
                    work: Work::by_amdahl(serial, requested, duration),
                    application: row.optional_text("application").map(Into::into),
                    gpu_speeds: gpu_speeds(table, &row)?,
                    particulars: particulars(&row)?,
                });
            }
            other => return Err(row.error("kind", format!("{other:?} is neither job nor service"))),
        }
    }
    if trace.jobs.is_empty() { Err(table.error("there are services, but no job".into())) } else { Ok(trace) }
}

fn particulars(row: &Row) -> Result<Particulars, InputError> {
    let checkpoint = row.optional_number("checkpoint", 0.0, 1e9)?;
    if checkpoint.is_some_and(|seconds| seconds > 0.0 && seconds < 1.0) {
        return Err(row.error("checkpoint", "write at least 1, or 0 for a job that saves whenever it is stopped"));
    }
    let priority = row.optional_number("priority", -1e9, 1e9)?.unwrap_or(0.0);
    if priority.fract() != 0.0 {
        return Err(row.error("priority", format!("{priority} is not a whole number")));
    }
    Ok(Particulars {
        team: row.optional_text("team").map(Into::into),
        priority: priority as i32,
        restart: row.optional_number("restart", 0.0, 86_400.0)?,
        checkpoint,
    })
}

fn gpu_speeds(table: &Table, row: &Row) -> Result<GpuSpeeds, InputError> {
    let mut speeds = GpuSpeeds::new();
    for (column, name) in table.columns.iter().filter_map(|each| Some((each, type_name(each.strip_prefix(SPEED_ON)?)?)))
    {
        speeds.extend(row.optional_number(column, SPEED_RANGE.0, SPEED_RANGE.1)?.map(|speed| (name, speed)));
    }
    Ok(speeds)
}

fn millicores(row: &Row, column: &str) -> Result<i64, InputError> {
    Ok((row.optional_number(column, 0.0, 4096.0)?.unwrap_or(0.0) * 1000.0).ceil() as i64)
}
