use super::*;
use crate::model::Phase::*;

const RUNTIMES: [&str; 4] = ["Torch", "Gang", "TensorFlow", "Independent"];

/// Runs the story once for each write after which the daemon could die.
fn despite_a_crash_at_any_write(runtime: &str, story: impl Fn(&mut Sim)) {
    for writes in 0.. {
        let mut sim = Sim::start(&spec(runtime, 2, 4));
        sim.writes_left = writes;
        story(&mut sim);
        if sim.writes_left <= writes {
            return assert!(writes > 3, "the story made hardly any writes");
        }
    }
}

#[test]
fn one_crash_is_one_restart_however_many_pods_it_takes_down() {
    for runtime in RUNTIMES {
        despite_a_crash_at_any_write(runtime, |sim| {
            (0..3).for_each(|index| sim.exit(index, 1));
            sim.run(10);
            assert_eq!((sim.state(), sim.times_made(0), sim.pods.len()), ((Running, 4, 1), 2, 4), "{runtime}");
        });
    }
}

#[test]
fn resizes_and_deletions_cost_nothing_and_are_no_success() {
    for runtime in RUNTIMES {
        despite_a_crash_at_any_write(runtime, |sim| {
            for max in [2, 4] {
                sim.edit(&spec(runtime, 2, max));
                sim.run(2);
                assert_eq!((sim.state(), sim.pods.len()), ((Running, max, 0), max as usize), "{runtime}");
            }
            sim.delete(&sim.trainer(0));
            sim.run(2);
            assert_eq!((sim.state(), sim.status().interruptions), ((Running, 4, 0), 1), "{runtime}");
            assert!(sim.status().completed.is_empty());
            assert_eq!(sim.status().resizes.iter().map(|r| (r.from, r.to)).collect::<Vec<_>>(), [(4, 2), (2, 4)]);
        });
    }
}

#[test]
fn a_job_that_always_crashes_runs_once_more_than_its_limit_with_growing_waits() {
    for runtime in RUNTIMES {
        // With a second node it would try that one too.
        let mut sim = Sim::start_with(&spec(runtime, 2, 2), |sim| sim.nodes.truncate(1));
        let mut crashes = Vec::new();
        for second in 0..60 {
            if sim.status().phase == Running && sim.status().trainers.running == 2 {
                sim.exit(1, 137);
                crashes.push(second);
            }
            sim.run(1);
        }
        assert_eq!((crashes, sim.state()), (vec![0, 4, 11], (Failed, 0, 2)), "{runtime}");
        assert_eq!(
            sim.status().message,
            "failed after 2 restarts: trainer 1 (pod job-trainer-1, on n1) exited with code 137"
        );
        assert_eq!(sim.pods.iter().map(|pod| &pod.name).collect::<Vec<_>>(), ["job-trainer-1"]);
    }
}

#[test]
fn peers_that_fall_over_with_a_node_cost_nothing_even_if_they_fall_first() {
    let mut sim = Sim::start(&spec("Torch", 2, 4));
    sim.settings.restart_limit = 0;
    Arc::make_mut(&mut sim.nodes[1]).labels.insert("dead".into(), String::new());
    sim.exit(0, 1);
    sim.run(45);
    Arc::make_mut(&mut sim.nodes[1]).down_since = Some(sim.now);
    sim.run(35);
    assert_eq!(sim.state(), (Running, 2, 0));
    assert_eq!(sim.status().resizes.last().unwrap().message, "node n2 was lost");
    assert_eq!(sim.status().last_failure, None);
}

#[test]
fn the_culprit_is_told_from_peers_that_exit_in_the_same_second_or_earlier() {
    let mut sim = Sim::start(&spec("Torch", 4, 4));
    sim.logs.insert(sim.trainer(0), Some("RuntimeError: Connection closed by peer".into()));
    sim.logs.insert(sim.trainer(2), Some("ValueError: bad batch".into()));
    sim.exit(0, 1);
    sim.run(2);
    sim.exit(2, 1);
    sim.run(1);
    let failure = sim.status().last_failure.clone().unwrap();
    assert_eq!((failure.index, failure.log_tail.as_str(), sim.status().restarts), (2, "ValueError: bad batch", 1));
}

