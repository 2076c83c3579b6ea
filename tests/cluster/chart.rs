//! The chart and the plain manifest, under real Helm and a control plane that runs no Deployment.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::Command,
};

use crate::harness::*;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart");
const MANIFEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/bellows.yaml");
const IMAGE: &str = "--set=image.repository=example.com/bellows";

/// What it printed, or else what it complained of.
pub fn output(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let [printed, complaint] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(printed) } else { Err(printed + &complaint) }
}

/// Fetches a group of `scripts/tools`, and returns its folder.
pub fn tool(group: &str) -> PathBuf {
    output(Command::new(format!("{ROOT}/scripts/tools")).arg(group)).unwrap();
    Path::new(ROOT).join(std::env::var_os("BELLOWS_TOOLS").unwrap_or(".tools".into())).join(group)
}

/// Helm, cut off from the developer's settings and kubeconfig.
pub fn helm(cluster: Option<&Cluster>, arguments: &[&str]) -> Result<String, String> {
    let (home, kubeconfig) = match cluster {
        Some(cluster) => (cluster.path("helm"), text(&cluster.info["kubeconfig"])),
        None => (env!("CARGO_TARGET_TMPDIR").into(), "/dev/null"),
    };
    let mut command = Command::new(tool("helm").join("bin/helm"));
    output(command.env_clear().env("HOME", home).env("KUBECONFIG", kubeconfig).args(arguments))
}

/// The objects of a release named `ml`.
pub fn render(settings: &str) -> Result<Vec<Value>, String> {
    let rendered = helm(None, &["template", "ml", CHART, IMAGE, "--set", settings])?;
    Ok(serde_saphyr::from_multiple(&rendered).unwrap())
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects.iter().filter(|object| object["kind"] == kind).collect()
}

#[test]
fn the_plain_manifest_matches_the_chart() {
    let fresh = concat!(env!("CARGO_TARGET_TMPDIR"), "/bellows.yaml");
    output(Command::new(format!("{ROOT}/scripts/manifest")).arg(fresh)).unwrap();
    assert!(std::fs::read(fresh).unwrap() == std::fs::read(MANIFEST).unwrap(), "run scripts/manifest");
}

#[test]
fn the_chart_has_the_daemons_version_and_crds() {
    helm(None, &["lint", "--strict", CHART, IMAGE]).unwrap();
    let objects = render("crdOwner=chart,edge.enabled=true").unwrap();
    let image = &of_kind(&objects, "Deployment")[0]["spec"]["template"]["spec"]["containers"][0]["image"];
    assert_eq!(image, concat!("example.com/bellows:", env!("CARGO_PKG_VERSION")));

    let printed: Vec<Value> = serde_saphyr::from_multiple(&output(bellows().arg("crds")).unwrap()).unwrap();
    let rendered = of_kind(&objects, "CustomResourceDefinition");
    assert_eq!(rendered.len(), printed.len());
    for crd in &printed {
        assert!(rendered.iter().any(|other| other["spec"] == crd["spec"]), "{} differs; run scripts/crds", name(crd));
    }
    // When the daemon installs them, it may write each of them and no other.
    let objects = render("crdOwner=daemon,edge.enabled=true").unwrap();
    let mut rules = of_kind(&objects, "ClusterRole")[0]["rules"].as_array().unwrap().iter();
    let rule = rules.find(|rule| rule["resources"][0] == "customresourcedefinitions").unwrap();
    let allowed: BTreeSet<_> = rule["resourceNames"].as_array().unwrap().iter().map(text).collect();
    assert_eq!(allowed, rendered.into_iter().map(name).collect());
}

#[test]
fn a_wrong_value_is_refused_by_name() {
    for (setting, words) in [
        ("maxLod=1", "maxLod"),
        ("image.repo=x", "repo"),
        ("image.repository=", "set image.repository"),
        ("maxLoad=90", "maxLoad"),
        ("scaleCooldown=60", "scaleCooldown"),
        ("policy=fast", "policy"),
        ("watchNamespace=A_B", "watchNamespace"),
        ("crdOwner=helm", "crdOwner"),
        ("resources.limit.memory=1Gi", "limit"),
    ] {
        let refusal = render(setting).unwrap_err();
        assert!(refusal.contains(words), "{setting}: {refusal}");
    }
}

#[test]
fn what_is_switched_off_leaves_no_rule_and_what_is_switched_on_holds_its_file() {
    let lean = Value::from(render("trainingJobs=false,crdOwner=none,userRoles=false").unwrap()).to_string();
    for word in [
        "paddlepaddle",
        "batch",
        "replicasets",
        "apiextensions",
        "aggregate-to",
        "monitoring.coreos",
        "sedna",
        "secrets",
    ] {
        assert!(!lean.contains(word), "{word}");
    }

    let full = render("showDemand=true,alerts.enabled=true,grafanaDashboard.enabled=true,serviceMonitor.enabled=true")
        .unwrap();
    let only = |kind| of_kind(&full, kind).pop().unwrap();
    let yaml = |text: &str| serde_saphyr::from_str::<Value>(text).unwrap();
    let class = yaml(include_str!("../../deploy/demand.yaml"));
    assert_eq!(only("PriorityClass").clone().with("metadata", class["metadata"].clone()), class);
    let job = format!("job={:?}", name(only("Service")));
    let alerts = include_str!("../../deploy/chart/files/alerts.yaml").replace("job=\"bellows\"", &job);
    assert_eq!(only("PrometheusRule")["spec"], yaml(&alerts));
    assert_eq!(only("ConfigMap")["data"]["bellows.json"], include_str!("../../deploy/chart/files/dashboard.json"));
    let monitor = &only("ServiceMonitor")["spec"];
    assert_eq!(monitor["endpoints"][0]["port"], only("Service")["spec"]["ports"][0]["name"]);
    for (label, value) in monitor["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(&only("Service")["metadata"]["labels"][label], value);
    }
}

