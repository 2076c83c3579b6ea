//! Stops an MPI job's processes so that every rank has the whole grace period.
//!
//! `mpirun` and its daemons answer SIGTERM, and the death of a shell around a rank, by killing all ranks within a second or
//! two. So the ranks get the signal directly, and those programs end when the ranks have. A shell around either is paused
//! until then: it can neither pass the signal on, nor go on to its next command.

use std::collections::{HashMap, HashSet};

use nix::{sys::signal::Signal, unistd::Pid};

use super::ranks;
use crate::processes::{self, Kind, Process};

const LAUNCHERS: [&str; 11] = [
    "mpirun",
    "mpiexec",
    "orterun",
    "orted",
    "prterun",
    "prte",
    "prted",
    "hydra_pmi_proxy",
    "hydra_bstrap_proxy",
    "pmi_proxy",
    "horovodrun",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    /// Also what it has started in order to reach the ranks.
    Launcher,
    Rank,
    /// A rank's program has started it, and looks after it.
    Helper,
    Other,
}

#[derive(Default)]
pub struct Stopping {
    paused: HashSet<Pid>,
}

impl Stopping {
    /// One round of stopping. `terminate` is given each process that is due a SIGTERM.
    pub fn advance(&mut self, agent: Pid, terminate: impl FnMut(Pid)) {
        let descendants = processes::descendants();
        let (due, paused) = sort(&descendants, agent, part);
        due.into_iter().for_each(terminate);
        paused.difference(&self.paused).for_each(|pid| processes::send(*pid, Signal::SIGSTOP));
        self.paused.difference(&paused).for_each(|pid| processes::send(*pid, Signal::SIGCONT));
        self.paused = paused;
    }
}

fn part(process: &Process) -> Part {
    // The kernel's name is that of the script for `horovodrun`, and is cut short for some others.
    let command = processes::words(process.pid, "cmdline");
    let names = [command.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default(), &process.name];
    // As in `mpiexec.hydra` and `mpirun.real`.
    let is_launcher = |name: &str| name.split('.').next().is_some_and(|stem| LAUNCHERS.contains(&stem));
    match ranks::world_size(process.pid) {
        Some(_) => Part::Rank,
        // One that has ended has no command line, and stays listed for as long as its shell is paused.
        None if process.kind != Kind::Shell && !names[0].is_empty() && names.into_iter().any(is_launcher) => {
            Part::Launcher
        }
        None => Part::Other,
    }
}

/// The processes that are due a SIGTERM, and the shells to keep paused. Parents come before their children.
fn sort(descendants: &[Process], agent: Pid, own_part: impl Fn(&Process) -> Part) -> (Vec<Pid>, HashSet<Pid>) {
    let mut parts: HashMap<Pid, (Part, Kind)> = HashMap::new();
    for process in descendants {
        let part = match (parts.get(&process.parent), own_part(process)) {
            (Some((Part::Helper, _) | (Part::Rank, Kind::Program)), _) => Part::Helper,
            (Some((Part::Launcher, _)), Part::Other) => Part::Launcher,
            (_, own) => own,
        };
        parts.insert(process.pid, (part, process.kind));
    }
    let (mut awaited, mut paused, mut rest) = (HashSet::new(), HashSet::new(), Vec::new());
    for process in descendants.iter().rev() {
        let (part, waits) = (parts.get(&process.pid).copied(), awaited.contains(&process.pid));
        if waits || matches!(part, Some((Part::Launcher, _) | (Part::Rank, Kind::Program))) {
            awaited.insert(process.parent);
        }
        match part {
            Some((Part::Launcher, _)) => {}
            Some((_, Kind::Shell)) if waits => _ = paused.insert(process.pid),
            _ if process.pid == agent => {}
            _ => rest.push(process.clone()),
        }
    }
    rest.reverse();
    // The agent only takes note of its signal.
    let agent = descendants.iter().map(|process| process.pid).find(|pid| *pid == agent);
    (agent.into_iter().chain(processes::to_terminate(&rest, Pid::this())).collect(), paused)
}

#[cfg(test)]
mod tests {
    use super::*;
    use {Kind::*, Part::*};

    /// Each is a number, its parent's, its kind and its part. The supervisor is 1, and the agent 2.
    fn sorted(tree: &[(i32, i32, Kind, Part)]) -> [Vec<i32>; 2] {
        let process = |&(pid, parent, kind, _): &(i32, i32, Kind, Part)| Process::for_test(pid, parent, kind, "");
        let processes: Vec<_> = [&[(2, 1, Program, Other)], tree].concat().iter().map(process).collect();
        let part = |process: &Process| tree.iter().find(|row| row.0 == process.pid.as_raw()).map_or(Other, |row| row.3);
        let (due, paused) = sort(&processes, Pid::from_raw(2), part);
        [due, Vec::from_iter(paused)].map(|mut pids| {
            pids.sort();
            pids.into_iter().map(Pid::as_raw).collect()
        })
    }

    #[test]
    fn ranks_are_told_to_stop_and_mpirun_with_its_shell_and_its_ssh_waits_for_them() {
        let script = [(3, 2, Shell, Other), (4, 3, Program, Launcher), (5, 3, Filter, Other), (6, 4, Program, Other)];
        let rank = [(7, 4, Program, Rank), (8, 7, Shell, Rank), (9, 8, Program, Rank)];
        assert_eq!(sorted(&[&script[..], &rank].concat()), [vec![2, 7], vec![3]]);
        assert_eq!(sorted(&script[..1]), [vec![2, 3], vec![]]);
    }

    #[test]
    fn a_shell_around_a_rank_is_paused_until_its_program_has_ended() {
        let tree = [(3, 1, Program, Launcher), (4, 3, Shell, Rank), (5, 4, Program, Rank)];
        assert_eq!(sorted(&tree), [vec![2, 5], vec![4]]);
        assert_eq!(sorted(&tree[..2]), [vec![2, 4], vec![]]);
    }
}
