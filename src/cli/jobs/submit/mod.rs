//! `bellows submit`. Everything is tried on the API server first, so that a bad file creates nothing.

mod arguments;
mod checks;
mod code;
mod create;
mod manifest;
mod naming;
mod project;
mod report;
mod settings;
mod snapshot;
mod source;

use std::path::PathBuf;

use clap::{ArgMatches, Args, ValueEnum};
use code::Packed;
use manifest::{field, set_label};
use project::Project;
use serde_json::{Value, json};
use settings::Settings;

use super::{
    list::{self, print_object},
    screen::{remark, say},
    select::user_label,
    session::{ClusterFlags, JobName, Session},
};
use crate::{
    api::{labels, without_nulls},
    cli::{
        Error,
        convert::{Conversion, is_job},
        plugin::Plugins,
    },
    model::{Job, MOST_DRAFTS},
};

#[derive(Args)]
pub struct SubmitFlags {
    /// A file that `bellows convert` reads, or - for standard input. Otherwise the new job's name [default: a new one]
    #[arg(value_name = "FILE|NAME")]
    source: Option<String>,
    /// The new job's name, in place of the file's
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// Run in a snapshot of this folder, without what .gitignore lists [default: the folder of .bellows.yaml]
    #[arg(long, value_name = "DIR")]
    code: Option<PathBuf>,
    /// Submit a copy of this job, with the same snapshot
    #[arg(long, value_name = "JOB")]
    from: Option<JobName>,
    /// Change an argument or a variable that the job has, as in lr=0.1 for --lr 0.3. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = arguments::assignment)]
    set: Vec<(String, String)>,
    /// Submit a job for each value, as in lr=0.1,0.3. If it is repeated, one for each combination
    #[arg(long, value_name = "KEY=VALUES", value_parser = arguments::axis, conflicts_with = "follow")]
    sweep: Vec<arguments::Axis>,
    /// Start only after this job, or every job of this sweep, has succeeded. May be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    after: Vec<String>,
    /// Show the job's progress and logs until it ends, and exit with its result
    #[arg(short, long)]
    follow: bool,
    /// Create no job, and say whether it would start now, at what size, and who would shrink
    #[arg(long, conflicts_with = "follow")]
    dry_run: bool,
    /// Print the jobs, or only their names
    #[arg(short, long, value_name = "FORMAT", conflicts_with = "follow")]
    output: Option<Format>,
    /// Change the file's ConfigMaps and Secrets even if other jobs use them
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    conversion: Conversion,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Name,
    Json,
    Yaml,
}

pub async fn submit(
    cluster: &ClusterFlags,
    flags: &SubmitFlags,
    matches: &ArgMatches,
    plugins: Plugins,
) -> Result<(), Error> {
    // 1. Make the manifests. Whatever can be wrong without a cluster is found before connecting.
    let project = Project::find()?;
    let (file, name) = flags.file_and_name(project.as_ref())?;
    let mut session = None;
    let mut objects = match (file, &flags.from) {
        (Some(file), _) => source::from_file(file, &flags.conversion, matches, plugins)?,
        (None, Some(job)) => vec![source::from_job(session.insert(Session::open(cluster, plugins).await?), job).await?],
        (None, None) => vec![source::from_project(project.as_ref())?],
    };
    let jobs = objects.extract_if(.., |object| is_job(object)).collect();
    let has_companions = objects.iter().any(|object| object["metadata"]["labels"][labels::COMPANION].is_string());
    if has_companions && (name.is_some() || !flags.sweep.is_empty()) {
        return Err(Error::Misuse(
            "--name and --sweep cannot be used, since this job brings objects of its own".into(),
        ));
    }
    let (mut jobs, others) = (flags.customise(jobs, name, file.is_some())?, objects);
    let usual_code = project.as_ref().filter(|_| file.is_none() && flags.from.is_none()).and_then(Project::code);
    let store = project.as_ref().and_then(|project| project.code_store.as_ref());
    let code = flags.code.clone().or(usual_code).map(|folder| Packed::new(&folder, store)).transpose()?;
    code.iter().for_each(|code| jobs.iter_mut().for_each(|job| *field(job, "spec.code") = code.spec()));

    // 2. Try them.
    let mut session = match session {
        Some(session) => session,
        None => Session::open(cluster, plugins).await?,
    };
    session.namespace = namespace_of(jobs.iter().chain(&others), &session)?;
    if let Ok(user) = session.client.user_name().await {
        jobs.iter_mut().for_each(|job| set_label(job, labels::USER, &user_label(&user)));
    }
    checks::add_dependencies(&session, &mut jobs, &flags.after).await?;
    let drafts = create::try_jobs(&session, &jobs).await?;
    if !flags.overwrite {
        checks::refuse_to_overwrite(&session, &others).await?;
    }
    create::apply(&session, &others, None).await?;
    checks::warn_of_missing_claim(&session, &drafts[0].0).await;
    match flags.output {
        Some(format) if flags.dry_run => return print(format, &drafts, flags),
        None if flags.dry_run => return report::predict(&session, &drafts, others.len()).await,
        _ => {}
    }

    // 3. Create them, the code first.
    // A closed pipe must not leave the rest undone.
    let tell = |text: String| if flags.output.is_some() { remark(text) } else { drop(say(text)) };
    let uploaded = if let Some(code) = &code { code.upload(&session).await } else { Ok(()) };
    let (mut created, result) =
        if uploaded.is_ok() { create::create(&session, &jobs, &others, &tell).await } else { (Vec::new(), uploaded) };
    code::adopt(&session, &Vec::from_iter(created.iter().map(|(job, _)| job))).await;
    if let Some((code, (tried, _))) = code.as_ref().zip(drafts.first()).filter(|_| created.is_empty()) {
        code.discard(&session, tried.spec.code.as_deref()).await;
    }
    result?;

    // 4. Say what became of them.
    flags.output.map(|format| print(format, &created, flags)).transpose()?;
    if let Some(sweep) = jobs[0]["metadata"]["labels"][labels::SWEEP].as_str().filter(|_| !flags.sweep.is_empty()) {
        remark(format!("Compare them with: bellows jobs --sweep {sweep}"));
    }
    match created.pop() {
        Some((job, _)) if flags.follow => report::follow(&session, job).await,
        Some((job, _)) if created.is_empty() => report::report_start(&session, job).await,
        _ => Ok(()),
    }
}

