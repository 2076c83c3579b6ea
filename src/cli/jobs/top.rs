//! `bellows top`: the load, the teams and the jobs on one screen.

use std::{
    collections::{HashMap, HashSet},
    io::{self, IsTerminal},
    pin::pin,
    time::Duration,
};

use chrono::Utc;
use clap::Args;
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use futures::{StreamExt, stream};
use ratatui::{DefaultTerminal, Frame, layout};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{interval, sleep},
};

use super::{
    any_job::{AnyJob, Found, OtherJob},
    gpus::gpu_type_table,
    list::Layout,
    screen::{Line, Tone, headings, plain, show, span, table, widget},
    session::{Session, advise},
    suspects::suspect_table,
    words::amount,
};
use crate::{
    cli::Error,
    cluster::JobEvent,
    model::{Answer, CPU, Job, Load, MEMORY, Phase, Question, TeamUse, Uid, is_device},
};

const ASK_EVERY: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(100);
const BAR: usize = 30;

#[derive(Args)]
pub struct TopFlags {
    /// Print one screen and exit, as it does anyway without a terminal
    #[arg(long)]
    once: bool,
}

struct Picture {
    /// Absent for all namespaces.
    namespace: Option<String>,
    jobs: HashMap<Uid, Found>,
    answer: Result<Answer, String>,
}

/// Shows every namespace's jobs to those who may list them, unless they chose one.
pub async fn top(session: &Session, flags: &TopFlags) -> Result<(), Error> {
    let kinds = session.kinds();
    let everywhere = if session.is_namespace_chosen { None } else { session.jobs(&kinds, None).await.ok() };
    let (namespace, (kinds, jobs)) = match everywhere {
        Some(all) => (None, all),
        None => {
            (Some(session.namespace.clone()), session.jobs(&kinds, Some(&session.namespace)).await.map_err(advise)?)
        }
    };
    let jobs = jobs.into_iter().filter_map(|each| Some((each.key.uid.clone(), session.read(each)?))).collect();
    let mut picture = Picture { namespace, jobs, answer: Err("asking the daemon".into()) };
    let ask = async || session.inquire(&Question::default()).await.map_err(|error| error.to_string());
    if flags.once || !io::stdout().is_terminal() || !io::stdin().is_terminal() {
        picture.answer = ask().await;
        return Ok(show(&[picture.summary(), picture.job_table()].concat())?);
    }

    let mut answers =
        pin!(stream::unfold(Duration::ZERO, async |wait| Some(((sleep(wait).await, ask().await).1, ASK_EVERY))));
    let mut events = session.client.watch_jobs(&kinds, picture.namespace.as_deref());
    let (mut ticks, mut terminate) = (interval(TICK), signal(SignalKind::terminate())?);
    let mut screen = FullScreen { terminal: ratatui::try_init()?, first_row: 0, ticks: 0 };
    let mut unlisted = HashSet::new();
    loop {
        tokio::select! {
            Some(answer) = answers.next() => picture.answer = answer,
            Some(event) = events.next() => picture.take(session, event, &mut unlisted),
            _ = ticks.tick() => if !screen.refresh(&picture)? { return Ok(()) },
            _ = terminate.recv() => return Ok(()),
        }
    }
}

impl Picture {
    /// `unlisted` has the jobs that a list under way has yet to mention.
    fn take(&mut self, session: &Session, event: JobEvent, unlisted: &mut HashSet<Uid>) {
        match event {
            JobEvent::Listing(kind) => {
                unlisted.extend(self.jobs.values().filter(|job| job.key.kind == kind).map(|job| job.key.uid.clone()))
            }
            JobEvent::Listed(kind) => self.jobs.retain(|uid, job| job.key.kind != kind || !unlisted.remove(uid)),
            JobEvent::Changed(listed) => {
                unlisted.remove(&listed.key.uid);
                self.jobs.extend(session.read(*listed).map(|job| (job.key.uid.clone(), job)));
            }
            JobEvent::Deleted(uid) => drop(self.jobs.remove(&uid)),
            JobEvent::Interrupted(why) => self.answer = Err(why),
        }
    }

    fn elastic(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values().filter_map(|found| if let AnyJob::Elastic(job) = &found.job { Some(&**job) } else { None })
    }

