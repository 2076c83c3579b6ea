use serde_json::{Value, json};

use super::convert::*;
use crate::{
    kinds::{Purpose, Remark, Settings},
    progress::Reader,
};

const EXAMPLE: &str = include_str!("../../../examples/ffdl/manifest.yml");

fn objects(manifest: &str, settings: &Settings) -> Result<Vec<Value>, Remark> {
    objects_with(manifest, settings, FfdlSettings::default())
}

fn objects_with(manifest: &str, settings: &Settings, ffdl: FfdlSettings) -> Result<Vec<Value>, Remark> {
    crate::kinds::convert(manifest.as_bytes(), settings, &[converter(ffdl)]).map(|converted| converted.objects)
}

fn edited(old: &str, new: &str) -> Result<Value, Remark> {
    assert!(EXAMPLE.contains(old), "{old}");
    objects(&EXAMPLE.replace(old, new), &Settings::default()).map(|mut objects| objects.remove(0))
}

fn pod(job: &Value) -> &Value {
    &job["spec"]["trainers"]["template"]["spec"]
}

#[test]
fn sizes_are_exact_in_every_spelling_and_an_unreadable_one_is_refused() {
    let memory = |text: &str| {
        edited("memory: 1Gb", &format!("memory: {text}"))
            .map(|job| pod(&job)["containers"][0]["resources"]["limits"]["memory"].clone())
    };
    for (text, bytes) in [
        ("512 MB", 512_000_000_i64),
        ("300MiB", 314_572_800),
        ("1Gb", 1_000_000_000),
        ("1 gib", 1 << 30),
        ("1TB", 1_000_000_000_000),
        ("1 TiB", 1 << 40),
        ("8.5 GB", 8_500_000_000),
        ("8.2 GiB", 8_804_682_957),
        ("4Gi", 4 << 30),
        ("", 512_000_000),
        ("0", 12 << 30),
        ("0MB", 12 << 30),
    ] {
        assert_eq!(memory(text), Ok(json!(bytes.to_string())), "{text}");
    }
    for text in ["2048", "1 kB", "-1GB", "GB", "1.2.3GB", "99999999999999TB"] {
        let Remark { line, message } = memory(text).unwrap_err();
        assert!(line == Some(8) && message.starts_with("memory: "), "{text}: {message}");
    }
}

#[test]
fn the_same_manifest_gives_the_same_job_however_it_was_saved_and_never_its_password() {
    let converted =
        crate::kinds::convert(EXAMPLE.as_bytes(), &Settings::default(), &[converter(FfdlSettings::default())]).unwrap();
    assert!(!format!("{converted:?}").contains("\"PASSWORD\"") && converted.objects.len() == 1);
    for saved in [
        format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n")),
        format!("---\n{EXAMPLE}\n\n---\n"),
        EXAMPLE.replace("PASSWORD", "other"),
    ] {
        assert_eq!(objects(&saved, &Settings::default()).unwrap(), converted.objects);
    }
}

#[test]
fn each_submission_gets_its_own_name_and_a_secret_that_the_job_only_refers_to() {
    let submit = |nonce| {
        let ffdl =
            FfdlSettings { nonce: Some(nonce), code: Some(vec![0; CODE_PART_BYTES + 1]), ..FfdlSettings::default() };
        objects_with(
            &EXAMPLE.replace("PASSWORD", "0123"),
            &Settings { purpose: Purpose::Submit, ..Settings::default() },
            ffdl,
        )
        .unwrap()
    };
    let [secret, _, _, job] = &submit(1)[..] else { panic!("expected a Secret, two parts of the code and the job") };
    assert_eq!(secret["stringData"]["AWS_SECRET_ACCESS_KEY"], "0123");
    assert_eq!(job["spec"]["inputs"][1]["secretName"], secret["metadata"]["name"]);
    assert_ne!(job["metadata"]["name"], submit(2)[3]["metadata"]["name"]);
}

#[test]
fn what_is_missing_or_wrong_is_named() {
    for (old, new, field) in [
        ("name: two_learners", "", "name: missing"),
        ("framework:", "frame:", "framework: missing"),
        ("data_stores:", "stores:", "data_stores: there must be"),
        ("    container: points\n", "", "data_stores[0].training_data.container: missing"),
        ("type: mount_cos", "type: swift", "data_stores[0].type:"),
        ("    user_name: USER\n", "", "data_stores[0].connection: it needs both"),
        ("https://s3", "https://me:secret@s3", "data_stores[0].connection: credentials belong"),
        ("name: pytorch", "name: theano", "framework.name: no image"),
        ("learners: 2", "learners: many", "learners:"),
        ("learners: 2", "learners: 2000", "learners:"),
        ("cpus: 0.25", "cpus: -1", "cpus:"),
    ] {
        let message = edited(old, new).unwrap_err().message;
        assert!(message.starts_with(field) && !message.contains("secret"), "{message}");
    }
}

#[test]
fn any_name_will_do() {
    for (title, start) in
        [("My_Model (v2)", "my-model-v2-"), ("模型", "training-"), (&"x".repeat(200), "xxx"), ("7", "7-")]
    {
        let job = edited("two_learners", title).unwrap();
        let name = job["metadata"]["name"].as_str().unwrap();
        assert!(
            name.starts_with(start)
                && name.len() <= 36
                && job["metadata"]["annotations"]["bellows.dev/ffdl-name"] == title,
            "{name}"
        );
    }
}

