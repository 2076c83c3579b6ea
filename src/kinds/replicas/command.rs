//! What a container's command line says about the group that it joins, and about that group's size.

use std::sync::LazyLock;

use regex::Regex;

use super::Template;
use crate::model::CPU;

#[expect(clippy::unwrap_used, reason = "the patterns are constants, and the tests use each")]
pub fn pattern(text: &str) -> Regex {
    Regex::new(text).unwrap()
}

/// The launchers whose size the supervisor overrides.
static LAUNCHER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?:^|[\s/;&])(torchrun|torch\.distributed\.(?:run|launch)|tune\s+run|accelerate\s+launch|deepspeed)\s")
});
static SIZE_FLAG: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(--(?:[\w.]+\.)?(?:nnodes|world[-_]size|num[-_](?:nodes|machines|processes)))[=\s]+["']?([^\s"';]+)"#)
});
static RANK_COUNT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?:mpirun|mpiexec|horovodrun)\b[^;&|\n]*?\s(--?np?|--num-proc|-H|--?hosts?)[=\s]+(\S+)")
});
static ONE_NODE: LazyLock<Regex> = LazyLock::new(|| pattern(r"--standalone|--(nnodes|num[-_]machines)[=\s]+1(\s|$)"));
static GROUP_FLAG: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"--(nnodes|world[-_]size|num[-_]machines|(node|machine)[-_]rank|master[-_]addr|main[-_]process[-_]ip|hostfile|rdzv[-_]endpoint)",
    )
});
const GROUP_VARIABLES: [&str; 6] =
    ["MASTER_ADDR", "WORLD_SIZE", "PET_NNODES", "PET_MASTER_ADDR", "PET_RDZV_ENDPOINT", "JAX_COORDINATOR_ADDRESS"];
const SIZE_VARIABLES: [&str; 7] =
    ["WORLD_SIZE", "PET_NNODES", "NNODES", "NUM_NODES", "NUM_PROCESSES", "JAX_NUM_PROCESSES", "PADDLE_NNODES"];

impl Template {
    pub fn has_launcher(&self) -> bool {
        LAUNCHER.is_match(&self.command_line())
    }

    pub fn runs_mpirun(&self) -> bool {
        ["mpirun", "mpiexec", "horovodrun"].iter().any(|program| self.command_line().contains(program))
    }

    /// For each call of a launcher, whether it is told that there is one node.
    fn one_node_calls(&self) -> Vec<bool> {
        LAUNCHER.split(&self.command_line()).skip(1).map(|call| ONE_NODE.is_match(call)).collect()
    }

    /// Whether it tells a launcher or a script of other nodes.
    pub fn names_peers(&self) -> bool {
        let calls = self.one_node_calls();
        let is_told =
            GROUP_VARIABLES.iter().any(|name| self.has_variable(name)) || GROUP_FLAG.is_match(&self.command_line());
        is_told && (calls.is_empty() || calls.contains(&false))
    }

    /// Whether it has a launcher that knows of no other node.
    pub fn runs_alone(&self) -> bool {
        self.has_launcher() && !self.names_peers()
    }

    /// Whether some launcher is meant for one node, as one that prepares the data may be.
    pub fn has_one_node_call(&self) -> bool {
        self.one_node_calls().contains(&true)
    }
}

/// What fixes the number of pods in a way that the supervisor cannot override, with the path of its key in front.
pub fn fixed_size(template: &Template) -> Option<String> {
    let (line, field) = (template.command_line(), template.container_field());
    let is_number = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    let is_literal = |value: &str| {
        is_number(value) || template.variable(value.trim_matches(['$', '(', ')', '{', '}'])).is_some_and(is_number)
    };
    let mut flags = SIZE_FLAG.captures_iter(&line).filter(|found| is_literal(&found[2]));
    let flag = flags.find(|found| !is_overridden(template, &line[..found.get_match().start()], &found[1]));
    let flag = flag
        .or_else(|| RANK_COUNT.captures(&line).filter(|found| !found[2].contains("BELLOWS_MPI_RANKS")))
        .map(|found| format!("{field}: {} {} fixes the size", &found[1], &found[2]));
    let variable = SIZE_VARIABLES.into_iter().find(|name| template.variable(name).is_some_and(is_number));
    flag.or(variable.map(|name| format!("{field}.env: {name} fixes the size")))
}

/// `before` is the command line up to the flag. One that follows the script's name is the script's.
fn is_overridden(template: &Template, before: &str, flag: &str) -> bool {
    let Some(launcher) = LAUNCHER.captures_iter(before).last() else { return false };
    let is_launchers = !before[launcher.get_match().end()..].contains(".py");
    let flags: &[&str] = match &launcher[1] {
        "deepspeed" => &["--num-nodes"],
        name if name.starts_with("accelerate") => &["--num-machines", "--num-processes"],
        _ => &["--nnodes"],
    };
    template.main()["command"][0].is_string() && is_launchers && flags.contains(&&*flag.replace('_', "-"))
}

/// Has torchrun's `--nnodes` follow the job's size, so that the two agree without a supervisor too.
pub fn follow_size(template: &mut Template, warnings: &mut Vec<String>) {
    static NNODES: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(--nnodes[=\s\x00]+["']?)\d+(:\d+)?"#));
    if template.rewrite_command(&NNODES, "${1}$$(PET_NNODES)") {
        let field = template.container_field();
        warnings.push(format!("{field}: --nnodes becomes $(PET_NNODES), since Bellows chooses the size"));
    }
}

/// One process for each of the pod's CPUs, by the first of these keys that gives them.
pub fn cpu_processes(template: &Template, keys: [&str; 2]) -> u64 {
    template.amount(keys, |name| name == CPU).map_or(1, |millicores| millicores.unsigned_abs().div_ceil(1000))
}

/// Told `cpu`, or `auto` without a GPU, torchrun counts the cores of the node, and not those of the pod.
pub fn follow_cpus(template: &mut Template, warnings: &mut Vec<String>) {
    static FLAGS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        ["cpu", "cpu|auto"].map(|words| pattern(&format!(r#"(--nproc[-_]per[-_]node[=\s\x00]+["']?)(?:{words})\b"#)))
    });
    let (lacks_gpus, count) = (template.gpus() == 0, cpu_processes(template, ["limits", "requests"]));
    let is_in_variable =
        template.variable("PET_NPROC_PER_NODE").is_some_and(|told| told == "cpu" || (lacks_gpus && told == "auto"));
    is_in_variable.then(|| template.set_variable("PET_NPROC_PER_NODE", count));
    if template.rewrite_command(&FLAGS[usize::from(lacks_gpus)], &format!("${{1}}{count}")) || is_in_variable {
        let field = template.container_field();
        warnings.push(format!("{field}: torchrun starts {count} processes by the pod's CPUs, and not by the node's"));
    }
}
