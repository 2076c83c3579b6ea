//! Notices when the command writes a checkpoint to a volume, since many trainers save without a word in the log.

use std::{
    cell::LazyCell,
    collections::{HashMap, HashSet, VecDeque},
    env,
    ffi::OsString,
    fs::{self, DirEntry},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};

use super::{environment::Launch, processes};

/// A volume may hold a whole data set, so only the folders nearest to those that the command names are watched.
const MOST_FOLDERS: usize = 512;
const MOST_ENTRIES: usize = 200;
const MOST_FILES: usize = 4096;
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// A checkpoint is complete when nothing has been added to it for this long.
const QUIET: Duration = Duration::from_secs(2);
/// Writes that go on for longer than this without such a pause are many small checkpoints.
const LONGEST_BURST: Duration = Duration::from_secs(10);
const WORDS: [&str; 3] = ["checkpoint", "ckpt", "snapshot"];
const EXTENSIONS: [&str; 11] =
    ["pt", "pth", "bin", "safetensors", "distcp", "pdparams", "pdopt", "h5", "keras", "msgpack", "npz"];
/// Files that lie beside checkpoints, and are written far more often.
const NOT_SAVED_STATE: [&str; 10] = ["log", "txt", "out", "json", "jsonl", "csv", "yaml", "lock", "png", "jpg"];

/// A watched folder, and a name in it.
type File = (WatchDescriptor, OsString);

pub struct Checkpoints {
    inotify: Option<Inotify>,
    watched: HashMap<WatchDescriptor, PathBuf>,
    unwatched: VecDeque<PathBuf>,
    /// When the events were last read, and what the command's processes had written by then.
    last_look: (Instant, u64),
    /// What they wrote, to anything, while each file was changing. The kernel does not say who changed it, and it may
    /// have been another pod on this node. So a file counts only if they wrote at least its size.
    written_meanwhile: HashMap<File, u64>,
    burst: Option<Burst>,
}

/// Files that look like parts of a checkpoint, written one soon after another.
struct Burst {
    folder: PathBuf,
    first: Instant,
    last: Instant,
}

impl Checkpoints {
    pub fn new(volumes: &[String], launch: &Launch, script: &str) -> Self {
        let values = launch.command.iter().chain(launch.variables.values()).map(|value| value.to_string_lossy());
        let text = values.chain([script.into()]).collect::<Vec<_>>().join(" ");
        let named = text.split([' ', '\n', '=', '"', '\'', ':']).map(PathBuf::from).chain(env::current_dir());
        let on_volumes = named.filter(|path| volumes.iter().any(|volume| path.starts_with(volume)));
        let nearest = on_volumes.filter_map(|path| Some(path.ancestors().find(|folder| folder.is_dir())?.to_owned()));
        let inotify = (!volumes.is_empty()).then(|| Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok());
        Self {
            inotify: inotify.flatten(),
            watched: HashMap::new(),
            unwatched: nearest.chain(volumes.iter().map(PathBuf::from)).collect(),
            last_look: (Instant::now(), 0),
            written_meanwhile: HashMap::new(),
            burst: None,
        }
    }

    /// The folder of a checkpoint that has been completed since the last call.
    pub fn saved(&mut self) -> Option<PathBuf> {
        self.inotify.as_ref()?;
        // One at a time, as a network volume may be slow.
        if let Some(folder) = self.unwatched.pop_front().filter(|_| self.watched.len() < MOST_FOLDERS)
            && !self.watched.values().any(|known| *known == folder)
            && self.watch(&folder).is_some()
        {
            let inside = entries(&folder).filter(is_folder).map(|entry| entry.path());
            self.unwatched.extend(inside.take(MOST_FOLDERS.saturating_sub(self.unwatched.len())));
        }
        if self.last_look.0.elapsed() >= LOOK_EVERY {
            self.look();
        }
        let is_complete = |burst: &mut Burst| burst.last.elapsed() >= QUIET || burst.first.elapsed() >= LONGEST_BURST;
        self.burst.take_if(is_complete).map(|burst| burst.folder)
    }

