use super::*;

fn with_data(mut spec: Value) -> Value {
    spec["inputs"] = json!([{"url": "s3://data", "secretName": "keys"}]);
    spec["outputs"] =
        json!([{"url": "s3://models/run", "secretName": "keys"}, {"folder": "Logs", "url": "s3://models/run"}]);
    spec
}

fn with(mut spec: Value, key: &str, value: Value) -> Value {
    spec[key] = value;
    spec
}

fn elastic() -> Value {
    with_data(spec("Torch", 2, 4))
}

fn on_scratch() -> Value {
    with(with_data(spec("Gang", 2, 2)), "restartLimit", json!(0))
}

fn failed(task: Task, folder: Folder, fault: Fault) -> Option<TransferResult> {
    Some(TransferResult::Failed { task, folder, fault, message: "no".into() })
}

const DONE: Option<TransferResult> = Some(TransferResult::Done);

impl Sim {
    fn volume(&self) -> &Volume {
        self.status().volume.as_ref().unwrap()
    }

    fn summary(&self) -> (Phase, Option<Stage>, Option<ErrorCode>) {
        (self.status().phase, self.status().stage, self.status().error_code)
    }

    fn transfers(&self, role: &str) -> usize {
        self.made.iter().filter(|pod| &*pod.slot.role == role).count()
    }

    /// Without a verdict it was killed.
    fn end_transfer(&mut self, verdict: Option<TransferResult>) {
        let uid = self.pods.iter().find(|pod| pod.is_transfer() && !pod.ended).unwrap().uid.clone();
        self.end(&uid, if verdict == DONE { 0 } else { 137 });
        self.change(&uid, |pod| {
            let RunState::Exited(exit) = &mut member(pod).state else { unreachable!() };
            exit.message = verdict.map(|verdict| json!(verdict).to_string()).unwrap_or_default();
        });
        self.run(2);
    }

    /// The storing container whose turn it is stops its trainer, and ends.
    fn end_store(&mut self, index: u32, verdict: Option<TransferResult>) {
        if !matches!(
            membership(self.pods.iter().find(|pod| pod.uid == self.trainer(index)).unwrap()).state,
            RunState::Exited(_)
        ) {
            self.exit(index, 143);
        }
        self.change(&self.trainer(index), |pod| {
            let storing = member(pod).storing.as_mut().unwrap();
            storing.messages[storing.turn.unwrap()] =
                Some(verdict.map(|verdict| json!(verdict).to_string()).unwrap_or_default());
        });
        self.run(2);
    }

    fn trained(spec: &Value, code: i32) -> Self {
        let mut sim = Self::start(&with(spec.clone(), "restartLimit", json!(0)));
        sim.end_transfer(DONE);
        (0..4).for_each(|index| sim.exit(index, code));
        sim.run(2);
        sim
    }
}

#[test]
fn inputs_come_once_before_any_capacity_is_held_and_success_waits_for_the_outputs_wherever_the_daemon_dies() {
    for writes in 0..45 {
        let mut sim = Sim::start_with(&elastic(), |sim| sim.writes_left = writes);
        sim.run(1);
        assert_eq!(
            (sim.summary(), sim.status().trainers.desired),
            ((Phase::Pending, Some(Stage::Downloading), None), 0)
        );
        sim.end_transfer(DONE);
        assert_eq!(sim.summary(), (Phase::Running, Some(Stage::Processing), None));
        sim.edit(&with_data(spec("Torch", 2, 3)));
        sim.run(2);
        (0..3).for_each(|index| sim.exit(index, 0));
        sim.run(2);
        assert_eq!((sim.summary(), sim.status().completion_time), ((Phase::Storing, Some(Stage::Storing), None), None));
        sim.end_transfer(DONE);
        assert_eq!(
            (sim.summary(), sim.transfers(DOWNLOAD), sim.transfers(UPLOAD)),
            ((Phase::Succeeded, None, None), 1, 1)
        );
        assert!(
            sim.volume().released
                && sim.ops.1.last() == Some(&ResourceOp::AdoptClaim)
                && !sim.pods.iter().any(|pod| pod.is_transfer())
        );
    }
}

