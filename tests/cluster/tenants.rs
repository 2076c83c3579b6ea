//! What the administrator of one namespace can and cannot do with a job. `docs/security.md` makes these promises.

use std::collections::BTreeSet;

use crate::harness::*;

const TENANT: &str = "tenant";

/// Makes the tenant an administrator of the namespace, by Kubernetes' own role.
fn admit_tenant(cluster: &Cluster, namespace: &str) {
    cluster
        .kubectl(&["create", "rolebinding", TENANT, "--clusterrole=admin", "--user", TENANT, "-n", namespace])
        .unwrap();
    let may_submit = || cluster.allows(TENANT, namespace, "create", "elasticjobs.bellows.dev").then_some(());
    eventually("the roles to be aggregated", may_submit);
}

fn create_as_tenant(cluster: &Cluster, namespace: &str, object: &Value) {
    let file = cluster.path(&format!("{namespace}-tenant.json"));
    std::fs::write(&file, object.to_string()).unwrap();
    cluster.kubectl(&["create", "--as", TENANT, "-n", namespace, "-f", file.to_str().unwrap()]).unwrap();
}

fn controlled_by(job: &Value) -> Value {
    json!([{"apiVersion": "bellows.dev/v1", "kind": "ElasticJob", "name": name(job), "uid": uid(job), "controller": true}])
}

fn labels_of_a_trainer(job: &Value, index: &str) -> Value {
    json!({"bellows.dev/job": name(job), "bellows.dev/job-uid": uid(job), "bellows.dev/role": "trainer", "bellows.dev/index": index})
}

#[test]
fn the_built_in_roles_cover_jobs_but_not_their_statuses_or_teams() {
    let stage = Stage::new(0, &[]);
    let (cluster, namespace) = (&stage.cluster, &*stage.namespace);
    for role in ["view", "edit", "admin"] {
        // Bound for the whole cluster, where a rule about Teams would take effect.
        cluster.kubectl(&["create", "clusterrolebinding", role, "--clusterrole", role, "--user", role]).unwrap();
        let allows = |verb, resource: &str| cluster.allows(role, namespace, verb, resource);
        eventually("the roles to be aggregated", || allows("list", "teams.bellows.dev").then_some(()));
        for verb in ["create", "update", "patch", "delete"] {
            for jobs in ["elasticjobs.bellows.dev", "trainingjobs.paddlepaddle.org"] {
                assert!(allows("list", jobs));
                assert_eq!(allows(verb, jobs), role != "view", "{role} {verb} {jobs}");
                assert!(!allows(verb, &format!("{jobs}/status")), "{role} {verb} {jobs}");
            }
            assert!(!allows(verb, "teams.bellows.dev"), "{role} {verb}");
            assert!(!allows(verb, "elasticjobs.bellows.dev/scale"), "{role} {verb}");
        }
    }
    assert!(!cluster.allows("bellows", namespace, "get", "secrets"));
}

#[test]
fn a_job_cannot_choose_its_pods_namespace_owner_or_identity_nor_its_own_status() {
    let (stage, neighbour) = (Stage::new(1, &[]), Stage::new(1, &[]));
    let other = neighbour.submit(job("other", "Torch", 2, 2));
    neighbour.runs("other", 2);
    let others_pods = neighbour.pod_uids("other");
    admit_tenant(&stage.cluster, &stage.namespace);
    let metadata = json!({
        "name": "other-trainer-1",
        "namespace": neighbour.namespace,
        "ownerReferences": controlled_by(&other),
        "labels": labels_of_a_trainer(&other, "1"),
    });
    let status = json!({"phase": "Running", "placement": {"trainer": {neighbour.node(1): "0-7"}}, "restarts": 3});
    let forged = job("a", "Torch", 1, 1).with("spec/trainers/template/metadata", metadata).with("status", status);
    create_as_tenant(&stage.cluster, &stage.namespace, &forged);

    let (pod, own) = (stage.runs("a", 1).remove(0), stage.cluster.get(&stage.job_path("a")).unwrap());
    let owners: Vec<_> = pod["metadata"]["ownerReferences"].as_array().unwrap().iter().map(|it| &it["uid"]).collect();
    assert_eq!((name(&pod), owners), ("a-trainer-0", vec![&own["metadata"]["uid"]]));
    assert_eq!(pod["metadata"]["labels"], labels_of_a_trainer(&own, "0"));
    assert_eq!((node_of(&pod), &own["status"]["restarts"]), (stage.node(1), &json!(0)));
    assert_eq!(neighbour.cluster.list(&neighbour.path("pods")).iter().map(uid).collect::<BTreeSet<_>>(), others_pods);
}

