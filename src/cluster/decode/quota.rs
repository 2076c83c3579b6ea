use kube::core::NotUsed;
use serde::Deserialize;

use super::{Cached, Context, Decode, Object, Quantities, namespace};
use crate::model::{CLASS_QUOTA, CPU, MEMORY, PODS, Quota, Requirement, Scope, parse_quantity};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaSpec {
    hard: Quantities,
    scopes: Vec<String>,
    scope_selector: ScopeSelector,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<ScopeRule>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeRule {
    scope_name: String,
    operator: String,
    values: Vec<String>,
}

impl Cached for Quota {}

impl Decode for Quota {
    /// Its count of what is used lags, so the autoscaler counts the pods itself.
    type Wire = Object<QuotaSpec, NotUsed>;

    fn decode(Object { metadata, spec, .. }: Self::Wire, _: &Context) -> Option<Self> {
        let plain = spec.scopes.into_iter().map(|scope_name| ScopeRule {
            scope_name,
            operator: "Exists".into(),
            values: vec![],
        });
        let scopes = plain.chain(spec.scope_selector.match_expressions).map(scope).collect();
        let mut quota =
            Self { namespace: namespace(&metadata).into(), name: metadata.name?, scopes, ..Self::default() };
        for (cap, amount) in &spec.hard {
            if let Some((side, resource)) = capped_resource(cap) {
                let caps = if side == "limits" { &mut quota.limits } else { &mut quota.requests };
                caps.extend(parse_quantity(resource, &amount.0).map(|amount| (resource.into(), amount)));
            }
        }
        Some(quota)
    }
}

/// Whether a quota's cap is on pods' `requests` or `limits`, and of which resource. `None` if it is on neither.
pub fn capped_resource(cap: &str) -> Option<(&str, &str)> {
    match cap.split_once('.') {
        // A pod's devices of each class are among its limits, where only quotas look.
        _ if cap.ends_with(CLASS_QUOTA) => Some(("limits", cap)),
        Some(("requests", "storage")) => None,
        Some((side @ ("requests" | "limits"), resource)) => Some((side, resource)),
        _ if cap == "count/pods" => Some(("requests", PODS)),
        _ => ([CPU, MEMORY, PODS, "ephemeral-storage"].contains(&cap) || cap.starts_with("hugepages-"))
            .then_some(("requests", cap)),
    }
}

fn scope(ScopeRule { scope_name, operator, values }: ScopeRule) -> Scope {
    match scope_name.as_str() {
        "Terminating" => Scope::Deadline(true),
        "NotTerminating" => Scope::Deadline(false),
        "BestEffort" => Scope::BestEffort(true),
        "NotBestEffort" => Scope::BestEffort(false),
        "PriorityClass" => Scope::PriorityClass(Requirement { key: scope_name, operator, values }),
        _ => Scope::Other,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::model::{PodRequirements, Resources};

    #[test]
    fn a_quota_charges_pods_in_its_scope_for_the_caps_that_concern_pods() {
        let hard =
            json!({"cpu": "2", "limits.memory": "1Ki", "count/pods": "0", "services": "1", "requests.storage": "1Gi"});
        let rule = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["high"]});
        let wire =
            json!({"metadata": {"name": "q"}, "spec": {"hard": hard, "scopeSelector": {"matchExpressions": [rule]}}});
        let quota = Quota::decode(from_value(wire).unwrap(), &Context::default()).unwrap();
        let requests = Resources::from_iter([(CPU, 500), (MEMORY, 1), (PODS, 1)]);
        let pod =
            PodRequirements { requests, limits: Resources::from_iter([(MEMORY, 64)]), ..PodRequirements::default() };
        let caps: Vec<_> =
            quota.caps().zip(quota.charges(&pod)).map(|((name, cap), charge)| (&**name, *cap, charge)).collect();
        assert_eq!(caps, [(PODS, 0, 1), (CPU, 2000, 500), (MEMORY, 1024, 64)]);
        assert!(!quota.covers(&pod));
        assert!(quota.covers(&PodRequirements { priority_class: Some("high".into()), ..pod }));
    }
}
