//! TrainJobs, and the other kinds that `convert` reads, from `examples/kinds`.

mod converted;
mod real;
mod train_jobs;

use crate::{chart::render, harness::*};

fn example(name: &str) -> String {
    std::fs::read_to_string(format!("{}/examples/kinds/{name}.yaml", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn objects(manifest: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(manifest).unwrap()
}

/// Has `change` edit every pod spec in the object.
fn edit_pods(object: &mut Value, change: &impl Fn(&mut Value)) {
    match object {
        _ if object["containers"].is_array() => change(object),
        Value::Object(fields) => fields.values_mut().for_each(|field| edit_pods(field, change)),
        Value::Array(items) => items.iter_mut().for_each(|item| edit_pods(item, change)),
        _ => {}
    }
}

impl Stage {
    /// Restarts the daemon with `--train-jobs`, and gives it and the users the rights that the chart then does.
    fn serve_train_jobs(&mut self) {
        let is_role = |object: &Value| text(&object["kind"]).starts_with("ClusterRole");
        for mut object in render("trainJobs=true").unwrap().into_iter().filter(is_role) {
            if object["subjects"][0]["kind"] == "ServiceAccount" {
                object["subjects"] = json!([{"kind": "User", "name": "bellows"}]);
            }
            self.apply(object);
        }
        let is_allowed = || self.cluster.allows("bellows", "default", "list", "trainjobs.trainer.kubeflow.org");
        eventually("the daemon's role", || is_allowed().then_some(()));
        self.add_flags(["--train-jobs".into()]);
    }

    fn train_job_path(&self, name: &str) -> String {
        format!("/apis/trainer.kubeflow.org/v1alpha1/namespaces/{}/trainjobs/{name}", self.namespace)
    }

    /// Waits until somebody else has made the ElasticJob.
    fn is_served(&self, name: &str) -> &Self {
        eventually("the ElasticJob", || self.cluster.get(&self.job_path(name)));
        self
    }

    /// Waits until the TrainJob's last condition has this type and reason, and returns its message.
    #[track_caller]
    fn train_job_says(&self, name: &str, kind: &str, reason: &str) -> Value {
        eventually(&format!("{name} to be {kind} with {reason}"), || {
            let job = self.cluster.get(&self.train_job_path(name))?;
            let last = job["status"]["conditions"].as_array()?.last()?;
            (last["type"] == kind && last["reason"] == reason).then(|| last["message"].clone())
        })
    }
}
