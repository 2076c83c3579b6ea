//! The daemon's flags for jobs' volumes.

use std::{path::PathBuf, time::Duration};

use clap::Args;

use super::values::duration;
use crate::{lifecycle::StorageSettings, model::parse_quantity};

#[derive(Args)]
#[command(next_help_heading = "Storage")]
pub struct StorageFlags {
    /// The image of Bellows, which brings trainers their supervisor and moves jobs' inputs and outputs. The chart sets it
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

fn size(text: &str) -> Result<i64, &'static str> {
    // FfDL writes 10GiB.
    parse_quantity("storage", text.trim_end_matches('B')).ok_or("write a size such as 100Gi")
}

fn step(text: &str) -> Result<i64, &'static str> {
    size(text).and_then(|bytes| if bytes > 0 { Ok(bytes) } else { Err("it must be above 0") })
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
