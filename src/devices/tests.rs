use super::*;
use crate::{
    autoscaler::{self, Memory, Settings, Workload},
    model::*,
};

const DRIVER: &str = "gpu.nvidia.com";
const GPUS: &str = "gpu.nvidia.com/gpu";
const IS_LARGE: &str = "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('40Gi')) >= 0";

fn device(number: usize, product: &str, memory: &str) -> Device {
    let text = |name: &str, text: &str| (name.into(), DeviceProperty::Text(text.into()));
    let properties = vec![
        text("productName", product),
        text("uuid", &format!("GPU-{number}")),
        ("cudaComputeCapability".into(), DeviceProperty::Version("9.0.0".into())),
        ("memory".into(), DeviceProperty::Capacity(memory.into())),
    ];
    Device { name: format!("gpu-{number}"), properties, ..Device::default() }
}

fn request(count: u32, selectors: &[&str]) -> DeviceRequest {
    let selectors = selectors.iter().map(|text| (*text).into()).collect();
    DeviceRequest { class: "gpu".into(), selectors, count: DeviceCount::Exactly(count), ..DeviceRequest::default() }
}

#[derive(Default)]
struct Cluster {
    snapshot: Snapshot,
    objects: DeviceObjects,
    matcher: Matcher,
}

impl Cluster {
    /// Nodes n1, n2 and so on, with so many H100s and T4s.
    fn new(nodes: &[(usize, usize)]) -> Self {
        let mut cluster = Self::default();
        let selectors = vec![format!("device.driver == '{DRIVER}'").into()];
        cluster.objects.classes.push(DeviceClass { name: "gpu".into(), selectors, extended_resource: None }.into());
        for (number, (large, small)) in nodes.iter().enumerate() {
            let name: NodeName = format!("n{}", number + 1).into();
            let each =
                |at| if at < *large { device(at, "NVIDIA H100", "80Gi") } else { device(at, "Tesla T4", "15Gi") };
            let (uid, pool, devices) = ((&*name).into(), name.to_string(), (0..large + small).map(each).collect());
            let slice = DeviceSlice {
                uid,
                driver: DRIVER.into(),
                pool,
                node: Some(name.clone()),
                devices,
                ..Default::default()
            };
            cluster.objects.slices.push(slice.into());
            cluster
                .snapshot
                .nodes
                .push(Node { name, allocatable: Resources::from_iter([(PODS, 110)]), ..Node::default() }.into());
        }
        cluster
    }

    fn slice(&mut self, at: usize) -> &mut DeviceSlice {
        Arc::make_mut(&mut self.objects.slices[at])
    }

    fn submit_with(&mut self, name: &str, claim: Option<PodClaim>) -> &mut Workload {
        let trainer = PodRequirements {
            requests: Resources::from_iter([(PODS, 1)]),
            device_claims: Vec::from_iter(claim),
            ..Default::default()
        };
        let key = JobKey { namespace: name.into(), name: name.into(), uid: name.into(), ..JobKey::default() };
        self.snapshot.jobs.push_mut(Workload {
            key,
            sizes: Sizes::range(1, 32),
            trainer: trainer.into(),
            ..Workload::default()
        })
    }

    /// A job of 1 to 32 independent trainers in a namespace of its own, each of which makes one request.
    fn submit(&mut self, name: &str, alternatives: Vec<DeviceRequest>) -> &mut Workload {
        let spec = ClaimSpec { requests: vec![alternatives], has_constraints: false }.into();
        self.objects.templates.push(ClaimTemplate { namespace: name.into(), name: "t".into(), spec }.into());
        self.submit_with(name, Some(PodClaim::Template("t".into())))
    }

    /// A claim in the namespace `a`, which holds these devices of n1 unless it asks for more than there are.
    fn claim(&mut self, name: &str, pod: Option<&str>, count: u32, held: &[usize]) {
        let on_n1 = Requirement { key: "metadata.name".into(), operator: "In".into(), values: vec!["n1".into()] };
        let allocation = (!held.is_empty()).then(|| Allocation {
            devices: held.iter().map(|at| [DRIVER.into(), "n1".into(), format!("gpu-{at}")]).collect(),
            nodes: Some(vec![Term { match_fields: vec![on_n1], ..Term::default() }]),
        });
        let spec = ClaimSpec { requests: vec![vec![request(count, &[])]], has_constraints: false }.into();
        let (namespace, uid, pod) = ("a".into(), name.into(), pod.map(Into::into));
        self.objects.claims.push(
            DeviceClaim { namespace, name: name.into(), uid, pod, spec, allocation, ..Default::default() }.into(),
        );
    }

