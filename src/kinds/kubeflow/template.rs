//! A Kubeflow role's pod template, on its way into an ElasticJob.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::{Value, json};

use crate::{api::read_loosely, kinds::elastic::check_template};

/// Checked against the pod type, so every field has its proper shape or is absent.
pub struct Template {
    field: String,
    pub value: Value,
    /// Where the container that does the work is.
    main: usize,
}

impl Template {
    pub fn new(field: String, mut value: Value, main: &str, warnings: &mut Vec<String>) -> Result<Self, String> {
        check_template(&field, &value)?;
        let (_, unknown) = read_loosely::<PodTemplateSpec>(&field, &value)?;
        warnings.extend(unknown.iter().map(|key| {
            format!("{key}: not a key of a pod in Kubernetes 1.33; it is kept, and the cluster may refuse it")
        }));
        let containers = value["spec"]["containers"].as_array().into_iter().flatten();
        let main = containers.into_iter().position(|container| container["name"] == main).unwrap_or(0);
        if let Some(spec) = value["spec"].as_object_mut() {
            // The role's own policy overrides it under Kubeflow too.
            spec.remove("restartPolicy");
            for key in ["hostname", "subdomain"] {
                warnings
                    .extend(spec.remove(key).map(|_| format!("{field}.spec.{key}: left out; Bellows names the pods")));
            }
        }
        if value["spec"]["containers"].as_array().is_some_and(|containers| containers.len() > 1) {
            warnings.push(format!(
                "{field}.spec.containers: only {} is told of its peers, and the pod ends when that does",
                value["spec"]["containers"][main]["name"]
            ));
        }
        Ok(Self { field, value, main })
    }

    fn container(&mut self) -> &mut Value {
        &mut self.value["spec"]["containers"][self.main]
    }

    fn container_field(&self) -> String {
        format!("{}.spec.containers[{}]", self.field, self.main)
    }

    pub fn port(&self, name: &str) -> Option<u64> {
        let mut ports = self.value["spec"]["containers"][self.main]["ports"].as_array()?.iter();
        ports.find(|port| port["name"] == name)?["containerPort"].as_u64()
    }

    fn take_variable(&mut self, name: &str) -> Option<Value> {
        let variables = self.container().get_mut("env")?.as_array_mut()?;
        variables.extract_if(.., |variable| variable["name"] == name).last()
    }

    /// Kubeflow's variables override the template's. Bellows's would not, so the template's have to go.
    pub fn drop_variables(&mut self, names: &[&str], warnings: &mut Vec<String>) {
        for name in names {
            if self.take_variable(name).is_some() {
                let field = self.container_field();
                warnings.push(format!("{field}.env: {name} is left out, since the operator sets it"));
            }
        }
    }

    /// It goes first, so that the others can refer to it.
    pub fn set_variable(&mut self, name: &str, value: impl ToString) {
        self.take_variable(name);
        let mut variables = vec![json!({"name": name, "value": value.to_string()})];
        variables.extend(self.container()["env"].as_array().into_iter().flatten().cloned());
        self.container()["env"] = variables.into();
    }

    /// Puts `$(variable)` wherever the main container names `host`.
    pub fn replace_host(&mut self, host: &str, variable: &str, warnings: &mut Vec<String>) {
        let (reference, field) = (format!("$({variable})"), self.container_field());
        for key in ["command", "args", "env"] {
            let mut replaced = false;
            for item in self.container().get_mut(key).and_then(Value::as_array_mut).into_iter().flatten() {
                let text = if key == "env" { item.get_mut("value") } else { Some(item) };
                if let Some(Value::String(text)) = text {
                    for at in mentions(text, host).collect::<Vec<_>>().into_iter().rev() {
                        text.replace_range(at..at + host.len(), &reference);
                        replaced = true;
                    }
                }
            }
            warnings.extend(replaced.then(|| format!("{field}.{key}: the host {host} becomes {reference}")));
        }
        let variables = self.container().get_mut("env").and_then(Value::as_array_mut);
        let is_circular = |entry: &Value| {
            entry["name"] == variable && entry["value"].as_str().is_some_and(|value| value.contains(&reference))
        };
        variables.into_iter().for_each(|variables| variables.retain(|entry| !is_circular(entry)));
    }

    /// The main container's command line as words, with a flag's value after the flag.
    pub fn words(&self) -> Vec<&str> {
        let container = &self.value["spec"]["containers"][self.main];
        let arguments = ["command", "args"].into_iter().flat_map(|key| container[key].as_array().into_iter().flatten());
        let words = arguments.filter_map(Value::as_str).flat_map(|argument| argument.split([' ', '=', '\n', '\t']));
        words.filter(|word| !word.is_empty()).collect()
    }

    /// Warns of flags and variables that fix what Bellows has to choose. `flags` are spelt with hyphens.
    pub fn warn_of_fixed(&self, flags: &[&str], variables: &[&str], why: &str, warnings: &mut Vec<String>) {
        let (words, container) = (self.words(), &self.value["spec"]["containers"][self.main]);
        for pair in
            words.windows(2).filter(|pair| flags.contains(&&*pair[0].replace('_', "-")) && !pair[1].contains('$'))
        {
            warnings.push(format!("{}: {} {} {why}", self.container_field(), pair[0], pair[1]));
        }
        for entry in container["env"].as_array().into_iter().flatten() {
            if let Some(name) = entry["name"].as_str().filter(|name| variables.contains(name)) {
                warnings.push(format!("{}.env: {name} {why}", self.container_field()));
            }
        }
    }

    /// The template with its main container first.
    pub fn finish(mut self, job: &str, warnings: &mut Vec<String>) -> Value {
        let (text, field) = (self.value.to_string(), &self.field);
        for role in ["master", "chief", "worker", "ps", "evaluator"] {
            let host = format!("{job}-{role}-");
            let is_numbered =
                |(at, _): (usize, _)| text[at + host.len()..].starts_with(|c: char| c.is_ascii_digit() || c == '$');
            if text.match_indices(&host).any(is_numbered) {
                warnings.push(format!("{field}: names a host {host}N, which will not exist; take host names from the variables that Bellows sets"));
            }
        }
        if text.contains("training.kubeflow.org/") {
            warnings.push(format!("{field}: refers to a training.kubeflow.org label; the pods have bellows.dev/job, bellows.dev/role and bellows.dev/index"));
        }
        if let Some(containers) = self.value["spec"]["containers"].as_array_mut() {
            containers[..=self.main].rotate_right(1);
        }
        self.value
    }
}

/// Where `host` stands as a whole name, or as the first part of one, and not as a folder.
fn mentions<'a>(text: &'a str, host: &'a str) -> impl Iterator<Item = usize> + 'a {
    let is_part = |c: char| c.is_ascii_alphanumeric() || c == '-';
    let starts = text.match_indices(host).map(|(at, _)| at);
    let is_in_path = |before: &str| before.ends_with('/') && !before.ends_with("://");
    starts.filter(move |at| {
        !is_in_path(&text[..*at]) && !text[..*at].ends_with(is_part) && !text[at + host.len()..].starts_with(is_part)
    })
}