#[test]
fn a_trainer_that_times_out_on_an_absent_peer_costs_nothing_but_a_quick_crash_does() {
    for (seconds, restarts) in [(600, 0), (1, 1)] {
        let mut sim = Sim::start(&spec("Gang", 2, 2));
        sim.slow.push(Slot::trainer(1));
        sim.delete(&sim.trainer(0));
        sim.run(seconds);
        sim.exit(0, 1);
        sim.run(1);
        assert_eq!(sim.status().restarts, restarts);
    }
}

#[test]
fn free_restarts_back_off_and_cannot_keep_a_broken_job_looping() {
    let rounds = |disruption: Disruption| {
        let mut sim = Sim::start(&spec("Gang", 1, 1));
        for _ in 0..1200 {
            if sim.status().phase == Running {
                sim.change(&sim.trainer(0), |pod| member(pod).disruption = Some(disruption.clone()));
                sim.exit(0, 137);
            }
            sim.run(1);
        }
        (sim.status().phase == Failed, sim.status().restarts, sim.times_made(0))
    };
    assert_eq!(rounds(Disruption::NodePressure("it ate the node's memory".into())), (true, 2, 13));
    assert_eq!(rounds(Disruption::Evicted("preempted".into())), (false, 0, 25));
}

#[test]
fn a_growing_torch_group_trains_on_until_its_newcomers_have_started() {
    let mut sim = Sim::start(&spec("Torch", 2, 2));
    let host = sim.trainer(0);
    sim.slow.push(Slot::trainer(3));
    sim.edit(&spec("Torch", 2, 4));
    sim.run(100);
    assert_eq!((sim.state(), sim.trainer(0)), ((Scaling, 2, 0), host));
    sim.slow.clear();
    sim.run(1);
    assert_eq!((sim.state(), [0, 1, 2, 3].map(|index| sim.times_made(index))), ((Running, 4, 0), [2, 2, 1, 1]));
    assert!(sim.pods.iter().all(|pod| (membership(pod).attempt, membership(pod).size) == (1, 4)));
}

#[test]
fn capacity_that_comes_free_bit_by_bit_is_grown_into_in_one_resize() {
    let mut sim = Sim::start(&spec("Gang", 1, 9));
    sim.settings.scale_cooldown = Duration::from_secs(60);
    for name in ["n3", "n4"] {
        sim.nodes.push(Arc::new(Node { name: name.into(), ..(*sim.nodes[0]).clone() }));
        sim.run(2);
    }
    sim.run(2);
    assert_eq!(sim.status().resizes.iter().map(|resize| (resize.from, resize.to)).collect::<Vec<_>>(), [(4, 8)]);
}

#[test]
fn growth_that_is_called_off_leaves_the_group_undisturbed() {
    let mut sim = Sim::start(&spec("Torch", 2, 2));
    sim.slow.push(Slot::trainer(3));
    sim.edit(&spec("Torch", 2, 4));
    sim.run(1);
    sim.edit(&spec("Torch", 2, 2));
    sim.run(1);
    assert_eq!((sim.state(), sim.times_made(0), sim.pods.len()), ((Running, 2, 0), 1, 2));
}

#[test]
fn a_group_is_not_resized_once_part_of_it_has_finished() {
    let mut sim = Sim::start(&spec("Gang", 2, 2));
    sim.exit(1, 0);
    sim.edit(&spec("Gang", 2, 4));
    sim.run(5);
    assert_eq!((sim.status().reason, sim.made.len()), (Reason::Finishing, 2));
    sim.exit(0, 0);
    sim.run(1);
    assert_eq!((sim.state(), !sim.services.is_empty()), ((Succeeded, 0, 0), false));
}

#[test]
fn a_gang_is_not_done_while_a_rank_has_not_run() {
    let mut sim = Sim::start(&spec("Gang", 1, 2));
    sim.slow.push(Slot::trainer(1));
    sim.delete(&sim.trainer(0));
    sim.run(1);
    sim.exit(0, 0);
    sim.run(5);
    assert_eq!(sim.status().reason, Reason::Finishing);
}

