//! Which jobs a command is about: those that it names, or those that have some labels.

use std::io::{self, IsTerminal};

use clap::Args;
use serde_json::Value;

use super::{
    any_job::Found,
    screen::remark,
    session::{JobName, Session, advise},
};
use crate::{
    api::labels,
    cli::{Error, values::label_selector},
    model::{Requirement, Term, count, fingerprint, keep_start},
};

const MOST_NAMED: usize = 20;

#[derive(Args)]
pub struct Selector {
    /// Only the jobs with these labels, as in a=b or a in (b,c)
    #[arg(short = 'l', long, value_name = "LABELS", value_parser = some_labels)]
    selector: Option<Term>,
    /// Only the jobs that you started with `bellows submit`
    #[arg(long)]
    mine: bool,
    /// Only the jobs of this sweep
    #[arg(long, value_name = "NAME")]
    pub sweep: Option<String>,
}

fn some_labels(text: &str) -> Result<Term, String> {
    Some(label_selector(text)?).filter(|term| !term.match_expressions.is_empty()).ok_or("it names no label".into())
}

/// What a job's labels must meet.
#[derive(Default)]
pub struct Filter(Vec<Requirement>);

impl Filter {
    pub fn accepts(&self, object: &Value) -> bool {
        self.0.iter().all(|rule| rule.accepts(object["metadata"]["labels"][&rule.key].as_str()))
    }
}

/// A user's name as the value of a label, which cannot hold every name.
pub fn user_label(name: &str) -> String {
    let plain = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_");
    let plain = keep_start(&plain, 46).trim_matches(['-', '_', '.']);
    if plain == name { name.into() } else { format!("{plain}-{}", fingerprint(name)).trim_start_matches('-').into() }
}

impl Selector {
    pub fn is_given(&self) -> bool {
        self.selector.is_some() || self.mine || self.sweep.is_some()
    }

    pub async fn filter(&self, session: &Session) -> Result<Filter, Error> {
        let is = |key: &str, value| Requirement { key: key.into(), operator: "In".into(), values: vec![value] };
        let mut rules = self.selector.clone().unwrap_or_default().match_expressions;
        rules.extend(self.sweep.clone().map(|sweep| is(labels::SWEEP, sweep)));
        if self.mine {
            let unknown =
                |why| Error::Input(format!("--mine needs the cluster to say who you are, and it does not: {why}"));
            rules.push(is(labels::USER, user_label(&session.client.user_name().await.map_err(unknown)?)));
        }
        Ok(Filter(rules))
    }
}

#[derive(Args)]
pub struct Jobs {
    /// Each job's name. Where several kinds have it, write the kind first, as in ej/NAME
    #[arg(required_unless_present_any = ["selector", "mine", "sweep"], conflicts_with_all = ["selector", "mine", "sweep"])]
    pub jobs: Vec<JobName>,
    #[command(flatten)]
    pub selector: Selector,
}

impl Jobs {
    /// A mistyped name is found before any job is touched.
    pub async fn find(&self, session: &Session) -> Result<Vec<Found>, Error> {
        let mut jobs: Vec<Found> = Vec::new();
        for name in &self.jobs {
            let job = session.find(name).await?;
            jobs.extend(Some(job).filter(|job| jobs.iter().all(|known| known.key != job.key)));
        }
        if self.selector.is_given() {
            let filter = self.selector.filter(session).await?;
            let (_, all) = session.jobs(&session.kinds(), Some(&session.namespace)).await.map_err(advise)?;
            jobs.extend(all.into_iter().filter(|job| filter.accepts(&job.object)).filter_map(|job| session.read(job)));
        }
        let none = || Error::Input(format!("no job in namespace {} matches", session.namespace));
        Some(jobs).filter(|jobs| !jobs.is_empty()).ok_or_else(none)
    }
}

/// For a command that cannot be undone.
#[derive(Args)]
pub struct ConfirmedJobs {
    #[command(flatten)]
    pub jobs: Jobs,
    /// Do not ask first when labels choose several jobs
    #[arg(short, long)]
    yes: bool,
}

impl ConfirmedJobs {
    pub async fn find(&self, session: &Session, verb: &str) -> Result<Vec<Found>, Error> {
        let jobs = self.jobs.find(session).await?;
        if self.yes || jobs.len() == 1 || !self.jobs.selector.is_given() {
            return Ok(jobs);
        }
        let names: Vec<&str> = jobs.iter().take(MOST_NAMED).map(|job| &*job.key.name).collect();
        let more = if jobs.len() > MOST_NAMED { ", …" } else { "" };
        let what = format!("{verb} {} in {} ({}{more})", count(jobs.len(), "job"), session.namespace, names.join(", "));
        if !io::stdin().is_terminal() {
            return Err(Error::Input(format!("this would {what}; add --yes to do that")));
        }
        remark(format!("This will {what}. Go on? [y/N]"));
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        let is_agreed = ["y", "yes"].contains(&&*answer.trim().to_lowercase());
        is_agreed.then_some(jobs).ok_or(Error::Input("nothing was changed".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_user_name_gives_a_valid_label_of_its_own() {
        let labels = ["ann", "ann@example.com", "ann_example.com", "oidc:ann", "安", &"a".repeat(99)].map(user_label);
        let valid = regex::Regex::new("^[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$").unwrap();
        assert!(labels.iter().all(|label| valid.is_match(label)), "{labels:?}");
        assert_eq!((&*labels[0], std::collections::BTreeSet::from_iter(&labels).len()), ("ann", 6));
    }
}
