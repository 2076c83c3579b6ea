//! Learns what a pod will be after admission, from a dry run.
//!
//! Admission adds tolerations, node selectors, requests, sidecars and the priority, so a template alone cannot be
//! planned with.

use http::Method;
use serde_json::{Value, json};

use super::{
    Client, Error, Transient,
    client::Request,
    decode::{PodSpec, Wire, capped_resource},
    openshift,
    paths::{self, CLAIMS},
    volumes,
};
use crate::{
    api::without_nulls,
    model::{
        Constraints, PODS, Pod, PodRequirements, Requirement, Term, Toleration, is_device, is_name, parse_quantity,
    },
};

pub enum DryRun {
    Admitted(PodRequirements),
    /// Only a quota is in the way, and shrinking other jobs may fix that. The requirements are an estimate.
    OverQuota(PodRequirements),
    /// Refused for now. The requirements are those of the template.
    Refused(String, PodRequirements),
    Invalid(String),
    /// It names a volume claim that does not exist, so no capacity would help it.
    MissingClaim(String, PodRequirements),
}

pub async fn dry_run(client: &Client, namespace: &str, pod: &Value) -> Result<DryRun, Error> {
    let refusal = match try_pod(client, namespace, pod).await {
        Ok(admitted) => {
            let requirements = requirements(client, namespace, &admitted).await;
            return Ok(match missing_claim(client, namespace, &admitted).await {
                Some(claim) => DryRun::MissingClaim(claim, requirements),
                None => DryRun::Admitted(requirements),
            });
        }
        Err(Error::Invalid(message)) => return Ok(DryRun::Invalid(message)),
        Err(error @ Error::Retry(Transient::ServerError, _)) => error.to_string(),
        Err(error) if error.is_rejection() => error.to_string(),
        Err(error) => return Err(error),
    };
    let written: PodSpec = serde_json::from_value(without_nulls(pod["spec"].clone())).unwrap_or_default();
    let Some(requested) = requested_of_quota(&refusal) else {
        return Ok(DryRun::Refused(refusal, unadmitted_requirements(client, namespace, &written).await));
    };
    // Quota is checked last. The same pod asking for nothing gets past it, and shows what else admission does.
    let mut requirements = match try_pod(client, namespace, &asking_for_nothing(pod, &requested)).await {
        Ok(admitted) => requirements(client, namespace, &admitted).await,
        Err(_) => unadmitted_requirements(client, namespace, &written).await,
    };
    let asked = written.footprint();
    requirements.requests.raise_to(&asked.requests);
    requirements.limits.raise_to(&asked.limits);
    for (side, resource, amount) in requested {
        if side == "limits" { &mut requirements.limits } else { &mut requirements.requests }.set(resource, amount);
    }
    Ok(DryRun::OverQuota(requirements))
}

async fn try_pod(client: &Client, namespace: &str, pod: &Value) -> Result<PodSpec, Error> {
    // Strict, so that a misspelt key is refused by name and not dropped.
    let path = format!("{}?dryRun=All&fieldValidation=Strict", paths::collection(&paths::PODS, namespace));
    let mut answer = client.send::<Wire<Pod>>(Request::new(Method::POST, &path, pod)).await;
    if let Some(other) = answer.as_ref().err().and_then(|refusal| openshift::second_try(pod, refusal)) {
        answer = client.send(Request::new(Method::POST, &path, &other)).await;
    }
    Ok(answer?.spec)
}

async fn requirements(client: &Client, namespace: &str, spec: &PodSpec) -> PodRequirements {
    let mut constraints = spec.constraints();
    if let Some(node) = &spec.node_name {
        let rule = Requirement { key: "metadata.name".into(), operator: "In".into(), values: vec![node.clone()] };
        constraints.affinities.push(vec![Term { match_fields: vec![rule], ..Term::default() }]);
    }
    let mut requirements = PodRequirements { constraints, ..spec.footprint() };
    volumes::add_to(client, namespace, &mut requirements).await;
    requirements
}

/// Assumes the one thing that nearly every cluster with devices does: tolerate the taint named after the device.
async fn unadmitted_requirements(client: &Client, namespace: &str, spec: &PodSpec) -> PodRequirements {
    let mut requirements = requirements(client, namespace, spec).await;
    let PodRequirements { requests, constraints: Constraints { tolerations, .. }, .. } = &mut requirements;
    let devices = requests.iter().filter(|(name, _)| is_device(name));
    tolerations.extend(devices.map(|(name, _)| Toleration {
        key: name.to_string(),
        operator: "Exists".into(),
        ..Toleration::default()
    }));
    requirements
}

async fn missing_claim(client: &Client, namespace: &str, spec: &PodSpec) -> Option<String> {
    for claim in spec.claims().filter(|name| is_name(name)) {
        if let Ok(None) = client.find::<Value>(&paths::object(&CLAIMS, namespace, claim)).await {
            return Some(claim.into());
        }
    }
    None
}

/// From "exceeded quota: q, requested: limits.cpu=1,pods=1, used: ...", each side, resource and amount.
fn requested_of_quota(refusal: &str) -> Option<Vec<(&str, &str, i64)>> {
    let (requested, _) =
        refusal.split_once("exceeded quota: ")?.1.split_once("requested: ")?.1.split_once(", used: ")?;
    let amounts = requested.split(',').filter_map(|item| {
        let (cap, amount) = item.split_once('=')?;
        let (side, resource) = capped_resource(cap)?;
        Some((side, resource, parse_quantity(resource, amount)?))
    });
    Some(amounts.collect())
}

fn asking_for_nothing(pod: &Value, resources: &[(&str, &str, i64)]) -> Value {
    let mut pod = pod.clone();
    for list in ["containers", "initContainers"] {
        for container in pod["spec"].get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            for (_, resource, _) in resources.iter().filter(|(_, resource, _)| *resource != PODS) {
                container["resources"]["requests"][resource] = json!("0");
                container["resources"]["limits"][resource] = json!("0");
            }
        }
    }
    pod
}
