//! `bellows jobs`.

use std::collections::{BTreeSet, HashMap};

use chrono::Utc;
use clap::{Args, ValueEnum};
use futures::{
    StreamExt,
    future::Either::{Left, Right},
    stream,
};
use serde_json::{Value, json};

use super::{
    edge,
    screen::{Columns, Line, Tone, headings, plain, remark, show, span},
    session::{AnyJob, Session, advise, is_neglected},
    words,
};
use crate::{
    api,
    cli::{Error, print},
    cluster::{EdgeEvent, JobEvent, Listed, ListedEdge},
    model::{Job, Time, TimeExt},
};

#[derive(Args)]
pub struct ListFlags {
    /// List the jobs of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Then print each job again whenever it changes
    #[arg(short, long)]
    watch: bool,
    /// More columns, or the objects themselves
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Wide,
    Json,
    Yaml,
}

/// Which columns a table of jobs has.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub namespace: bool,
    pub details: bool,
    pub message: bool,
}

impl Layout {
    fn choose(self, all: Line) -> Line {
        let is_shown = |at: usize| match at {
            0 => self.namespace,
            10..=12 => self.details,
            13 => self.message,
            _ => true,
        };
        all.into_iter().enumerate().filter(|(at, _)| is_shown(*at)).map(|(_, cell)| cell).collect()
    }

    pub fn headings(self) -> Line {
        let all = "NAMESPACE NAME PHASE TRAINERS RANGE PROGRESS LEFT RESTARTS REASON AGE KIND NODES SPEED MESSAGE";
        self.choose(headings(&all.split(' ').collect::<Vec<_>>()))
    }

    pub fn row(self, job: &Job, now: Time) -> Line {
        let (status, optional) = (&job.status, |text: Option<String>| plain(text.unwrap_or("-".into())));
        self.choose(vec![
            plain(&job.key.namespace),
            plain(&job.key.name),
            if job.deleting {
                span("Deleting", Tone::Faint)
            } else {
                span(format!("{:?}", status.phase), status.phase)
            },
            plain(words::trainers(job)),
            plain(words::range(job)),
            optional(words::progress(job)),
            optional(words::time_left(job, now)),
            plain(status.restarts),
            plain(format!("{:?}", status.reason)),
            plain(words::time_span(now.since(job.created))),
            plain(job.key.kind.kind),
            plain(status.placement.values().collect::<BTreeSet<_>>().len()),
            optional(words::speed(job)),
            plain(&status.message),
        ])
    }
}

pub async fn list(session: &Session, flags: &ListFlags) -> Result<(), Error> {
    let namespace = (!flags.all_namespaces).then_some(&*session.namespace);
    let (kinds, jobs) = session.jobs(namespace).await.map_err(advise)?;
    let (edge_kinds, edge_jobs) = session.edge_jobs(namespace).await.map_err(advise)?;
    let neglected = jobs.iter().find(|each| is_neglected(&each.job)).map(|each| each.job.key.name.clone());
    let is_wide = flags.output == Some(Format::Wide);
    let layout = Layout { namespace: flags.all_namespaces, details: is_wide, message: is_wide };
    let mut printer = Printer { format: flags.output.filter(|_| !is_wide), layout, ..Printer::default() };
    let entries: Vec<Entry> = jobs.into_iter().map(elastic).chain(edge_jobs.into_iter().map(at_edge)).collect();
    match printer.format {
        Some(format) if !flags.watch => {
            let items: Vec<_> = entries.iter().map(|(_, object)| object).collect();
            print_object(format, &json!({"apiVersion": "v1", "kind": "List", "items": items}))?;
        }
        None if entries.is_empty() && flags.watch => printer.show(Table::Elastic, Vec::new())?,
        None if entries.is_empty() => {
            remark(namespace.map_or("No jobs.".into(), |name| format!("No jobs in namespace {name}.")));
        }
        _ => printer.print(entries)?,
    }
    if let Some(name) = neglected {
        remark(format!("warning: {name} has no status yet: {}", session.why_no_status().await));
    }
    if !flags.watch {
        return Ok(());
    }
    let mut events = stream::select(
        session.client.watch_jobs(&kinds, namespace).map(Left),
        session.client.watch_edge(&edge_kinds, namespace).map(Right),
    );
    while let Some(event) = events.next().await {
        match event {
            Left(JobEvent::Changed(job)) => printer.print(vec![elastic(*job)])?,
            Right(EdgeEvent::Changed(job)) => printer.print(vec![at_edge(*job)])?,
            Left(JobEvent::Deleted(uid)) => printer.print_deletion(uid.as_str())?,
            Right(EdgeEvent::Deleted(uid)) => printer.print_deletion(&uid)?,
            Left(JobEvent::Interrupted(why)) | Right(EdgeEvent::Interrupted(why)) => {
                remark(format!("warning: the watch was interrupted, and is tried again: {why}"))
            }
            Left(JobEvent::Listing(_) | JobEvent::Listed(_)) => {}
        }
    }
    Ok(())
}