#[test]
fn the_image_follows_the_map_and_a_version_stays_as_written() {
    let image = |version: &str| {
        let images = [("pytorch", "own/torch:{version}"), ("pytorch:2", "own/two")]
            .map(|(key, image)| (key.into(), image.into()))
            .into();
        let ffdl = FfdlSettings { images, ..FfdlSettings::default() };
        pod(&objects_with(&EXAMPLE.replace("latest", version), &Settings::default(), ffdl).unwrap()[0])["containers"][0]
            ["image"]
            .clone()
    };
    assert_eq!([image("1.10"), image("2")], ["own/torch:1.10", "own/two"]);
}

#[test]
fn the_gpu_type_chooses_the_nodes() {
    let spec = |keys: &str| pod(&edited("gpus: 0", keys).unwrap()).clone();
    assert_eq!(spec("gpus: 1.9")["nodeSelector"], json!({"ibm-cloud.kubernetes.io/gpu-type": "nvidia-TeslaK80"}));
    assert_eq!(spec("gpus: 1.9")["containers"][0]["env"][1], json!({"name": "GPU_COUNT", "value": "1.000000"}));
    let (none, cpu) = (spec("gpus: 0"), spec("gpu_type: CPU"));
    assert_eq!((&none["nodeSelector"], &none["tolerations"][2]["key"]), (&Value::Null, &json!("dedicated")));
    assert_eq!((&cpu["nodeSelector"], &cpu["tolerations"][2]), (&json!({"gpu/nvidia": "NA"}), &Value::Null));
}

#[test]
fn a_command_on_several_lines_is_one_unless_it_is_a_script() {
    for (written, meant) in [
        ("python a.py --x\n  1 --y 2\n  --z 3\n", "python a.py --x 1 --y 2 --z 3"),
        ("cd src\npython a.py \\\n  --x 1", "cd src\npython a.py \\\n  --x 1"),
        ("for n in 1 2; do\n  a\n  b\n    --x\ndone", "for n in 1 2; do\n  a\n  b --x\ndone"),
    ] {
        assert_eq!(one_command(written), meant);
    }
}

#[test]
fn evaluation_metrics_give_the_step_and_metrics_even_across_lines() {
    let regex = r"%{GLOG_STAMP:at}.*Iteration %{INT:iteration}, Testing\\n.*loss = (?P<loss>\\S+)";
    let job = edited("iteration %{INT:iteration}, loss %{FLOAT:loss}", regex).unwrap();
    let spec = crate::kinds::elastic::read_spec("job", &job["spec"], &Default::default()).0;
    let log = "2026-01-01T00:00:01Z I0101 00:00:01.5 7 solver.cpp] Iteration 500, Testing\n2026-01-01T00:00:01Z #1: loss = 2.5e-1\n";
    let reading =
        Reader::new(crate::progress::Patterns::new(&spec.progress).unwrap().into()).read(log, true, Default::default());
    assert_eq!((reading.position.unwrap().step, reading.metrics), (500, [("train.loss".into(), 0.25)].into()));
}

#[test]
fn a_program_in_the_middle_of_a_command_is_told_to_stop_and_has_time_to_save() {
    use std::{
        io::Read,
        process::{Command, Stdio},
    };

    use nix::{sys::signal, unistd::Pid};
    let folder = tempfile::tempdir().unwrap();
    let launch = |command: &str| {
        let folders = ["MODEL_DIR", "RESULT_DIR", "CHECKPOINT_DIR"].map(|name| (name, folder.path()));
        Command::new("sh")
            .args(["-c", LAUNCH])
            .envs(folders)
            .env("TRAINING_COMMAND", command)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    assert_eq!(launch("true; exit 7").wait().unwrap().code(), Some(7));
    let program = "trap 'sleep 0.3; touch saved; exit' TERM; sleep 0.3; echo; for _ in `seq 600`; do sleep 0.1; done";
    std::fs::write(folder.path().join("program"), program).unwrap();
    let mut learner = launch("true; sh program; touch more");
    learner.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    signal::kill(Pid::from_raw(learner.id() as i32), signal::SIGTERM).unwrap();
    assert_eq!(learner.wait().unwrap().code(), Some(143));
    assert_eq!(["saved", "more"].map(|name| folder.path().join(name).exists()), [true, false]);
}

#[test]
fn a_horovod_command_runs_under_one_mpirun_unless_it_has_its_own_or_a_single_process() {
    let convert = |framework: &str, size: &str, command: &str| {
        let manifest =
            EXAMPLE.replace("name: pytorch", &format!("name: {framework}")).replace("learners: 2\ngpus: 0", size);
        let manifest = manifest.replace("python learn.py ${DATA_DIR}/points.csv\n      --steps 200", command);
        let converted =
            crate::kinds::convert(manifest.as_bytes(), &Settings::default(), &[converter(FfdlSettings::default())])
                .unwrap();
        let (job, warns) = (&converted.objects[0], format!("{converted:?}").contains("only the first of its commands"));
        json!([job["spec"]["runtime"], pod(job)["containers"][0]["env"][0]["value"], warns])
    };
    for (framework, size, command, expected) in [
        ("horovod", "learners: 2", "python a.py;", json!(["MPI", "mpirun -x PYTHONPATH python a.py;", false])),
        ("pytorchmpi", "gpus: 2", "-x A python a.py", json!(["MPI", "mpirun -x PYTHONPATH -x A python a.py", false])),
        ("horovod", "learners: 2", "ls && python a.py", json!(["MPI", "mpirun -x PYTHONPATH ls && python a.py", true])),
        ("horovod", "learners: 2", "ls; /bin/mpirun a", json!(["MPI", "ls; /bin/mpirun a", false])),
        ("horovod", "gpus: 1", "python a.py", json!(["Gang", "python a.py", false])),
        ("pytorch", "learners: 2", "python a.py", json!(["Gang", "python a.py", false])),
    ] {
        assert_eq!(convert(framework, size, command), expected);
    }
}
