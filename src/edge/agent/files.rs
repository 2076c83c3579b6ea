//! Moves files and folders between the node and buckets. On the node, the destination changes in one step.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use super::Roots;
use crate::{
    edge::{
        Credential,
        location::{self, file_name, is_host, parent},
    },
    model::{Folder, Place, Task, TransferPlan, TransferResult, TransferStep, fingerprint},
    transfer::{self, UNFINISHED},
};

const PATIENCE_SECONDS: u64 = 100;

pub enum Location {
    Local(PathBuf),
    Bucket(String, Credential),
}

impl Location {
    pub fn of(url: &str, credential: Option<Credential>, roots: &Roots) -> Result<Self, String> {
        location::check_storage(url)?;
        match credential {
            _ if is_host(url) => roots.resolve(url).map(Self::Local),
            Some(credential) => Ok(Self::Bucket(url.into(), credential)),
            None => Err(format!("{url} needs a credentialName, of a Secret with s3-endpoint and both keys")),
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Local(path) => path.file_name().unwrap_or_default().to_string_lossy().into(),
            Self::Bucket(url, _) => file_name(url).into(),
        }
    }

    /// Brings it into `folder`, unless it is there unchanged, and returns the copy.
    pub async fn fetch(&self, folder: &Path) -> Result<PathBuf, String> {
        let (to, single) = (Place::Path(folder.into()), folder.join(self.name()));
        let is_file = match self {
            Self::Local(path) => {
                run_transfer(Task::Fetch, Place::Path(path.clone()), to, None).await.map(|()| path.is_file())?
            }
            Self::Bucket(url, credential) => {
                run_transfer(Task::Fetch, bucket(url, credential)?, to, Some(credential)).await?;
                single.is_file() && fs::read_dir(folder).map_err(at(folder))?.count() == 1
            }
        };
        Ok(if is_file { single } else { folder.into() })
    }

    /// `scratch` is for what passes through on its way to a bucket.
    pub async fn copy_to(&self, to: &Self, scratch: &Path) -> Result<(), String> {
        let staging = match to {
            Self::Local(path) => {
                path.with_file_name(format!("{UNFINISHED}{}", fingerprint(&format!("{scratch:?}{path:?}"))))
            }
            Self::Bucket(..) => scratch.join("staging"),
        };
        let _ = fs::remove_dir_all(&staging);
        let copied = async {
            let copy = self.fetch(&staging).await?;
            match to {
                Self::Local(path) => replace(&copy, path).map_err(at(path)),
                Self::Bucket(url, credential) => {
                    let prefix = if copy == staging { url } else { parent(url.trim_end_matches('/')) };
                    if copy != staging {
                        fs::rename(&copy, staging.join(to.name())).map_err(at(&copy))?;
                    }
                    run_transfer(
                        Task::Store,
                        Place::Path(staging.clone()),
                        bucket(prefix, credential)?,
                        Some(credential),
                    )
                    .await
                }
            }
        };
        (copied.await, fs::remove_dir_all(&staging)).0
    }
}

pub fn at(path: &Path) -> impl Fn(io::Error) -> String {
    move |error| format!("{}: {error}", path.display())
}

fn bucket(url: &str, credential: &Credential) -> Result<Place, String> {
    Place::from_url(url, Some(&credential.endpoint_url()), None).map_err(|why| format!("{url}: {why}"))
}

async fn run_transfer(task: Task, from: Place, to: Place, credential: Option<&Credential>) -> Result<(), String> {
    let steps = vec![TransferStep { task, folder: Folder::Data, from, to, credentials: String::new(), receipts: None }];
    let variable = |name: &str| match name {
        "AWS_ACCESS_KEY_ID" => Some(credential?.id.clone()),
        "AWS_SECRET_ACCESS_KEY" => Some(credential?.key.clone()),
        _ => None,
    };
    let plan = TransferPlan { steps, patience_seconds: PATIENCE_SECONDS, linkable: Vec::new() };
    match transfer::run(&plan, variable, |_| ()).await {
        TransferResult::Done => Ok(()),
        TransferResult::Failed { message, .. } => Err(message),
    }
}

/// What was there ends up at `new`, or gone.
fn replace(new: &Path, path: &Path) -> io::Result<()> {
    for entry in walkdir::WalkDir::new(new) {
        File::open(entry?.path())?.sync_all()?;
    }
    if path.exists() && path.is_dir() != new.is_dir() {
        return Err(io::Error::other("a file and a folder cannot replace each other"));
    } else if !path.is_dir() {
        fs::rename(new, path)?;
    } else if !exchange(new, path) {
        let aside = new.with_extension("old");
        fs::rename(path, &aside).and_then(|()| fs::rename(new, path)).and_then(|()| fs::rename(&aside, new))?;
    }
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

/// Not every file system can.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn exchange(one: &Path, other: &Path) -> bool {
    use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
    renameat2(AT_FDCWD, one, AT_FDCWD, other, RenameFlags::RENAME_EXCHANGE).is_ok()
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn exchange(_: &Path, _: &Path) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_model_is_replaced_whole_under_the_nodes_root_or_not_at_all() {
        let node = tempfile::tempdir().unwrap();
        let (path, roots) =
            (|name: &str| node.path().join(name), Roots::new(node.path(), &[], Path::new("/nonexistent")));
        for (name, content) in
            [("out/new.pb", "new"), ("out/ckpt/a", "a"), ("served/m.pb", "old and longer"), ("served/ckpt/stale", "")]
        {
            fs::create_dir_all(path(name).parent().unwrap()).and_then(|()| fs::write(path(name), content)).unwrap();
        }
        let copy = async |from, to| {
            Location::of(from, None, &roots)?.copy_to(&Location::of(to, None, &roots)?, &path("scratch")).await
        };
        let reader = File::open(path("served/m.pb")).unwrap();
        assert_eq!(
            [copy("/out/new.pb", "/served/m.pb").await, copy("/out/ckpt", "/served/ckpt").await],
            [Ok(()), Ok(())]
        );
        for (from, to, words) in [
            ("/out/none", "/served/m.pb", "No such file"),
            ("/out/new.pb", "/served", "cannot replace"),
            ("s3://b/m", "/served/m.pb", "credentialName"),
        ] {
            assert!(copy(from, to).await.unwrap_err().contains(words), "{words}");
        }
        let left = walkdir::WalkDir::new(path("served")).min_depth(1).sort_by_file_name().into_iter();
        assert_eq!(
            left.map(|entry| entry.unwrap().into_path()).collect::<Vec<_>>(),
            ["served/ckpt", "served/ckpt/a", "served/m.pb"].map(path)
        );
        assert_eq!(
            [fs::read_to_string(path("served/m.pb")).unwrap(), io::read_to_string(reader).unwrap()],
            ["new", "old and longer"]
        );
    }
}
