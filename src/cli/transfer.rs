//! `bellows transfer`: what a job's transfer containers run, and one copy by hand.

use std::{
    io::{self, Write},
    time::Duration,
};

use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use super::{Error, flags::duration};
use crate::{
    model::{
        Folder, PLAN_VARIABLE, Place, RESULT_FILE, Task, TransferPlan, TransferResult, TransferStep, check_web_address,
        printable,
    },
    transfer,
};

#[derive(Args)]
#[command(
    after_help = "Credentials come from AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, or from AUTHORIZATION for HTTP."
)]
pub struct TransferFlags {
    /// A file or folder, s3://BUCKET/PREFIX or https://HOST/FILE [default: in a job's pod, its own transfers]
    #[arg(requires = "to")]
    from: Option<String>,
    /// A folder, or s3://BUCKET/PREFIX. Files go under it with their own names, even a single one
    to: Option<String>,
    /// The S3 server, if it is not Amazon's
    #[arg(long, value_name = "URL", requires = "from")]
    endpoint: Option<String>,
    /// The bucket's region [default: us-east-1]
    #[arg(long, value_name = "NAME", requires = "from")]
    region: Option<String>,
    /// Unpack zip, tar and tar.gz files into the folder
    #[arg(long, requires = "from")]
    unpack: bool,
    /// How long to keep trying a server that is away
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = duration)]
    patience: Duration,
    /// Beside a trainer: wait for this turn, and then give the trainer this many seconds to stop
    #[arg(long, num_args = 2, hide = true, conflicts_with = "from")]
    turn: Vec<u32>,
}

pub fn transfer(flags: &TransferFlags) -> Result<(), Error> {
    let plan = flags.plan()?;
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let work = async {
            if let [turn, grace] = flags.turn[..] {
                transfer::wait_for_turn(turn, Duration::from_secs(grace.into())).await;
            }
            // Nobody may be listening, and that must not cost the copy.
            let say = |line: &str| _ = writeln!(io::stderr(), "{}", printable(line));
            transfer::run(&plan, |name| std::env::var(name).ok(), say).await
        };
        // As a container's first process it would otherwise ignore the signal.
        let mut stop = signal(SignalKind::terminate())?;
        tokio::select! {
            outcome = work => Ok(outcome),
            _ = stop.recv() => Err(Error::JobFailed { message: "stopped".into(), code: 143 }),
        }
    });
    runtime.shutdown_background();
    let outcome = outcome?;
    if flags.from.is_none() {
        let said = serde_json::to_vec(&outcome).map_err(io::Error::from)?;
        // Only the kubelet makes this file.
        let _ =
            std::fs::File::options().write(true).truncate(true).open(RESULT_FILE).map(|mut file| file.write_all(&said));
    }
    match outcome {
        TransferResult::Done => Ok(()),
        TransferResult::Failed { message, .. } => Err(Error::Input(message)),
    }
}

impl TransferFlags {
    fn plan(&self) -> Result<TransferPlan, Error> {
        let Some((from, to)) = self.from.as_deref().zip(self.to.as_deref()) else {
            let plan = std::env::var(PLAN_VARIABLE).map_err(|_| Error::Misuse("give FROM and TO".into()))?;
            return serde_json::from_str(&plan)
                .map_err(|error| Error::Misuse(format!("{PLAN_VARIABLE} is from another release: {error}")));
        };
        // With a slash missing, it is still meant as an address.
        let is_url = |text: &str| {
            text.contains("://") || ["s3:", "http:", "https:"].iter().any(|scheme| text.starts_with(scheme))
        };
        let place = |name: &str, text: &str| match is_url(text) {
            true => Place::from_url(text, self.endpoint.as_deref(), self.region.as_deref())
                .map_err(|why| Error::Misuse(format!("{name}: {why}"))),
            false => Ok(Place::Path(text.into())),
        };
        let endpoint = self.endpoint.as_deref().map(check_web_address).transpose();
        endpoint.map_err(|why| Error::Misuse(format!("--endpoint: {why}")))?;
        let (from, to) = (place("FROM", from)?, place("TO", to)?);
        let task = match (&from, &to, self.unpack) {
            (_, Place::Path(_), true) => Task::Unpack,
            (_, Place::Path(_), false) => Task::Fetch,
            (Place::Path(_), Place::S3(_), false) => Task::Store,
            _ => {
                return Err(Error::Misuse(
                    "copies go from a folder to S3, or from anywhere to a folder; only the latter unpack".into(),
                ));
            }
        };
        let step = TransferStep { task, folder: Folder::Data, from, to, credentials: String::new(), receipts: None };
        Ok(TransferPlan { steps: vec![step], patience_seconds: self.patience.as_secs(), linkable: Vec::new() })
    }
}