#[test]
fn a_finished_independent_trainer_is_not_replaced_and_the_job_stops_growing() {
    despite_a_crash_at_any_write("Independent", |sim| {
        sim.exit(1, 0);
        sim.delete(&sim.trainer(1));
        sim.run(2);
        assert_eq!((sim.state(), sim.made.len()), ((Running, 3, 0), 4));
        [0, 2, 3].into_iter().for_each(|index| sim.exit(index, 0));
        sim.run(2);
        assert_eq!((sim.state(), sim.status().message.as_str()), ((Succeeded, 0, 0), "4 trainers finished"));
    });
}

#[test]
fn supporting_pods_outlive_a_resize_and_their_failure_is_the_jobs() {
    let with_role = |max| with_role(spec("Gang", 2, max), json!({"name": "ps"}));
    let mut sim = Sim::start(&with_role(4));
    let ps = Slot { role: "ps".into(), index: 0 };
    let first = sim.uid(&ps);
    sim.edit(&with_role(2));
    sim.run(1);
    assert_eq!((sim.state(), &sim.uid(&ps)), ((Running, 2, 0), &first));
    sim.end(&first, 1);
    sim.run(5);
    assert_eq!((sim.state(), sim.times_made(0)), ((Running, 2, 1), 3));
    assert_ne!(sim.uid(&ps), first);
}

#[test]
fn an_edit_that_makes_the_spec_invalid_leaves_the_pods_running() {
    let mut sim = Sim::start(&spec("Torch", 2, 4));
    let mut broken = spec("Torch", 2, 4);
    broken["trainers"]["template"]["spec"]["containers"][0]["args"] = json!([1]);
    sim.edit(&broken);
    sim.run(5);
    assert_eq!((sim.state(), sim.status().reason), ((Running, 4, 0), Reason::InvalidSpec));
    sim.edit(&spec("Torch", 2, 4));
    sim.run(1);
    assert_eq!((sim.status().reason, sim.made.len()), (Reason::AtMaximum, 4));
}

#[test]
fn the_deadline_counts_from_the_latest_resume() {
    let timed = |suspend: bool| {
        let mut spec = spec("Torch", 2, 4);
        (spec["deadlineSeconds"], spec["suspend"], spec["ttlSecondsAfterFinished"]) =
            (json!(100), json!(suspend), json!(10));
        spec
    };
    let mut sim = Sim::start(&timed(false));
    sim.edit(&timed(true));
    sim.run(200);
    assert_eq!((sim.state(), sim.pods.len()), ((Suspended, 0, 0), 0));
    sim.edit(&timed(false));
    sim.run(100);
    assert_eq!(sim.state(), (Running, 4, 0));
    sim.run(10);
    assert_eq!((sim.status().reason, sim.pods.len(), sim.job.deleting), (Reason::DeadlineExceeded, 0, false));
    sim.run(1);
    assert!(sim.job.deleting);
}

#[test]
fn the_history_of_resizes_is_bounded() {
    let mut sim = Sim::start(&spec("Independent", 2, 4));
    for max in [2, 4].repeat(20) {
        sim.edit(&spec("Independent", 2, max));
        sim.run(1);
    }
    assert_eq!(sim.status().resizes.len(), 20);
}

#[test]
fn a_settled_job_causes_no_writes() {
    for runtime in RUNTIMES {
        let mut sim = Sim::start(&spec(runtime, 2, 8));
        sim.writes_left = 1;
        sim.run(600);
        assert_eq!(sim.writes_left, 1, "{runtime}");
    }
}

#[test]
fn a_newcomer_that_dies_on_standby_calls_the_growth_off_and_leaves_the_group_at_work() {
    for disruption in [None, Some(Disruption::Rejected("no such device".into()))] {
        let mut sim = Sim::start(&spec("Torch", 2, 2));
        sim.slow.push(Slot::trainer(3));
        sim.edit(&spec("Torch", 2, 4));
        sim.run(1);
        sim.change(&sim.trainer(3), |pod| member(pod).disruption = disruption);
        sim.exit(3, 1);
        sim.run(30);
        assert_eq!((sim.state(), sim.times_made(0), sim.pods.len()), ((Running, 2, 0), 1, 2));
        sim.slow.clear();
        sim.run(40);
        assert_eq!(sim.state(), (Running, 4, 0));
    }
}

