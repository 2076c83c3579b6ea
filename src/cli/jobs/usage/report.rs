//! Sums of usage, as a table or as data.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    ops::RangeInclusive,
    time::Duration,
};

use chrono::NaiveDate;
use clap::ValueEnum;
use serde_json::{Value, json};

use crate::{
    cli::jobs::{
        screen::{Line, Tone, headings, plain, span, table},
        words::{goodput, hours, time_span},
    },
    model::{Amounts, Loss},
    usage::Account,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Key {
    Job,
    Namespace,
    Team,
    Day,
}

/// The sums, by their value of each key.
pub struct Report {
    keys: Vec<String>,
    rows: BTreeMap<Vec<String>, Amounts>,
    total: Amounts,
}

impl Report {
    pub fn new(accounts: &[Account], by: &[Key], period: RangeInclusive<NaiveDate>) -> Self {
        let mut keys = Vec::new();
        by.iter().for_each(|key| keys.extend(Some(*key).filter(|key| !keys.contains(key))));
        let (mut rows, mut total) = (BTreeMap::<_, Amounts>::new(), Amounts::default());
        for Account { namespace, job, usage } in accounts {
            for (day, amounts) in usage.days.iter().filter(|(day, _)| period.contains(day)) {
                let value = |key: &Key| match key {
                    Key::Job => job.as_ref().map_or("(older jobs)".into(), |job| job.name.to_string()),
                    Key::Namespace => namespace.to_string(),
                    Key::Team => usage.team.clone().unwrap_or("(no team)".into()),
                    Key::Day => day.to_string(),
                };
                rows.entry(keys.iter().map(value).collect()).or_default().add(amounts);
                total.add(amounts);
            }
        }
        Self { keys: keys.iter().map(|key| format!("{key:?}").to_lowercase()).collect(), rows, total }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn gpu_types(&self) -> BTreeSet<&String> {
        self.total.gpu_seconds_by_type.keys().collect()
    }

    pub fn table(&self) -> Vec<Line> {
        let types = Some(self.gpu_types()).filter(|types| types.len() > 1).unwrap_or_default();
        let row = |names: Line, amounts: &Amounts| -> Line {
            let by_type = types.iter().map(|name| amounts.gpu_seconds_by_type.get(*name).copied().unwrap_or(0.0));
            let times =
                [amounts.gpu_seconds].into_iter().chain(by_type).chain(Loss::ALL.map(|loss| amounts.lost_to(loss)));
            let waited = time_span(Duration::from_secs(amounts.wait_seconds as u64));
            let figures = times.map(hours).chain([goodput(amounts).unwrap_or("-".into()), waited]);
            names.into_iter().chain(figures.map(plain)).collect()
        };
        let names = self.keys.iter().map(|key| key.to_uppercase()).chain(["GPU-HOURS".into()]);
        let mut header: Line =
            names.chain(types.iter().copied().cloned()).map(|name| span(name, Tone::Strong)).collect();
        header.extend(headings(&["LOST: RESIZES", "RESTARTS", "BAD NODES", "GOODPUT", "WAITED"]));
        let rows = self.rows.iter().map(|(names, amounts)| row(names.iter().map(plain).collect(), amounts));
        let total = (0..self.keys.len()).map(|at| span(if at == 0 { "Total" } else { "" }, Tone::Strong));
        let total = (self.rows.len() > 1).then(|| row(total.collect(), &self.total));
        table([header].into_iter().chain(rows).chain(total).collect())
    }

    pub fn json(&self) -> Value {
        let figures = |amounts: &Amounts| {
            let lost: Value = Loss::ALL.iter().map(|loss| (format!("{loss:?}"), amounts.lost_to(*loss))).collect();
            json!({
                "gpuSeconds": amounts.gpu_seconds,
                "gpuSecondsByType": amounts.gpu_seconds_by_type,
                "lostGpuSeconds": lost,
                "waitSeconds": amounts.wait_seconds,
                "goodput": amounts.goodput(),
            })
        };
        let item = |(names, amounts): (&Vec<String>, &Amounts)| {
            let mut item = figures(amounts);
            self.keys.iter().zip(names).for_each(|(key, name)| item[key] = json!(name));
            item
        };
        json!({"items": self.rows.iter().map(item).collect::<Value>(), "total": figures(&self.total)})
    }

    pub fn csv(&self) -> io::Result<Vec<u8>> {
        let (mut file, types) = (csv::Writer::from_writer(Vec::new()), self.gpu_types());
        let figures = ["gpu_seconds", "lost_to_resizes", "lost_to_restarts", "lost_to_bad_nodes", "wait_seconds"];
        let by_type = types.iter().map(|name| format!("gpu_seconds_{name}"));
        file.write_record(self.keys.iter().cloned().chain(figures.map(String::from)).chain(by_type).map(as_text))?;
        for (names, amounts) in &self.rows {
            let by_type = types.iter().map(|name| amounts.gpu_seconds_by_type.get(*name).copied().unwrap_or(0.0));
            let figures = [amounts.gpu_seconds].into_iter().chain(Loss::ALL.map(|loss| amounts.lost_to(loss)));
            // Whole numbers read the same with any decimal sign.
            let figures = figures.chain([amounts.wait_seconds]).chain(by_type).map(|seconds| format!("{seconds:.0}"));
            file.write_record(names.iter().cloned().map(as_text).chain(figures))?;
        }
        file.into_inner().map_err(|error| error.into_error())
    }
}

/// A spreadsheet would run a cell that begins like a formula, also after a semicolon if that is its separator.
fn as_text(cell: String) -> String {
    let cell = cell.replace(|c: char| c.is_control() || c == ';', " ");
    if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{JobKey, Usage};

    #[test]
    fn days_are_summed_by_the_keys_within_the_period_and_no_cell_is_a_formula() {
        let account = |name: &str, team: &str| {
            let mut usage = Usage { team: Some(team.into()), ..Usage::default() };
            for day in ["2026-03-01", "2026-03-02", "2026-03-03"] {
                let gpu_seconds_by_type = [("x;=1+1".into(), 10.0)].into();
                usage.add_on(
                    day.parse().unwrap(),
                    &Amounts { gpu_seconds: 10.0, gpu_seconds_by_type, ..Amounts::default() },
                );
            }
            Account { namespace: "n".into(), job: Some(JobKey { name: name.into(), ..JobKey::default() }), usage }
        };
        let period = "2026-03-02".parse().unwrap()..=NaiveDate::MAX;
        let report =
            Report::new(&[account("a", "=cmd()"), account("b", "t"), account("c", "t")], &[Key::Team; 2], period);
        assert_eq!(
            String::from_utf8(report.csv().unwrap()).unwrap(),
            "team,gpu_seconds,lost_to_resizes,lost_to_restarts,lost_to_bad_nodes,wait_seconds,gpu_seconds_x =1+1\n\
             '=cmd(),20,0,0,0,0,20\nt,40,0,0,0,0,40\n"
        );
    }
}
