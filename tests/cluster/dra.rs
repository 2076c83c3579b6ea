//! Dynamic resource allocation, with the real scheduler and the real controller of claims. No driver runs.

use crate::harness::*;

const API: &str = "/apis/resource.k8s.io/v1";

pub fn has_dra(stage: &Stage) -> bool {
    stage.cluster.get(API).is_some()
}

/// Each stage has a driver and a class of its own, since they belong to no namespace.
pub fn driver(stage: &Stage) -> String {
    format!("gpu.{}.example.com", stage.namespace)
}

pub fn add_class(stage: &Stage, extended_resource: Option<&str>) {
    let selectors = json!([{"cel": {"expression": format!("device.driver == '{}'", driver(stage))}}]);
    let spec = json!({"selectors": selectors, "extendedResourceName": extended_resource});
    stage.cluster.post(&format!("{API}/deviceclasses"), &json!({"metadata": {"name": driver(stage)}, "spec": spec}));
}

pub fn device(number: usize, product: &str, memory: &str) -> Value {
    let attributes = json!({"productName": {"string": product}});
    json!({"name": format!("gpu-{number}"), "attributes": attributes, "capacity": {"memory": {"value": memory}}})
}

pub fn add_slice(stage: &Stage, node: &str, devices: Vec<Value>) {
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": driver(stage), "nodeName": node, "pool": pool, "devices": devices});
    stage.cluster.post(&format!("{API}/resourceslices"), &json!({"metadata": {"name": node}, "spec": spec}));
}

pub fn remove_slices(stage: &Stage) {
    stage.cluster.delete(&format!("{API}/resourceslices?fieldSelector=spec.driver%3D{}", driver(stage)));
}

pub fn request(stage: &Stage, count: u32, selector: Option<&str>) -> Value {
    let selectors = selector.map(|text| [json!({"cel": {"expression": text.replace("DRIVER", &driver(stage))}})]);
    json!({"deviceClassName": driver(stage), "count": count, "selectors": selectors})
}

/// Returns the `resourceClaims` of a pod that uses it.
pub fn add_template(stage: &Stage, name: &str, request: Value) -> Value {
    let template =
        json!({"metadata": {"name": name}, "spec": {"spec": {"devices": {"requests": [request.with("name", "gpu")]}}}});
    stage.cluster.post(&format!("{API}/namespaces/{}/resourceclaimtemplates", stage.namespace), &template);
    json!([{"name": "gpu", "resourceClaimTemplateName": name}])
}

/// Returns the `resourceClaims` of a pod that uses it.
pub fn add_shared_claim(stage: &Stage, name: &str, request: Value) -> Value {
    let claim = json!({"metadata": {"name": name}, "spec": {"devices": {"requests": [request.with("name", "gpu")]}}});
    stage.cluster.post(&format!("{API}/namespaces/{}/resourceclaims", stage.namespace), &claim);
    json!([{"name": "gpu", "resourceClaimName": name}])
}

fn claiming(job: Value, claims: &Value) -> Value {
    job.with_pod("containers/0/resources", json!({"claims": [{"name": "gpu"}]}))
        .with_pod("resourceClaims", claims.clone())
}

/// It has no device plug-in. Returns its name.
fn add_node_with(stage: &Stage, number: usize, devices: Vec<Value>) -> String {
    let name = stage.node(number);
    let mut node = node(&name, &stage.namespace, 0);
    ["capacity", "allocatable"]
        .iter()
        .for_each(|of| _ = node["status"][of].as_object_mut().unwrap().remove("nvidia.com/gpu"));
    stage.cluster.post("/api/v1/nodes", &node);
    add_slice(stage, &name, devices);
    name
}

/// Two nodes with four H100s each. Returns the claims for one of them.
fn add_eight_devices(stage: &mut Stage, extended_resource: Option<&str>, taints: Value) -> Value {
    add_class(stage, extended_resource);
    for number in [1, 2] {
        let mut devices: Vec<_> = (0..4).map(|number| device(number, "NVIDIA H100", "80Gi")).collect();
        devices[0]["taints"] = taints.clone();
        add_node_with(stage, number, devices);
    }
    let claims = add_template(stage, "one", json!({"exactly": request(stage, 1, None)}));
    stage.start_daemon();
    claims
}