#[test]
fn a_failed_download_names_whose_fault_it_was_and_leaves_nothing_behind() {
    for (verdict, code) in [
        (failed(Task::Fetch, Folder::Data, Fault::Credentials), ErrorCode::C103),
        (failed(Task::Unpack, Folder::Code, Fault::Archive), ErrorCode::C102),
        (failed(Task::Fetch, Folder::Code, Fault::Unavailable), ErrorCode::S301),
        (failed(Task::Fetch, Folder::Data, Fault::Missing), ErrorCode::S302),
        (failed(Task::Check, Folder::Results, Fault::Missing), ErrorCode::S303),
    ] {
        let mut sim = Sim::start(&elastic());
        sim.end_transfer(verdict);
        assert_eq!(
            (sim.summary(), &sim.ops.1[..]),
            ((Phase::Failed, None, Some(code)), &[ResourceOp::CreateClaim, ResourceOp::DeleteClaim][..])
        );
        assert!(sim.pods.is_empty() && sim.services.is_empty() && sim.transfers(UPLOAD) == 0);
    }
}

#[test]
fn a_failed_upload_is_no_success_keeps_everything_and_is_tried_again_after_an_edit() {
    let tidy = with(with(elastic(), "autoclean", json!(true)), "ttlSecondsAfterFinished", json!(5));
    for (code, error, phase, last) in
        [(0, ErrorCode::S303, Phase::Succeeded, None), (1, ErrorCode::S304, Phase::Failed, Some(ErrorCode::C201))]
    {
        let mut sim = Sim::trained(&tidy, code);
        sim.end_transfer(failed(Task::Store, Folder::Results, Fault::Unavailable));
        sim.run(30);
        assert_eq!(
            (sim.summary(), sim.pods.len(), sim.ops.1.len(), sim.job.deleting),
            ((Phase::Failed, None, Some(error)), 4, 1, false)
        );
        sim.edit(&tidy);
        sim.run(1);
        sim.end_transfer(DONE);
        assert_eq!((sim.summary(), sim.ops.1.last()), ((phase, None, last), Some(&ResourceOp::DeleteClaim)));
        sim.run(5);
        assert!(sim.job.deleting);
    }
}

#[test]
fn a_transfer_that_is_killed_or_deleted_is_replaced_but_not_for_ever() {
    let mut sim = Sim::trained(&elastic(), 0);
    for _ in 0..9 {
        sim.delete(&sim.pods.last().unwrap().uid.clone());
        sim.run(1);
    }
    (0..4).for_each(|_| sim.end_transfer(None));
    assert_eq!(sim.status().phase, Phase::Storing);
    sim.end_transfer(None);
    assert_eq!((sim.summary(), sim.transfers(UPLOAD)), ((Phase::Failed, None, Some(ErrorCode::S303)), 14));
}

#[test]
fn a_halt_ends_in_halted_from_every_stage_and_stores_only_what_has_trained() {
    let halted = with(elastic(), "halt", json!(true));
    let mut downloading = Sim::start(&elastic());
    downloading.edit(&halted);
    downloading.run(2);
    for sim in [&Sim::start(&halted), &downloading] {
        assert_eq!((sim.status().phase, sim.pods.len(), sim.transfers(UPLOAD)), (Phase::Halted, 0, 0));
    }
    for (was_suspended, verdict, end) in [
        (false, DONE, (Phase::Halted, None, None)),
        (true, DONE, (Phase::Halted, None, None)),
        (false, failed(Task::Store, Folder::Logs, Fault::Other), (Phase::Failed, None, Some(ErrorCode::S305))),
    ] {
        let mut sim = Sim::start(&elastic());
        sim.end_transfer(DONE);
        sim.edit(&with(elastic(), "suspend", json!(was_suspended)));
        sim.run(2);
        sim.edit(&halted);
        sim.pass();
        assert_eq!(sim.transfers(UPLOAD), usize::from(was_suspended), "it stores while trainers still save");
        sim.edit(&elastic());
        sim.run(2);
        sim.end_transfer(verdict);
        assert_eq!(sim.summary(), end);
    }
}