#[test]
fn a_job_trains_without_a_node_that_alone_cannot_start_its_pods() {
    for runtime in ["Gang", "Independent"] {
        let mut sim = Sim::start(&spec(runtime, 2, 4));
        for index in 2..4 {
            let blocker = Some(Blocker::Image("no route to the registry".into()));
            sim.change(&sim.trainer(index), |pod| member(pod).state = RunState::Waiting(blocker));
        }
        sim.run(600);
        assert_eq!((sim.state(), sim.pods.len()), ((Running, 2, 0), 2), "{runtime}");
        assert!(sim.status().message.contains("no route to the registry"), "{}", sim.status().message);
    }
}

#[test]
fn trainers_that_fall_over_with_an_evicted_supporting_pod_cost_nothing() {
    for runtime in RUNTIMES {
        let mut sim = Sim::start(&with_role(spec(runtime, 2, 2), json!({"name": "ps"})));
        let ps = Slot { role: "ps".into(), index: 0 };
        sim.slow.push(ps.clone());
        sim.delete(&sim.uid(&ps));
        sim.exit(0, 1);
        sim.run(5);
        sim.exit(1, 1);
        sim.slow.clear();
        sim.run(10);
        assert_eq!(sim.state(), (Running, 2, 0), "{runtime}");
    }
}

#[test]
fn a_finished_supporting_pod_runs_again_only_after_an_edit() {
    let mut spec = with_role(spec("Gang", 2, 2), json!({"name": "fetch"}));
    let mut sim = Sim::start(&spec);
    let runs = |sim: &Sim| sim.made.iter().filter(|pod| !pod.slot.is_trainer()).count();
    sim.end(&sim.uid(&Slot { role: "fetch".into(), index: 0 }), 0);
    sim.run(1);
    sim.delete(&sim.trainer(0));
    sim.run(2);
    assert_eq!((sim.state(), runs(&sim)), ((Running, 2, 0), 1));
    spec["roles"][0]["template"]["spec"]["containers"][0]["image"] = json!("y");
    sim.edit(&spec);
    sim.run(2);
    assert_eq!((sim.state(), runs(&sim)), ((Running, 2, 0), 2));
}

#[test]
fn a_job_that_can_start_nowhere_keeps_only_its_minimum_until_it_can() {
    let mut sim = Sim::start(&spec("Gang", 2, 4));
    sim.slow = (0..4).map(Slot::trainer).collect();
    let set_all = |sim: &mut Sim, blocker: Option<Blocker>| {
        for pod in sim.pods.clone() {
            sim.change(&pod.uid, |pod| member(pod).state = RunState::Waiting(blocker.clone()));
        }
    };
    for _ in 0..60 {
        set_all(&mut sim, Some(Blocker::Image("not found".into())));
        sim.run(30);
    }
    assert_eq!((sim.status().reason, sim.pods.len(), sim.status().resizes.len()), (Reason::ImagePullFailed, 2, 1));
    sim.slow.clear();
    set_all(&mut sim, None);
    sim.run(2);
    assert_eq!(sim.state(), (Running, 4, 0));
}

#[test]
fn a_job_has_the_suspended_condition_only_once_its_pods_have_stopped() {
    let mut spec = spec("Gang", 2, 2);
    let mut sim = Sim::start(&spec);
    spec["suspend"] = json!(true);
    sim.edit(&spec);
    let is_suspended = |sim: &Sim| sim.status().conditions.iter().any(|c| c.kind == "Suspended" && c.status == "True");
    sim.pass();
    assert_eq!((is_suspended(&sim), sim.status().message.as_str()), (false, "waiting for 2 pods to stop"));
    sim.run(1);
    assert!(is_suspended(&sim));
}

#[test]
fn a_pod_that_was_released_and_is_wanted_again_keeps_its_result() {
    let mut sim = Sim::start(&spec("Independent", 1, 1));
    let pod = sim.pods[0].clone();
    sim.apply(Action::RemoveFinalizer(pod.clone()));
    sim.run(1);
    sim.exit(0, 0);
    sim.delete(&pod.uid);
    sim.run(1);
    assert_eq!((sim.status().phase, sim.times_made(0)), (Succeeded, 1));
}