    fn counted(&mut self) -> Snapshot {
        let mut snapshot = self.snapshot.clone();
        count_devices(&mut snapshot, Some(&self.objects), &mut self.matcher);
        snapshot
    }

    fn target(&mut self, job: &str) -> Target {
        autoscaler::plan(&self.counted(), &Settings::default(), &Memory::default()).targets.remove(&job.into()).unwrap()
    }

    /// Its trainers on each node.
    fn spread(&mut self, job: &str) -> Vec<usize> {
        let target = self.target(job);
        assert_eq!(target.unpinned, [], "{}", target.message);
        self.snapshot
            .nodes
            .iter()
            .map(|node| target.placement.values().filter(|name| **name == node.name).count())
            .collect()
    }
}

#[test]
fn requests_count_the_devices_that_their_selectors_pick() {
    let all = DeviceRequest { count: DeviceCount::All, ..request(0, &[IS_LARGE]) };
    for (alternatives, spread) in [
        (vec![request(1, &[])], [4, 4, 4]),
        (vec![request(3, &[])], [1, 1, 1]),
        (vec![request(1, &[IS_LARGE])], [4, 1, 0]),
        (vec![request(2, &[IS_LARGE])], [2, 0, 0]),
        (vec![all], [1, 0, 0]),
        (vec![request(1, &["false"]), request(1, &[IS_LARGE])], [4, 1, 0]),
        (vec![request(1, &[IS_LARGE]), request(1, &[])], [4, 4, 4]),
    ] {
        let mut cluster = Cluster::new(&[(4, 0), (1, 3), (0, 4)]);
        cluster.submit("a", alternatives.clone());
        assert_eq!(cluster.spread("a"), spread, "{alternatives:?}");
    }
}

#[test]
fn selectors_are_evaluated_as_kubernetes_does() {
    for (selector, trainers) in [
        ("device.attributes['gpu.nvidia.com'].productName.lowerAscii().matches('^.*h100.*$')", 1),
        ("device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('16Gi'))", 1),
        ("device.capacity['gpu.nvidia.com'].memory == quantity('15360Mi')", 2),
        ("device.attributes['gpu.nvidia.com'].cudaComputeCapability.isLessThan(semver('10.0.0'))", 3),
        (
            "cel.bind(gpu, device.attributes['gpu.nvidia.com'], gpu.uuid == 'GPU-2' || gpu.productName.endsWith('H100'))",
            2,
        ),
        ("['T4', 'L4'].exists(name, device.attributes['gpu.nvidia.com'].productName.contains(name))", 2),
        ("!has(device.attributes['other.example.com'].model) && 'uuid' in device.attributes['gpu.nvidia.com']", 3),
        ("device.driver == 'other' && device.attributes['other'].model == 'x'", 0),
    ] {
        let mut cluster = Cluster::new(&[(1, 2)]);
        cluster.submit("a", vec![request(1, &[selector])]);
        assert_eq!(cluster.spread("a"), [trainers], "{selector}");
    }
}

