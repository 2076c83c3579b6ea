//! The chart's hub and agent on a real node, with the workers of `examples/edge`.

use std::{fs, io::Write, path::Path};

use super::site::*;
use crate::{
    chart::{CHART, helm},
    harness::*,
};

#[test]
#[ignore = "needs root"]
fn real_workers_retrain_refuse_a_worse_model_swap_without_a_restart_learn_for_life_and_federate() {
    let mut stage = Stage::alone(&["--kubelet", "--daemon-image", env!("CARGO_BIN_EXE_bellows")], &[]);
    stage.daemon = None;
    let (stage, cluster, sedna) = (&stage, &*stage.cluster, Sedna(&stage));
    cluster.kubectl(&["delete", "crds", "--all"]).unwrap();
    let (shared, node, image) =
        (Path::new(text(&cluster.info["shared"])), text(&cluster.info["node"]), text(&cluster.info["image"]));
    let (repository, tag) = text(&cluster.info["daemon_image"]).split_once(':').unwrap();
    let agent = json!({"roots": [shared], "env": [{"name": "BELLOWS_INTERVAL", "value": "1s"}]});
    let values = json!({"image": {"repository": repository, "tag": tag}, "edge": {"enabled": true, "agent": agent}});
    fs::write(cluster.path("values.json"), values.to_string()).unwrap();
    stage.patch_node(node, json!({"metadata": {"labels": {"node-role.kubernetes.io/edge": ""}}}));
    helm(Some(cluster), &["install", "bellows", CHART, "--wait", "-f", cluster.path("values.json").to_str().unwrap()])
        .unwrap();

    // What an administrator would do on the node itself.
    let on_node = |name: &str, script: String| {
        let container = json!({"name": "main", "image": image, "command": ["sh", "-c", script],
            "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}, "volumeMounts": [{"name": "state", "mountPath": "/state"}]});
        let volume = json!({"name": "state", "hostPath": {"path": "/var/lib/bellows"}});
        stage.add_pod(
            name,
            json!({"hostNetwork": true, "restartPolicy": "OnFailure", "containers": [container], "volumes": [volume]}),
        );
    };
    eventually("the hub's Secret", || cluster.get(&stage.path("secrets/bellows-hub")));
    let admin = User { kubeconfig: text(&cluster.info["kubeconfig"]).into(), folder: std::env::temp_dir() };
    on_node("enrol", format!("echo '{}' >/state/ticket", admin.run(&format!("enrol {node}"))));

    ["data", "models"].iter().for_each(|folder| fs::create_dir(shared.join(folder)).unwrap());
    let append = |file: &str, text: &str| {
        fs::File::options()
            .append(true)
            .create(true)
            .open(shared.join(file))
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap()
    };
    ["initial", "served", "shared"].iter().for_each(|model| append(&format!("models/{model}.json"), "[0, 0, 0]"));
    ["east", "west"]
        .iter()
        .zip(8..)
        .for_each(|(list, seed)| append(&format!("data/{list}.txt"), &points(seed, 1.0, 0)));
    // With no kube-proxy, the aggregator gets its Service's address by having the node's network, and the node that address.
    let federated =
        FEDERATED.replacen("        nodeName: n1\n", "        nodeName: n1\n        hostNetwork: true\n", 1);
    for manifest in [INCREMENTAL, LIFELONG, &federated] {
        stage.apply(
            manifest
                .replace("/srv/edge", shared.to_str().unwrap())
                .replace("example.com/edge", image)
                .replace(": n1", &format!(": {node}")),
        );
    }
    let service = eventually("the Service", || cluster.get(&stage.path("services/sites-aggregation")));
    on_node("route", format!("ip address add {}/32 dev lo", text(&service["spec"]["clusterIP"])));

    let (inference, mut served) = (sedna.running("il/points", "inference"), Vec::new());
    let (followed, mut federation) = (admin.start("logs points -f --role inference"), admin.start("logs sites -f"));
    for (round, spread, wrong, is_promoted) in [(1, 0.0, 0, true), (2, 1.0, 200, false), (3, 1.0, 0, true)] {
        append("data/points.txt", &points(round, spread, wrong));
        append("data/tasks.txt", &if round < 3 { points(round, 1.0, 0) } else { String::new() });
        let decision = &sedna.reaches("il/points", round, "Train/Waiting")["decision"];
        println!("{decision}");
        assert!(
            decision["promoted"] == is_promoted && text(&decision["message"]).starts_with("accuracy_delta is"),
            "{decision}"
        );
        served.push(fs::read_to_string(shared.join("models/served.json")).unwrap());
        assert_eq!(sedna.reaches("ll/tasks", round.min(2), "Train/Waiting")["decision"]["promoted"], true);
    }
    let log = |pod: &Value| cluster.kubectl(&["logs", name(pod)]).unwrap_or_default();
    assert_eq!(log(&inference), format!("serving [0.0, 0.0, 0.0]\nserving {}\nserving {}\n", served[1], served[2]));
    followed.prints(&format!("[{}] serving {}", &name(&inference)["points-".len()..], served[2]));
    assert_eq!(admin.run("logs points --role inference --tail 1").lines().count(), 1);
    let still = sedna.running("il/points", "inference");
    assert_eq!(
        (uid(&still), &still["status"]["containerStatuses"][0]["restartCount"], &served[0]),
        (uid(&inference), &json!(0), &served[1])
    );
    let index = fs::read_to_string(shared.join("knowledge/eval/2/index.pkl")).unwrap();
    eventually("the second index to be served", || {
        log(&sedna.running("ll/tasks", "inference")).contains(&index).then_some(())
    });

    assert_eq!(states(&sedna.shows("fl/sites", "Succeeded")).concat(), "/Training/Training/Training/Complete");
    assert_eq!(federation.exit_code(), 0);
    let accuracy: f64 = text(&sedna.status("model/shared")["metrics"][0]["value"]).parse().unwrap();
    assert!(accuracy > 0.9, "{accuracy}");
}
