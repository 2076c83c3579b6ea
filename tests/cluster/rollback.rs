//! After a rollback, jobs have statuses with words that only the later version knew.

use crate::{
    harness::*,
    storage::{IMAGE, bind, end_transfer, with_data},
};

const UNKNOWN: &str = "FromALaterVersion";
const CLAIM: &str = "data";

#[test]
fn a_job_whose_status_has_an_unknown_reason_or_cause_keeps_its_pods_and_is_still_managed() {
    let mut stage = Stage::without_daemon(&["--nodes", "2x16"]);
    let claim = json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}});
    stage.cluster.post(&stage.path("persistentvolumeclaims"), &json!({"metadata": {"name": CLAIM}, "spec": claim}));
    bind(&stage, CLAIM);
    stage.add_flags([IMAGE.into()]);
    let now = chrono::Utc::now();
    let cases = [
        ("reason", json!(UNKNOWN)),
        ("resizes", json!([{"time": now, "from": 2, "to": 1, "cause": UNKNOWN, "message": "it shrank"}])),
        ("restart", json!({"cause": UNKNOWN, "message": "it restarted", "notBefore": now})),
        ("setback", json!({"reason": UNKNOWN, "message": "it was refused", "until": now, "count": 1})),
    ];
    let elastic = |name: &str| job(name, "Independent", 1, 1);
    let training =
        |name: &str| training_job(name).with("spec/trainer/min-instance", 1).with("spec/trainer/max-instance", 1);
    let mut jobs = Vec::new();
    for (field, value) in &cases {
        for manifest in [elastic(&format!("ej-{field}")), training(&format!("tj-{field}"))] {
            stage.apply(&manifest);
            jobs.push((name(&manifest).to_owned(), json!({*field: value})));
        }
    }
    stage.apply(training("tj-outcome"));
    let finished = stage.runs("tj-outcome", 1).remove(0);
    let upload = start_storing(&stage, "ej-outcome");
    let pods: Vec<_> = jobs.iter().map(|(job, _)| stage.runs(job, 1)).collect();

    stage.daemon = None;
    jobs.iter().for_each(|(job, status)| store_status(&stage, job, status));
    store_status(&stage, "ej-outcome", &json!({"outcome": {"reason": UNKNOWN}}));
    stage.exit(&finished, 0, "");
    let outcome = json!({"phase": "Succeeded", "reason": UNKNOWN, "message": "it is done", "time": now});
    store_status(&stage, "tj-outcome", &json!({"outcome": outcome}));
    stage.start_daemon();

    for ((job, _), pods) in jobs.iter().zip(pods) {
        match job.starts_with("tj") {
            true => {
                stage.cluster.patch(&stage.training_job_path(job), json!({"spec": {"trainer": {"max-instance": 2}}}))
            }
            false => stage.edit(job, json!({"trainers": {"max": 2}})),
        }
        let grown = stage.runs(job, 2);
        assert!(pods.iter().all(|pod| grown.iter().any(|kept| uid(kept) == uid(pod))), "{job} lost a pod");
        grown[..2].iter().for_each(|pod| stage.exit(pod, 0, ""));
    }
    assert!(stage.pod_uids("ej-outcome").contains(&uid(&upload)));
    end_transfer(&stage, "ej-outcome", "Upload", json!("Done"));
    for job in jobs.iter().map(|(job, _)| &**job).chain(["ej-outcome", "tj-outcome"]) {
        assert_eq!(stage.reaches(job, "Succeeded")["restarts"], 0, "{job}");
    }
    assert!(stage.pod_uids("tj-outcome").contains(&uid(&finished)));
}

/// Returns the pod that stores the job's outputs.
fn start_storing(stage: &Stage, job_name: &str) -> Value {
    stage.submit(with_data(job(job_name, "Torch", 1, 1)).with("spec/storage/claimName", CLAIM));
    end_transfer(stage, job_name, "Download", json!("Done"));
    stage.exit(&stage.runs(job_name, 1)[0], 0, "");
    stage.reaches(job_name, "Storing");
    let is_upload = |pod: &Value| pod["metadata"]["labels"]["bellows.dev/role"] == "Upload";
    eventually("the upload", || stage.pods(job_name).into_iter().find(is_upload))
}

fn store_status(stage: &Stage, job: &str, fields: &Value) {
    let (path, status) = match job.starts_with("tj") {
        true => (stage.training_job_path(job), json!({"bellows": fields})),
        false => (stage.job_path(job), fields.clone()),
    };
    stage.cluster.patch(&format!("{path}/status"), json!({"status": status}));
    assert!(stage.status(job).to_string().contains(UNKNOWN));
}
