//! A worker's pod: its template, with the variables, mounts and downloads that its URLs call for.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::EdgeSnapshot;
use crate::{
    api,
    edge::{
        API_VERSION, EdgeObject,
        credential::KEYS,
        location::{self, is_host, is_s3, parent},
        object::ROUND_LABEL,
    },
    lifecycle::{pin, push},
    model::{fingerprint, keep_end, keep_start},
};

const HOST_PREFIX: &str = "/home/data";
const DOWNLOADS: &str = "sedna-storage-initializer";

/// A URL, and the name of the Secret for it.
#[derive(Clone, Copy)]
pub struct Source<'a>(pub &'a str, pub Option<&'a str>);

pub fn secret(name: &Option<String>) -> Option<&str> {
    name.as_deref().filter(|name| !name.is_empty())
}

pub struct PodBuilder<'a> {
    seen: EdgeSnapshot<'a>,
    metadata: Value,
    spec: Value,
    variables: Vec<Value>,
    mounts: Vec<Value>,
    /// The name of the volume for each folder of the node.
    folders: BTreeMap<String, String>,
    /// For each Secret in turn, the arguments of a downloader. A container can have only one.
    downloads: Vec<(Option<String>, Vec<String>)>,
    downloader_mounts: Vec<Value>,
}

/// Five characters that follow from the job and these facts. A name that is known beforehand is never made twice.
/// Running pods are found by it, so the text of the facts must never change.
pub fn suffix(job: &EdgeObject, facts: impl std::fmt::Debug) -> String {
    keep_end(&fingerprint(&fingerprint(&format!("{}{facts:?}", job.uid))), 5).into()
}

pub fn labels(job: &EdgeObject, task: &str) -> Value {
    let kind = job.key.kind;
    json!({kind.label("name"): job.key.name, kind.label("uid"): job.uid, kind.label("worker-type"): task})
}

pub fn metadata(job: &EdgeObject, name: &str, task: &str) -> Value {
    let owner = json!({"apiVersion": API_VERSION, "kind": job.key.kind.name(), "name": job.key.name, "uid": job.uid,
        "controller": true, "blockOwnerDeletion": true});
    json!({"name": name, "namespace": job.key.namespace, "labels": labels(job, task), "ownerReferences": [owner]})
}

impl<'a> PodBuilder<'a> {
    /// The template must have been checked.
    pub fn new(seen: EdgeSnapshot<'a>, template: &Value, name: &str, task: &str, round: u32) -> Self {
        let (job, theirs) = (seen.object, &template["metadata"]);
        let (mut metadata, mut spec) = (metadata(job, name, task), template["spec"].clone());
        let ours = std::mem::replace(&mut metadata["labels"], theirs["labels"].clone());
        ours.as_object().into_iter().flatten().for_each(|(name, value)| metadata["labels"][name] = value.clone());
        metadata["labels"][ROUND_LABEL] = round.to_string().into();
        metadata["generateName"] = format!("{}-{task}-", job.key.name).into();
        ["annotations", "finalizers"].into_iter().for_each(|key| metadata[key] = theirs[key].clone());
        if task != "inference" && spec["restartPolicy"].is_null() {
            spec["restartPolicy"] = "OnFailure".into();
        }
        let (variables, mounts, folders, downloads, downloader_mounts) = Default::default();
        let mut builder = Self { seen, metadata, spec, variables, mounts, folders, downloads, downloader_mounts };
        builder.set("NAMESPACE", &job.key.namespace);
        builder.set("JOB_NAME", &job.key.name);
        builder
    }