#[test]
fn a_job_with_claims_makes_as_many_pods_as_there_are_devices_and_shrinks_for_others() {
    let mut stage = Stage::new(0, &["--regrow-delay", "0s"]);
    if !has_dra(&stage) {
        // Clusters without the API work as before.
        stage.add_node(1);
        return drop(stage.start(job("a", "Torch", 2, 16), 8));
    }
    let claims = add_eight_devices(&mut stage, None, Value::Null);
    let pods = stage.start(claiming(job("a", "Torch", 2, 16), &claims), 8);
    assert!(pods.iter().all(|pod| pod["metadata"]["annotations"]["bellows.dev/pin"] == *node_of(pod)));
    assert_shows(&stage.users()[1].run("top --once"), &[&format!("{}/gpu", driver(&stage)), "8 of 8"]);

    stage.start(claiming(job("b", "Torch", 2, 2), &claims), 2);
    stage.runs("a", 6);
    assert_eq!(json!([history(&stage.status("a")), stage.status("a")["restarts"]]), json!([[6], 0]));

    // A selector that the scheduler cannot evaluate either.
    let typo = request(&stage, 1, Some("device.attributes['DRIVER'].product == 'x'"));
    stage.submit(claiming(job("typo", "Torch", 2, 2), &add_template(&stage, "typo", json!({"exactly": typo}))));
    stage.wait_for("typo", "the reason", |status| text(&status["message"]).contains("a selector reads product"));

    let notebook = stage.add_pod("notebook", pod_spec(0).with("resourceClaims", claims));
    eventually("the notebook", || stage.cluster.get(&stage.pod_path(&notebook)).filter(is_running));
    stage.runs("a", 5);

    let shared = add_shared_claim(&stage, "shared", json!({"exactly": request(&stage, 2, None)}));
    let sharing = stage.start(claiming(job("c", "Independent", 3, 3), &shared), 3);
    assert!(sharing.iter().all(|pod| node_of(pod) == node_of(&sharing[0])));
    stage.runs("a", 3);
    remove_slices(&stage);
}

#[test]
fn pods_that_are_left_to_the_scheduler_keep_to_a_type_that_only_the_driver_names() {
    let mut stage = Stage::new(0, &[]);
    if !has_dra(&stage) {
        return println!("skipped: this Kubernetes has no resource.k8s.io/v1");
    }
    add_eight_devices(&mut stage, None, Value::Null);
    let small = add_node_with(&stage, 3, (0..2).map(|number| device(number, "NVIDIA L4", "24Gi")).collect());
    let constraints = json!([{"matchAttribute": format!("{}/productName", driver(&stage))}]);
    let devices =
        json!({"requests": [{"name": "gpu", "exactly": request(&stage, 1, None)}], "constraints": constraints});
    let template = json!({"metadata": {"name": "matched"}, "spec": {"spec": {"devices": devices}}});
    stage.cluster.post(&format!("{API}/namespaces/{}/resourceclaimtemplates", stage.namespace), &template);
    let claims = json!([{"name": "gpu", "resourceClaimTemplateName": "matched"}]);
    let job = claiming(job("a", "Torch", 2, 2), &claims).with("spec/trainers/gpuTypes", json!(["L4"]));
    assert!(stage.start(job, 2).iter().all(|pod| *node_of(pod) == small));
    remove_slices(&stage);
}

#[test]
fn device_taints_and_extended_resources_count_as_the_scheduler_counts_them() {
    if !has_dra(&Stage::new(0, &[])) {
        return println!("skipped: this Kubernetes has no resource.k8s.io/v1");
    }
    let mut stage = Stage::alone(&["--feature-gates", "DRADeviceTaints=true,DRAExtendedResource=true"], &[]);
    let taints = json!([{"key": "example.com/xid", "effect": "NoSchedule"}]);
    let claims = add_eight_devices(&mut stage, Some("nvidia.com/gpu"), taints);
    stage.start(job("plain", "Torch", 2, 16), 6);
    stage.start(claiming(job("claims", "Torch", 2, 2), &claims), 2);
    stage.runs("plain", 4);
    assert_eq!(json!([history(&stage.status("plain")), stage.status("plain")["setback"]]), json!([[4], null]));

    let taint = json!({"key": "example.com/repair", "effect": "NoSchedule"});
    let rule =
        json!({"metadata": {"name": "all"}, "spec": {"deviceSelector": {"driver": driver(&stage)}, "taint": taint}});
    stage.cluster.post("/apis/resource.k8s.io/v1alpha3/devicetaintrules", &rule);
    stage.start_daemon();
    stage.cluster.delete(&stage.job_path("claims"));
    stage.has_no_pods("claims");
    stage.wait_for("plain", "no growth", |status| status["reason"] != "Cooldown" && status["trainers"]["desired"] == 4);
    stays(4, || stage.pods("plain").len());
}
