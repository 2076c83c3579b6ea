//! Notices when the command writes a checkpoint to a volume, since many trainers save without a word in the log.

use std::{
    collections::{HashMap, VecDeque},
    env, fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

use super::environment::Launch;

/// A volume may hold a whole data set, so only the folders nearest to those that the command names are watched.
const MOST_FOLDERS: usize = 512;
const MOST_ENTRIES: usize = 200;
/// A checkpoint is complete when nothing has been added to it for this long.
const QUIET: Duration = Duration::from_secs(2);
/// Writes that go on for longer than this without such a pause are many small checkpoints.
const LONGEST_BURST: Duration = Duration::from_secs(10);
const WORDS: [&str; 3] = ["checkpoint", "ckpt", "snapshot"];
const EXTENSIONS: [&str; 11] =
    ["pt", "pth", "bin", "safetensors", "distcp", "pdparams", "pdopt", "h5", "keras", "msgpack", "npz"];
/// Files that lie beside checkpoints, and are written far more often.
const NOT_SAVED_STATE: [&str; 10] = ["log", "txt", "out", "json", "jsonl", "csv", "yaml", "lock", "png", "jpg"];

pub struct Checkpoints {
    inotify: Option<Inotify>,
    watched: HashMap<WatchDescriptor, PathBuf>,
    /// Folders still to watch, and whether each was made during this attempt.
    unwatched: VecDeque<(PathBuf, bool)>,
    burst: Option<Burst>,
    /// What the command's processes had written at the last checkpoint.
    bytes_written: u64,
}

/// Files that look like parts of a checkpoint, written one soon after another.
struct Burst {
    folder: PathBuf,
    largest_file: u64,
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
        let unwatched = nearest.chain(volumes.iter().map(PathBuf::from)).map(|folder| (folder, false)).collect();
        let inotify = (!volumes.is_empty()).then(|| Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok());
        Self { inotify: inotify.flatten(), watched: HashMap::new(), unwatched, burst: None, bytes_written: written() }
    }

    /// The folder of a checkpoint that has been completed since the last call.
    pub fn saved(&mut self) -> Option<PathBuf> {
        for event in self.inotify.as_ref()?.read_events().unwrap_or_default() {
            match self.watched.get(&event.wd).zip(event.name).map(|(folder, name)| folder.join(name)) {
                Some(path) if event.mask.contains(AddWatchFlags::IN_ISDIR) => self.unwatched.push_front((path, true)),
                Some(path) if !event.mask.contains(AddWatchFlags::IN_CREATE) => self.note(&path),
                None if event.mask.contains(AddWatchFlags::IN_IGNORED) => drop(self.watched.remove(&event.wd)),
                _ => {}
            }
        }
        // One at a time, as a network volume may be slow.
        if let Some((folder, is_new)) = self.unwatched.pop_front() {
            self.watch(folder, is_new);
        }
        let burst =
            self.burst.take_if(|burst| burst.last.elapsed() >= QUIET || burst.first.elapsed() >= LONGEST_BURST)?;
        // Another pod on this node may have written it.
        let before = std::mem::replace(&mut self.bytes_written, written());
        (self.bytes_written.abs_diff(before) >= burst.largest_file).then_some(burst.folder)
    }

    fn watch(&mut self, folder: PathBuf, is_new: bool) {
        let events = AddWatchFlags::IN_CLOSE_WRITE | AddWatchFlags::IN_MOVED_TO | AddWatchFlags::IN_CREATE;
        let limit = if is_new { 2 * MOST_FOLDERS } else { MOST_FOLDERS };
        let inotify = self.inotify.as_ref().filter(|_| self.watched.len() < limit);
        let Some(watch) = inotify.and_then(|inotify| inotify.add_watch(&folder, events).ok()) else { return };
        if self.watched.insert(watch, folder.clone()).is_some() && !is_new {
            return;
        }
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(MOST_ENTRIES) {
            match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                true if is_new => self.unwatched.push_front((entry.path(), true)),
                true if self.unwatched.len() < MOST_FOLDERS => self.unwatched.push_back((entry.path(), false)),
                // It was written before its folder was watched.
                false if is_new => self.note(&entry.path()),
                _ => {}
            }
        }
    }

    fn note(&mut self, file: &Path) {
        let size = is_saved_state(file).then(|| fs::metadata(file).map_or(0, |file| file.len()));
        if let Some((folder, size)) = file.parent().zip(size.filter(|size| *size > 0)) {
            let last = Instant::now();
            let (first, largest) = self.burst.as_ref().map_or((last, 0), |burst| (burst.first, burst.largest_file));
            self.burst = Some(Burst { folder: folder.into(), largest_file: size.max(largest), first, last });
        }
    }
}

fn is_saved_state(file: &Path) -> bool {
    let path = file.to_string_lossy().to_lowercase();
    let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
    let is_other = NOT_SAVED_STATE.contains(&extension) || path.contains("tfevents") || path.contains("cache");
    !is_other && (EXTENSIONS.contains(&extension) || WORDS.iter().any(|word| path.contains(word)))
}

/// The bytes that the command's live processes have written, to files or anything else.
fn written() -> u64 {
    let of = |process: super::processes::Process| {
        let counts = fs::read_to_string(format!("/proc/{}/io", process.pid)).ok()?;
        counts.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse::<u64>().ok())
    };
    super::processes::descendants().into_iter().filter_map(of).sum()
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