#[test]
fn a_claim_outlives_its_job_unless_its_results_are_stored_or_it_says_otherwise() {
    let logs_only = json!([{"folder": "Logs", "url": "s3://logs"}]);
    for (keep, outputs, is_released) in [
        ("Always", elastic()["outputs"].clone(), false),
        ("UntilStored", logs_only.clone(), false),
        ("Never", logs_only, true),
    ] {
        let mut sim = Sim::trained(&with(with(elastic(), "storage", json!({"keep": keep})), "outputs", outputs), 0);
        sim.end_transfer(DONE);
        // Results that are named only now were not stored.
        sim.edit(&with(elastic(), "storage", json!({"keep": keep})));
        sim.run(2);
        assert_eq!((sim.status().phase, sim.volume().released), (Phase::Succeeded, is_released), "{keep}");
    }
}

#[test]
fn the_volume_is_the_jobs_own_claim_or_the_pools_or_a_new_one_or_scratch() {
    let pool = [("a", Some("z1")), ("b", Some("z2"))]
        .map(|(name, zone)| PoolClaim { name: name.into(), zone: zone.map(Into::into) });
    for (max, storage, pool, chosen) in [
        (2, json!({"claimName": "mine"}), &pool[..], "Named mine None None"),
        (2, json!({"zone": "z2", "size": "1Ti"}), &pool, "Pool b Some(\"z2\") None"),
        (2, json!({}), &pool[..1], "Pool a Some(\"z1\") None"),
        (2, json!({"zone": "z3", "size": "20Gi"}), &pool, "Made job-SUFFIX Some(\"z3\") Some(20)"),
        (2, json!({"size": (20_u64 << 30) + 1}), &[], "Made job-SUFFIX None Some(40)"),
        (4, json!({}), &[], "Made job-SUFFIX None Some(20)"),
        (2, json!({}), &[], "Scratch  None None"),
    ] {
        let mut sim = Sim::start_with(&with(spec("Torch", 2, max), "storage", storage), |sim| sim.pool = pool.into());
        sim.pool.clear();
        sim.run(1);
        let Volume { origin, claim_name, zone, bytes, .. } = sim.volume();
        assert_eq!(
            format!("{origin:?} {claim_name} {zone:?} {:?}", bytes.map(|bytes| bytes >> 30)),
            chosen.replace("job-SUFFIX", &own_name(&sim.job.key))
        );
        assert_eq!((sim.status().phase, sim.transfers(DOWNLOAD)), (Phase::Running, 0));
    }
    let too_large = Sim::start(&with(spec("Torch", 2, 2), "storage", json!({"size": "5Ti"})));
    assert_eq!(too_large.summary(), (Phase::Pending, None, Some(ErrorCode::C104)));
}

#[test]
fn a_job_on_scratch_gets_a_claim_when_it_is_made_elastic() {
    let mut sim = Sim::start(&with(spec("Torch", 2, 2), "storage", json!({})));
    sim.edit(&with(spec("Torch", 2, 4), "storage", json!({})));
    sim.run(3);
    assert_eq!((sim.volume().origin, sim.state(), sim.times_made(0)), (Origin::Made, (Phase::Running, 4, 0), 2));
}

