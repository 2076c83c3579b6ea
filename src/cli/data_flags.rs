//! The daemon's flags for jobs' volumes, and for whom it tells about jobs.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use reqwest::Url;

use super::{Error, flags::duration};
use crate::{
    controller::{Audience, notifier},
    kinds::ffdl::{Etcd, EtcdLogin, Keys},
    lifecycle::StorageSettings,
    model::parse_quantity,
};

#[derive(Args)]
#[command(next_help_heading = "Storage")]
pub struct StorageFlags {
    /// The image of Bellows that fetches jobs' inputs and stores their outputs. The chart sets it
    #[arg(long, env = "BELLOWS_TRANSFER_IMAGE", value_name = "IMAGE")]
    transfer_image: Option<String>,
    /// How long storing keeps trying a server that is away. Fetching does for a minute at most
    #[arg(long, env = "BELLOWS_TRANSFER_PATIENCE", value_name = "TIME", default_value = "10m", value_parser = duration)]
    transfer_patience: Duration,
    /// A list of claims that jobs share, in the format of FfDL's PVCs-v2.yaml
    #[arg(long, env = "BELLOWS_VOLUME_POOL", value_name = "FILE")]
    pub volume_pool: Option<PathBuf>,
    /// The size of the claim for a job that names none. With 0 it gets scratch, unless it is elastic
    #[arg(long, env = "BELLOWS_DEFAULT_STORAGE_SIZE", value_name = "SIZE", default_value = "0", value_parser = size)]
    default_storage_size: i64,
    /// The class of new claims [default: the cluster's]
    #[arg(long, env = "BELLOWS_STORAGE_CLASS", value_name = "NAME")]
    storage_class: Option<String>,
    /// The sizes that new claims are rounded up to
    #[arg(long, env = "BELLOWS_STORAGE_STEPS", value_name = "SIZES", value_delimiter = ',', value_parser = step)]
    #[arg(default_value = "20Gi,40Gi,80Gi,100Gi,250Gi,500Gi,1Ti,2Ti,4Ti")]
    storage_steps: Vec<i64>,
}

#[derive(Args)]
#[command(next_help_heading = "Notifications and FfDL's keys")]
pub struct AudienceFlags {
    /// Post every change of a job's phase, stage, size or error code there, as JSON
    #[arg(long, env = "BELLOWS_NOTIFY_URL", value_name = "URL", hide_env_values = true)]
    notify_url: Option<String>,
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

fn size(text: &str) -> Result<i64, &'static str> {
    // FfDL writes 10GiB.
    parse_quantity("storage", text.trim_end_matches('B')).ok_or("write a size such as 100Gi")
}

fn step(text: &str) -> Result<i64, &'static str> {
    size(text).and_then(|bytes| if bytes > 0 { Ok(bytes) } else { Err("it must be above 0") })
}

/// Checked here and not by the parser, which would print a token that is in it.
fn url(flag: &str, text: &str) -> Result<Url, Error> {
    let parsed = text.trim().parse().ok().filter(|url: &Url| ["http", "https"].contains(&url.scheme()));
    parsed.ok_or_else(|| Error::Misuse(format!("{flag}: write an address that begins with http:// or https://")))
}

impl StorageFlags {
    pub fn policy(&self) -> StorageSettings {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        StorageSettings {
            default_size: self.default_storage_size,
            steps: self.storage_steps.clone(),
            class_name: given(&self.storage_class),
            transfer_image: given(&self.transfer_image),
            transfer_patience: self.transfer_patience,
        }
    }
}

impl AudienceFlags {
    /// Starts the task that posts notifications.
    pub fn open(&self, scope: Option<String>) -> Result<Audience, Error> {
        let target = self
            .notify_url
            .as_ref()
            .filter(|text| !text.is_empty())
            .map(|text| url("--notify-url", text))
            .transpose()?;
        let notifier = target
            .map(notifier)
            .transpose()
            .map_err(Error::Input)?
            .map(|(notifier, poster)| (tokio::spawn(poster), notifier).1);
        let endpoints =
            self.etcd_endpoints.iter().filter(|text| !text.is_empty()).map(|text| url("--etcd-endpoints", text));
        let login = EtcdLogin {
            endpoints: endpoints.collect::<Result<_, _>>()?,
            ca_file: self.etcd_ca_file.clone(),
            identity_files: self.etcd_cert_file.clone().zip(self.etcd_key_file.clone()),
            user: self.etcd_user.clone().zip(self.etcd_password_file.clone()),
        };
        let etcd = (!login.endpoints.is_empty())
            .then(|| Etcd::new(login))
            .transpose()
            .map_err(|why| Error::Input(format!("etcd: {why}")))?;
        Ok(Audience {
            notifier,
            keys: etcd.map(|etcd| Keys::new(etcd, self.etcd_prefix.clone().unwrap_or_default(), scope)),
        })
    }
}
