//! What a release stored, as `scripts/record-release` wrote it into `tests/releases`.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use chrono::{DateTime, NaiveDateTime, Utc};
use regex::{Captures, Regex};

use super::*;

/// The fields that the daemon words afresh on each pass. A job's conditions repeat its message, and so does a
/// TrainingJob's `reason`.
static SENTENCES: LazyLock<Regex> = LazyLock::new(|| {
    let fields = [
        r": \.status(\.bellows)?\.message$",
        r"^(Elastic|Training)Job .*\.conditions\[\d+\]\.message$",
        r"^TrainingJob .*: \.status\.reason$",
    ];
    Regex::new(&fields.join("|")).unwrap()
});

pub struct Recording(PathBuf);

impl Recording {
    pub fn all() -> Vec<Self> {
        let folders = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases")).unwrap();
        let all: Vec<_> = folders.map(|folder| Self(folder.unwrap().path())).collect();
        assert!(!all.is_empty(), "tests/releases is empty");
        all
    }

    pub fn read(&self, file: &str) -> String {
        println!("reading {}", self.0.join(file).display());
        fs::read_to_string(self.0.join(file)).unwrap()
    }

    /// Every time in them is moved, as if the release had stopped just now.
    pub fn objects(&self, file: &str) -> Vec<Value> {
        const FORMAT: &str = "%Y-%m-%dT%H:%M:%S";
        let age = Utc::now() - self.read("time.txt").trim().parse::<DateTime<Utc>>().unwrap();
        let moved = |time: &Captures| {
            (NaiveDateTime::parse_from_str(&time[0], FORMAT).unwrap() + age).format(FORMAT).to_string()
        };
        let times = Regex::new(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d").unwrap();
        times.replace_all(&self.read(file), moved).lines().map(|line| line.parse().unwrap()).collect()
    }

    pub fn unpack(&self, file: &str, folder: &Path) {
        let archive = flate2::read::GzDecoder::new(File::open(self.0.join(file)).unwrap());
        tar::Archive::new(archive).unpack(folder).unwrap();
    }
}

impl Cluster {
    /// Writes the objects straight into this cluster's etcd, as restoring a backup does. Creating them would change
    /// their UIDs, from which Bellows derives names, and would drop their statuses and deletion times.
    pub fn restore(&self, objects: &[Value]) {
        for object in objects {
            let mut etcdctl = Command::new(Path::new(text(&self.info["bin"])).join("etcdctl"));
            etcdctl.env_clear().current_dir(self.path(""));
            etcdctl.args(["--endpoints=unix://etcd:2379", "--dial-timeout=60s", "--command-timeout=60s"]);
            let output = etcdctl.args(["put", &etcd_key(object), &object.to_string()]).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
    }

    /// What these objects had, and the cluster no longer has. It may have more, and may word a status differently.
    pub fn lost_from(&self, objects: &[Value]) -> Vec<String> {
        let mut lost = Vec::new();
        for object in objects {
            let (now, at) = (self.get(&path_of(object)).unwrap_or_default(), text(&object["kind"]));
            let at = format!("{at} {}: ", name(object));
            compare(&at, object, &now, &mut lost);
            if now["metadata"]["deletionTimestamp"] != object["metadata"]["deletionTimestamp"] {
                lost.push(format!("{at}it is being deleted"));
            }
        }
        lost
    }
}

fn compare(at: &str, then: &Value, now: &Value, lost: &mut Vec<String>) {
    match (then, now) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().for_each(|(key, then)| compare(&format!("{at}.{key}"), then, &now[key], lost));
        }
        (Value::Array(items), Value::Array(_)) => {
            items
                .iter()
                .enumerate()
                .for_each(|(index, then)| compare(&format!("{at}[{index}]"), then, &now[index], lost));
        }
        (_, Value::String(_)) if SENTENCES.is_match(at) => {}
        _ if then == now => {}
        (Value::Object(_), _) => lost.push(format!("{at} is gone")),
        _ => lost.push(format!("{at} was {then} and is {now}")),
    }
}

fn plural(object: &Value) -> String {
    format!("{}s", text(&object["kind"]).to_lowercase()).replace("policys", "policies")
}

pub fn path_of(object: &Value) -> String {
    let version = text(&object["apiVersion"]);
    let root = if version == "v1" { "api" } else { "apis" };
    let within = object["metadata"]["namespace"].as_str().map(|namespace| format!("namespaces/{namespace}/"));
    format!("/{root}/{version}/{}{}/{}", within.unwrap_or_default(), plural(object), name(object))
}

fn etcd_key(object: &Value) -> String {
    let resource = match (text(&object["kind"]), text(&object["apiVersion"]).split_once('/')) {
        ("Node", _) => "minions".into(),
        ("Service", _) => "services/specs".into(),
        (_, Some((group, _))) if !group.ends_with(".k8s.io") => format!("{group}/{}", plural(object)),
        _ => plural(object),
    };
    let within = object["metadata"]["namespace"].as_str().map(|namespace| format!("{namespace}/"));
    format!("/registry/{resource}/{}{}", within.unwrap_or_default(), name(object))
}