impl SubmitFlags {
    fn file_and_name(&self, project: Option<&Project>) -> Result<(Option<&str>, Option<&str>), Error> {
        let is_image_given = self.settings.image.is_some();
        let has_image = is_image_given || self.from.is_some() || project.is_some_and(|project| project.image.is_some());
        let (word, name) = (self.source.as_deref(), self.name.as_deref());
        let why = match (word, &self.conversion.model) {
            (Some(file), _) if source::is_file(file, is_image_given, has_image) => match self.from {
                Some(_) => format!("--from copies a job, and takes no file such as {file}"),
                None => return Ok((Some(file), name)),
            },
            (Some(word), _) if !has_image => format!("there is no file {word}; for a job of that name, give --image"),
            (None, _) if !has_image => {
                format!("give a file, or --image and a command, or an image in {}", project::FILE)
            }
            (_, Some(stray)) if self.settings.command.is_empty() && !stray.is_dir() => {
                format!("unexpected argument {stray:?}; write -- in front of the trainers' command")
            }
            (_, Some(stray)) => format!("unexpected argument {stray:?}; a folder of code goes after --code"),
            (Some(word), None) if name.is_some() => format!("unexpected argument {word:?}; --name names the job"),
            (word, None) => return Ok((None, word.or(name))),
        };
        Err(Error::Misuse(why))
    }

    /// The jobs as the flags have them. A file's have had its bounds applied.
    fn customise(&self, mut jobs: Vec<Value>, name: Option<&str>, is_from_file: bool) -> Result<Vec<Value>, Error> {
        let follows_several = self.follow && !leads_to_last(&jobs);
        let for_one = [("--follow", follows_several), ("--name", name.is_some()), ("--sweep", !self.sweep.is_empty())];
        if let Some((flag, _)) = for_one.iter().find(|(_, is_given)| *is_given && jobs.len() > 1) {
            return Err(Error::Misuse(format!("{flag} takes one job, and the file has {}", jobs.len())));
        }
        for job in &mut jobs {
            if name.is_some_and(|name| job["metadata"]["name"] != name) || !self.sweep.is_empty() {
                naming::check_renaming(job)?;
            }
            self.settings.apply(job);
            if !is_from_file {
                manifest::resize(job, self.conversion.bounds()?);
                self.conversion.isolated.then(|| *field(job, "spec.isolated") = true.into());
            }
            if !is_from_file && self.from.is_none() && settings::lacks_gpus(job) {
                return Err(Error::Misuse("a GPU type or GPU memory is given, so --gpus is needed too".into()));
            }
            for (key, value) in &self.set {
                arguments::set(job, key, value).map_err(|why| Error::Misuse(format!("--set: {why}")))?;
            }
            naming::name(job, name)?;
            *job = without_nulls(job.take());
        }
        if !self.sweep.is_empty() {
            jobs = arguments::sweep(&jobs[0], &self.sweep).map_err(|why| Error::Misuse(format!("--sweep: {why}")))?;
        }
        if self.dry_run && self.output.is_none() && jobs.len() > MOST_DRAFTS {
            return Err(Error::Misuse(format!("--dry-run takes at most {MOST_DRAFTS} jobs")));
        }
        Ok(jobs)
    }
}

/// Whether the last job waits for all the others, as it does for a converted job's initializers.
fn leads_to_last(jobs: &[Value]) -> bool {
    jobs.split_last().is_some_and(|(last, earlier)| {
        let awaited = last["spec"]["after"].as_array().map(Vec::as_slice).unwrap_or_default();
        earlier.iter().all(|job| awaited.contains(&job["metadata"]["name"]))
    })
}

fn print(format: Format, jobs: &[(Job, Value)], flags: &SubmitFlags) -> Result<(), Error> {
    let object = match jobs {
        [(_, only)] if flags.sweep.is_empty() => only.clone(),
        _ => {
            json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(jobs.iter().map(|(_, object)| object))})
        }
    };
    match format {
        Format::Name => Ok(jobs.iter().try_for_each(|(job, _)| say(&job.key.name))?),
        Format::Json => print_object(list::Format::Json, &object),
        Format::Yaml => print_object(list::Format::Yaml, &object),
    }
}

/// As with kubectl, a file may name its namespace, but not against `-n`.
fn namespace_of<'a>(objects: impl Iterator<Item = &'a Value>, session: &Session) -> Result<String, Error> {
    let mut named = objects.filter_map(|object| object["metadata"]["namespace"].as_str());
    let chosen = if session.is_namespace_chosen { None } else { named.next() }.unwrap_or(&session.namespace);
    match named.find(|other| *other != chosen) {
        Some(other) => {
            Err(Error::Input(format!("the file names namespace {other}, but this goes to {chosen}; use one namespace")))
        }
        None => crate::cli::flags::namespace(chosen).map_err(|why| Error::Input(format!("metadata.namespace: {why}"))),
    }
}
