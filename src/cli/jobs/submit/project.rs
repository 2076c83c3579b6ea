//! A project's usual settings, from `.bellows.yaml` in the current folder.

use std::{collections::BTreeMap, fs::File, io::ErrorKind, path::PathBuf};

use serde::Deserialize;

use super::settings::{Settings, memory, pair, quantity, storage};
use crate::{
    cli::Error,
    kinds::{Remark, read_settings, read_within_limit},
    lifecycle::runtime,
};

pub const FILE: &str = ".bellows.yaml";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Project {
    pub image: Option<String>,
    pub min: Option<u32>,
    pub max: Option<u32>,
    gpus: Option<u32>,
    gpu_types: Vec<String>,
    gpu_memory: Option<String>,
    cpus: Option<String>,
    memory: Option<String>,
    runtime: Option<String>,
    env: BTreeMap<String, String>,
    volumes: Vec<String>,
    storage: Option<String>,
    restart_limit: Option<u32>,
    metrics: Vec<String>,
    labels: BTreeMap<String, String>,
    /// By default the file's own folder. Empty if the image has the code.
    code: Option<String>,
    pub code_store: Option<CodeStore>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct CodeStore {
    pub url: String,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub secret_name: Option<String>,
}

impl Project {
    pub fn find() -> Result<Option<Self>, Error> {
        let bytes = match File::open(FILE).and_then(read_within_limit) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| Error::Input(format!("cannot read {FILE}: {error}")))?,
        };
        read_settings(&bytes).map(Some).map_err(|Remark { line, message }| {
            Error::Input(format!("{FILE}{}: {message}", line.map(|line| format!(", line {line}")).unwrap_or_default()))
        })
    }

    pub fn code(&self) -> Option<PathBuf> {
        Some(self.code.as_deref().unwrap_or(".")).filter(|folder| !folder.is_empty()).map(Into::into)
    }

    pub fn settings(&self) -> Result<Settings, Error> {
        let wrong = |key: &str, why: &str| Error::Input(format!("{FILE}: {key}: {why}"));
        let amount = |key, text: &Option<String>, read: fn(&str) -> Result<String, &'static str>| {
            text.as_deref().map(read).transpose().map_err(|why| wrong(key, why))
        };
        let names = runtime::names();
        if self.runtime.as_ref().is_some_and(|given| !names.iter().any(|known| known.eq_ignore_ascii_case(given))) {
            return Err(wrong("runtime", &format!("write one of {}", names.join(", "))));
        }
        let volumes = self.volumes.iter().map(|text| pair(text, ':').map_err(|_| wrong("volumes", "write CLAIM:PATH")));
        Ok(Settings {
            image: self.image.clone(),
            gpus: self.gpus,
            gpu_type: self.gpu_types.clone(),
            gpu_memory: amount("gpuMemory", &self.gpu_memory, memory)?,
            cpus: amount("cpus", &self.cpus, quantity)?,
            memory: amount("memory", &self.memory, memory)?,
            runtime: self.runtime.clone(),
            env: self.env.clone().into_iter().collect(),
            volume: volumes.collect::<Result<_, _>>()?,
            storage: amount("storage", &self.storage, storage)?,
            restart_limit: self.restart_limit,
            metric: self.metrics.clone(),
            label: self.labels.clone().into_iter().collect(),
            command: Vec::new(),
        })
    }
}