/// A job, and the object that it was read from.
type Entry = (AnyJob, Value);

fn elastic(Listed { job, object }: Listed) -> Entry {
    (AnyJob::Elastic(job.into()), object)
}

fn at_edge((job, object): ListedEdge) -> Entry {
    (AnyJob::Edge(job), object)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Table {
    Elastic,
    Edge,
}

/// Prints each job only when it looks different from last time.
#[derive(Default)]
struct Printer {
    format: Option<Format>,
    layout: Layout,
    /// Of each table.
    columns: [Columns; 2],
    /// The one that the latest row was of.
    table: Option<Table>,
    /// By UID.
    shown: HashMap<String, Entry>,
}

impl Printer {
    fn row(&self, job: &AnyJob, now: Time) -> (Table, Line) {
        match job {
            AnyJob::Elastic(job) => (Table::Elastic, self.layout.row(job, now)),
            AnyJob::Edge(job) => (Table::Edge, edge::row(job, self.layout.namespace, now)),
        }
    }

    fn print(&mut self, entries: Vec<Entry>) -> Result<(), Error> {
        let (now, mut rows) = (Utc::now(), Vec::new());
        for (job, object) in entries {
            let old = self.shown.get(job.uid());
            let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
            match self.format {
                Some(_) if old.is_some_and(|(_, old)| version(old) == version(&object)) => {}
                Some(Format::Yaml) => print("---\n").and_then(|()| print_object(Format::Yaml, &object))?,
                Some(format) => print_object(format, &object)?,
                None => {
                    let row = self.row(&job, now);
                    rows.extend(Some(row).filter(|row| old.is_none_or(|(old, _)| self.row(old, now) != *row)));
                }
            }
            self.shown.insert(job.uid().into(), (job, object));
        }
        let mut tables = rows.chunk_by(|(one, _), (next, _)| one == next);
        tables.try_for_each(|rows| self.show(rows[0].0, rows.iter().map(|(_, row)| row.clone()).collect()))
    }

    fn print_deletion(&mut self, uid: &str) -> Result<(), Error> {
        let Some((gone, _)) = self.shown.remove(uid).filter(|_| self.format.is_none()) else { return Ok(()) };
        let (table, mut row) = self.row(&gone, Utc::now());
        row.truncate(usize::from(self.layout.namespace) + if table == Table::Edge { 2 } else { 1 });
        row.push(span("Deleted", Tone::Faint));
        self.show(table, vec![row])
    }

    /// With the headings, unless the row above is of the same table.
    fn show(&mut self, table: Table, rows: Vec<Line>) -> Result<(), Error> {
        let headings = match table {
            Table::Elastic => self.layout.headings(),
            Table::Edge => edge::heading_row(self.layout.namespace),
        };
        let opening = match self.table.replace(table) {
            None => vec![headings],
            Some(above) if above == table => Vec::new(),
            Some(_) => vec![Line::new(), headings],
        };
        Ok(show(&self.columns[table as usize].align([opening, rows].concat()))?)
    }
}

fn print_object(format: Format, object: &Value) -> Result<(), Error> {
    let mut object = object.clone();
    let items = object.get_mut("items").and_then(Value::as_array_mut);
    let tidy = |each: &mut Value| drop(each["metadata"].as_object_mut().map(|all| all.remove("managedFields")));
    match items {
        Some(items) => items.iter_mut().for_each(tidy),
        None => tidy(&mut object),
    }
    print(&if format == Format::Json { format!("{object:#}\n") } else { api::yaml_stream(&[object])? })
}
