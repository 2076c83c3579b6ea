//! Headless Chromium, driven through its DevTools pipe.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
};

use super::*;

pub struct Browser {
    process: Child,
    answers: BufReader<ChildStdout>,
    session: Option<Value>,
    /// Uncaught errors, and whatever the page's content policy refused.
    pub errors: Vec<Value>,
}

impl Browser {
    /// It can resolve no name, and so reaches nothing but loopback.
    pub fn open(profile: &Path, address: &str) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        assert!(Command::new(root.join("scripts/tools")).arg("browser").status().unwrap().success());
        let tools = std::env::var_os("BELLOWS_TOOLS").map_or(root.join(".tools"), Into::into);
        // Chromium has no sandbox for root.
        let script =
            r#"[ "$(id -u)" = 0 ] && set -- --no-sandbox "$@"; exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;
        let mut process = Command::new("sh")
            .args(["-c", script])
            .arg(tools.join("browser/bin/chromium"))
            .args([
                "--headless",
                "--remote-debugging-pipe",
                "--disable-gpu",
                "--no-first-run",
                "--no-proxy-server",
                "--disable-sync",
            ])
            .args([
                "--disable-background-networking",
                "--disable-component-update",
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            ])
            .arg(format!("--user-data-dir={}", profile.display()))
            .env("HOME", profile)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, answers, session: None, errors: Vec::new() };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        browser.session = Some(
            browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))["sessionId"].take(),
        );
        for domain in ["Runtime", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call("Page.navigate", json!({"url": format!("http://{address}/")}));
        browser
    }

    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        let mut request = json!({"id": 1, "method": method, "params": parameters});
        self.session.iter().for_each(|session| request["sessionId"] = session.clone());
        self.process.stdin.as_mut().unwrap().write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.answers.read_until(0, &mut bytes).unwrap();
            let mut message: Value = serde_json::from_slice(bytes.split_last().expect("Chromium exited").1).unwrap();
            if message["id"] == 1 {
                return message["result"].take();
            } else if message["method"] == "Runtime.exceptionThrown"
                || message["params"]["entry"]["source"] == "security"
            {
                self.errors.push(message);
            }
        }
    }

    pub fn evaluate(&mut self, script: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": script, "returnByValue": true}))["result"]["value"].take()
    }

    pub fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "ArrowDown" => (40, ""),
            _ => panic!("no code for {key}"),
        };
        for kind in ["keyDown", "keyUp"] {
            self.call(
                "Input.dispatchKeyEvent",
                json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text}),
            );
        }
    }

    /// Waits until the page has asked for news twice, and so has drawn some.
    pub fn refreshes(&mut self) {
        let mut requests = || self.evaluate("performance.getEntriesByType('resource').length").as_u64().unwrap();
        let before = requests();
        eventually("a refresh", || (requests() >= before + 2).then_some(()));
    }

    /// Waits for these words, whatever white space is between them.
    #[track_caller]
    pub fn shows(&mut self, words: &str) {
        eventually(words, || {
            let page = self.evaluate(r"document.body?.innerText.replace(/\s+/g, ' ')");
            assert_eq!(self.errors, [] as [Value; 0]);
            text(&page).contains(words).then_some(())
        });
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Waiting closes its pipe first, and it then ends with all its helpers.
        let _ = self.process.wait();
    }
}
