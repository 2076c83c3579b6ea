//! Puts a snapshot of a folder where a job's pods can get it: into ConfigMaps, or if it is too large for that into S3.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    project::{self, CodeStore},
    snapshot::{Snapshot, describe_size},
};
use crate::{
    api::{labels, owner_reference, without_nulls},
    cli::{
        Error,
        jobs::{
            code_store::{self, SNAPSHOT_PREFIX},
            screen::remark,
            session::{Session, advise},
        },
    },
    cluster::{Request, paths},
    model::{Bucket, Code, Job, Place, count},
};

/// A ConfigMap holds 1 MiB.
const PART_BYTES: usize = 960 << 10;
const MOST_IN_CLUSTER: u64 = 10 << 20;
/// Every pod fetches it at every start.
const MOST_IN_S3: u64 = 1 << 30;

const MOST_NAMED: usize = 5;

pub struct Packed {
    name: String,
    /// It holds the archive.
    folder: TempDir,
    size: u64,
    store: Option<(CodeStore, Bucket)>,
}

impl Packed {
    pub fn new(folder: &Path, store: Option<&CodeStore>) -> Result<Self, Error> {
        let unusable = |why| Error::Input(format!("cannot use {} as the job's code: {why}", folder.display()));
        let store = store.map(|store| bucket(store).map(|bucket| (store.clone(), bucket))).transpose()?;
        let snapshot = Snapshot::list(folder).map_err(|error| unusable(error.to_string()))?;
        let name = format!("{SNAPSHOT_PREFIX}{:012x}", fastrand::u64(..1 << 48));
        let limit = if store.is_some() { MOST_IN_S3 } else { MOST_IN_CLUSTER };
        let packed = Self { name, folder: tempfile::tempdir()?, size: 0, store };
        let Some(size) = snapshot.pack(&packed.file(), limit).map_err(|error| unusable(error.to_string()))? else {
            let other_way =
                if packed.store.is_some() { String::new() } else { format!(", or set codeStore in {}", project::FILE) };
            return Err(unusable(format!(
                "it is above the limit of {} MiB compressed. Its largest files are {}. List what it does not need in \
                 .gitignore or .bellowsignore{other_way}",
                limit >> 20,
                snapshot.largest()
            )));
        };
        warn_of(&snapshot.left_out, "these links do not lead into the folder, and are left out");
        warn_of(&snapshot.ignored_but_tracked(), "git tracks these files, but they are ignored and so left out");
        let files = count(snapshot.files().count(), "file");
        remark(format!("The snapshot of {} has {files}, and takes {}.", folder.display(), describe_size(size)));
        Ok(Self { size, store: packed.store.filter(|_| size > MOST_IN_CLUSTER), ..packed })
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join(format!("{}.tar.gz", self.name))
    }

    fn config_maps(&self) -> Vec<String> {
        (1..=self.size.div_ceil(PART_BYTES as u64)).map(|part| format!("{}-{part}", self.name)).collect()
    }

    /// The job's `spec.code`.
    pub fn spec(&self) -> Value {
        let Some((CodeStore { url, endpoint, region, secret_name }, _)) = &self.store else {
            return json!({"configMaps": self.config_maps()});
        };
        let url = format!("{}/{}.tar.gz", url.trim_end_matches('/'), self.name);
        without_nulls(json!({"url": url, "endpoint": endpoint, "region": region, "secretName": secret_name}))
    }

    pub async fn upload(&self, session: &Session) -> Result<(), Error> {
        if let Some((store, bucket)) = &self.store {
            return code_store::upload(session, &self.file(), bucket.clone(), store.secret_name.as_deref()).await;
        }
        let all = paths::collection(&paths::CONFIG_MAPS, &*session.namespace);
        for (at, (name, part)) in
            self.config_maps().iter().zip(std::fs::read(self.file())?.chunks(PART_BYTES)).enumerate()
        {
            let manifest = json!({
                "metadata": {"name": name, "labels": {labels::CODE: self.name}},
                "immutable": true,
                "binaryData": {format!("code.tar.gz.{:03}", at + 1): BASE64_STANDARD.encode(part)},
            });
            session.client.client.write(Request::new(Method::POST, &all, &manifest)).await.map_err(advise)?;
        }
        Ok(())
    }

    /// For a snapshot that no job came of. `code` is that of the job that was tried.
    pub async fn discard(&self, session: &Session, code: Option<&Code>) {
        code_store::delete_if_unused(session, code).await;
        for name in self.config_maps().iter().filter(|_| self.store.is_none()) {
            let _ = session
                .client
                .remove(&session.namespace, &json!({"kind": "ConfigMap", "metadata": {"name": name}}))
                .await;
        }
    }
}

fn warn_of(paths: &[PathBuf], what: &str) {
    let named: Vec<_> = paths.iter().take(MOST_NAMED).map(|path| path.to_string_lossy()).collect();
    let more = if paths.len() > MOST_NAMED { format!(" and {} more", paths.len() - MOST_NAMED) } else { String::new() };
    (!paths.is_empty()).then(|| remark(format!("warning: {what}: {}{more}", named.join(", "))));
}

fn bucket(CodeStore { url, endpoint, region, .. }: &CodeStore) -> Result<Bucket, Error> {
    let why = match Place::from_url(url, endpoint.as_deref(), region.as_deref()) {
        Ok(Place::S3(bucket)) => return Ok(bucket),
        Ok(_) => "write s3://BUCKET/PREFIX",
        Err(why) => why,
    };
    Err(Error::Input(format!("{}: codeStore: {why}", project::FILE)))
}

/// Has the ConfigMaps of a snapshot stay until the last job that runs it has gone.
pub async fn adopt(session: &Session, jobs: &[&Job]) {
    let is_for =
        |job: &Job, name| matches!(job.spec.code.as_deref(), Some(Code::ConfigMaps(names)) if names.contains(name));
    let names = jobs.iter().flat_map(|job| match job.spec.code.as_deref() {
        Some(Code::ConfigMaps(names)) => &names[..],
        _ => &[],
    });
    for name in std::collections::BTreeSet::from_iter(names.filter(|name| name.starts_with(SNAPSHOT_PREFIX))) {
        let owners: Value = jobs.iter().filter(|job| is_for(job, name)).map(|job| owner_reference(&job.key)).collect();
        let (path, patch) = (
            paths::object(&paths::CONFIG_MAPS, &session.namespace, name),
            json!({"metadata": {"ownerReferences": owners}}),
        );
        let request = Request {
            content_type: "application/strategic-merge-patch+json",
            ..Request::new(Method::PATCH, &path, &patch)
        };
        if let Err(error) = session.client.client.write(request).await {
            remark(format!("warning: ConfigMap {name}, which has the job's code, is not tied to the job: {error}"));
        }
    }
}