#[test]
fn on_scratch_every_pod_stays_until_it_has_stored_however_the_job_ends_and_wherever_the_daemon_dies() {
    type Ending = (fn(&mut Sim), Phase);
    let endings: [Ending; 3] = [
        (|sim| (0..2).for_each(|index| sim.exit(index, 0)), Phase::Succeeded),
        (|sim| sim.exit(1, 1), Phase::Failed),
        (|sim| sim.edit(&with(on_scratch(), "halt", json!(true))), Phase::Halted),
    ];
    for ((end, phase), writes) in endings.into_iter().flat_map(|ending| (0..14).map(move |writes| (ending, writes))) {
        let mut sim = Sim::start(&on_scratch());
        sim.writes_left = writes;
        end(&mut sim);
        sim.run(9);
        sim.end_store(0, None);
        sim.end_store(0, DONE);
        assert_eq!((sim.status().phase, sim.pods.len()), (Phase::Storing, 1));
        sim.end_store(1, DONE);
        assert_eq!((sim.status().phase, sim.volume().stored, sim.pods.len()), (phase, Some(true), 0));
    }
}

#[test]
fn on_scratch_a_pod_that_could_not_store_stays_and_one_that_went_too_soon_is_no_success() {
    for is_deleted in [false, true] {
        let mut sim = Sim::start(&on_scratch());
        sim.exit(0, 0);
        sim.run(1);
        match is_deleted {
            true => sim.delete(&sim.trainer(0)),
            false => sim.end_store(0, failed(Task::Store, Folder::Results, Fault::Unavailable)),
        }
        sim.exit(1, 0);
        sim.run(2);
        sim.end_store(1, DONE);
        assert_eq!(
            (sim.summary(), sim.pods.len()),
            ((Phase::Failed, None, Some(ErrorCode::S303)), usize::from(!is_deleted))
        );
    }
}

#[test]
fn only_transfers_refer_to_credentials_and_they_are_outside_the_isolation() {
    let mut spec = with(on_scratch(), "isolated", json!(true));
    spec["trainers"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "DATA_DIR", "value": "/mnt/data"}]);
    let sim = Sim::start(&with(spec, "storage", json!({"zone": "z1"})));
    let trainer = pod_manifest(
        &sim.job,
        &NewPod { slot: Slot::trainer(0), node: None, attempt: 0, size: 2, supervisor: None },
        "a",
        &sim.settings,
    );
    let transfer = transfer_manifest(&sim.job, &sim.made[0].slot, "b", &sim.settings.storage);
    assert!(
        !trainer.to_string().contains("keys")
            && transfer["spec"]["containers"][0]["envFrom"][0]["secretRef"]["name"] == "keys"
    );
    let settings = isolation_manifest(&sim.job);
    let (label, value) = settings["spec"]["podSelector"]["matchLabels"].as_object().unwrap().iter().next().unwrap();
    assert_eq!([&trainer, &transfer].map(|pod| pod["metadata"]["labels"][label] == *value), [true, false]);
    assert_eq!([&trainer, &transfer].map(|pod| &pod["spec"]["nodeSelector"]["topology.kubernetes.io/zone"]), ["z1"; 2]);
    let mounts = trainer["spec"]["containers"][0]["volumeMounts"].as_array().unwrap();
    assert!(mounts.contains(&json!({"name": "bellows-job", "mountPath": "/mnt/data", "subPath": "job/data"})));
}

#[test]
fn a_route_that_makes_no_sense_is_named_without_its_password() {
    for (list, route) in [
        ("inputs", json!({"url": "https://me:hunter2@example.com/a"})),
        ("inputs", json!({"url": "gs://bucket"})),
        ("inputs", json!({"url": "s3://bucket/../a"})),
        ("inputs", json!({"url": "s3://bucket", "endpoint": "example.com"})),
        ("inputs", json!({"volume": {"hostPath": {"path": "/a"}}, "path": "../b"})),
        ("inputs", json!({"volume": {"hostPath": 7}})),
        ("outputs", json!({"url": "https://example.com/a"})),
        ("outputs", json!({"volume": {"emptyDir": {}}})),
        ("outputs", json!({"volume": {"ephemeral": {}}})),
        ("outputs", json!({"volume": {"persistentVolumeClame": {"claimName": "a"}}})),
    ] {
        let problem = job(&with(spec("Torch", 1, 1), list, json!([route]))).problem.unwrap();
        assert!(problem.starts_with(&format!("spec.{list}[0]")) && !problem.contains("hunter2"), "{problem}");
    }
}

