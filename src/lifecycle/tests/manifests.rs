use super::*;

fn pod(spec: &Value, index: u32, attempt: u32) -> Value {
    pod_manifest(
        &job(spec),
        &NewPod { slot: Slot::trainer(index), node: Some("n1".into()), attempt, size: 3, supervisor: None },
        "name",
        &JobSettings::default(),
    )
}

fn variable(pod: &Value, name: &str) -> String {
    let mut named =
        pod["spec"]["containers"][0]["env"].as_array().unwrap().iter().filter(|entry| entry["name"] == name);
    let (entry, twin) = (named.next().unwrap(), named.next());
    assert_eq!(twin, None);
    entry["value"].as_str().unwrap().into()
}

fn pod_spec(spec: &mut Value) -> &mut Value {
    &mut spec["trainers"]["template"]["spec"]
}

fn address(pod: &Value) -> String {
    format!("{}.{}", pod["spec"]["hostname"].as_str().unwrap(), pod["spec"]["subdomain"].as_str().unwrap())
}

#[test]
fn each_torch_attempt_meets_at_a_new_place_in_trainer_0() {
    let spec = spec("Torch", 2, 4);
    let (host, guest, earlier) = (pod(&spec, 0, 1), pod(&spec, 2, 1), pod(&spec, 2, 0));
    assert_eq!(variable(&guest, "PET_RDZV_ENDPOINT"), address(&host) + ":29400");
    assert!(
        variable(&host, "PET_RDZV_CONF").contains("is_host=1")
            && variable(&guest, "PET_RDZV_CONF").contains("is_host=0")
    );
    assert_eq!([variable(&guest, "PET_NNODES"), variable(&guest, "PET_MAX_RESTARTS")], ["3:3", "0"]);
    for name in ["PET_RDZV_ENDPOINT", "PET_RDZV_ID"] {
        assert_ne!(variable(&guest, name), variable(&earlier, name));
    }
}

#[test]
fn a_gang_knows_its_ranks_and_peers() {
    let pods = [0, 1, 2].map(|index| pod(&spec("Gang", 2, 4), index, 5));
    assert_eq!(["RANK", "WORLD_SIZE", "PET_NODE_RANK"].map(|name| variable(&pods[2], name)), ["2", "3", "2"]);
    assert_eq!(variable(&pods[2], "MASTER_ADDR"), address(&pods[0]));
    assert_eq!(variable(&pods[2], "BELLOWS_TRAINER_HOSTS"), pods.each_ref().map(address).join(","));
}

#[test]
fn the_templates_variables_win_and_its_rendezvous_settings_add_to_ours() {
    let mut spec = spec("Torch", 2, 4);
    pod_spec(&mut spec)["containers"][0]["env"] =
        json!([{"name": "PET_MAX_RESTARTS", "value": "7"}, {"name": "PET_RDZV_CONF", "value": "read_timeout=5"}]);
    let pod = pod(&spec, 0, 0);
    assert_eq!(variable(&pod, "PET_MAX_RESTARTS"), "7");
    assert_eq!(variable(&pod, "PET_RDZV_CONF"), "is_host=1,join_timeout=900,read_timeout=900,read_timeout=5");
}

