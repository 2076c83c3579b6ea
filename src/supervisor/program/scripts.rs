//! Looks into the command and the shell scripts that it names, without running them.

use std::{ffi::OsString, fs, io::Read, path::Path};

const MOST_FILES: usize = 16;
const MOST_BYTES: u64 = 256 << 10;
const PROGRAMS: [&str; 7] = ["torchrun", "accelerate", "deepspeed", "tune", "llamafactory-cli", "swift", "axolotl"];
const MODULES: [&str; 2] = ["torch.distributed.run", "torch.distributed.launch"];
/// Words that may stand in front of a command.
const PREFIXES: [&str; 10] = ["exec", "env", "time", "nohup", "then", "else", "do", "if", "uv", "run"];

pub fn launchers() -> impl Iterator<Item = &'static str> {
    PROGRAMS.into_iter()
}

/// The text of the command, and of the shell scripts that it and they name.
pub fn read(command: &[OsString]) -> String {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    // A word with spaces in it is a script of its own, as after `sh -c`.
    let inline = words.iter().filter(|word| word.contains(char::is_whitespace)).map(|word| word.to_string());
    let (mut texts, mut seen) = ([words.join(" ")].into_iter().chain(inline).collect::<Vec<_>>(), Vec::new());
    for at in 0.. {
        let Some(text) = texts.get(at).cloned() else { break };
        let commands = commands(&text);
        let named = commands.iter().flat_map(|words| words.iter().enumerate());
        for (_, file) in named.filter(|(place, word)| word.ends_with("sh") || (*place <= 1 && word.contains('/'))) {
            if seen.len() < MOST_FILES && !seen.contains(&file.to_string()) {
                let script = shell_script(Path::new(file));
                seen.extend(script.is_some().then(|| file.to_string()));
                texts.extend(script);
            }
        }
    }
    texts.join("\n")
}

fn shell_script(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    fs::File::open(Some(path).filter(|path| path.is_file())?).ok()?.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let has_shebang = text.lines().next().is_some_and(|line| line.starts_with("#!") && line.contains("sh"));
    (has_shebang || path.extension().is_some_and(|extension| extension == "sh")).then(|| text.into())
}

/// The words of each simple command, without comments, assignments and what else stands in front of the program.
fn commands(script: &str) -> Vec<Vec<&str>> {
    let lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    let simple = lines.flat_map(|line| line.split([';', '&', '|', '(', ')']));
    let words = simple.map(|command| command.split_whitespace().map(|word| word.trim_matches(['"', '\''])));
    words.map(|words| words.skip_while(|word| word.contains('=') || PREFIXES.contains(word)).collect()).collect()
}

/// Whether a process with this command line is itself a launcher, whichever way Python was told to run it.
pub fn is_launcher(command: &[String]) -> bool {
    let names = command.iter().take(4).filter_map(|word| word.rsplit('/').next());
    names.into_iter().any(|name| ["torchrun", "accelerate"].contains(&name) || MODULES.contains(&name))
}

pub fn starts_launcher(script: &str) -> bool {
    commands(script).iter().any(|words| {
        let program = words.first().and_then(|word| word.rsplit('/').next());
        // Without flags, `tune run` is a plain script.
        program.is_some_and(|name| PROGRAMS.contains(&name) && name != "tune")
            || words.iter().any(|word| MODULES.contains(word))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launcher_is_found_only_where_it_is_run() {
        for (script, expected) in [
            ("cd /code; OMP_NUM_THREADS=1 exec /venv/bin/torchrun train.py", true),
            ("python -u -m torch.distributed.run train.py", true),
            ("pip install deepspeed accelerate && python train.py --deepspeed config.json", false),
            ("# torchrun train.py\npython train.py", false),
        ] {
            assert_eq!(starts_launcher(script), expected, "{script}");
        }
    }

    #[test]
    fn scripts_that_name_each_other_are_each_read_once() {
        let folder = tempfile::tempdir().unwrap();
        let (outer, inner) = (folder.path().join("run.sh"), folder.path().join("inner"));
        fs::write(&outer, format!("{}\n", inner.display())).unwrap();
        fs::write(&inner, format!("#!/bin/bash\n. {}\ntorchrun train.py\n", outer.display())).unwrap();
        let script = read(&["sh".into(), "-c".into(), format!("sh {}", outer.display()).into()]);
        assert_eq!((script.matches("torchrun").count(), starts_launcher(&script)), (1, true));
    }
}
