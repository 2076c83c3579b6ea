//! The command line and the variables of one attempt.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::Path,
};

use super::{
    protocol::{Group, Instruction, PYTHON_FOLDER, SETTINGS_VARIABLE, Settings},
    scripts,
};

/// Tells the files in `python/` about the group.
const GROUP_VARIABLE: &str = "BELLOWS_GROUP";

/// It starts as the kubelet made it, for the attempt that the pod was made for.
pub struct Launch {
    pub command: Vec<OsString>,
    pub variables: BTreeMap<OsString, OsString>,
}

impl Launch {
    /// `script` is the text of the command and of the shell scripts that it names.
    pub fn prepare(&mut self, folder: &Path, settings: &Settings, told: &Instruction, script: &str) {
        self.variables.remove(OsStr::new(SETTINGS_VARIABLE));
        self.variables.extend(told.variables.iter().map(|(name, value)| (name.into(), value.into())));
        // Python would otherwise keep a script's lines from the log until it has some thousand bytes of them.
        self.variables.entry("PYTHONUNBUFFERED".into()).or_insert("1".into());
        if let Some(group) = &told.group {
            self.describe_group(group, settings.grace_seconds, script);
        }
        for (name, template) in &settings.variable_templates {
            self.variables.insert(name.into(), self.expand(template).into());
        }
        for (at, template) in &settings.command_templates {
            let word = self.expand(template).into();
            self.command.get_mut(*at).map(|old| std::mem::replace(old, word));
        }
        if told.group.as_ref().is_some_and(|group| group.rendezvous.is_some()) {
            self.put_first("PYTHONPATH", &folder.join(PYTHON_FOLDER));
        }
    }

    /// Sets what launchers and libraries read. A variable that the container already has stands.
    fn describe_group(&mut self, group: &Group, grace_seconds: u64, script: &str) {
        let Group { rank, size, processes, has_pod_ranks, rendezvous: Some((address, port)) } = group else { return };
        // Beside a launcher, a plain `python` only prepares or evaluates, and would wait for peers that never come.
        let is_launched = scripts::starts_launcher(script) && !script.contains("WORLD_SIZE");
        let counts_processes = !is_launched && (!has_pod_ranks || *processes == 1);
        let mut all = vec![
            ("NNODES", size.to_string()),
            ("NODE_RANK", rank.to_string()),
            ("NPROC_PER_NODE", processes.to_string()),
            ("MASTER_ADDR", address.clone()),
            ("MASTER_PORT", port.to_string()),
            ("FORCE_TORCHRUN", "1".into()),
            ("PL_TRAINER_NUM_NODES", size.to_string()),
            ("LT_NUM_NODES", size.to_string()),
        ];
        if counts_processes {
            let times = |pods: &u32| (u64::from(*pods) * u64::from(*processes)).to_string();
            all.extend([("RANK", times(rank)), ("WORLD_SIZE", times(size))]);
            all.extend([("LOCAL_RANK", "0".into()), ("LOCAL_WORLD_SIZE", processes.to_string())]);
        }
        all.retain(|(name, _)| !self.variables.contains_key(OsStr::new(name)));
        let for_python = serde_json::json!({
            "rank": rank,
            "size": size,
            "processes": processes,
            "address": address,
            "port": port,
            "graceSeconds": grace_seconds,
            "countsProcesses": counts_processes,
            "exported": all.iter().map(|(name, _)| name).collect::<Vec<_>>(),
        });
        all.push((GROUP_VARIABLE, for_python.to_string()));
        self.variables.extend(all.into_iter().map(|(name, value)| (name.into(), value.into())));
    }

    /// Puts a folder in front of a list such as `PATH`.
    pub fn put_first(&mut self, name: &str, folder: &Path) {
        let mut list = OsString::from(folder);
        if let Some(rest) = self.variables.get(OsStr::new(name)).filter(|rest| !rest.is_empty()) {
            list.extend([OsStr::new(":"), rest]);
        }
        self.variables.insert(name.into(), list);
    }

    /// As the kubelet does: `$(NAME)` is replaced if there is such a variable, and `$$` stands for `$`.
    fn expand(&self, template: &str) -> String {
        let (mut text, mut rest) = (String::new(), template);
        while let Some((before, after)) = rest.split_once('$') {
            text += before;
            let reference = after.strip_prefix('(').and_then(|after| after.split_once(')'));
            let (value, remainder) = match reference {
                Some((name, remainder)) => match self.variables.get(OsStr::new(name)) {
                    Some(value) => (value.to_string_lossy().into(), remainder),
                    None => (format!("$({name})"), remainder),
                },
                None => ("$".into(), after.strip_prefix('$').unwrap_or(after)),
            };
            text += &value;
            rest = remainder;
        }
        text + rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prepared(script: &str, has_pod_ranks: bool, own: &[(&str, &str)], settings: &Settings) -> Launch {
        let group = Group { rank: 1, size: 3, processes: 4, has_pod_ranks, rendezvous: Some(("leader".into(), 29500)) };
        let variables = [("BELLOWS_TRAINERS".into(), "3".into())].into();
        let told = Instruction { group: Some(group), variables, ..Instruction::default() };
        let variables = own.iter().map(|(name, value)| (name.into(), value.into())).collect();
        let mut launch = Launch { command: vec!["train".into(), "--size=2".into()], variables };
        launch.prepare(Path::new("/own"), settings, &told, script);
        launch
    }

    fn value<'a>(launch: &'a Launch, name: &str) -> &'a str {
        launch.variables.get(OsStr::new(name)).map_or("unset", |value| value.to_str().unwrap())
    }

    #[test]
    fn a_plain_script_gets_the_ranks_of_processes_and_one_beside_a_launcher_gets_none() {
        for (script, has_pod_ranks, own, expected) in [
            ("python train.py", false, &[][..], ["4", "12", "0", "1"]),
            ("python prepare.py && torchrun train.py", false, &[], ["unset", "unset", "unset", "1"]),
            ("python train.py", true, &[("RANK", "1"), ("WORLD_SIZE", "3")], ["1", "3", "unset", "1"]),
            ("python train.py", false, &[("NODE_RANK", "own")], ["4", "12", "0", "own"]),
        ] {
            let launch = prepared(script, has_pod_ranks, own, &Settings::default());
            assert_eq!(["RANK", "WORLD_SIZE", "LOCAL_RANK", "NODE_RANK"].map(|name| value(&launch, name)), expected);
        }
    }

    #[test]
    fn references_to_variables_are_expanded_afresh_as_the_kubelet_would() {
        let settings = Settings {
            variable_templates: vec![("SIZE".into(), "$(BELLOWS_TRAINERS)".into())],
            command_templates: vec![(1, "--size=$(SIZE) $$(SIZE) $(hostname) $HOME $$ $(".into())],
            ..Settings::default()
        };
        let launch = prepared("", false, &[("SIZE", "2"), ("BELLOWS_TRAINERS", "2"), ("PYTHONPATH", ".")], &settings);
        assert_eq!(launch.command[1], "--size=3 $(SIZE) $(hostname) $HOME $ $(");
        assert_eq!(value(&launch, "PYTHONPATH"), "/own/python:.");
    }
}
