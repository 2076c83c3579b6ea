//! Every command, flag, CRD field and metric of each release in `tests/releases` is still there.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::Command,
};

use crate::{edge::site::*, harness::*};

#[test]
fn nothing_that_a_release_offered_has_been_removed() {
    let today = todays_surface();
    for recording in Recording::all() {
        let removed = removed(&recording.read("surface.txt"), &today);
        assert!(removed.is_empty(), "these are gone:\n{}", removed.join("\n"));
    }
}

#[test]
fn only_a_removal_counts() {
    let released = "run --a: value default=1\nrun -a:\nJob phase: string =On =Off\n";
    for (old, new, gone) in [
        ("run -a:\n", "run -a: alone\nrun --b:\n", &[][..]),
        ("=On =Off", "=Off =On =Paused", &[]),
        (" =On =Off", "", &[]),
        ("run -a:\n", "", &["run -a"]),
        ("default=1", "default=2", &["run --a: default=1"]),
        (" =Off", "", &["Job phase: =Off"]),
    ] {
        assert_eq!(removed(released, &released.replace(old, new)), gone, "{old} to {new}");
    }
}

/// It is read by the script that recorded the releases.
fn todays_surface() -> String {
    // Some metrics appear only when a node has reported.
    let mut site = Site::new(1, &["--edge-open"]);
    site.add_agent(&["--open"]);
    site.append("/srv/edge/data/points.txt", &numbered(0..100));
    site.apply(INCREMENTAL, &[1; 4]);
    site.sedna().shows("il/points", "80 of 200 samples");
    let address = site.stage.daemon.as_ref().unwrap().address_of("metrics");
    for metric in ["bellows_edge_reports_total{", "bellows_allocatable{"] {
        eventually(metric, || fetch(&address, "/metrics").1.contains(metric).then_some(()));
    }

    let mut python = Command::new("python3");
    python.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts")).args(["-m", "devcluster.releases.surface"]);
    let kubeconfig = text(&site.stage.cluster.info["kubeconfig"]);
    let output = python.args([env!("CARGO_BIN_EXE_bellows"), kubeconfig, &address]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn facts_by_subject(surface: &str) -> BTreeMap<&str, BTreeSet<&str>> {
    let lines = surface.lines().map(|line| line.split_once(':').unwrap());
    lines.map(|(subject, facts)| (subject, facts.split_whitespace().collect())).collect()
}

fn removed(released: &str, today: &str) -> Vec<String> {
    let (today, mut removed) = (facts_by_subject(today), Vec::new());
    for (subject, facts) in facts_by_subject(released) {
        let Some(kept) = today.get(subject) else {
            removed.push(subject.into());
            continue;
        };
        // A fact such as `=Torch` is an allowed value. What lists none allows them all.
        let is_value = |fact: &&str| fact.starts_with('=');
        let gone = facts.difference(kept).filter(|fact| !is_value(fact) || kept.iter().any(is_value));
        removed.extend(gone.map(|fact| format!("{subject}: {fact}")));
    }
    removed
}