    fn look(&mut self) {
        let (_, before) = std::mem::replace(&mut self.last_look, (Instant::now(), processes::bytes_written()));
        let batches = std::iter::from_fn(|| self.inotify.as_ref()?.read_events().ok());
        let events: Vec<_> = batches.take(MOST_ENTRIES).flatten().collect();
        let written = LazyCell::new(|| processes::bytes_written().saturating_sub(before));
        let (mut credited, mut closed, mut renamed) = (HashSet::new(), Vec::new(), 0);
        for InotifyEvent { wd, mask, name, .. } in events {
            let Some(file) = name.map(|name| (wd, name)) else {
                self.watched.retain(|watch, _| *watch != wd || !mask.contains(AddWatchFlags::IN_IGNORED));
                continue;
            };
            if mask.contains(AddWatchFlags::IN_MOVED_FROM) {
                renamed = self.written_meanwhile.remove(&file).unwrap_or(0);
            } else if mask.contains(AddWatchFlags::IN_ISDIR) {
                self.enter(&file, before);
            } else if mask.contains(AddWatchFlags::IN_MOVED_TO) {
                self.written_meanwhile.insert(file.clone(), std::mem::take(&mut renamed));
                self.note(&file);
            } else if mask.contains(AddWatchFlags::IN_CLOSE_WRITE) {
                self.note(&file);
                closed.push(file);
            } else if credited.insert(file.clone()) {
                *self.written_meanwhile.entry(file).or_default() += *written;
            }
        }
        // A file that is written again starts afresh. One that is not of saved state by name may yet be renamed.
        for file in closed.iter().filter(|(_, name)| is_saved_state(Path::new(name))) {
            self.written_meanwhile.remove(file);
        }
        if self.written_meanwhile.len() > MOST_FILES {
            self.written_meanwhile.clear();
        }
    }

    fn watch(&mut self, folder: &Path) -> Option<WatchDescriptor> {
        let events = AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_MODIFY
            | AddWatchFlags::IN_CLOSE_WRITE
            | AddWatchFlags::IN_MOVE;
        let inotify = self.inotify.as_ref().filter(|_| self.watched.len() < 2 * MOST_FOLDERS)?;
        let watch = inotify.add_watch(folder, events).ok()?;
        self.watched.insert(watch, folder.into());
        Some(watch)
    }

    /// A new folder's first files may have been written before it could be watched, but after the count `before`.
    fn enter(&mut self, (parent, name): &File, before: u64) {
        let Some(folder) = self.watched.get(parent).map(|parent| parent.join(name)) else { return };
        let Some(watch) = self.watch(&folder) else { return };
        let found: Vec<_> = entries(&folder).collect();
        let written = processes::bytes_written().saturating_sub(before);
        for entry in found {
            let file = (watch, entry.file_name());
            if is_folder(&entry) {
                self.enter(&file, before);
            } else {
                *self.written_meanwhile.entry(file.clone()).or_default() += written;
                self.note(&file);
            }
        }
    }

    fn note(&mut self, file: &File) {
        let Some(folder) = self.watched.get(&file.0) else { return };
        let path = folder.join(&file.1);
        // It may have been renamed already, and is then judged under its new name.
        let Some(size) = fs::metadata(&path).ok().map(|file| file.len()).filter(|_| is_saved_state(&path)) else {
            return;
        };
        if self.written_meanwhile.get(file).is_some_and(|written| (1..=*written).contains(&size)) {
            let last = Instant::now();
            self.burst = Some(Burst {
                folder: folder.clone(),
                first: self.burst.as_ref().map_or(last, |burst| burst.first),
                last,
            });
        }
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().take(MOST_ENTRIES)
}

fn is_folder(entry: &DirEntry) -> bool {
    entry.file_type().is_ok_and(|kind| kind.is_dir())
}

fn is_saved_state(file: &Path) -> bool {
    let path = file.to_string_lossy().to_lowercase();
    let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
    let is_other = NOT_SAVED_STATE.contains(&extension) || path.contains("tfevents") || path.contains("cache");
    !is_other && (EXTENSIONS.contains(&extension) || WORDS.iter().any(|word| path.contains(word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_count_as_a_checkpoint_and_logs_and_downloads_beside_them_do_not() {
        let files = ["out/model.pt", "out/last.ckpt", "checkpoints/40/state/d/0a1f", "run/model-00001.safetensors"];
        assert!(files.iter().all(|file| is_saved_state(Path::new(file))));
        let files = ["checkpoints/train.log", "ckpt/events.out.tfevents.1.host.0", ".cache/hub/model.bin", "out/notes"];
        assert!(files.iter().all(|file| !is_saved_state(Path::new(file))));
    }
}
