//! `bellows jobs`.

use std::collections::{BTreeSet, HashMap};

use chrono::Utc;
use clap::{Args, ValueEnum};
use futures::StreamExt;
use serde_json::{Value, json};

use super::{
    any_job::{AnyJob, Found},
    screen::{Columns, Line, Tone, headings, plain, remark, show, span},
    select::Selector,
    session::{Session, advise, is_neglected},
    sweep_table::SweepColumns,
    words,
};
use crate::{
    api,
    cli::{Error, print},
    cluster::JobEvent,
    model::{Job, Time, TimeExt, Uid},
};

/// More would bury the table, whose reasons show the rest.
const MOST_WARNINGS: usize = 5;

#[derive(Args)]
pub struct ListFlags {
    /// List the jobs of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[command(flatten)]
    selector: Selector,
    /// Then print each job again whenever it changes
    #[arg(short, long)]
    watch: bool,
    /// More columns, or the objects themselves
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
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
    let (kinds, mut jobs) = session.jobs(&session.kinds(), namespace).await.map_err(advise)?;
    let filter = flags.selector.filter(session).await?;
    jobs.retain(|job| filter.accepts(&job.object));
    let neglected =
        jobs.iter().flat_map(|each| &each.job).find(|job| is_neglected(job)).map(|job| job.key.name.clone());
    let lone =
        jobs.iter().flat_map(|each| &each.job).filter_map(|job| Some((&job.key.name, job.status.group_warning()?)));
    let lone: Vec<_> = lone.take(MOST_WARNINGS).map(|(name, warning)| format!("warning: {name}: {warning}")).collect();
    let is_wide = flags.output == Some(Format::Wide);
    let layout = Layout { namespace: flags.all_namespaces, details: is_wide, message: is_wide };
    let sweep = flags.selector.sweep.as_ref().filter(|_| !is_wide && !flags.all_namespaces).map(|_| Default::default());
    let mut printer = Printer { format: flags.output.filter(|_| !is_wide), layout, sweep, ..Printer::default() };
    let entries: Vec<Found> = jobs.into_iter().filter_map(|job| session.read(job)).collect();
    match printer.format {
        Some(format) if !flags.watch => {
            let items: Vec<_> = entries.iter().map(|found| &found.object).collect();
            print_object(format, &json!({"apiVersion": "v1", "kind": "List", "items": items}))?;
        }
        None if entries.is_empty() && flags.watch => printer.show(layout.headings(), Vec::new())?,
        None if entries.is_empty() && flags.selector.is_given() => remark("No job matches."),
        None if entries.is_empty() => {
            remark(namespace.map_or("No jobs.".into(), |name| format!("No jobs in namespace {name}.")));
        }
        _ => printer.print(entries)?,
    }
    lone.into_iter().for_each(remark);
    if let Some(name) = neglected {
        remark(format!("warning: {name} has no status yet: {}", session.why_no_status().await));
    }
    if !flags.watch {
        return Ok(());
    }
    let mut events = session.client.watch_jobs(&kinds, namespace);
    while let Some(event) = events.next().await {
        match event {
            JobEvent::Changed(job) if !filter.accepts(&job.object) => {}
            JobEvent::Changed(job) => printer.print(session.read(*job).into_iter().collect())?,
            JobEvent::Deleted(uid) => printer.print_deletion(&uid)?,
            JobEvent::Interrupted(why) => {
                remark(format!("warning: the watch was interrupted, and is tried again: {why}"))
            }
            JobEvent::Listing(_) | JobEvent::Listed(_) => {}
        }
    }
    Ok(())
}

/// Prints each job only when it looks different from last time.
#[derive(Default)]
struct Printer {
    format: Option<Format>,
    layout: Layout,
    sweep: Option<SweepColumns>,
    /// Each table's headings and columns.
    tables: Vec<(Line, Columns)>,
    /// The one that the latest row was of.
    latest: Option<usize>,
    shown: HashMap<Uid, Found>,
}

impl Printer {
    /// The job's row, after its table's headings.
    fn row(&self, found: &Found, now: Time) -> (Line, Line) {
        match &found.job {
            AnyJob::Elastic(job) if let Some(sweep) = &self.sweep => (sweep.headings(), sweep.row(found, job, now)),
            AnyJob::Elastic(job) => (self.layout.headings(), self.layout.row(job, now)),
            AnyJob::Other(job) => (job.headings(self.layout.namespace), job.row(self.layout.namespace, now)),
        }
    }

    fn print(&mut self, jobs: Vec<Found>) -> Result<(), Error> {
        let (now, mut rows) = (Utc::now(), Vec::new());
        self.sweep.iter_mut().for_each(|sweep| jobs.iter().for_each(|found| sweep.widen(found)));
        for found in jobs {
            let old = self.shown.get(&found.key.uid);
            let version = |found: &Found| found.object["metadata"]["resourceVersion"].clone();
            match self.format {
                Some(_) if old.is_some_and(|old| version(old) == version(&found)) => {}
                Some(Format::Yaml) => print("---\n").and_then(|()| print_object(Format::Yaml, &found.object))?,
                Some(format) => print_object(format, &found.object)?,
                None => {
                    let row = self.row(&found, now);
                    rows.extend(Some(row).filter(|row| old.is_none_or(|old| self.row(old, now) != *row)));
                }
            }
            self.shown.insert(found.key.uid.clone(), found);
        }
        let mut tables = rows.chunk_by(|(one, _), (next, _)| one == next);
        tables.try_for_each(|rows| self.show(rows[0].0.clone(), rows.iter().map(|(_, row)| row.clone()).collect()))
    }

    fn print_deletion(&mut self, uid: &Uid) -> Result<(), Error> {
        let Some(gone) = self.shown.remove(uid).filter(|_| self.format.is_none()) else { return Ok(()) };
        let (headings, mut row) = self.row(&gone, Utc::now());
        row.truncate(usize::from(self.layout.namespace) + if matches!(gone.job, AnyJob::Other(_)) { 2 } else { 1 });
        row.push(span("Deleted", Tone::Faint));
        self.show(headings, vec![row])
    }

    /// With the headings, unless the row above is of the same table.
    fn show(&mut self, headings: Line, rows: Vec<Line>) -> Result<(), Error> {
        let table = self.tables.iter().position(|(known, _)| *known == headings).unwrap_or(self.tables.len());
        self.tables.extend((table == self.tables.len()).then(|| (headings.clone(), Columns::default())));
        let opening = match self.latest.replace(table) {
            None => vec![headings],
            Some(above) if above == table => Vec::new(),
            Some(_) => vec![Line::new(), headings],
        };
        Ok(show(&self.tables[table].1.align([opening, rows].concat()))?)
    }
}

pub fn print_object(format: Format, object: &Value) -> Result<(), Error> {
    let mut object = object.clone();
    let items = object.get_mut("items").and_then(Value::as_array_mut);
    let tidy = |each: &mut Value| drop(each["metadata"].as_object_mut().map(|all| all.remove("managedFields")));
    match items {
        Some(items) => items.iter_mut().for_each(tidy),
        None => tidy(&mut object),
    }
    print(&if format == Format::Json { format!("{object:#}\n") } else { api::yaml_stream(&[object])? })
}
