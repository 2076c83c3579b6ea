//! Packs a folder of code as a gzipped tar archive.

use std::{
    collections::HashSet,
    fs::{self, File, Metadata},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use flate2::{Compression, write::GzEncoder};
use ignore::WalkBuilder;
use tar::{EntryType, Header, HeaderMode};

const MOST_FILES: usize = 100_000;
/// No code compresses better than this, so a folder that is larger still is refused without being read.
const BEST_RATIO: u64 = 30;
const NAMED_FILES: usize = 5;

pub struct Snapshot {
    root: PathBuf,
    /// By their paths below the root.
    entries: Vec<(PathBuf, Entry)>,
    /// The links that lead out of the folder, or nowhere.
    pub left_out: Vec<PathBuf>,
}

enum Entry {
    Folder,
    File(Metadata),
    Link(PathBuf),
}

fn is_private(name: &str) -> bool {
    [".git", ".env", ".envrc", "__pycache__"].contains(&name) || name.starts_with(".env.")
}

impl Snapshot {
    pub fn list(folder: &Path) -> io::Result<Self> {
        let root = folder.canonicalize()?;
        if !root.is_dir() {
            return Err(io::Error::other("it is no folder"));
        }
        // Outside a repository, the rules of the folders above have nothing to do with this one.
        let is_in_repository = root.ancestors().any(|above| above.join(".git").exists());
        let mut walk = WalkBuilder::new(&root);
        walk.hidden(false).ignore(false).require_git(is_in_repository).parents(is_in_repository);
        walk.add_custom_ignore_filename(".bellowsignore").sort_by_file_name(Ord::cmp);
        walk.filter_entry(|entry| !is_private(&entry.file_name().to_string_lossy()));
        let mut snapshot = Self { root, entries: Vec::new(), left_out: Vec::new() };
        for found in walk.build() {
            let found = found.map_err(io::Error::other)?;
            // Rules that cannot be read may be what keeps a secret out.
            if let Some(error) = found.error().filter(|error| error.is_io()) {
                return Err(io::Error::other(format!("{error}; save it as UTF-8")));
            } else if snapshot.entries.len() >= MOST_FILES {
                return Err(io::Error::other(format!("it has more than {MOST_FILES} files; list data in .gitignore")));
            } else if found.depth() > 0 {
                snapshot.add(found.path())?;
            }
        }
        if snapshot.files().next().is_none() {
            Err(io::Error::other("it has no files, or all are ignored"))
        } else {
            Ok(snapshot)
        }
    }

    fn add(&mut self, path: &Path) -> io::Result<()> {
        let (facts, name) = (path.symlink_metadata()?, path.strip_prefix(&self.root).unwrap_or(path).to_owned());
        let entry = if facts.is_symlink() {
            let target =
                path.canonicalize().ok().and_then(|target| Some(target.strip_prefix(&self.root).ok()?.to_owned()));
            let up: PathBuf = name.iter().skip(1).map(|_| "..").chain(["."]).collect();
            self.left_out.extend(target.is_none().then(|| name.clone()));
            target.map(|target| Entry::Link(up.join(target)))
        } else if facts.is_dir() {
            Some(Entry::Folder)
        } else {
            facts.is_file().then_some(Entry::File(facts))
        };
        self.entries.extend(entry.map(|entry| (name, entry)));
        Ok(())
    }

    /// The files that git tracks although they are ignored. Their owner expects them to be part of the code.
    pub fn ignored_but_tracked(&self) -> Vec<PathBuf> {
        let mut git = Command::new("git");
        git.args(["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"]).current_dir(&self.root);
        let listed = git.output().map(|output| output.stdout).unwrap_or_default();
        let packed: HashSet<&Path> = self.files().map(|(name, _)| name).collect();
        let names = String::from_utf8_lossy(&listed).into_owned();
        names.split_terminator('\0').map(PathBuf::from).filter(|name| !packed.contains(&**name)).collect()
    }

    pub fn files(&self) -> impl Iterator<Item = (&Path, u64)> {
        let size = |entry: &Entry| if let Entry::File(facts) = entry { Some(facts.len()) } else { None };
        self.entries.iter().filter_map(move |(name, entry)| Some((&**name, size(entry)?)))
    }

    /// Returns the archive's size, or `None` as soon as that is known to be above `limit`.
    pub fn pack(&self, to: &Path, limit: u64) -> io::Result<Option<u64>> {
        if self.files().map(|(_, size)| size).sum::<u64>() / BEST_RATIO > limit {
            return Ok(None);
        }
        let mut archive = tar::Builder::new(GzEncoder::new(File::create(to)?, Compression::default()));
        for (name, entry) in &self.entries {
            self.append(&mut archive, name, entry)
                .map_err(|why| io::Error::other(format!("{}: {why}", name.display())))?;
            if archive.get_ref().get_ref().metadata()?.len() > limit {
                return Ok(None);
            }
        }
        archive.into_inner()?.finish()?;
        Ok(Some(fs::metadata(to)?.len()).filter(|size| *size <= limit))
    }

    fn append(&self, archive: &mut tar::Builder<impl io::Write>, name: &Path, entry: &Entry) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_metadata_in_mode(&self.root.metadata()?, HeaderMode::Deterministic);
        match entry {
            Entry::Folder => {
                // The trainer may be another user than the one who unpacks, and may write beside its code.
                header.set_mode(0o777);
                archive.append_data(&mut header, name, io::empty())
            }
            Entry::Link(target) => {
                header.set_entry_type(EntryType::Symlink);
                archive.append_link(&mut header, name, target)
            }
            Entry::File(facts) => {
                header.set_metadata_in_mode(facts, HeaderMode::Deterministic);
                header.set_mtime(facts.mtime().try_into().unwrap_or(0));
                // A file that has changed its length since would spoil the rest of the archive.
                let mut content = File::open(self.root.join(name))?.take(facts.len());
                archive.append_data(&mut header, name, &mut content)?;
                if content.limit() == 0 { Ok(()) } else { Err(io::Error::other("it changed while it was read")) }
            }
        }
    }

    /// "model.pt (80.0 MiB), data/a.csv (3.1 MiB)".
    pub fn largest(&self) -> String {
        let mut files: Vec<_> = self.files().collect();
        files.sort_by_key(|(_, size)| std::cmp::Reverse(*size));
        let named =
            files.iter().take(NAMED_FILES).map(|(name, size)| format!("{} ({})", name.display(), describe_size(*size)));
        named.collect::<Vec<_>>().join(", ")
    }
}

