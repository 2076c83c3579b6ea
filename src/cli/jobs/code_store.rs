//! Keeps snapshots of code in S3. The command uses the same keys as the job's pods do.

use std::{collections::BTreeMap, path::Path, time::Duration};

use k8s_openapi::api::core::v1::Secret;

use super::{
    screen::remark,
    session::{Session, advise},
};
use crate::{
    cli::Error,
    cluster::paths,
    model::{Bucket, Code, Folder, Kind, Place, Task, TransferPlan, TransferResult, TransferStep, is_name},
    transfer,
};

const PATIENCE: Duration = Duration::from_secs(20);
/// Only an object of such a name is ever deleted. A job may also name an archive that somebody else keeps.
pub const SNAPSHOT_PREFIX: &str = "bellows-code-";

/// Without a Secret, the keys are in the user's own environment.
async fn keys(session: &Session, secret: Option<&str>) -> Result<impl Fn(&str) -> Option<String> + Sync, Error> {
    let mut keys: Option<BTreeMap<String, String>> = None;
    if let Some(name) = secret {
        let path = paths::object(&paths::SECRETS, &session.namespace, name);
        let found: Option<Secret> =
            if is_name(name) { session.client.client.find(&path).await.map_err(advise)? } else { None };
        let found = found.ok_or(Error::Input(format!("no Secret {name} in namespace {}", session.namespace)))?;
        let entries = found.data.into_iter().flatten();
        keys = Some(entries.map(|(key, bytes)| (key, String::from_utf8_lossy(&bytes.0).trim().into())).collect());
    }
    Ok(move |name: &str| keys.as_ref().map_or_else(|| std::env::var(name).ok(), |keys| keys.get(name).cloned()))
}

/// The file keeps its name.
pub async fn upload(session: &Session, file: &Path, under: Bucket, secret: Option<&str>) -> Result<(), Error> {
    let (from, to, credentials) = (Place::Path(file.into()), Place::S3(under), String::new());
    let step = TransferStep { task: Task::Store, folder: Folder::Code, from, to, credentials, receipts: None };
    let plan = TransferPlan { steps: vec![step], patience_seconds: PATIENCE.as_secs(), linkable: Vec::new() };
    match transfer::run(&plan, keys(session, secret).await?, |_| ()).await {
        TransferResult::Done => Ok(()),
        TransferResult::Failed { message, .. } => Err(Error::Input(message)),
    }
}

pub async fn delete_if_unused(session: &Session, code: Option<&Code>) {
    let Some(Code::S3 { object, secret_name }) = code else { return };
    if !object.key.rsplit('/').next().is_some_and(|name| name.starts_with(SNAPSHOT_PREFIX)) {
        return;
    }
    let delete = async {
        let jobs = session.client.list_jobs(Kind::ELASTIC_JOB, Some(&session.namespace)).await.map_err(advise)?;
        if jobs.iter().flat_map(|each| &each.job).any(|job| !job.deleting && job.spec.code.as_deref() == code) {
            return Ok(());
        }
        transfer::delete(object, keys(session, secret_name.as_deref()).await?, PATIENCE).await.map_err(Error::Input)
    };
    if let Err(why) = delete.await {
        remark(format!("warning: {} will have to be deleted by hand: {why}", Place::S3(object.clone())));
    }
}
