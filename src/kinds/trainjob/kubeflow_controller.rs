//! Finds out whether Kubeflow's own controller is at work. It would run every TrainJob a second time.

use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::sync::Mutex;

use crate::{
    cluster::{Client, Error, paths},
    model::{JobKey, Resource},
};

const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
const WEBHOOK: &str = "validator.trainer.kubeflow.org";
const DEPLOYMENTS: Resource = Resource::new("apps/v1", "Deployment", "deployments");
const DEPLOYMENT: &str = "kubeflow-trainer-controller-manager";
/// Anywhere else, any user could make a Deployment of that name.
const NAMESPACES: [&str; 2] = ["kubeflow-system", "kubeflow"];
const JOBSETS: Resource = Resource::new("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets");
const ANSWER_LASTS: Duration = Duration::from_secs(10);

/// When the cluster was last asked, and the sign that it showed.
#[derive(Default)]
pub struct KubeflowController(Mutex<Option<(Instant, Option<String>)>>);

impl KubeflowController {
    /// What shows that it is installed, if anything does.
    pub async fn sign(&self, client: &Client) -> Result<Option<String>, Error> {
        let mut known = self.0.lock().await;
        if let Some((_, sign)) = known.as_ref().filter(|(asked, _)| asked.elapsed() < ANSWER_LASTS) {
            return Ok(sign.clone());
        }
        let sign = look(client).await?;
        if let Some(sign) = sign.as_ref().filter(|_| known.as_ref().is_none_or(|(_, before)| before.is_none())) {
            tracing::warn!(
                "Kubeflow's Trainer controller is installed, as {sign} shows, so Bellows leaves TrainJobs to it"
            );
        }
        *known = Some((Instant::now(), sign.clone()));
        Ok(sign)
    }
}

async fn look(client: &Client) -> Result<Option<String>, Error> {
    if client.find::<Value>(&format!("{WEBHOOKS}/{WEBHOOK}")).await?.is_some() {
        return Ok(Some(format!("the ValidatingWebhookConfiguration {WEBHOOK}")));
    }
    for namespace in NAMESPACES {
        let found = client.find::<Value>(&paths::object(&DEPLOYMENTS, namespace, DEPLOYMENT)).await?;
        if found.is_some_and(|deployment| deployment["spec"]["replicas"] != 0) {
            return Ok(Some(format!("the Deployment {namespace}/{DEPLOYMENT}")));
        }
    }
    Ok(None)
}

/// A job that it started goes on in its JobSet, even once the controller is gone.
pub async fn has_started(client: &Client, job: &JobKey) -> Result<bool, Error> {
    let jobset = client.find::<Value>(&paths::object(&JOBSETS, &job.namespace, &job.name)).await?.unwrap_or_default();
    Ok(jobset["metadata"]["ownerReferences"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|owner| owner["uid"] == job.uid.as_str()))
}
