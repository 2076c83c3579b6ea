//! For a folder that is stored where it was fetched from: which of its files are still as they came.
//!
//! Storing one of those would put it over whatever another pod or job has stored under its name since.

use std::{collections::BTreeSet, fs, io::Write, os::unix::fs::MetadataExt, path::Path};

use walkdir::WalkDir;

use super::Failure;
use crate::model::fingerprint;

#[derive(Default)]
pub struct FetchedFiles(BTreeSet<String>);

impl FetchedFiles {
    /// Without the file everything is stored.
    pub fn read(file: &Path) -> Self {
        Self(fs::read_to_string(file).unwrap_or_default().lines().map(Into::into).collect())
    }

    pub fn of_all_in(folder: &Path) -> Self {
        let files = WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_file());
        Self(files.filter_map(|file| version(file.path(), file.path().strip_prefix(folder).ok()?)).collect())
    }

    pub fn write_new(&self, before: &Self, file: &Path) -> Result<(), Failure> {
        let lines: String = self.0.difference(&before.0).flat_map(|version| [version, "\n"]).collect();
        let opened = fs::File::options().create(true).append(true).open(file);
        opened.and_then(|mut opened| opened.write_all(lines.as_bytes())).map_err(Failure::at(file))
    }

    pub fn cover(&self, path: &Path, name: &Path) -> bool {
        !self.0.is_empty() && version(path, name).is_some_and(|version| self.0.contains(&version))
    }
}

fn version(path: &Path, name: &Path) -> Option<String> {
    let file = path.metadata().ok()?;
    Some(fingerprint(&format!("{name:?} {} {}.{}", file.len(), file.mtime(), file.mtime_nsec())))
}