    /// The kubelet would expand `$(NAME)` in it.
    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.variables.push(json!({"name": name, "value": value.to_string().replace("$(", "$$(")}));
    }

    fn has_variable(&self, name: &str) -> bool {
        self.variables.iter().any(|variable| variable["name"] == name)
    }

    /// Puts it on its node's network, where the agent listens.
    pub fn use_host_network(&mut self, forces_cluster_dns: bool) {
        self.spec["hostNetwork"] = true.into();
        if forces_cluster_dns {
            self.spec["dnsPolicy"] = "ClusterFirstWithHostNet".into();
        }
        self.set("LC_SERVER", &self.seen.settings.agent_url);
    }

    /// For an input that the worker finds in place.
    pub fn fetch<'s>(&mut self, name: &str, sources: impl IntoIterator<Item = Source<'s>>) -> Result<(), String> {
        let mut paths = Vec::new();
        for source in sources {
            location::check(source.0).map_err(|why| format!("{name}: {why}"))?;
            paths.push(match source.0.split_once("://") {
                _ if is_host(source.0) => self.mount(source.0),
                Some(("s3" | "http" | "https", _)) => self.download(source, ""),
                _ => source.0.into(),
            });
        }
        self.set(name, paths.join(";"));
        Ok(())
    }

    /// For a place that the worker reads or writes itself.
    pub fn pass(&mut self, name: &str, Source(url, secret): Source) -> Result<(), String> {
        location::check(url).map_err(|why| format!("{name}: {why}"))?;
        if is_s3(url) && secret.is_some() && !self.has_variable("S3_ENDPOINT_URL") {
            self.variables.extend(self.credential_variables(secret)?);
        }
        let value = if is_host(url) { self.mount(url) } else { url.into() };
        self.set(name, value);
        Ok(())
    }

    /// For a list of further files to fetch, which `files_secret` opens.
    pub fn index(&mut self, name: &str, list: Source, files_secret: Option<&str>) {
        let path = match list.0 {
            url if is_host(url) => {
                let mount = self.host_mount(url);
                self.downloader_mounts.push(mount);
                let path = format!("/downloads{url}");
                self.add_download(files_secret, &format!("{HOST_PREFIX}{url}"), &format!("@{}", parent(&path)));
                path
            }
            _ if list.1 == files_secret => self.download(list, "@"),
            _ => {
                // The two may be on different servers, so the list comes first.
                let path = self.download(list, "");
                self.downloads.push((files_secret.map(Into::into), vec![path.clone(), format!("@{}", parent(&path))]));
                path
            }
        };
        self.set(name, path);
    }

    pub fn add_volume(&mut self, volume: Value, path: &str) {
        self.mounts.push(json!({"name": volume["name"], "mountPath": path}));
        push(&mut self.spec["volumes"], volume);
    }

    fn download(&mut self, Source(url, secret): Source, mark: &str) -> String {
        let address = url.split_once("://").map_or(url, |(_, rest)| rest);
        let name = if is_s3(url) {
            address.trim_end_matches('/')
        } else {
            address.split(['?', '#']).next().unwrap_or_default()
        };
        let path = format!("/downloads/{name}");
        self.add_download(secret.filter(|_| is_s3(url)), url, &format!("{mark}{}", parent(&path)));
        path
    }

    fn add_download(&mut self, secret: Option<&str>, from: &str, to: &str) {
        let pair = [from, to].map(|argument| argument.replace("$(", "$$("));
        match self.downloads.iter_mut().find(|(its, _)| secret.is_none() || its.is_none() || its.as_deref() == secret) {
            Some((its, arguments)) => {
                *its = its.take().or(secret.map(Into::into));
                arguments.extend(pair);
            }
            None => self.downloads.push((secret.map(Into::into), pair.into())),
        }
    }

    fn mount(&mut self, url: &str) -> String {
        if !self.has_variable("DATA_PATH_PREFIX") {
            self.set("DATA_PATH_PREFIX", HOST_PREFIX);
        }
        let mount = self.host_mount(url);
        self.mounts.push(mount);
        format!("{HOST_PREFIX}{url}")
    }

    /// Always of the parent, so that a file or folder can be replaced while it is mounted.
    fn host_mount(&mut self, url: &str) -> Value {
        let folder = parent(url);
        if !self.folders.contains_key(folder) {
            let mut name = volume_name(folder);
            if self.spec["volumes"].as_array().into_iter().flatten().any(|volume| volume["name"] == name) {
                name = format!("{}-{}", keep_start(&name, 46), fingerprint(folder));
            }
            push(&mut self.spec["volumes"], json!({"name": name, "hostPath": {"path": folder, "type": "Directory"}}));
            self.folders.insert(folder.into(), name);
        }
        json!({"name": self.folders[folder], "mountPath": format!("{HOST_PREFIX}{folder}")})
    }

    fn credential_variables(&self, secret: Option<&str>) -> Result<Vec<Value>, String> {
        let Some(secret) = secret else { return Ok(Vec::new()) };
        let credential = self.seen.credential(secret)?;
        let key = |(name, value): (&str, &String)| match self.seen.settings.literal_credentials {
            true => json!({"name": name, "value": value.replace('$', "$$")}),
            false => json!({"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name}}}),
        };
        let endpoint = json!({"name": "S3_ENDPOINT_URL", "value": credential.endpoint_url()});
        Ok([endpoint].into_iter().chain(KEYS.into_iter().zip([&credential.id, &credential.key]).map(key)).collect())
    }

    fn add_downloaders(&mut self) -> Result<(), String> {
        let mount = json!({"name": DOWNLOADS, "mountPath": "/downloads"});
        for (at, (secret, arguments)) in self.downloads.iter().enumerate() {
            let mark = json!({"name": "INDIRECT_URL_MARK", "value": "@"});
            let container = json!({
                "name": if at == 0 { "storage-initializer".into() } else { format!("storage-initializer-{}", at + 1) },
                "image": self.seen.settings.initializer_image,
                "imagePullPolicy": "IfNotPresent",
                "args": arguments,
                "env": ([vec![mark], self.credential_variables(secret.as_deref())?].concat()),
                "volumeMounts": std::iter::once(&mount).chain(&self.downloader_mounts).collect::<Vec<_>>(),
                "resources": {"limits": {"cpu": "1", "memory": "1Gi"}},
                "terminationMessagePolicy": "FallbackToLogsOnError",
            });
            push(&mut self.spec["initContainers"], container);
        }
        if !self.downloads.is_empty() {
            push(&mut self.spec["volumes"], json!({"name": DOWNLOADS, "emptyDir": {}}));
            self.mounts.push(json!({"name": DOWNLOADS, "mountPath": "/downloads", "readOnly": true}));
        }
        Ok(())
    }

    /// A `scheduled` pod waits for capacity on the node that it names, and so has elastic jobs there shrink.
    pub fn finish(mut self, scheduled: bool) -> Result<Value, String> {
        self.add_downloaders()?;
        let Self { mut spec, metadata, variables, mounts, .. } = self;
        for container in spec["containers"].as_array_mut().into_iter().flatten() {
            variables.iter().for_each(|variable| push(&mut container["env"], variable.clone()));
            for mount in &mounts {
                let place = |mount: &Value| mount["mountPath"].as_str().map(std::path::PathBuf::from);
                if !container["volumeMounts"].as_array().into_iter().flatten().any(|other| place(other) == place(mount))
                {
                    push(&mut container["volumeMounts"], mount.clone());
                }
            }
        }
        if spec["hostNetwork"] == true && spec["dnsPolicy"].is_null() {
            spec["dnsPolicy"] = "ClusterFirstWithHostNet".into();
        }
        // A pod that names its node has nowhere else to go, so it sits out the node's absence.
        for key in ["not-ready", "unreachable"].map(|what| format!("node.kubernetes.io/{what}")) {
            let is_theirs = spec["tolerations"].as_array().into_iter().flatten().any(|each| each["key"] == key);
            if spec["nodeName"].is_string() && !is_theirs {
                push(&mut spec["tolerations"], json!({"key": key, "operator": "Exists", "effect": "NoExecute"}));
            }
        }
        if scheduled && let Some(node) = spec["nodeName"].take().as_str().filter(|node| !node.is_empty()) {
            pin(&mut spec, node);
            // Naming a node passes these too.
            push(&mut spec["tolerations"], json!({"operator": "Exists", "effect": "NoSchedule"}));
        }
        Ok(api::without_nulls(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})))
    }
}

fn volume_name(folder: &str) -> String {
    let mut name = String::new();
    let mut is_in_run = false;
    for c in folder.to_lowercase().chars() {
        let is_kept = c.is_ascii_alphanumeric() || c == '-';
        name.extend(if is_kept { Some(c) } else { (!is_in_run).then_some('-') });
        is_in_run = !is_kept;
    }
    match keep_start(name.trim_start_matches('-'), 63) {
        "" => "sedna-default-volume-name".into(),
        name => name.strip_suffix('-').map_or(name.into(), |start| format!("{start}z")),
    }
}