    /// Those that plug-ins run, by name.
    fn others(&self) -> Vec<&dyn OtherJob> {
        let mut all: Vec<&Found> = self.jobs.values().collect();
        all.sort_by_key(|found| &found.key);
        all.into_iter()
            .filter_map(|found| if let AnyJob::Other(job) = &found.job { Some(&**job) } else { None })
            .collect()
    }

    fn summary(&self) -> Vec<Line> {
        let scope = self.namespace.as_ref().map_or("all namespaces".into(), |name| format!("namespace {name}"));
        let mut title = vec![span("Bellows", Tone::Strong), plain(format!("   {scope}"))];
        for phase in Phase::ALL {
            let jobs = self.elastic().filter(|job| job.status.phase == phase).count();
            title.extend((jobs > 0).then(|| span(format!("   {jobs} {}", format!("{phase:?}").to_lowercase()), phase)));
        }
        let mut lines = vec![title, Line::new()];
        match &self.answer {
            Ok(Answer { loads, gpu_types, teams, suspects, .. }) => {
                let shown =
                    loads.iter().filter(|load| is_device(&load.resource) || [CPU, MEMORY].contains(&&*load.resource));
                lines.extend(table(shown.take(6).map(gauge).collect()));
                lines.extend(loads.is_empty().then(|| vec![plain("No node is ready.")]));
                if !gpu_types.is_empty() {
                    lines.push(Line::new());
                    lines.extend(gpu_type_table(gpu_types));
                }
                if !suspects.is_empty() {
                    lines.push(Line::new());
                    lines.extend(suspect_table(suspects, Utc::now()));
                }
                if !teams.is_empty() {
                    let header = headings(&["TEAM", "RESOURCE", "USED", "GUARANTEED", "LIMIT", "WEIGHT"]);
                    lines.push(Line::new());
                    lines.extend(table([header].into_iter().chain(teams.iter().map(team_row)).collect()));
                }
            }
            Err(why) => lines.push(vec![span(format!("The load is not known: {why}"), Tone::Waiting)]),
        }
        lines.push(Line::new());
        lines
    }

    /// Jobs with trainers come first, largest first; then pending jobs; then the rest.
    fn job_table(&self) -> Vec<Line> {
        let mut jobs: Vec<&Job> = self.elastic().collect();
        jobs.sort_by_key(|job| {
            (-i64::from(job.status.trainers.desired), job.status.phase != Phase::Pending, job.created, &job.key)
        });
        let (layout, now) = (Layout { namespace: self.namespace.is_none(), details: false, message: true }, Utc::now());
        let rows = jobs.iter().map(|job| layout.row(job, now));
        let others = self.others();
        let other_headings = others.first().map(|job| job.headings(layout.namespace));
        let other_rows = other_headings.into_iter().chain(others.iter().map(|job| job.row(layout.namespace, now)));
        let (elastic, other) =
            (table([layout.headings()].into_iter().chain(rows).collect()), table(other_rows.collect()));
        match (jobs.is_empty(), others.is_empty()) {
            (true, true) => vec![vec![plain("No jobs. Start one with `bellows submit`.")]],
            (true, false) => other,
            (false, true) => elastic,
            (false, false) => [elastic, vec![Line::new()], other].concat(),
        }
    }

    /// The summary gets half of the screen at most. `first_row` is kept within the jobs that there are.
    fn draw(&self, frame: &mut Frame, first_row: &mut usize) {
        let (summary, jobs) = (self.summary(), self.job_table());
        let summary_height = summary.len().min(usize::from(frame.area().height / 2)) as u16;
        let heights = [summary_height, 1, frame.area().height.saturating_sub(summary_height + 2), 1];
        let [top, header, body, footer] = frame.area().layout(&layout::Layout::vertical(heights));
        let hidden = jobs.len().saturating_sub(1 + usize::from(body.height));
        *first_row = hidden.min(*first_row);
        let keys = if hidden > 0 { format!("q quits   ↑↓ scroll to {hidden} more") } else { "q quits".into() };
        frame.render_widget(widget(&summary), top);
        frame.render_widget(widget(&jobs[..1]), header);
        frame.render_widget(widget(&jobs[1 + *first_row..]), body);
        frame.render_widget(widget(&[vec![span(keys, Tone::Faint)]]), footer);
    }
}

