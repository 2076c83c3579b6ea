//! `bellows usage`.

mod report;

use chrono::{NaiveDate, Utc};
use clap::{Args, ValueEnum};
use report::{Key, Report};

use super::{
    screen::{remark, show},
    session::{Session, advise},
};
use crate::{
    cli::{Error, flags::duration, print},
    cluster::Refusal,
    model::TimeExt,
    usage::accounts,
};

#[derive(Args)]
pub struct UsageFlags {
    /// Count the jobs of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// What to sum by. Several may be given, as in team,day
    #[arg(long, value_name = "KEYS", value_delimiter = ',', default_value = "job")]
    by: Vec<Key>,
    /// The first day that counts, in UTC, as in 2026-03-01 or 7d
    #[arg(long, value_name = "DAY", value_parser = day)]
    since: Option<NaiveDate>,
    /// The last day that counts
    #[arg(long, value_name = "DAY", value_parser = day)]
    until: Option<NaiveDate>,
    /// A table in hours, or data in seconds
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
}

fn day(text: &str) -> Result<NaiveDate, &'static str> {
    let ago = || duration(text).map(|span| Utc::now().minus(span).date_naive());
    text.parse().or_else(|_| ago()).map_err(|_| "write a day such as 2026-03-01, or up to 365 days back, as in 7d")
}

pub async fn usage(session: &Session, flags: &UsageFlags) -> Result<(), Error> {
    if flags.since.zip(flags.until).is_some_and(|(since, until)| since > until) {
        return Err(Error::Misuse("--since is after --until".into()));
    }
    let namespace = (!flags.all_namespaces).then_some(&*session.namespace);
    // Jobs before records: one that is deleted in between is then in both, and not in neither.
    let (_, jobs) = session.jobs(&Vec::from_iter(session.client.context.kinds()), namespace).await.map_err(advise)?;
    let records = match session.client.list_usage_records(namespace).await {
        Err(error) if error.is(Refusal::NotFound) || error.is(Refusal::Forbidden) => {
            remark(format!("warning: deleted jobs are left out, because UsageRecords cannot be listed: {error}"));
            Vec::new()
        }
        listed => listed.map_err(advise)?,
    };
    // Jobs of different namespaces may have one name.
    let implied = (flags.all_namespaces && flags.by.contains(&Key::Job)).then_some(Key::Namespace);
    let by: Vec<Key> = implied.into_iter().chain(flags.by.iter().copied()).collect();
    let period = flags.since.unwrap_or(NaiveDate::MIN)..=flags.until.unwrap_or(NaiveDate::MAX);
    let report = Report::new(&accounts(jobs.iter().flat_map(|each| &each.job), &records, Utc::now()), &by, period);
    match flags.output {
        Format::Table if report.is_empty() => remark(format!(
            "No usage in {}.",
            namespace.map_or("any namespace".into(), |name| format!("namespace {name}"))
        )),
        Format::Table => show(&report.table())?,
        Format::Json => print(&format!("{:#}\n", report.json()))?,
        Format::Csv => print(&String::from_utf8_lossy(&report.csv()?))?,
    }
    Ok(())
}