#[test]
fn a_deletion_that_the_api_server_left_half_done_is_asked_for_again() {
    let deletion = Deletion { deadline: Time::UNIX_EPOCH, complete: true, is_torn: true };
    let pod = Arc::new(Pod { deletion: Some(deletion), ended: true, ..Pod::default() });
    let after = |seconds| remove_pod(&pod, &Default::default(), Time::UNIX_EPOCH.plus(Duration::from_secs(seconds)));
    assert_eq!([after(1), after(61)], [vec![], vec![Action::ForceDelete(pod.clone())]]);
}

#[test]
fn a_deletion_that_nobody_else_will_finish_is_seen_through_in_any_state_of_the_job() {
    type Story = fn(&mut Sim);
    let states: [(&str, Story); 4] = [
        ("running", |_| ()),
        ("succeeded", |sim| sim.exit(1, 0)),
        ("suspended", |sim| Arc::make_mut(&mut sim.job.spec).suspend = true),
        ("being deleted", |sim| sim.job.deleting = true),
    ];
    for (state, reach) in states {
        for is_torn in [false, true] {
            let mut sim = Sim::start(&spec("Independent", 2, 2));
            let uid = sim.trainer(0);
            sim.exit(0, 0);
            sim.run(1);
            reach(&mut sim);
            let pod = Arc::make_mut(sim.pods.iter_mut().find(|pod| pod.uid == uid).unwrap());
            pod.deletion = Some(Deletion { deadline: sim.now, complete: is_torn, is_torn });
            assert!(pod.ended && pod.awaits_removal());
            let node = pod.node.clone().unwrap();
            let is_there = |sim: &Sim| sim.pods.iter().any(|pod| pod.uid == uid);
            sim.pass();
            assert!(is_there(&sim), "{state}: it was not given its time");
            if is_torn {
                sim.now = sim.now.plus(Duration::from_secs(61));
            } else {
                sim.nodes.retain(|other| other.name != node);
            }
            sim.pass();
            assert!(!is_there(&sim), "{state}, torn: {is_torn}");
        }
    }
}

#[test]
fn a_growth_has_a_growths_cause_though_its_target_began_as_a_shrink() {
    let mut sim = Sim::start_with(&spec("Independent", 1, 4), |sim| sim.nodes.truncate(1));
    let mut target = sim.target.clone().unwrap();
    target.placement.extend([2, 3].map(|index| (Slot::trainer(index), "n2".into())));
    target.change = Some(ResizeReason { cause: ResizeCause::WaitingJob, message: "to free capacity for job x".into() });
    sim.nodes.push(Arc::new(Node { name: "n2".into(), ..(*sim.nodes[0]).clone() }));
    sim.target = Some(target);
    sim.run(1);
    let resize = &sim.status().resizes[0];
    assert_eq!((resize.from, resize.to, resize.cause), (2, 4, ResizeCause::IdleCapacity));
}

#[test]
fn trainers_that_cannot_be_replaced_outlast_their_nodes_silence_for_a_quarter_of_an_hour() {
    let mut sim = Sim::start(&spec("Gang", 4, 4));
    let node = Arc::make_mut(&mut sim.nodes[1]);
    (node.down_since, node.labels) = (Some(sim.now), [("dead".into(), String::new())].into());
    sim.now = sim.now.plus(Duration::from_secs(890));
    sim.run(5);
    assert_eq!((sim.status().reason, sim.pods.len()), (Reason::NodeNotReady, 4));
    sim.run(10);
    assert_eq!((sim.state(), sim.pods.len()), ((Phase::Pending, 0, 0), 0));
}

#[test]
fn a_trainer_whose_place_was_planned_away_and_back_before_anything_was_done_stays() {
    let mut sim = Sim::start(&spec("Independent", 1, 4));
    let pod = sim.trainer(3);
    sim.target.as_mut().unwrap().victims.insert(pod.clone());
    sim.run(2);
    assert_eq!(sim.trainer(3), pod);
}
