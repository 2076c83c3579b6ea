//! The planner against the real scheduler, on random nodes and pods, a third of them with resource claims.
//! `BELLOWS_SCHEDULER_SEEDS=1..500` chooses the cases.
//!
//! The scheduler first gets the job's pods unpinned, one by one, until it refuses one. Bellows must then run exactly as
//! many trainers as the scheduler bound, each on the node that it planned.

use std::sync::{
    Mutex,
    atomic::{AtomicUsize, Ordering},
};

use fastrand::Rng;

use crate::{dra, harness::*, placement::*};

const MOST_TRAINERS: usize = 7;
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

struct Case {
    stage: Stage,
    rng: Rng,
    nodes: usize,
    /// The devices that each node has in a ResourceSlice, if they have any.
    devices: usize,
    claims_made: usize,
}

impl Case {
    fn one_in(&mut self, odds: u8) -> bool {
        self.rng.u8(..odds) == 0
    }

    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())].clone()
    }

    fn add_nodes(&mut self) {
        for number in 1..=self.nodes {
            let gpus = self.pick(&[0, 2, 4, 4, 8]);
            let mut node = node(&self.stage.node(number), &self.stage.namespace, gpus);
            node["metadata"]["labels"]["tier"] = self.rng.u8(..3).to_string().into();
            node["status"]["allocatable"]["cpu"] = self.pick(&["6", "16", "64"]).into();
            node["status"]["allocatable"]["pods"] = self.pick(&["4", "110", "110"]).into();
            let taint = json!({"key": "dedicated", "effect": self.pick(&["NoSchedule", "PreferNoSchedule"])});
            node["spec"] = json!({"taints": self.one_in(4).then_some([taint]), "unschedulable": self.one_in(12)});
            self.stage.cluster.post("/api/v1/nodes", &node);
            let large = self.pick(&[0, 1, 4, 4]);
            let device = |at| if at < large { dra::device(at, "H100", "80Gi") } else { dra::device(at, "T4", "15Gi") };
            if self.devices > 0 {
                dra::add_slice(&self.stage, name(&node), (0..self.devices).map(device).collect());
            }
        }
        // One watch tells the scheduler of all nodes. Once it binds a pod to a newer one, it knows these too.
        let last = format!("{}-last", self.stage.namespace);
        self.stage.cluster.post("/api/v1/nodes", &node(&last, &self.stage.namespace, 0));
        let mut probe = pod_spec(0).with("nodeSelector", json!({HOSTNAME: last}));
        if self.devices > 0 {
            // The same goes for slices.
            dra::add_class(&self.stage, None);
            dra::add_slice(&self.stage, &last, (0..self.devices).map(|at| dra::device(at, "T4", "15Gi")).collect());
            let request = json!({"exactly": dra::request(&self.stage, 1, None)});
            probe["resourceClaims"] = dra::add_template(&self.stage, "probe", request);
        }
        let probe = self.add("probe", &json!({}), probe);
        eventually("the probe", || self.stage.cluster.get(&self.stage.pod_path(&probe)).filter(is_running));
        self.remove(&[probe]);
    }

    fn claims(&mut self) -> Value {
        let is_large = "device.capacity['DRIVER'].memory.compareTo(quantity('40Gi')) >= 0";
        let (selector, count) = (self.one_in(2).then_some(is_large), self.pick(&[1, 1, 2]));
        let of = |count, selector| dra::request(&self.stage, count, selector);
        let is_small = Some("device.attributes['DRIVER'].productName.lowerAscii().matches('^t4$')");
        let request = match self.rng.u8(..6) {
            0 => json!({"exactly": of(0, None).with("count", Value::Null).with("allocationMode", "All")}),
            1 => json!({"firstAvailable": [of(1, selector).with("name", "a"), of(1, is_small).with("name", "b")]}),
            _ => json!({"exactly": of(count, selector)}),
        };
        self.claims_made += 1;
        dra::add_template(&self.stage, &format!("t{}", self.claims_made), request)
    }

    fn selector(&mut self) -> Value {
        let (operator, app) = (self.pick(&["In", "NotIn"]), self.pick(&["train", "web"]));
        let rules =
            json!([{"key": "app", "operator": "Exists"}, {"key": "app", "operator": operator, "values": [app]}]);
        match self.one_in(3) {
            true => json!({"matchExpressions": rules}),
            false => json!({"matchLabels": {"app": app}}),
        }
    }

    /// What both the job's pods and other people's may have.
    fn spec(&mut self, gpus: u32) -> Value {
        let mut spec = pod_spec(gpus).with("terminationGracePeriodSeconds", 0);
        spec["containers"][0]["resources"]["requests"] = json!({"cpu": self.pick(&["100m", "1", "2500m"])});
        if self.one_in(3) {
            let (protocol, address) = (self.pick(&["TCP", "TCP", "UDP"]), self.pick(&["", "", "10.0.0.1", "10.0.0.2"]));
            let port = json!({"containerPort": 80, "hostPort": 80, "protocol": protocol, "hostIP": address});
            spec["containers"][0]["ports"] = json!([port]);
        }
        if self.one_in(4) {
            let mut term = json!({"topologyKey": HOSTNAME, "labelSelector": self.selector()});
            match self.rng.u8(..5) {
                0 => term["namespaces"] = json!(["elsewhere"]),
                1 => term["namespaceSelector"] = json!({}),
                _ => {}
            }
            spec["affinity"]["podAntiAffinity"][REQUIRED] = json!([term]);
        }
        if self.devices > 0 && !self.one_in(4) {
            spec["resourceClaims"] = self.claims();
        }
        if self.one_in(5) {
            let needs = json!({"requests": {"cpu": "3"}});
            let policy = self.one_in(2).then_some("Always");
            spec["initContainers"] =
                json!([{"name": "init", "image": "x", "resources": needs, "restartPolicy": policy}]);
        }
        spec
    }

    fn trainer(&mut self) -> Value {
        let gpus = self.pick(&[1, 1, 2, 4]);
        let mut spec = self.spec(gpus);
        if self.one_in(2) {
            spec["tolerations"] = json!([{"key": "dedicated", "operator": "Exists"}]);
        }
        if self.one_in(4) {
            let rule = json!({"key": "tier", "operator": self.pick(&["In", "NotIn", "Gt", "Lt"]), "values": ["1"]});
            spec["affinity"]["nodeAffinity"][REQUIRED] = json!({"nodeSelectorTerms": [{"matchExpressions": [rule]}]});
        } else if self.one_in(2) {
            // This leaves the node without GPUs out of a spread, which it would otherwise hold at `maxSkew`.
            let rule = json!({"key": "tier", "operator": "Exists"});
            spec["affinity"]["nodeAffinity"][REQUIRED] = json!({"nodeSelectorTerms": [{"matchExpressions": [rule]}]});
        }
        if self.one_in(3) {
            spec["topologySpreadConstraints"] = json!([{
                "topologyKey": HOSTNAME,
                "whenUnsatisfiable": "DoNotSchedule",
                "maxSkew": self.rng.u8(1..3),
                "labelSelector": self.selector(),
                "nodeTaintsPolicy": self.pick(&["Honor", "Ignore"]),
            }]);
        }
        if self.one_in(6) {
            let mode = self.pick(&["ReadWriteOncePod", "ReadWriteMany"]);
            let rule = json!({"key": "tier", "operator": "NotIn", "values": ["0"]});
            let reach = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}});
            spec["volumes"] = add_claim(&self.stage, mode, json!({"nodeAffinity": reach}));
        }
        spec
    }

    fn add(&self, name: &str, labels: &Value, spec: Value) -> Value {
        let pod = json!({"metadata": {"name": name, "labels": labels}, "spec": spec});
        self.stage.cluster.post(&self.stage.path("pods"), &pod)
    }

    fn remove(&self, pods: &[Value]) {
        pods.iter()
            .for_each(|pod| self.stage.cluster.delete(&format!("{}?gracePeriodSeconds=0", self.stage.pod_path(pod))));
        let claims = format!("/apis/resource.k8s.io/v1/namespaces/{}/resourceclaims", self.stage.namespace);
        let is_held = |claim: &Value| {
            let owner = text(&claim["metadata"]["ownerReferences"][0]["uid"]);
            claim["status"]["allocation"].is_object() && pods.iter().any(|pod| uid(pod) == owner)
        };
        let are_free = || self.devices == 0 || !self.stage.cluster.list(&claims).iter().any(is_held);
        eventually("their devices to be freed", || are_free().then_some(()));
    }

    /// Makes pods with these labels and specs, and returns those that the scheduler bound.
    fn add_until_refused(&mut self, prefix: &str, pods: Vec<(Value, Value)>) -> Vec<Value> {
        let mut bound = Vec::new();
        for (number, (labels, spec)) in pods.into_iter().enumerate() {
            let path = self.stage.pod_path(&self.add(&format!("{prefix}-{number}"), &labels, spec));
            // A pod is also refused while the scheduler has yet to see its claim.
            let lacks_claim = |pod: &Value| {
                ["resourceclaim", "ResourceClaim", "does not exist"]
                    .iter()
                    .any(|words| pod["status"]["conditions"].to_string().contains(words))
            };
            let is_judged = |pod: &Value| !node_of(pod).is_empty() || (is_unschedulable(pod) && !lacks_claim(pod));
            let pod = eventually("the scheduler", || self.stage.cluster.get(&path).filter(is_judged));
            if node_of(&pod).is_empty() {
                self.remove(&[pod]);
                break;
            }
            bound.push(pod);
        }
        bound
    }

    /// Returns how many trainers fit.
    fn play(&mut self) -> usize {
        self.stage.daemon = None;
        self.add_nodes();
        let other = |case: &mut Self| {
            let (gpus, app) = (case.pick(&[0, 0, 1, 2]), case.pick(&["train", "web", "web"]));
            (json!({"app": app}), case.spec(gpus))
        };
        let others = (0..self.rng.usize(..6)).map(|_| other(self)).collect();
        self.add_until_refused("other", others);
        let (labels, spec) = (json!({"app": "train"}), self.trainer());
        let trial = self.add_until_refused("trial", vec![(labels.clone(), spec.clone()); MOST_TRAINERS]);
        self.remove(&trial);

        // Filler, which no selector here selects, must make no difference to a minimum.
        let fitting = trial.len();
        let has_filler = fitting > 0 && self.one_in(3);
        if has_filler {
            let filler = pod_spec(2).with("priorityClassName", priority_class(&self.stage, -1, "Never"));
            self.add_until_refused("filler", vec![(json!({}), filler.with("terminationGracePeriodSeconds", 0)); 6]);
        }
        self.stage.start_daemon();
        let (min, max) = if has_filler { (fitting, fitting) } else { (1, MOST_TRAINERS) };
        let template = json!({"metadata": {"labels": labels}, "spec": spec});
        self.stage
            .submit(job("a", "Independent", min as u32, max as u32).with("spec/trainers/template", template.clone()));

        let waits = ["NoMatchingNode", "TooLarge", "InsufficientCapacity"];
        let status = self.stage.wait_for("a", "an answer", |status| {
            let is_refused = status["phase"] == "Pending" && waits.contains(&text(&status["reason"]));
            is_refused || status["phase"] == "Running" || status["setback"].is_object()
        });
        let planned = status["trainers"]["desired"].as_u64().unwrap() as usize;
        assert_eq!((planned, &status["setback"]), (fitting, &Value::Null), "{template}\n{status}");
        for pod in self.stage.pods("a") {
            assert_eq!(node_of(&pod), text(&pod["metadata"]["annotations"]["bellows.dev/pin"]), "{template}");
        }
        fitting
    }

    fn clean_up(&self) {
        let cluster = &self.stage.cluster;
        cluster.delete(&self.stage.job_path("a"));
        self.stage.has_no_pods("a");
        cluster.delete(&self.stage.path("pods?gracePeriodSeconds=0"));
        cluster.delete(&format!("/api/v1/nodes?labelSelector=stage%3D{}", self.stage.namespace));
        if self.devices > 0 {
            dra::remove_slices(&self.stage);
        }
    }
}