#[test]
fn a_bad_or_costly_selector_hurts_only_its_own_job() {
    let list = format!("[{}]", ["1"; 100].join(","));
    let costly = format!("{list}.all(a, {list}.all(b, {list}.all(c, a == c)))");
    let doubling = format!("cel.bind(s, 'x', {}s.size() > 0{})", "cel.bind(s, s + s, ".repeat(12), ")".repeat(12));
    let (chain, nested) =
        (format!("device{} == 1", ".a".repeat(5000)), format!("{}true{}", "(".repeat(4000), ")".repeat(4000)));
    for (selector, words) in [
        (
            "device.attributes['gpu.nvidia.com'].typo == 1",
            "a selector reads typo, which a device of gpu.nvidia.com does not have",
        ),
        (&costly, "left to the scheduler, as a selector is too costly"),
        (&doubling, "a selector uses +"),
        (&chain, "left to the scheduler"),
        (&nested, "left to the scheduler"),
        (r"device.driver.matches('(\\w{100}){100}')", "a pattern that is too large"),
        ("a.B{c: 1} == 1", "builds a list or a map"),
        ("1 / 0 == 1", "cannot evaluate"),
    ] {
        let mut cluster = Cluster::new(&[(4, 0)]);
        cluster.submit("bad", vec![request(1, &[selector])]);
        cluster.submit("good", vec![request(1, &[])]);
        // Until it has run, it has no more than its minimum.
        let bad = cluster.target("bad").placement.len();
        assert!(bad <= 1 && cluster.spread("good") == [4 - bad]);
        assert!(cluster.target("bad").message.contains(words), "{}", cluster.target("bad").message);
    }
}

#[test]
fn a_namespace_with_many_selectors_waits_for_its_own() {
    let mut cluster = Cluster::new(&[(4, 0)]);
    let selectors: Vec<_> =
        (0..32).map(|number| format!("device.driver != '{}'", number.to_string().repeat(200))).collect();
    cluster.submit("greedy", vec![request(1, &Vec::from_iter(selectors.iter().map(String::as_str)))]);
    cluster.submit("modest", vec![request(1, &[IS_LARGE])]);
    let planned = |_| cluster.counted().jobs.iter().map(|job| job.key.name.to_string()).collect::<Vec<_>>();
    let rounds: Vec<_> = (0..10).map(planned).collect();
    assert!(rounds[0] == ["modest"] && rounds[9].len() == 2, "{rounds:?}");
    cluster.submit("excessive", vec![request(1, &["true"; 64])]);
    assert!(cluster.target("excessive").message.contains("over 64 different requests and selectors"));
}

#[test]
fn tainted_devices_are_only_for_requests_that_tolerate_them() {
    let taint = Taint { key: "gpu.nvidia.com/xid".into(), effect: "NoSchedule".into(), ..Taint::default() };
    let any = Toleration { operator: "Exists".into(), ..Toleration::default() };
    for (request, spread) in [
        (request(1, &[]), [3, 0]),
        (DeviceRequest { tolerations: vec![any], ..request(1, &[]) }, [4, 4]),
        (DeviceRequest { count: DeviceCount::All, ..request(1, &[]) }, [0, 0]),
    ] {
        let mut cluster = Cluster::new(&[(4, 0), (4, 0)]);
        cluster.slice(0).devices[0].taints.push(taint.clone());
        cluster
            .objects
            .taint_rules
            .push(DeviceTaintRule { pool: Some("n2".into()), taint: taint.clone(), ..Default::default() }.into());
        cluster.submit("a", vec![request]);
        assert_eq!(cluster.spread("a"), spread);
    }
}

#[test]
fn only_a_pools_latest_generation_counts_and_only_once_it_is_complete() {
    let mut cluster = Cluster::new(&[(4, 0), (4, 0)]);
    let newer = DeviceSlice {
        uid: "new".into(),
        pool_generation: 1,
        devices: vec![device(0, "H100", "80Gi")],
        ..cluster.slice(0).clone()
    };
    cluster.objects.slices.push(newer.into());
    cluster.slice(1).slices_in_pool = 2;
    cluster.submit("a", vec![request(1, &[])]);
    assert_eq!(cluster.spread("a"), [1, 0]);
}

#[test]
fn a_changed_slice_is_matched_again() {
    let mut cluster = Cluster::new(&[(1, 1)]);
    cluster.submit("a", vec![request(1, &[IS_LARGE])]);
    assert_eq!(cluster.spread("a"), [1]);
    (cluster.slice(0).devices[1], cluster.slice(0).generation) = (device(1, "H100", "80Gi"), 2);
    assert_eq!(cluster.spread("a"), [2]);
}

