//! Somebody at a terminal, running the built binary's commands.

use std::{
    fs::File,
    io::Write,
    num::NonZeroU16,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicUsize, Ordering},
};

use super::*;

pub struct User {
    pub kubeconfig: PathBuf,
    /// Their current folder.
    pub folder: PathBuf,
}

impl Stage {
    /// An administrator, and someone with the built-in edit role in this namespace alone.
    pub fn users(&self) -> [User; 2] {
        [self.user("admin", "cluster-admin", &["clusterrolebinding"]), self.user_with_role("edit")]
    }

    pub fn user_with_role(&self, role: &str) -> User {
        self.user(role, role, &["rolebinding", "-n", &self.namespace])
    }

    fn user(&self, title: &str, role: &str, binding: &[&str]) -> User {
        let (cluster, name) = (&self.cluster, format!("{}-{title}", self.namespace));
        cluster.kubectl(&[&["create"], binding, &[&name, "--clusterrole", role, "--user", &name]].concat()).unwrap();
        eventually("the role", || {
            cluster
                .allows(
                    &name,
                    &self.namespace,
                    if role == "view" { "get" } else { "create" },
                    "elasticjobs.bellows.dev",
                )
                .then_some(())
        });
        let kubeconfig = cluster.write_kubeconfig(&format!("{name}.kubeconfig"), &name);
        let settings: Value = serde_json::from_slice(&std::fs::read(&kubeconfig).unwrap()).unwrap();
        std::fs::write(&kubeconfig, settings.with("contexts/0/context/namespace", &*self.namespace).to_string())
            .unwrap();
        let folder = cluster.path(&name);
        std::fs::create_dir_all(&folder).unwrap();
        User { kubeconfig, folder }
    }
}

impl User {
    /// `line` is split as a shell would.
    pub fn command(&self, line: &str) -> Command {
        let mut command = bellows();
        command.env("KUBECONFIG", &self.kubeconfig).current_dir(&self.folder).args(shlex::split(line).unwrap());
        command
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.folder.join(file).parent().unwrap()).unwrap();
        std::fs::write(self.folder.join(file), content).unwrap();
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(line)).unwrap()
    }

    #[track_caller]
    pub fn misuses(&self, line: &str, words: &str) {
        let (code, _, error) = self.feed(line, "");
        assert!(code == 2 && error.contains(words), "{line}: {code} {error}");
    }

    /// The exit code, standard output and standard error.
    pub fn feed(&self, line: &str, input: &str) -> (i32, String, String) {
        let mut child =
            self.command(line).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8(output.stdout).unwrap(),
            String::from_utf8(output.stderr).unwrap(),
        )
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let (code, output, error) = self.feed(line, "");
        assert_eq!(code, 0, "{line}: {error}");
        output
    }

    #[track_caller]
    pub fn fails(&self, line: &str, words: &str) {
        let (code, output, error) = self.feed(line, "");
        assert!(
            (code, &*output, error.lines().count()) == (1, "", 1) && error.contains(words),
            "{line}: {code} {output} {error}"
        );
    }

    pub fn start(&self, line: &str) -> Running {
        self.spawn(self.command(line))
    }

    /// In a terminal of 40 lines of 200 characters.
    pub fn start_in_terminal(&self, line: &str, variables: &[(&str, &str)]) -> Running {
        let mut command = Command::new("python3");
        command.args(["-c", "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"]);
        command.args([
            "sh",
            "-c",
            &format!("stty rows {ROWS} cols {COLUMNS}; exec \"$0\" {line}"),
            env!("CARGO_BIN_EXE_bellows"),
        ]);
        command.env("KUBECONFIG", &self.kubeconfig).env_remove("NO_COLOR").envs(variables.iter().copied());
        self.spawn(command)
    }

    fn spawn(&self, mut command: Command) -> Running {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let path = self.kubeconfig.with_extension(format!("{}.out", STARTED.fetch_add(1, Ordering::Relaxed)));
        let file = File::create(&path).unwrap();
        Running {
            child: command.stdin(Stdio::piped()).stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(),
            path,
        }
    }
}

const ROWS: NonZeroU16 = NonZeroU16::new(40).unwrap();
const COLUMNS: NonZeroU16 = NonZeroU16::new(200).unwrap();

pub struct Running {
    child: Child,
    path: PathBuf,
}

impl Running {
    /// Both streams.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.path).unwrap()).into()
    }

    #[track_caller]
    pub fn prints(&self, words: &str) {
        eventually(words, || squeezed(&self.output()).contains(words).then_some(()));
    }

    /// For a full-screen command, which sends only the cells that change.
    #[track_caller]
    pub fn draws(&self, words: &str) {
        eventually(words, || {
            let mut terminal = vt100::Parser::new(ROWS, COLUMNS, 0);
            terminal.process(self.output().as_bytes());
            squeezed(&terminal.screen().contents()).contains(words).then_some(())
        });
    }

    pub fn press(&mut self, keys: &str) {
        self.child.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> i32 {
        eventually("the command to end", || self.child.try_wait().unwrap()).code().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            eprintln!("--- the command's output\n{}", self.output().escape_debug());
        }
    }
}

/// With one space wherever there were several.
pub fn squeezed(text: &str) -> String {
    text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub fn assert_shows(output: &str, all: &[&str]) {
    all.iter().for_each(|words| assert!(squeezed(output).contains(words), "{words:?} is not in:\n{output}"));
}