#[test]
fn a_folder_with_an_output_cannot_be_moved_to_where_no_mount_can_follow() {
    for (name, value, is_refused) in
        [("RESULT_DIR", "/out/$(BELLOWS_JOB)", true), ("RESULT_DIR", "out", true), ("MODEL_DIR", "out", false)]
    {
        let mut spec = elastic();
        spec["trainers"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": name, "value": value}]);
        assert_eq!(job(&spec).problem.is_some_and(|problem| problem.contains("env[0]: RESULT_DIR")), is_refused);
    }
}

#[test]
fn outputs_are_stored_whatever_an_edit_has_made_of_the_template() {
    let zoned = with(elastic(), "storage", json!({"zone": "z1"}));
    let mut sim = Sim::trained(&zoned, 0);
    for key in ["nodeSelector", "affinity", "tolerations", "securityContext", "containers"] {
        for nonsense in [json!("a"), json!([7]), json!({"a": []})] {
            let mut spec = zoned.clone();
            spec["trainers"]["template"]["spec"][key] = nonsense;
            sim.edit(&spec);
            let pod = transfer_manifest(&sim.job, &sim.made.last().unwrap().slot, "b", &sim.settings.storage);
            assert_eq!(pod["spec"]["nodeSelector"]["topology.kubernetes.io/zone"], "z1");
        }
    }
}

#[test]
fn an_edit_of_the_inputs_neither_rolls_checkpoints_back_nor_costs_the_outputs() {
    let inputs = |code: &str| json!([{"folder": "Code", "url": code}, {"folder": "Checkpoints", "url": "s3://saved"}]);
    let fetches_checkpoints = |sim: &Sim| {
        transfer_manifest(&sim.job, &sim.made[0].slot, "b", &sim.settings.storage).to_string().contains("saved")
    };
    let mut sim = Sim::start(&with(elastic(), "inputs", inputs("s3://code")));
    assert!(fetches_checkpoints(&sim));
    sim.end_transfer(DONE);
    sim.edit(&with(elastic(), "inputs", inputs("s3://misspelt")));
    sim.run(3);
    assert!(sim.transfers(DOWNLOAD) == 2 && !fetches_checkpoints(&sim));
    sim.end_transfer(failed(Task::Fetch, Folder::Code, Fault::Missing));
    assert_eq!(sim.status().phase, Phase::Storing);
    sim.end_transfer(DONE);
    assert_eq!((sim.summary(), sim.volume().stored), ((Phase::Failed, None, Some(ErrorCode::S301)), Some(true)));
}

#[test]
fn on_scratch_a_node_that_is_lost_while_the_others_store_is_no_success() {
    let mut sim = Sim::start(&on_scratch());
    sim.edit(&with(on_scratch(), "halt", json!(true)));
    sim.run(2);
    sim.change(&sim.trainer(0), |pod| pod.node = Some("lost".into()));
    sim.run(3);
    sim.end_store(1, DONE);
    assert_eq!(sim.summary(), (Phase::Failed, None, Some(ErrorCode::S305)));
}

#[test]
fn a_job_that_runs_out_of_time_before_it_can_start_keeps_its_code() {
    let too_large = with(spec("Torch", 2, 2), "storage", json!({"size": "5Ti"}));
    let mut sim = Sim::start(&with(too_large, "deadlineSeconds", json!(20)));
    sim.run(30);
    assert_eq!(sim.summary(), (Phase::Failed, None, Some(ErrorCode::C104)));
}