fn gauge(Load { resource, allocatable, requested, ceiling }: &Load) -> Line {
    let cells = |amount: f64| (amount / allocatable * BAR as f64).round() as usize;
    let mut bar: Vec<char> = (0..BAR).map(|at| if at < cells(*requested) { '█' } else { '░' }).collect();
    bar.insert(cells(*ceiling).min(BAR), '┃');
    let (used, all, most) = (amount(resource, *requested), amount(resource, *allocatable), amount(resource, *ceiling));
    vec![
        plain(resource),
        span(String::from_iter(bar), if requested > ceiling { Tone::Waiting } else { Tone::Busy }),
        plain(format!("{used} of {all}")),
        span(format!("ceiling {most}"), Tone::Faint),
    ]
}

fn team_row(TeamUse { team, weight, resource, used, guaranteed, limit }: &TeamUse) -> Line {
    let limit = limit.map_or("-".into(), |limit| amount(resource, limit));
    [
        team.clone(),
        resource.to_string(),
        amount(resource, *used),
        amount(resource, *guaranteed),
        limit,
        weight.to_string(),
    ]
    .map(plain)
    .into()
}

/// The terminal, which is put back as it was when this is dropped.
struct FullScreen {
    terminal: DefaultTerminal,
    first_row: usize,
    ticks: u32,
}

impl FullScreen {
    /// Takes the keys that were pressed, and draws if they or the time call for it. False once the user has had enough.
    fn refresh(&mut self, picture: &Picture) -> io::Result<bool> {
        let height = self.terminal.size()?.height;
        let mut is_due = self.ticks.is_multiple_of(5);
        self.ticks = self.ticks.wrapping_add(1);
        while event::poll(Duration::ZERO)? {
            is_due = true;
            let Event::Key(key) = event::read()? else { continue };
            self.first_row = self.first_row.saturating_add_signed(match key.code {
                KeyCode::Char('q') | KeyCode::Esc => return Ok(false),
                KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(false),
                KeyCode::Down | KeyCode::Char('j') => 1,
                KeyCode::Up | KeyCode::Char('k') => -1,
                KeyCode::PageDown | KeyCode::Char(' ') => height as isize / 2,
                KeyCode::PageUp => height as isize / -2,
                _ => 0,
            });
        }
        if is_due {
            self.terminal.draw(|frame| picture.draw(frame, &mut self.first_row))?;
        }
        Ok(true)
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        let _ = (self.terminal.show_cursor(), ratatui::try_restore());
    }
}

#[cfg(test)]
mod tests {
    use ratatui::{Terminal, backend::TestBackend};

    use super::*;

    fn picture(jobs: usize) -> Picture {
        let job = |number| {
            let mut job = Job::default();
            job.key.name = format!("job-{number}").into();
            (
                Uid::from(&*job.key.name),
                Found { key: job.key.clone(), object: ().into(), job: AnyJob::Elastic(job.into()) },
            )
        };
        Picture { namespace: Some("a".into()), jobs: (0..jobs).map(job).collect(), answer: Err("\u{1b}[2Jno".into()) }
    }

    fn screen(picture: &Picture, width: u16, height: u16, mut first_row: usize) -> Vec<String> {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        let buffer = terminal.draw(|frame| picture.draw(frame, &mut first_row)).unwrap().buffer;
        (0..height).map(|y| (0..width).map(|x| buffer[(x, y)].symbol()).collect::<String>().trim_end().into()).collect()
    }

    #[test]
    fn scrolling_keeps_the_header_and_stops_at_the_last_job() {
        for (first_row, expected) in [(0, ["NAME", "job-0", "job-1"]), (99, ["NAME", "job-3", "job-4"])] {
            let lines = screen(&picture(5), 60, 8, first_row);
            assert_eq!(lines[4..7].iter().map(|line| line.split(' ').next().unwrap()).collect::<Vec<_>>(), expected);
            assert_eq!([&lines[2], &lines[7]], ["The load is not known: no", "q quits   ↑↓ scroll to 3 more"]);
        }
    }

    #[test]
    fn a_small_window_cuts_the_summary_and_the_lines() {
        assert_eq!(screen(&picture(0), 7, 3, 5), ["Bellows", "No jobs", "q quits"]);
        assert!(screen(&picture(5), 0, 0, 5).is_empty());
    }
}