#[test]
fn an_extended_resource_that_a_class_serves_is_counted_once() {
    let mut cluster = Cluster::new(&[(4, 0), (0, 0)]);
    Arc::make_mut(&mut cluster.objects.classes[0]).extended_resource = Some("nvidia.com/gpu".into());
    Arc::make_mut(&mut cluster.snapshot.nodes[1]).allocatable.set("nvidia.com/gpu", 2);
    let requirements =
        Arc::new(PodRequirements { requests: Resources::from_iter([("nvidia.com/gpu", 1)]), ..Default::default() });
    cluster.snapshot.pods.push(
        Pod { uid: "p".into(), node: Some("n1".into()), requirements: requirements.clone(), ..Pod::default() }.into(),
    );
    cluster.claim("made-by-the-scheduler", Some("p"), 1, &[0]);
    cluster.submit_with("a", None).trainer = requirements;
    assert_eq!(cluster.spread("a"), [3, 2]);
    cluster.snapshot.jobs.clear();
    cluster.submit("b", vec![request(1, &[])]);
    assert_eq!(cluster.spread("b"), [3, 0]);
}

#[test]
fn a_shared_claim_counts_once_and_keeps_its_pods_on_its_node() {
    let mut cluster = Cluster::new(&[(4, 0), (4, 0)]);
    cluster.claim("shared", None, 2, &[0, 1]);
    cluster.submit_with("a", Some(PodClaim::Shared("shared".into())));
    cluster.submit("b", vec![request(1, &[])]);
    assert_eq!([cluster.spread("a"), cluster.spread("b")], [[32, 0], [2, 4]]);
}

#[test]
fn devices_are_kept_for_a_shared_claim_that_has_none_yet() {
    let mut cluster = Cluster::new(&[(4, 0), (2, 0)]);
    cluster.claim("shared", None, 3, &[]);
    cluster.submit_with("a", Some(PodClaim::Shared("shared".into())));
    cluster.submit("b", vec![request(1, &[])]);
    assert_eq!([cluster.spread("a"), cluster.spread("b")], [[32, 0], [1, 2]]);
}

#[test]
fn a_quota_on_a_class_limits_the_job() {
    let mut cluster = Cluster::new(&[(8, 0)]);
    let limits = vec![(format!("gpu{CLASS_QUOTA}").into(), 5)];
    cluster.snapshot.quotas.push(Quota { namespace: "a".into(), name: "q".into(), limits, ..Quota::default() }.into());
    cluster.submit("a", vec![request(2, &[])]);
    assert_eq!(cluster.target("a").message, "has 2 of 1-32 trainers; quota q allows 5 gpu devices");
}

#[test]
fn a_node_gets_its_gpu_type_from_its_devices() {
    let node = Cluster::new(&[(2, 0)]).counted().nodes.remove(0);
    let gpu = node.gpu.as_ref().unwrap();
    assert_eq!((&*gpu.name, gpu.memory, node.allocatable.get(GPUS)), ("H100", Some(80 << 30), 2));
}

#[test]
fn a_job_says_what_is_missing_or_left_to_the_scheduler() {
    let mut cluster = Cluster::new(&[(4, 0), (0, 4)]);
    cluster.submit_with("no-template", Some(PodClaim::Template("absent".into())));
    cluster.submit("no-class", vec![DeviceRequest { class: "absent".into(), ..request(1, &[]) }]);
    cluster.submit("counts", vec![request(1, &[IS_LARGE]), request(2, &[])]);
    cluster.submit("mode", vec![DeviceRequest { count: DeviceCount::Unknown, ..request(1, &[]) }]);
    let job = cluster.submit("processes", vec![request(2, &[])]);
    (job.is_group, job.has_one_process) = (true, true);
    for (job, words) in [
        ("no-template", "there is no ResourceClaimTemplate absent"),
        ("no-class", "there is no DeviceClass absent"),
        ("counts", "left to the scheduler, as the alternatives of a request differ in their count"),
        ("mode", "an allocation mode that Bellows does not know"),
        ("processes", "each trainer claims 2 GPUs and starts 1 process"),
    ] {
        assert!(cluster.target(job).message.contains(words), "{job}: {}", cluster.target(job).message);
    }
    let mut snapshot = cluster.snapshot.clone();
    count_devices(&mut snapshot, None, &mut cluster.matcher);
    assert!(snapshot.jobs.iter().all(|job| job.trainer.constraints.unmodelled && job.trainer.colocation.is_incomplete));
}
