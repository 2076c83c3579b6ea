//! Unpacks zip, tar and gzipped tar archives. Each goes into an empty folder first, so a bad one leaves nothing behind.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read, Seek},
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use super::{
    Failure,
    folder::{Destination, UNFINISHED, make_folder},
};
use crate::model::Fault;

/// A folder inside the destination, so that what is unpacked can be moved into place.
pub struct Staging(PathBuf);

impl Staging {
    pub fn within(destination: &Path) -> Self {
        Self(destination.join(format!("{UNFINISHED}archives")))
    }

    pub fn archives(&self) -> PathBuf {
        self.0.join("packed")
    }

    pub fn unpack_into(self, to: &Destination) -> Result<(), Failure> {
        let unpacked = self.unpack_all(to);
        unpacked.and(fs::remove_dir_all(&self.0).map_err(Failure::at(&self.0)))
    }

    fn unpack_all(&self, to: &Destination) -> Result<(), Failure> {
        let (fresh, entries) = (self.0.join("unpacked"), entries(&self.archives())?);
        let files: Vec<PathBuf> = entries.into_iter().filter(|path| path.is_file()).collect();
        for archive in join_parts(files).map_err(Failure::at(&self.0))? {
            // A run that was killed may have left one.
            let _ = fs::remove_dir_all(&fresh);
            make_folder(&fresh)?;
            extract(&archive, &fresh).map_err(|error| {
                let is_ours = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
                let name = archive.file_name().unwrap_or_default().display();
                let fault = if is_ours { Fault::Other } else { Fault::Archive };
                Failure::new(fault, format!("{name} cannot be unpacked: {error}"))
            })?;
            for path in self::entries(&fresh)? {
                let target = to.make_way(path.strip_prefix(&fresh).unwrap_or(&path))?;
                match path.is_dir() && !path.is_symlink() {
                    true => make_folder(&target)?,
                    false => fs::rename(&path, &target).map_err(Failure::at(&target))?,
                }
            }
        }
        Ok(())
    }
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>, Failure> {
    let walk = WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter();
    walk.map(|entry| entry.map(walkdir::DirEntry::into_path).map_err(|error| Failure::at(folder)(error.into())))
        .collect()
}

/// `code.zip.001`, `code.zip.002` and so on are one archive.
fn join_parts(files: Vec<PathBuf>) -> io::Result<Vec<PathBuf>> {
    let is_part = |path: &Path| {
        path.extension().and_then(|end| end.to_str()).is_some_and(|end| end.len() == 3 && end.parse::<u16>().is_ok())
    };
    let mut archives: Vec<PathBuf> = Vec::new();
    for file in files {
        let is_continued = |first: &&PathBuf| is_part(first) && first.with_extension("") == file.with_extension("");
        match archives.last().filter(is_continued).filter(|_| is_part(&file)) {
            Some(first) => drop(io::copy(&mut File::open(file)?, &mut File::options().append(true).open(first)?)?),
            None => archives.push(file),
        }
    }
    Ok(archives)
}

fn extract(archive: &Path, into: &Path) -> io::Result<()> {
    let (mut file, mut start) = (BufReader::new(File::open(archive)?), Vec::new());
    file.by_ref().take(262).read_to_end(&mut start)?;
    file.rewind()?;
    match start.as_slice() {
        [b'P', b'K', ..] => Ok(zip::ZipArchive::new(file)?.extract(into)?),
        [0x1f, 0x8b, ..] => extract_tar(flate2::bufread::MultiGzDecoder::new(file), into),
        _ if start.get(257..) == Some(b"ustar") => extract_tar(file, into),
        _ => Err(io::Error::other("it is no zip, tar or tar.gz file")),
    }
}

fn extract_tar(bytes: impl Read, into: &Path) -> io::Result<()> {
    for entry in tar::Archive::new(bytes).entries()? {
        let mut entry = entry?;
        // A folder's own mode might forbid its files, and a file's folders are made anyway.
        let is_locked_folder = entry.header().entry_type().is_dir() && entry.header().mode()? & 0o700 != 0o700;
        if !is_locked_folder && !entry.unpack_in(into)? {
            return Err(io::Error::other(format!("{} would lie outside the folder", entry.path()?.display())));
        }
    }
    Ok(())
}