#[test]
fn bellows_runs_as_many_trainers_as_the_scheduler_can_bind_and_they_go_where_it_planned() {
    let chosen = std::env::var("BELLOWS_SCHEDULER_SEEDS").unwrap_or("1..24".into());
    let (first, last) = chosen.split_once("..").unwrap_or((&chosen, &chosen));
    let seeds = Mutex::new(first.parse::<u64>().unwrap()..=last.parse().unwrap());
    let by_size: [AtomicUsize; MOST_TRAINERS + 1] = Default::default();
    let play = |seed: u64| {
        let mut rng = Rng::with_seed(seed);
        let stage = Stage::new(0, &["--max-load", "1"]);
        let devices = if seed.is_multiple_of(3) && dra::has_dra(&stage) { rng.usize(2..5) } else { 0 };
        let mut case = Case { stage, nodes: rng.usize(2..6), devices, claims_made: 0, rng };
        by_size[case.play()].fetch_add(1, Ordering::Relaxed);
        case.clean_up();
    };
    let failed = Mutex::new(Vec::new());
    let next = || seeds.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let fails = |seed: &u64| std::panic::catch_unwind(|| play(*seed)).is_err();
                let own: Vec<_> = std::iter::from_fn(next).filter(fails).collect();
                failed.lock().unwrap().extend(own);
            });
        }
    });
    println!("cases by how many trainers fit, from 0 to {MOST_TRAINERS}: {by_size:?}");
    assert_eq!(failed.into_inner().unwrap(), [0_u64; 0], "replay a seed with BELLOWS_SCHEDULER_SEEDS");
}
