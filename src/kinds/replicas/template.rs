//! Another controller's pod template, on its way into an ElasticJob.

use std::borrow::Cow;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use regex::Regex;
use serde_json::{Value, json};

use crate::{
    api::{read_loosely, text, without_nulls},
    kinds::elastic::check_template,
    model::{is_accelerator, parse_quantity},
};

/// No argument can hold it.
const ARGUMENT_END: &str = "\0";

/// Checked against the pod type, so every field has its proper shape or is absent.
#[derive(Clone)]
pub struct Template {
    pub field: String,
    pub value: Value,
    /// Where the container that does the work is.
    main: usize,
}

impl Template {
    /// Without a container named `main`, the first that has a GPU does the work, or else the first of all.
    pub fn new(field: String, value: Value, main: &str, warnings: &mut Vec<String>) -> Result<Self, String> {
        check_template(&field, &value)?;
        let mut value = without_nulls(value);
        let (_, unknown) = read_loosely::<PodTemplateSpec>(&field, &value)?;
        warnings.extend(unknown.iter().map(|key| {
            format!("{key}: not a key of a pod in Kubernetes 1.33; it is kept, and the cluster may refuse it")
        }));
        let containers = || value["spec"]["containers"].as_array().into_iter().flatten();
        let has_gpu = |container: &Value| {
            container["resources"]["limits"].as_object().is_some_and(|all| all.keys().any(|name| is_accelerator(name)))
        };
        let named = containers().position(|container| container["name"] == main);
        let main = named.or_else(|| containers().position(has_gpu)).unwrap_or(0);
        if let Some(spec) = value["spec"].as_object_mut() {
            // Bellows does the restarting.
            spec.remove("restartPolicy");
            for key in ["hostname", "subdomain"] {
                warnings
                    .extend(spec.remove(key).map(|_| format!("{field}.spec.{key}: left out; Bellows names the pods")));
            }
        }
        if value["spec"]["containers"].as_array().is_some_and(|containers| containers.len() > 1) {
            warnings.push(format!(
                "{field}.spec.containers: only {} joins the group, and the pod ends when that does",
                value["spec"]["containers"][main]["name"]
            ));
        }
        Ok(Self { field, value, main })
    }

    pub fn main(&self) -> &Value {
        &self.value["spec"]["containers"][self.main]
    }

    pub fn container(&mut self) -> &mut Value {
        &mut self.value["spec"]["containers"][self.main]
    }

    pub fn container_field(&self) -> String {
        format!("{}.spec.containers[{}]", self.field, self.main)
    }

    pub fn port(&self, name: &str) -> Option<u64> {
        let mut ports = self.main()["ports"].as_array()?.iter();
        ports.find(|port| port["name"] == name)?["containerPort"].as_u64()
    }

    fn take_variable(&mut self, name: &str) -> Option<Value> {
        let variables = self.container().get_mut("env")?.as_array_mut()?;
        variables.extract_if(.., |variable| variable["name"] == name).last()
    }

    /// An operator's variables override the template's. Bellows's would not, so the template's have to go.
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

    pub fn has_variable(&self, name: &str) -> bool {
        self.variables().any(|variable| variable["name"] == name)
    }

    /// Its value, if the template spells that out.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables().filter(|variable| variable["name"] == name).last()?["value"].as_str()
    }

    fn variables(&self) -> impl Iterator<Item = &Value> {
        self.main()["env"].as_array().into_iter().flatten()
    }

    /// The main container's command and arguments, on one line unless they are a script of several commands.
    pub fn command_line(&self) -> String {
        let arguments =
            ["command", "args"].into_iter().flat_map(|key| self.main()[key].as_array().into_iter().flatten());
        arguments.filter_map(Value::as_str).collect::<Vec<_>>().join(" ").replace("\\\n", " ")
    }

    /// Replaces what the pattern matches in the main container's command line, also from one argument to the next.
    pub fn rewrite_command(&mut self, pattern: &Regex, replacement: &str) -> bool {
        let mut has_changed = false;
        for key in ["command", "args"] {
            let Some(words) = self.main()[key].as_array().filter(|words| !words.is_empty()) else { continue };
            let joined = words.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(ARGUMENT_END);
            if let Cow::Owned(new) = pattern.replace_all(&joined, replacement) {
                self.container()[key] = new.split(ARGUMENT_END).collect();
                has_changed = true;
            }
        }
        has_changed
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.value.to_string().contains(text)
    }

    /// How much of the resources that pass the test the main container has, by the first of these keys that names any.
    pub fn amount(&self, keys: [&str; 2], is_wanted: fn(&str) -> bool) -> Option<i64> {
        let amounts = keys.into_iter().flat_map(|key| self.main()["resources"][key].as_object().into_iter().flatten());
        let mut wanted = amounts.filter(|(name, _)| is_wanted(name));
        wanted.find_map(|(name, amount)| parse_quantity(name, &text(amount)).filter(|amount| *amount > 0))
    }

    pub fn gpus(&self) -> i64 {
        self.amount(["limits", "requests"], is_accelerator).unwrap_or(0)
    }

    /// The template with its main container first.
    pub fn finish(mut self) -> Value {
        if let Some(containers) = self.value["spec"]["containers"].as_array_mut() {
            containers[..=self.main].rotate_right(1);
        }
        self.value
    }
}
