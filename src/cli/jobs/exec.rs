//! `bellows exec`.

use std::io::{self, IsTerminal};

use clap::Args;
use crossterm::terminal;
use futures::{SinkExt, future::OptionFuture};
use kube::api::{AttachParams, AttachedProcess, TerminalSize};
use tokio::{
    io::{AsyncWriteExt, copy, stderr, stdin, stdout},
    signal::unix::{SignalKind, signal},
};

use super::{
    any_job::Choice,
    session::{JobName, Session, advise},
};
use crate::{
    cli::Error,
    cluster::exec::{self, exit_code},
};

const SHELL: [&str; 3] = ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"];

#[derive(Args)]
pub struct ExecFlags {
    /// The job's name. Where several kinds have it, write the kind first, as in ej/NAME
    pub job: JobName,
    /// The pod with this index [default: the first that runs]
    #[arg(long, value_name = "INDEX")]
    trainer: Option<u32>,
    /// A supporting role in place of the trainers
    #[arg(long, value_name = "NAME")]
    role: Option<String>,
    /// Pass standard input on to the command
    #[arg(short = 'i', long)]
    stdin: bool,
    /// Give the command a terminal
    #[arg(short, long)]
    tty: bool,
    /// What to run [default: a shell, as with -it]
    #[arg(last = true)]
    command: Vec<String>,
}

pub async fn exec(session: &Session, flags: &ExecFlags) -> Result<(), Error> {
    let found = session.find(&flags.job).await?;
    let choice = Choice { trainer: flags.trainer, role: flags.role.clone(), tail: None, outlasts_reader: false };
    let (job, name) = (found.job.logged(), found.job.logged().name());
    job.check(&choice).map_err(|why| Error::Input(format!("{name} {why}")))?;
    let pods = job.choose(session.client.list_pods(&found.key, &job.uid_label()).await.map_err(advise)?, &choice);
    let chosen = pods.iter().find(|each| !each.pod.ended && each.pod.deletion.is_none());
    let chosen = chosen.ok_or_else(|| Error::Input(format!("{name} {} that runs", job.lack(&choice))))?;

    let is_shell = flags.command.is_empty();
    let command = if is_shell { SHELL.map(String::from).into() } else { flags.command.clone() };
    let has_terminal = (flags.tty || is_shell) && io::stdin().is_terminal();
    let streams = AttachParams::default().container(&chosen.container).stdin(flags.stdin || is_shell);
    let streams = streams.tty(has_terminal).stderr(!has_terminal);
    let process = exec::exec(&session.client.client, (&session.namespace, &chosen.pod.name), &command, &streams);
    let process = process.await.map_err(advise)?;
    let _raw = has_terminal.then(|| terminal::enable_raw_mode().map(|()| RawMode)).transpose()?;
    match relay(process).await? {
        0 => Ok(()),
        code => Err(Error::JobFailed { message: format!("the command exited with code {code}"), code }),
    }
}

struct RawMode;

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = terminal::disable_raw_mode();
    }
}

async fn relay(mut process: AttachedProcess) -> Result<u8, Error> {
    let (input, sizes, mut resized) = (process.stdin(), process.terminal_size(), signal(SignalKind::window_change())?);
    let feed = OptionFuture::from(input.map(async |mut input| {
        let _ = (copy(&mut stdin(), &mut input).await, input.shutdown().await);
    }));
    let resize = OptionFuture::from(sizes.map(async |mut sizes| {
        while let Ok((width, height)) = terminal::size() {
            let _ = (sizes.send(TerminalSize { width, height }).await, resized.recv().await);
        }
    }));
    let output = OptionFuture::from(process.stdout().map(async |mut from| copy(&mut from, &mut stdout()).await));
    let errors = OptionFuture::from(process.stderr().map(async |mut from| copy(&mut from, &mut stderr()).await));
    let status = OptionFuture::from(process.take_status());
    let ended = async {
        tokio::try_join!(async { output.await.transpose() }, async { errors.await.transpose() })?;
        exit_code(status.await.flatten()).map_err(Error::Input)
    };
    tokio::select! {
        code = ended => code,
        (.., never) = async { tokio::join!(feed, resize, std::future::pending()) } => never,
    }
}