#[test]
fn a_jobs_pods_pass_the_same_admission_as_the_tenants_own() {
    let stage = Stage::new(1, &[]);
    let (cluster, namespace) = (&stage.cluster, &*stage.namespace);
    admit_tenant(cluster, namespace);
    let enforce = |level: &str| {
        let labels = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}});
        cluster.patch(&format!("/api/v1/namespaces/{namespace}"), labels);
    };
    enforce("restricted");
    cluster.kubectl(&["create", "serviceaccount", "elsewhere", "-n", "default"]).unwrap();
    let critical = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-cluster-critical"]});
    let quota = json!({"hard": {"pods": "0"}, "scopeSelector": {"matchExpressions": [critical]}});
    cluster.post(&stage.path("resourcequotas"), &json!({"metadata": {"name": "priority"}, "spec": quota}));
    let counted = |quota: &Value| quota["status"]["used"].is_object();
    eventually("the quota to be counted", || cluster.get(&stage.path("resourcequotas/priority")).filter(counted));

    let modest = |name: &str| {
        let container = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
        job(name, "Torch", 1, 1)
            .with_pod("securityContext", json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}}))
            .with_pod("containers/0/securityContext", container)
    };
    for (name, field, value, words) in [
        ("path", "volumes", json!([{"name": "host", "hostPath": {"path": "/data"}}]), "hostPath"),
        ("network", "hostNetwork", json!(true), "host namespaces"),
        ("account", "serviceAccountName", json!("elsewhere"), "\"elsewhere\" not found"),
        ("nodes", "nodeSelector", json!({"stage": "other"}), "conflicts with its namespace"),
        ("priority", "priorityClassName", json!("system-cluster-critical"), "quota"),
    ] {
        create_as_tenant(cluster, namespace, &modest(name).with_pod(field, value));
        stage.wait_for(name, words, |status| text(&status["message"]).contains(words));
    }
    // What Bellows adds to a pod breaks no rule.
    create_as_tenant(cluster, namespace, &modest("a"));
    stage.runs("a", 1);
    stays(1, || cluster.list(&stage.path("pods")).len());
}

#[test]
fn a_pod_cannot_join_a_job_in_another_namespace() {
    // Kubernetes' own collector would soon delete such a pod, and hide what Bellows makes of it.
    let mut stage = Stage::alone(&["--nodes", "1x8", "--no-garbage-collector"], &[]);
    let victim = stage.submit(job("a", "Independent", 1, 1));
    let trainer = stage.runs("a", 1).remove(0);
    stage.cluster.kubectl(&["create", "namespace", TENANT]).unwrap();
    admit_tenant(&stage.cluster, TENANT);
    eventually("the service account", || stage.cluster.get("/api/v1/namespaces/tenant/serviceaccounts/default"));

    // While the trainer's slot is empty, a copy of it in the tenant's namespace exits 0.
    stage.daemon = None;
    stage.cluster.patch(&stage.pod_path(&trainer), json!({"metadata": {"finalizers": null}}));
    stage.cluster.delete(&stage.pod_path(&trainer));
    stage.has_no_pods("a");
    let metadata = json!({
        "name": "copy",
        "labels": labels_of_a_trainer(&victim, "0"),
        "annotations": trainer["metadata"]["annotations"],
        "ownerReferences": controlled_by(&victim),
    });
    let mut copy = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec(0)});
    copy["metadata"]["annotations"]["hollow.bellows.dev/run-seconds"] = json!("0");
    create_as_tenant(&stage.cluster, TENANT, &copy.with("spec/restartPolicy", "Never"));
    let copy = || stage.cluster.get("/api/v1/namespaces/tenant/pods/copy");
    eventually("the copy to finish", || copy().filter(|pod| pod["status"]["phase"] == "Succeeded"));

    stage.start_daemon();
    eventually("a new trainer", || {
        assert_ne!(stage.status("a")["phase"], "Succeeded");
        stage.pods("a").pop()
    });
    stage.runs("a", 1);
}
