//! The environment variables that Bellows gives a container.

use serde_json::{Value, json};

/// One entry of a container's `env`.
pub struct Variable {
    pub entry: Value,
    /// It is a list of `key=value` settings, to which the template's own add.
    pub is_settings: bool,
}

pub fn variable(name: &str, value: impl ToString) -> Variable {
    Variable { entry: json!({"name": name, "value": value.to_string()}), is_settings: false }
}

pub fn pod_ip(name: &str) -> Variable {
    let entry = json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}});
    Variable { entry, is_settings: false }
}

impl Variable {
    /// Combines this with the template's variable of the same name. Later settings override earlier ones.
    pub fn merge_into(self, theirs: &mut Value) {
        if let (true, Some(ours), Some(added)) =
            (self.is_settings, self.entry["value"].as_str(), theirs["value"].as_str())
        {
            theirs["value"] = format!("{ours},{added}").trim_end_matches(',').into();
        }
    }
}