#[test]
fn a_release_for_one_namespace_runs_its_jobs_and_may_write_nowhere_else() {
    let mut stage = Stage::new(1, &[]);
    stage.daemon = None;
    let (cluster, namespace) = (&*stage.cluster, &*stage.namespace);
    let values = json!({
        "watchNamespace": namespace, "crdOwner": "none", "userRoles": false, "showDemand": true,
        "maxLoad": 0.5, "policy": "fair", "scaleCooldown": "0s", "regrowDelay": "1m30s", "restartLimit": 0,
        "autoclean": false, "growNodeSelector": "stage,!spot", "apiQps": 1_000_000, "workers": 2, "logLevel": "debug",
        "logFormat": "json", "extraArgs": ["--gc-interval=1m"],
        "priorityClassName": "system-cluster-critical", "nodeSelector": {"pool": "system"}, "runAsUser": null,
        "tolerations": [{"operator": "Exists"}], "podLabels": {"a": "b"}, "image": {"pullSecrets": ["registry"]},
    });
    let file = cluster.path("values.json");
    std::fs::write(&file, values.to_string()).unwrap();
    let values = file.to_str().unwrap();
    helm(Some(cluster), &["install", "ml", CHART, IMAGE, "-n", "ops", "--create-namespace", "-f", values]).unwrap();

    let account = "system:serviceaccount:ops:ml-bellows";
    for (within, resource) in [(namespace, "pods"), ("ops", "leases.coordination.k8s.io")] {
        eventually("the roles to apply", || cluster.allows(account, within, "create", resource).then_some(()));
    }
    // What it may do in a namespace that it has nothing to do with.
    let elsewhere = cluster.kubectl(&["auth", "can-i", "--list", "--no-headers", "-n", "default", "--as", account]);
    for rule in elsewhere.unwrap().lines().filter(|rule| !rule.starts_with("selfsubject")) {
        assert!(rule.ends_with("[get]") || rule.ends_with("[list watch]"), "{rule}");
    }
    assert!(!cluster.allows(account, "ops", "create", "pods"));

    // The Deployment's own command line, but for what its pod would supply.
    let deployment = cluster.get("/apis/apps/v1/namespaces/ops/deployments/ml-bellows").unwrap();
    let written = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
    let mut arguments: Vec<&str> = written.iter().map(text).filter(|flag| !flag.starts_with("--metrics")).collect();
    assert!(arguments.contains(&"--restart-limit=0") && arguments.contains(&"--autoclean=false"));
    let kubeconfig = cluster.write_kubeconfig("release.kubeconfig", account);
    arguments.extend(["--kubeconfig", kubeconfig.to_str().unwrap(), "--leader-elect", "--lease-namespace=ops"]);
    let mut daemon = Daemon::spawn_with(cluster, &arguments);
    daemon.wait_for_line("ready");
    stage.start(job("a", "Torch", 2, 8), 4);
    assert!(!daemon.log().contains("forbidden"));
}

#[test]
fn no_way_of_removing_bellows_deletes_a_job() {
    let mut stage = Stage::alone(&["--nodes", "1x8"], &[]);
    let cluster = stage.cluster.clone();
    stage.submit(job("a", "Torch", 2, 2));
    stage.apply(training_job("b").with("spec/trainer/max-instance", 2));
    stage.runs("a", 2);
    stage.runs("b", 2);
    stage.daemon = None;
    let everything = || {
        let states = "-o=jsonpath={range .items[*]}{.metadata.uid}{.metadata.deletionTimestamp} {end}";
        let crds = cluster.kubectl(&["get", "crds", states]);
        (crds, cluster.kubectl(&["get", "elasticjobs,trainingjobs,pods,services", states]))
    };
    let before = everything();

    cluster.kubectl(&["apply", "--validate=strict", "--warnings-as-errors", "-f", MANIFEST]).unwrap();
    cluster.kubectl(&["delete", "-f", MANIFEST]).unwrap();
    let release = |arguments: &[&str]| helm(Some(&cluster), arguments).unwrap();
    release(&["install", "bellows", CHART, IMAGE, "--take-ownership", "--force-conflicts"]);
    release(&["upgrade", "bellows", CHART, IMAGE, "--set=trainingJobs=false"]);
    release(&["upgrade", "bellows", CHART, IMAGE, "--set=crdOwner=daemon"]);
    release(&["rollback", "bellows", "1"]);
    release(&["uninstall", "bellows"]);
    // It finds the CRDs that it left.
    release(&["install", "bellows", CHART, IMAGE]);
    release(&["uninstall", "bellows"]);
    stays(before, everything);
}

#[test]
fn openshift_chooses_the_daemons_user_unless_the_values_name_one() {
    let on_openshift = |setting: &str| {
        helm(None, &["template", "ml", CHART, IMAGE, "--api-versions=security.openshift.io/v1", "--set", setting])
            .unwrap()
    };
    assert!(!on_openshift("replicas=1").contains("runAsUser"));
    assert!(on_openshift("runAsUser=1000680000").contains("runAsUser: 1000680000"));
}
