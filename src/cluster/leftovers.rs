//! Requests about what the Paddle operator left behind.

use kube::core::ObjectList;
use serde_json::{Value, json};

use super::{
    Client, Cluster, Error,
    client::Request,
    decode::{Decode, Wire},
    writes::core_path,
};
use crate::{
    kinds::paddle::{JobName, OldWorkload, ROLE_LABELS},
    model::{JobKey, TRAINER},
};

fn path(is_batch_job: bool, namespace: Option<&str>) -> String {
    let (group, plural) = if is_batch_job { ("batch", "jobs") } else { ("apps", "replicasets") };
    let within = namespace.map(|namespace| format!("namespaces/{namespace}/")).unwrap_or_default();
    format!("/apis/{group}/v1/{within}{plural}")
}

impl Cluster {
    pub async fn old_workloads(&self) -> Result<Vec<OldWorkload>, Error> {
        let (mut all, context) = (Vec::new(), &self.caches.context);
        for (role, label) in ROLE_LABELS {
            let is_batch_job = role == TRAINER;
            let path = format!("{}?labelSelector={label}", path(is_batch_job, context.scope.as_deref()));
            let list: ObjectList<Wire<OldWorkload>> = self.client.send(Request::get(&path)).await?;
            let decoded = list.items.into_iter().filter_map(|wire| OldWorkload::decode(wire, context));
            all.extend(decoded.filter(|workload| workload.has_its_marks && workload.is_batch_job == is_batch_job));
        }
        Ok(all)
    }

    /// Asks the API server rather than the cache.
    pub async fn training_job_exists(&self, name: &JobName) -> Result<bool, Error> {
        let (namespace, name) = name.parts();
        let key = JobKey {
            namespace: namespace.into(),
            name: name.into(),
            kind: crate::kinds::paddle::KIND,
            ..JobKey::default()
        };
        Ok(self.uid_under_name(&key).await?.is_some())
    }

    pub async fn delete_old_workload(&self, workload: &OldWorkload) -> Result<(), Error> {
        let path = format!("{}/{}", path(workload.is_batch_job, Some(workload.job.parts().0)), workload.name);
        let options = json!({"preconditions": {"uid": workload.uid.as_str()}, "propagationPolicy": "Background"});
        self.delete::<Value>(&path, options).await.map(drop)
    }
}

impl Client {
    /// The cluster IP of the API server's Service, which the Paddle operator told its pods.
    pub async fn api_server_ip(&self) -> Option<String> {
        let service: Value = self.find(&core_path("default", "services/kubernetes")).await.ok()??;
        service["spec"]["clusterIP"].as_str().map(Into::into)
    }
}
