//! The Team resource. Field comments here appear in `kubectl explain`.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::Value;

use crate::api::text;
use crate::model::{Team, parse_quantity};

/// Which namespaces form the team, and what it may have.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct TeamSpec {
    /// The namespaces whose pods count as the team's. One that several teams name belongs to the first by name.
    #[schemars(
        length(min = 1, max = 1000),
        inner(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))
    )]
    namespaces: Vec<String>,
    /// What the team is entitled to, such as {nvidia.com/gpu: 16}, or {gpu.bellows.dev/H100: 8} for one GPU type. Others may use it for their minimums, and grow into what is idle.
    #[serde(default)]
    #[schemars(schema_with = "amounts")]
    guaranteed: BTreeMap<String, Value>,
    /// The most that the team's jobs may take it to, even on an idle cluster.
    #[serde(default)]
    #[schemars(schema_with = "amounts")]
    limit: BTreeMap<String, Value>,
    /// Its share of the capacity beyond the guarantees, relative to other teams'. Namespaces in no team have 1 between them.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 1_000_000))]
    weight: u32,
}

fn one() -> u32 {
    1
}

fn amounts(_: &mut SchemaGenerator) -> Schema {
    let is_resource = "self.all(name, name in ['cpu', 'memory', 'pods', 'ephemeral-storage'] || name.startsWith('hugepages-') || name.contains('/'))";
    json_schema!({
        "type": "object",
        "maxProperties": 16,
        "additionalProperties": {"x-kubernetes-int-or-string": true, "minimum": 0, "pattern": r"^[0-9]+(\.[0-9]+)?([KMGTP]i|[mkMGTP])?$"},
        "x-kubernetes-validations": [{"rule": is_resource, "message": "use the names of a pod's resources, such as cpu, memory or nvidia.com/gpu"}],
    })
}

impl TeamSpec {
    /// A guarantee above the limit counts only as far as the limit.
    pub fn into_model(self, name: String) -> Team {
        let read = |amounts: &BTreeMap<String, Value>| -> BTreeMap<String, i64> {
            amounts
                .iter()
                .filter_map(|(name, amount)| Some((name.clone(), parse_quantity(name, &text(amount))?)))
                .collect()
        };
        let limits = read(&self.limit);
        let within_limit = |(name, amount): (String, i64)| {
            (name.clone(), limits.get(&name).map_or(amount, |limit| amount.min(*limit)))
        };
        Team {
            name,
            namespaces: self.namespaces.iter().map(|namespace| namespace.as_str().into()).collect(),
            guaranteed: read(&self.guaranteed).into_iter().map(within_limit).collect(),
            limits: limits.into_iter().map(|(name, amount)| (name.into(), amount)).collect(),
            weight: self.weight.max(1),
        }
    }
}
