//! Picks the end of a failed pod's log that is worth keeping in the job's status.

use crate::model::{keep_end, keep_start, printable};
use crate::supervisor::log::split_report;

const LINES: usize = 20;
const LINE_BYTES: usize = 400;
const BYTES: usize = 3000;

pub fn log_tail(log: &str) -> String {
    // A progress bar redraws its line after a carriage return, and only the last drawing is still visible.
    let visible = log.lines().map(|line| printable(line.trim_end_matches('\r').rsplit('\r').next().unwrap_or(line)));
    let lines: Vec<String> = visible.filter(|line| !line.trim().is_empty() && split_report(line).is_none()).collect();
    let lines = &lines[..launcher_epilogue(&lines).unwrap_or(lines.len())];
    let last: Vec<&str> =
        lines[lines.len().saturating_sub(LINES)..].iter().map(|line| keep_start(line, LINE_BYTES)).collect();
    keep_end(&last.join("\n"), BYTES).into()
}

/// Whether a program died of losing a peer, in the words of gloo, NCCL, torchrun, gRPC or Open MPI.
pub fn blames_a_peer(tail: &str) -> bool {
    let signs = [
        "Connection closed by peer",
        "Connection reset by peer",
        "remote process exited",
        "RendezvousConnectionError",
        "DistNetworkError",
        "Socket closed",
        "has lost communication with a remote daemon",
    ];
    signs.iter().any(|sign| tail.contains(sign))
}

/// The fault of the node's own hardware that a log shows, in our words, since other tenants may be shown them.
pub fn hardware_error(log: &str) -> Option<&'static str> {
    let signs = [
        ("uncorrectable ECC error encountered", "an ECC error"),
        ("fallen off the bus", "a GPU that fell off the bus"),
        ("uncorrectable NVLink error", "an NVLink error"),
        ("Got async event : port error", "an InfiniBand port error"),
    ];
    signs.into_iter().find(|(sign, _)| log.contains(sign)).map(|(_, error)| error)
}

/// Where torchrun's own report of the failure begins. It runs to some forty lines, and would bury the script's error.
fn launcher_epilogue(lines: &[String]) -> Option<usize> {
    let report = lines.iter().rposition(|line| line.contains("elastic.multiprocessing.errors.ChildFailedError"))?;
    lines[..report]
        .iter()
        .rposition(|line| line.starts_with("Traceback (most recent call last)"))
        .filter(|start| *start > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scripts_error_is_kept_rather_than_the_launchers_report() {
        let script = "Traceback (most recent call last):\n  File \"train.py\", line 3\nValueError: bad shape";
        let launcher = "Traceback (most recent call last):\n  File \"torchrun\", line 8\n\
                        torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\n====\ntrain.py FAILED\n";
        assert_eq!(log_tail(&format!("{script}\n{launcher}")), script);
    }

    #[test]
    fn the_tail_is_bounded_plain_text() {
        assert_eq!(log_tail("10%\r20%\r\n\n\u{1b}[31mboom\u{1b}[0m\n"), "20%\nboom");
        assert_eq!(log_tail(&"line\n".repeat(999)).lines().count(), LINES);
        assert!(log_tail(&format!("{}\n", "é".repeat(9999)).repeat(99)).len() <= BYTES);
    }
}