#[test]
fn trainers_are_told_their_accumulation_and_the_whole_grace_period() {
    let mut spec = spec("Torch", 2, 4);
    spec["trainers"]["globalBatch"] = json!({"total": 96, "perProcess": 8});
    pod_spec(&mut spec)["terminationGracePeriodSeconds"] = json!(240);
    let pod = pod(&spec, 0, 0);
    assert_eq!(
        ["BELLOWS_ACCUMULATION_STEPS", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"].map(|name| variable(&pod, name)),
        ["4", "240"]
    );
}

#[test]
fn the_pin_is_added_to_each_of_the_users_terms() {
    let mut spec = spec("Independent", 1, 1);
    let zone = |zone: &str| json!([{"key": "zone", "operator": "In", "values": [zone]}]);
    let affinity = |terms: Value| json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
    pod_spec(&mut spec)["affinity"] =
        affinity(json!([{"matchExpressions": zone("a")}, {"matchExpressions": zone("b")}]));
    let pinned = |name| json!({"matchExpressions": zone(name), "matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]});
    assert_eq!(pod(&spec, 0, 0)["spec"]["affinity"], affinity(json!([pinned("a"), pinned("b")])));
}

#[test]
fn shared_memory_is_added_unless_the_template_mounts_its_own() {
    let mut spec = spec("Torch", 1, 1);
    spec["trainers"]["sharedMemory"] = json!("8Gi");
    assert_eq!(pod(&spec, 0, 0)["spec"]["volumes"][0]["emptyDir"], json!({"medium": "Memory", "sizeLimit": "8Gi"}));
    pod_spec(&mut spec)["containers"][0]["volumeMounts"] = json!([{"name": "mine", "mountPath": "/dev/shm/"}]);
    assert_eq!(pod(&spec, 0, 0)["spec"]["volumes"], Value::Null);
}

#[test]
fn a_template_cannot_choose_its_namespace_or_pass_for_another_job() {
    let mut spec = spec("Torch", 1, 1);
    spec["trainers"]["template"]["metadata"] =
        json!({"namespace": "other", "labels": {"bellows.dev/job": "other", "team": "a"}});
    let metadata = pod(&spec, 0, 0)["metadata"].take();
    assert_eq!(
        [&metadata["namespace"], &metadata["labels"]["bellows.dev/job"], &metadata["labels"]["team"]],
        ["team", "job", "a"]
    );
}

#[test]
fn no_value_of_the_wrong_type_anywhere_in_a_template_causes_a_panic() {
    let mut full = spec("Torch", 1, 1);
    let terms = json!([{"matchFields": [{"key": "a", "operator": "In"}]}]);
    pod_spec(&mut full)["affinity"] =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
    pod_spec(&mut full)["volumes"] = json!([{"name": "v"}]);
    pod_spec(&mut full)["containers"][0]["env"] = json!([{"name": "PET_RDZV_CONF", "value": "a=b"}]);
    full["trainers"]["template"]["metadata"] =
        json!({"labels": {"a": "b"}, "annotations": {"a": "b"}, "finalizers": ["a"]});
    fn pointers(value: &Value, at: String) -> Vec<String> {
        let fields = value.as_object().into_iter().flatten().map(|(key, inner)| (key.replace('/', "~1"), inner));
        let items = value.as_array().into_iter().flatten().enumerate().map(|(index, inner)| (index.to_string(), inner));
        fields
            .chain(items)
            .flat_map(|(key, inner)| pointers(inner, format!("{at}/{key}")))
            .chain([at.clone()])
            .collect()
    }
    let mut made = 0;
    for pointer in pointers(&full, String::new()) {
        for wrong in [json!(null), json!(1), json!("x"), json!([]), json!({}), json!([null]), json!([[]])] {
            let mut spec = full.clone();
            *spec.pointer_mut(&pointer).unwrap() = wrong;
            if job(&spec).problem.is_none() {
                made += usize::from(pod(&spec, 0, 0)["kind"] == "Pod");
            }
        }
    }
    assert!(made > 20);
}

fn role_pod(spec: &Value, role: &str) -> Value {
    pod_manifest(
        &job(spec),
        &NewPod { slot: Slot { role: role.into(), index: 0 }, node: None, attempt: 0, size: 3, supervisor: None },
        "name",
        &JobSettings::default(),
    )
}

#[test]
fn a_leader_has_rank_0_and_counts_as_one_of_the_group() {
    let spec = with_role(spec("Gang", 2, 4), json!({"name": "master", "leader": true}));
    let (leader, worker) = (role_pod(&spec, "master"), pod(&spec, 0, 0));
    for (pod, rank) in [(&leader, "0"), (&worker, "1")] {
        assert_eq!(
            ["RANK", "WORLD_SIZE", "MASTER_ADDR"].map(|name| variable(pod, name)),
            [rank, "4", &address(&leader)]
        );
    }
}

#[test]
fn tf_config_lists_every_task_and_no_other_role() {
    let mut spec = ["chief", "ps", "board"]
        .into_iter()
        .fold(spec("TensorFlow", 2, 4), |spec, name| with_role(spec, json!({"name": name})));
    spec["roles"][1]["template"]["spec"]["containers"][0]["ports"] =
        json!([{"name": "tfjob-port", "containerPort": 7}]);
    let (chief, ps, workers) =
        (role_pod(&spec, "chief"), role_pod(&spec, "ps"), [0, 1, 2].map(|index| pod(&spec, index, 0)));
    let at = |pod: &Value| address(pod) + ":2222";
    let cluster = json!({"chief": [at(&chief)], "ps": [address(&ps) + ":7"], "worker": workers.each_ref().map(at)});
    for (pod, task, index) in [(&chief, "chief", 0), (&ps, "ps", 0), (&workers[2], "worker", 2)] {
        let config: Value = variable(pod, "TF_CONFIG").parse().unwrap();
        assert_eq!(config, json!({"cluster": cluster, "task": {"type": task, "index": index}, "environment": "cloud"}));
    }
    for alone in [role_pod(&spec, "board"), pod(&super::spec("TensorFlow", 1, 1), 0, 0)] {
        assert!(!alone.to_string().contains("TF_CONFIG"));
    }
}

#[test]
fn paddle_meets_in_its_own_etcd_or_the_one_named_under_a_new_id_each_attempt() {
    let mut spec = spec("Paddle", 2, 4);
    let (first, tenth) = (pod(&spec, 1, 1), pod(&spec, 1, 10));
    assert_eq!(variable(&first, "PADDLE_MASTER"), format!("etcd://{}:2379", address(&role_pod(&spec, ETCD))));
    assert_eq!(["PADDLE_NNODES", "PADDLE_RANK"].map(|name| variable(&first, name)), ["3", "1"]);
    assert!(!variable(&tenth, "PADDLE_JOB_ID").starts_with(&variable(&first, "PADDLE_JOB_ID")));
    spec["etcdEndpoint"] = json!("etcd.infra:12379");
    assert_eq!(
        (variable(&pod(&spec, 0, 0), "PADDLE_MASTER"), job(&spec).spec.roles.len()),
        ("etcd://Etcd.infra:12379".into(), 0)
    );
}

#[test]
fn on_the_hosts_network_no_two_jobs_or_tasks_listen_at_one_port() {
    let on_host = |runtime: &str, uid: &str| {
        let mut spec = spec(runtime, 3, 3);
        pod_spec(&mut spec)["hostNetwork"] = true.into();
        let mut job = job(&spec);
        job.key.uid = uid.into();
        let pod = NewPod { slot: Slot::trainer(0), node: None, attempt: 0, size: 3, supervisor: None };
        pod_manifest(&job, &pod, "name", &JobSettings::default())
    };
    let port = |address: &str| address.rsplit(':').next().unwrap().parse::<u16>().unwrap();
    let mut ports = Vec::new();
    for number in 0..4 {
        ports.push(port(&variable(&on_host("Torch", &format!("t{number}")), "PET_RDZV_ENDPOINT")));
        ports.push(port(&variable(&on_host("Gang", &format!("g{number}")), "MASTER_PORT")));
    }
    let config: Value = serde_json::from_str(&variable(&on_host("TensorFlow", "tf"), "TF_CONFIG")).unwrap();
    ports.extend(config["cluster"]["worker"].as_array().unwrap().iter().map(|task| port(task.as_str().unwrap())));
    assert_eq!(ports.iter().collect::<BTreeSet<_>>().len(), 11, "{ports:?}");
}