pub fn describe_size(bytes: u64) -> String {
    let (unit, name) = if bytes < 1 << 20 { (1 << 10, "KiB") } else { (1 << 20, "MiB") };
    format!("{:.1} {name}", bytes as f64 / f64::from(unit))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn what_is_ignored_private_or_outside_stays_behind_and_the_rest_arrives_as_it_is() {
        let site = tempfile::tempdir().unwrap();
        let [code, archive, arrived] = ["code", "code.tar.gz", "arrived"].map(|name| site.path().join(name));
        let long = format!("{}/x.py", "long".repeat(40));
        let kept = [".gitignore", ".hidden", &long, "my données/run é.sh"];
        for name in kept.iter().chain(&[".git/config", ".env", "a/.env.local", "data/big", "a.pt", "../secret"]) {
            fs::create_dir_all(code.join(name).parent().unwrap()).unwrap();
            fs::write(code.join(name), "\u{feff}data/\r\n*.pt\r\n").unwrap();
        }
        fs::set_permissions(code.join(kept[3]), PermissionsExt::from_mode(0o700)).unwrap();
        symlink("../secret", code.join("out")).unwrap();
        symlink(code.join(".hidden"), code.join("a/in")).unwrap();
        let snapshot = Snapshot::list(&code).unwrap();
        assert_eq!(Vec::from_iter(snapshot.files().map(|(name, _)| name.to_str().unwrap())), kept);
        assert_eq!((&snapshot.left_out[..], snapshot.pack(&archive, 10).unwrap()), (&["out".into()][..], None));
        snapshot.pack(&archive, 1 << 20).unwrap().unwrap();
        tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive).unwrap())).unpack(&arrived).unwrap();
        assert_eq!(arrived.join(kept[3]).metadata().unwrap().mode() & 0o777, 0o755);
        assert_eq!(arrived.join("a/in").canonicalize().unwrap(), arrived.join(".hidden").canonicalize().unwrap());
        assert!(arrived.join(long).exists());
    }
}
