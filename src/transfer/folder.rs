//! The local side: which files a folder has, and how a file gets into one.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, PermissionsExt},
    path::{Component, Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use futures::{Stream, StreamExt, stream};
use walkdir::WalkDir;

use super::{Context, FILES_AT_ONCE, Failure, Totals, blocking, in_parallel};
use crate::model::{Fault, fingerprint};

/// What the names of unfinished files begin with.
pub const UNFINISHED: &str = ".bellows-part-";
const WRITE_BYTES: usize = 512 << 10;

pub struct Source {
    pub path: PathBuf,
    /// Its path below the folder, or its name if it was asked for by itself.
    pub name: PathBuf,
}

/// Links are followed as long as they stay inside, or in the job's other folders. Others could lead to the transfer's own credentials.
pub fn files_in(root: &Path, context: &Context) -> Result<Vec<Source>, Failure> {
    let real = root.canonicalize().map_err(Failure::at(root))?;
    if real.is_file() {
        return Ok(vec![Source { name: root.file_name().unwrap_or_default().into(), path: real }]);
    }
    let leave_out = |path: &Path, why: &str| (context.say)(&format!("warning: left out {}, {why}", path.display()));
    let is_wanted = |entry: &walkdir::DirEntry| {
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy());
        // The kubelet keeps a ConfigMap's files in such folders, and links to them.
        let is_kubelets = name.starts_with("..") && path.with_file_name("..data").is_symlink();
        let is_within = |target: PathBuf| context.linkable.iter().chain([&real]).any(|root| target.starts_with(root));
        let leads_out = entry.path_is_symlink() && !path.canonicalize().is_ok_and(is_within);
        if leads_out {
            leave_out(path, "which links to something outside its folder");
        }
        !is_kubelets && !leads_out && !name.starts_with(UNFINISHED)
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(&real).follow_links(true).into_iter().filter_entry(is_wanted) {
        match entry {
            Ok(entry) if entry.file_type().is_file() => {
                let name = entry.path().strip_prefix(&real).unwrap_or(entry.path()).into();
                files.push(Source { name, path: entry.into_path() });
            }
            Ok(_) => {}
            Err(error) => match error.path().unwrap_or(root).to_owned() {
                path if path.is_symlink() && (error.loop_ancestor().is_some() || !path.exists()) => {
                    leave_out(&path, "a link that leads nowhere")
                }
                path => return Err(Failure::at(&path)(error.into())),
            },
        }
    }
    files.retain(|file| !context.unchanged.cover(&file.path, &file.name));
    Ok(files)
}

#[derive(Clone)]
pub struct Destination {
    root: Arc<Path>,
    /// Part of the names of its unfinished files. With the same one, a second run clears up after the first.
    writer: u64,
}

impl Destination {
    pub fn open(root: &Path) -> Result<Self, Failure> {
        let real = fs::create_dir_all(root).and_then(|()| root.canonicalize()).map_err(Failure::at(root))?;
        Ok(Self { root: real.into(), writer: 0 })
    }

    /// Pods on scratch all store in one place at once.
    pub fn among_other_writers(self) -> Self {
        Self { writer: fastrand::u64(1..), ..self }
    }

    pub fn check(&self) -> Result<Totals, Failure> {
        let file = self.begin(Path::new(&format!("check-{}", fastrand::u64(..))))?;
        fs::remove_file(&file.part).map(|()| Totals::default()).map_err(Failure::at(&file.part))
    }

    /// The path for `name`, with its folders made.
    pub fn make_way(&self, name: &Path) -> Result<PathBuf, Failure> {
        let outside = || Failure::new(Fault::Other, format!("{} would lie outside the folder", name.display()));
        let mut path = self.root.to_path_buf();
        for (at, part) in name.components().enumerate() {
            let Component::Normal(part) = part else { return Err(outside()) };
            if at > 0 {
                make_folder(&path)?;
                if path.is_symlink() && !path.canonicalize().is_ok_and(|real| real.starts_with(&self.root)) {
                    return Err(outside());
                }
            }
            path.push(part);
        }
        Ok(path)
    }

    /// Whether an earlier run has brought this very file.
    pub fn has(&self, name: &Path, bytes: u64, modified: SystemTime) -> bool {
        let found = self.root.join(name).symlink_metadata();
        found.is_ok_and(|file| {
            file.is_file() && file.len() == bytes && file.modified().is_ok_and(|time| time == modified)
        })
    }

    pub fn begin(&self, name: &Path) -> Result<NewFile, Failure> {
        let path = self.make_way(name)?;
        let part =
            path.with_file_name(format!("{UNFINISHED}{}", fingerprint(&format!("{}{}", self.writer, name.display()))));
        // Creating it anew never follows a link.
        let create = || File::create_new(&part);
        let file = create().or_else(|error| fs::remove_file(&part).map_err(|_| error).and_then(|()| create()));
        Ok(NewFile { file: file.map_err(Failure::at(&path))?.into(), part, path })
    }
}

/// The trainers may run as another user, and must be able to write there too.
pub fn make_folder(path: &Path) -> Result<(), Failure> {
    match fs::create_dir(path) {
        // Some file systems have no modes.
        Ok(()) => drop(fs::set_permissions(path, fs::Permissions::from_mode(0o777))),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        Err(error) => return Err(Failure::at(path)(error)),
    }
    Ok(())
}

#[derive(Clone)]
pub struct NewFile {
    file: Arc<File>,
    part: PathBuf,
    path: PathBuf,
}

impl NewFile {
    /// Writes what comes from `offset` on, and returns where that ended.
    pub async fn fill(
        &self,
        mut offset: u64,
        mut chunks: impl Stream<Item = Result<impl AsRef<[u8]>, Failure>> + Unpin,
    ) -> Result<u64, Failure> {
        let mut buffer = Vec::new();
        loop {
            let chunk = chunks.next().await.transpose()?;
            buffer.extend_from_slice(chunk.as_ref().map_or(&[], AsRef::as_ref));
            if buffer.len() >= WRITE_BYTES || chunk.is_none() {
                let this = self.clone();
                buffer = blocking(move || {
                    this.file.write_all_at(&buffer, offset).map(|()| buffer).map_err(Failure::at(&this.path))
                })
                .await?;
                offset += buffer.len() as u64;
                buffer.clear();
            }
            if chunk.is_none() {
                return Ok(offset);
            }
        }
    }

    pub fn finish(&self, modified: Option<SystemTime>) -> Result<(), Failure> {
        // Without its time, it is only fetched again if the transfer is.
        let _ = modified.map(|time| self.file.set_modified(time));
        fs::rename(&self.part, &self.path).map_err(Failure::at(&self.path))
    }
}

pub async fn copy(from: &Path, to: Destination, context: &Context<'_>) -> Result<Totals, Failure> {
    let one = |source: Source| {
        let to = to.clone();
        Ok(blocking(move || copy_file(&source, &to)))
    };
    in_parallel(stream::iter(files_in(from, context)?).map(one), FILES_AT_ONCE).await
}

fn copy_file(Source { path, name }: &Source, to: &Destination) -> Result<Totals, Failure> {
    let mut source = File::open(path).map_err(Failure::at(path))?;
    let facts = source.metadata().map_err(Failure::at(path))?;
    let new = to.begin(name)?;
    let bytes = io::copy(&mut source, &mut &*new.file).map_err(Failure::at(&new.path))?;
    let _ = new.file.set_permissions(fs::Permissions::from_mode(facts.permissions().mode() & 0o777));
    // The job's volume may be deleted on the strength of this copy.
    new.file.sync_all().map_err(Failure::at(&new.path))?;
    new.finish(facts.modified().ok()).map(|()| Totals::file(bytes))
}
