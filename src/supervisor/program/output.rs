//! Passes the command's output on to the pod's log, and adds the supervisor's own lines between the command's.

use std::{
    fs::File,
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::fd::AsFd,
    rc::Rc,
    time::{Duration, Instant},
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{
    log_file::{LogFile, Tee},
    protocol::{LOG_PREFIX, REPEAT_AFTER_BYTES, REPEAT_AFTER_LINES, REPORT_SEPARATOR, Report},
};

/// A container runtime logs only whole lines, and a progress bar never ends its own. So we end it, this often.
const BAR_INTERVAL: Duration = Duration::from_secs(3);
/// The size of a pipe's buffer.
const CHUNK: usize = 64 << 10;

pub struct Output {
    /// Standard output and standard error.
    streams: [Stream; 2],
    buffer: Vec<u8>,
    /// The latest report, and the lines and bytes that have followed it.
    latest: Option<String>,
    since_report: (usize, usize),
}

struct Stream {
    from: PipeReader,
    for_command: PipeWriter,
    log: Log<Tee<File>>,
}

impl Output {
    pub fn new(log_file: Option<&str>) -> io::Result<Self> {
        let copy = log_file.and_then(|path| LogFile::open(path.into()).ok()).map(Rc::new);
        let stream = |to: std::os::fd::BorrowedFd| {
            let (from, for_command) = io::pipe()?;
            io::Result::Ok(Stream {
                from,
                for_command,
                log: Log::new(Tee::new(to.try_clone_to_owned()?.into(), copy.clone())),
            })
        };
        let streams = [stream(io::stdout().as_fd())?, stream(io::stderr().as_fd())?];
        Ok(Self { streams, buffer: vec![0; CHUNK], latest: None, since_report: (0, 0) })
    }

    pub fn pipes(&self) -> io::Result<(PipeWriter, PipeWriter)> {
        Ok((self.streams[0].for_command.try_clone()?, self.streams[1].for_command.try_clone()?))
    }

    /// Passes on what comes within `wait`.
    pub fn relay(&mut self, wait: Duration) {
        self.relay_once(wait);
        if let Some(line) = self.latest.clone().filter(|_| self.is_report_due()) {
            self.since_report = (0, 0);
            self.write_line(&line);
        }
    }

    /// Passes on the last words of a command that has ended.
    pub fn drain(&mut self) {
        while self.relay_once(Duration::ZERO) {}
        self.streams.iter_mut().for_each(|stream| stream.log.end_line());
    }

    pub fn say(&mut self, words: &str) {
        self.write_line(&format!("{LOG_PREFIX}{}\n", printable(words)));
    }

    pub fn report(&mut self, words: &str, report: &Report) {
        (self.latest, self.since_report) = (Some(report_line("", report)), (0, 0));
        self.write_line(&report_line(words, report));
    }

    fn is_report_due(&self) -> bool {
        let can_interrupt = self.streams.iter().any(|stream| stream.log.line != Line::Text);
        can_interrupt && (self.since_report.0 >= REPEAT_AFTER_LINES || self.since_report.1 >= REPEAT_AFTER_BYTES)
    }

    /// Returns whether there was anything.
    fn relay_once(&mut self, wait: Duration) -> bool {
        let mut polled = self.streams.each_ref().map(|stream| PollFd::new(stream.from.as_fd(), PollFlags::POLLIN));
        // A signal ends the wait with an error.
        let waited = poll(&mut polled, PollTimeout::try_from(wait).unwrap_or(PollTimeout::ZERO));
        let ready = polled.map(|stream| stream.any() == Some(true));
        for (stream, is_ready) in self.streams.iter_mut().zip(ready) {
            let length = if is_ready { stream.from.read(&mut self.buffer).unwrap_or(0) } else { 0 };
            let bytes = &self.buffer[..length];
            self.since_report.0 += bytes.iter().filter(|byte| **byte == b'\n').count();
            self.since_report.1 += length;
            stream.log.write(bytes, Instant::now());
        }
        waited != Ok(0)
    }

    /// It goes to standard error, unless that would cut one of the command's lines in two.
    fn write_line(&mut self, line: &str) {
        let [stdout, stderr] = &mut self.streams;
        if stdout.log.line == Line::Bar {
            stdout.log.end_line();
        }
        let is_in_the_way = stderr.log.line == Line::Text && stdout.log.line != Line::Text;
        let log = if is_in_the_way { &mut stdout.log } else { &mut stderr.log };
        log.end_line();
        log.write(line.as_bytes(), Instant::now());
    }
}

pub fn report_line(words: &str, report: &Report) -> String {
    let separator = if words.is_empty() { "" } else { REPORT_SEPARATOR };
    format!("{LOG_PREFIX}{}{separator}{}\n", printable(words), serde_json::json!(report))
}

fn printable(words: &str) -> String {
    words.replace(char::is_control, " ")
}

/// What the unfinished line has so far.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Line {
    Nothing,
    Text,
    Bar,
}

struct Log<W> {
    to: W,
    line: Line,
    last_write: Instant,
    last_cut: Option<Instant>,
}

impl<W: Write> Log<W> {
    /// A bar that has not been written to for this long is between two drawings.
    const PAUSE: Duration = Duration::from_millis(50);

    fn new(to: W) -> Self {
        Self { to, line: Line::Nothing, last_write: Instant::now(), last_cut: None }
    }

    /// It is also called with nothing, as time passes.
    fn write(&mut self, bytes: &[u8], now: Instant) {
        let is_between_drawings = match bytes {
            [] => now - self.last_write >= Self::PAUSE,
            bytes => bytes.starts_with(b"\r") && !bytes.starts_with(b"\r\n"),
        };
        if self.line == Line::Bar && is_between_drawings && self.last_cut.is_none_or(|cut| now - cut >= BAR_INTERVAL) {
            self.last_cut = Some(now);
            self.end_line();
        }
        let Some(last) = bytes.rsplit(|byte| *byte == b'\n').next().filter(|_| !bytes.is_empty()) else { return };
        self.line = match last {
            [] => Line::Nothing,
            last if last.contains(&b'\r') || (last.len() == bytes.len() && self.line == Line::Bar) => Line::Bar,
            _ => Line::Text,
        };
        self.last_write = now;
        // Training goes on without its log.
        let _ = self.to.write_all(bytes);
    }

    fn end_line(&mut self) {
        if std::mem::replace(&mut self.line, Line::Nothing) != Line::Nothing {
            let _ = self.to.write_all(b"\n");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each write has its time in milliseconds.
    fn logged(writes: &[(u64, &str)]) -> String {
        let (mut log, start) = (Log::new(Vec::new()), Instant::now());
        writes.iter().for_each(|(at, text)| log.write(text.as_bytes(), start + Duration::from_millis(*at)));
        String::from_utf8(log.to).unwrap()
    }

    #[test]
    fn a_bar_reaches_the_log_once_it_is_drawn_and_then_every_few_seconds() {
        let writes = [(0, "\r1/9"), (100, ""), (200, "\r2/9"), (300, ""), (3200, "\r3/9"), (3201, "\x1b[A")];
        assert_eq!(logged(&writes), "\r1/9\n\r2/9\n\r3/9\x1b[A");
    }

    #[test]
    fn other_output_is_passed_on_unchanged() {
        let writes = [(0, "loading..."), (9000, ""), (9001, " done"), (19000, "\r\n"), (29000, "")];
        assert_eq!(logged(&writes), "loading... done\r\n");
    }
}
