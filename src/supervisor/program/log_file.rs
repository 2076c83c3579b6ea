//! Copies the log to a file on the job's volume, where it outlives the pod.
//!
//! A thread of its own does the writing, so that a volume which hangs does not stop the training with it.

use std::{
    cell::Cell,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    rc::Rc,
    sync::mpsc::{self, Receiver, SyncSender},
    thread,
    time::Duration,
};

use super::protocol::{LOG_PREFIX, NOT_COPIED};

/// Each is one read from a pipe at most.
const WRITES_IN_FLIGHT: usize = 1024;
const LONGEST_LINE: usize = 64 << 10;
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

pub struct LogFile {
    writes: Option<SyncSender<Vec<u8>>>,
    /// It is closed when the thread ends.
    ended: Receiver<()>,
    skipped_bytes: Cell<usize>,
}

impl LogFile {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let ((writes, queue), (end, ended)) = (mpsc::sync_channel(WRITES_IN_FLIGHT), mpsc::channel());
        thread::Builder::new().spawn(move || {
            if let Err(why) = append(&path, &queue) {
                let _ = writeln!(io::stderr(), "{LOG_PREFIX}{NOT_COPIED} {}: {why}", path.display());
            }
            drop::<mpsc::Sender<()>>(end);
        })?;
        Ok(Self { writes: Some(writes), ended, skipped_bytes: Cell::new(0) })
    }

    fn send(&self, lines: &[u8]) {
        let note = match self.skipped_bytes.get() {
            0 => String::new(),
            bytes => format!("{LOG_PREFIX}{bytes} bytes are missing here, because the volume was too slow\n"),
        };
        let is_sent = self.writes.iter().all(|writes| writes.try_send([note.as_bytes(), lines].concat()).is_ok());
        self.skipped_bytes.set(if is_sent { 0 } else { self.skipped_bytes.get() + lines.len() });
    }
}

impl Drop for LogFile {
    fn drop(&mut self) {
        self.writes = None;
        let _ = self.ended.recv_timeout(EXIT_PATIENCE);
    }
}

fn append(path: &Path, queue: &Receiver<Vec<u8>>) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    for folder in path.ancestors().skip(1).take(2) {
        // Another role, or a later job in the same folder, may be another user. Some file systems have no modes.
        let _ = fs::set_permissions(folder, Permissions::from_mode(0o777));
    }
    let mut file = File::options().create(true).append(true).open(path)?;
    queue.iter().try_for_each(|lines| file.write_all(&lines))
}

/// One of the pod's two streams. Both share the file, so only whole lines go there.
pub struct Tee<W> {
    to: W,
    copy: Option<Rc<LogFile>>,
    unfinished: Vec<u8>,
}

impl<W> Tee<W> {
    pub fn new(to: W, copy: Option<Rc<LogFile>>) -> Self {
        Self { to, copy, unfinished: Vec::new() }
    }
}

impl<W: Write> Write for Tee<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.to.write(bytes)?;
        if let Some(copy) = &self.copy {
            self.unfinished.extend_from_slice(&bytes[..written]);
            let whole = self.unfinished.iter().rposition(|byte| *byte == b'\n').map(|at| at + 1);
            if let Some(end) = whole.or(Some(self.unfinished.len()).filter(|length| *length > LONGEST_LINE)) {
                copy.send(self.unfinished.drain(..end).as_slice());
            }
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_streams_never_share_a_line_and_a_later_pod_adds_to_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(".logs/uid/trainer-0.log");
        for _ in 0..2 {
            let file = Rc::new(LogFile::open(path.clone()).unwrap());
            let [mut out, mut error] = [file.clone(), file].map(|file| Tee::new(io::sink(), Some(file)));
            out.write_all(b"step ").unwrap();
            error.write_all(b"warning\n").unwrap();
            out.write_all(b"1\n").unwrap();
        }
        assert_eq!(fs::read_to_string(path).unwrap(), "warning\nstep 1\n".repeat(2));
    }
}
