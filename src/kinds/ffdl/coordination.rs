//! Keeps FfDL's coordination keys beside the real work, and passes on their word to halt.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, time::Duration};

use clap::Args;
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use super::{
    etcd::{Etcd, EtcdLogin},
    keys::Keys,
};
use crate::{
    controller::{Extension, Handles, now},
    http_client::parse_url,
    kinds::FlagError,
    model::JobKey,
};

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(next_help_heading = "FfDL's keys")]
pub struct EtcdFlags {
    /// Keep the coordination keys of FfDL jobs in this etcd, as in https://etcd-0:2379,https://etcd-1:2379
    #[arg(long, env = "BELLOWS_ETCD_ENDPOINTS", value_name = "URLS", value_delimiter = ',')]
    etcd_endpoints: Vec<String>,
    /// What the keys begin with. No slash is added
    #[arg(long, env = "BELLOWS_ETCD_PREFIX", value_name = "TEXT", requires = "etcd_endpoints")]
    etcd_prefix: Option<String>,
    /// The authority that signed etcd's certificate [default: the system's]
    #[arg(long, env = "BELLOWS_ETCD_CA_FILE", value_name = "FILE", requires = "etcd_endpoints")]
    etcd_ca_file: Option<PathBuf>,
    /// A client certificate for etcd
    #[arg(long, env = "BELLOWS_ETCD_CERT_FILE", value_name = "FILE", requires_all = ["etcd_endpoints", "etcd_key_file"])]
    etcd_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, env = "BELLOWS_ETCD_KEY_FILE", value_name = "FILE", requires = "etcd_cert_file")]
    etcd_key_file: Option<PathBuf>,
    /// A user of etcd
    #[arg(long, env = "BELLOWS_ETCD_USER", value_name = "NAME", requires_all = ["etcd_endpoints", "etcd_password_file"])]
    etcd_user: Option<String>,
    /// Where that user's password is
    #[arg(long, env = "BELLOWS_ETCD_PASSWORD_FILE", value_name = "FILE", requires = "etcd_user")]
    etcd_password_file: Option<PathBuf>,
}

pub fn extension(flags: EtcdFlags) -> Result<Option<Arc<dyn Extension>>, FlagError> {
    let endpoints =
        flags.etcd_endpoints.iter().filter(|text| !text.is_empty()).map(|text| parse_url("--etcd-endpoints", text));
    let login = EtcdLogin {
        endpoints: endpoints.collect::<Result<_, _>>().map_err(FlagError::Value)?,
        ca_file: flags.etcd_ca_file,
        identity_files: flags.etcd_cert_file.zip(flags.etcd_key_file),
        user: flags.etcd_user.zip(flags.etcd_password_file),
    };
    if login.endpoints.is_empty() {
        return Ok(None);
    }
    let etcd = Etcd::new(login).map_err(|why| FlagError::Unusable(format!("etcd: {why}")))?;
    let keys = Keys::new(etcd, flags.etcd_prefix.unwrap_or_default());
    Ok(Some(Arc::new(Coordination { keys: keys.into(), halted: Mutex::default() })))
}

struct Coordination {
    keys: tokio::sync::Mutex<Keys>,
    halted: Mutex<BTreeSet<JobKey>>,
}

impl Coordination {
    async fn keep_for_ever(&self, Handles { cluster, signals, .. }: &Handles) -> String {
        let (caches, mut keys, mut is_away) = (&cluster.caches, self.keys.lock().await, false);
        loop {
            let kept = keys.keep(&caches.jobs(), caches.context.scope.as_deref(), now()).await;
            match (&kept, std::mem::replace(&mut is_away, kept.is_err())) {
                (Err(error), false) => {
                    tracing::warn!(error, "etcd does not answer (S201); the coordination keys will catch up")
                }
                (Ok(_), true) => tracing::info!("etcd answers again"),
                (Err(_), true) | (Ok(_), false) => {}
            }
            self.halted.lock().retain(|job| caches.job(job).is_some());
            for job in kept.into_iter().flatten() {
                self.halted.lock().insert(job.clone());
                signals.queue.add(&job);
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }
}

impl Extension for Coordination {
    fn run<'a>(&'a self, handles: &'a Handles) -> BoxFuture<'a, String> {
        self.keep_for_ever(handles).boxed()
    }

    fn requests_halt(&self, job: &JobKey) -> bool {
        self.halted.lock().contains(job)
    }
}
