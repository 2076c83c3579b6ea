//! Random stories under random faults, on a control plane of their own. See `docs/faults.md`.

mod daemons;
mod fault;
mod goal;
mod objects;
mod oracle;
mod player;
mod proxy;
mod scenery;
mod site;
mod story;
mod witness;

use std::{
    collections::BTreeMap,
    ops::RangeInclusive,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::Arc,
    time::Instant,
};

use fault::{Fault, Journal};
use parking_lot::Mutex;
use player::Player;
use site::Site;
use story::Story;

/// Between them they have every fault.
const USUAL_SEEDS: RangeInclusive<u64> = 1..=6;
/// Seeds mostly wait.
const AT_ONCE: u64 = 24;

#[test]
fn the_cluster_converges_and_nothing_is_lost_or_done_twice() {
    let seeds = std::env::var("BELLOWS_FAULT_SEEDS").map_or(USUAL_SEEDS, |range| {
        let (first, last) = range.split_once("..").unwrap_or((&range, &range));
        first.parse().unwrap()..=last.parse().unwrap()
    });
    let at_once = setting("BELLOWS_FAULT_JOBS", AT_ONCE);
    let (site, start) = (Site::start(), Instant::now());
    let (queue, tally, failed) = (Mutex::new(seeds.clone()), Mutex::new(BTreeMap::new()), Mutex::new(Vec::new()));
    let work = || {
        for seed in std::iter::from_fn(|| queue.lock().next()) {
            let journal = Arc::new(Journal::new());
            if !catch_unwind(AssertUnwindSafe(|| passes(&site, seed, &journal))).unwrap_or(false) {
                println!("seed {seed} FAILED; replay it with: scripts/faults --stories {seed}");
                failed.lock().push(seed);
            }
            journal.add_to(&mut tally.lock());
        }
    };
    std::thread::scope(|scope| (0..at_once).for_each(|_| drop(scope.spawn(work))));

    let (tally, failed, played) = (tally.into_inner(), failed.into_inner(), seeds.clone().count());
    println!("\n{} of {played} seeds passed in {:.0?}. Faults fired:", played - failed.len(), start.elapsed());
    Fault::ALL.iter().for_each(|fault| println!("{:6} {fault:?}", tally.get(fault).unwrap_or(&0)));
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    if seeds.contains(USUAL_SEEDS.start()) && seeds.contains(USUAL_SEEDS.end()) {
        assert_eq!(Vec::from_iter(tally.into_keys()), Fault::ALL, "some fault never fired");
    }
}

fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |number| number.parse().expect(variable))
}

fn passes(site: &Site, seed: u64, journal: &Arc<Journal>) -> bool {
    let (story, restarts) = (Story::new(seed), site.restarts());
    let mut player = Player::new(site, seed, &story, journal.clone());
    let verdict = player.play(&story);
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("faults-{seed}.log"));
    let Err(violation) = verdict else {
        println!("seed {seed} passed in {} s", journal.stamp().trim());
        return true;
    };
    std::fs::write(&file, player.evidence()).unwrap();
    println!(
        "\nseed {seed}: {violation}\nThe story:\n{story}What happened, with {} restarts of the API server:\n{}\n\
         Every change and the daemons' logs are in {}",
        site.restarts() - restarts,
        journal.lines().join("\n"),
        file.display(),
    );
    false
}
