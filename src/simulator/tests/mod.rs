mod restarts;

use std::path::PathBuf;

use super::{
    PolicyName::*,
    table::Table,
    trace::{KNOWN_COLUMNS, from_table},
    work::{Position, Work},
    *,
};

const EXAMPLE: &str = include_str!("../../../examples/trace.csv");

fn parse(text: impl AsRef<[u8]>) -> Result<Trace, InputError> {
    from_table(&Table::parse("t.csv", text.as_ref(), &KNOWN_COLUMNS)?, None)
}

fn ours(policy: &str) -> PolicyName {
    Bellows(clap::ValueEnum::from_str(policy, false).unwrap())
}

fn setup(policy: PolicyName, nodes: u32) -> Setup {
    let seconds = Duration::from_secs;
    Setup {
        policy,
        nodes: format!("{nodes}x4").parse().unwrap(),
        type_blind: false,
        type_baseline: None,
        cpus_per_node: 18,
        round: seconds(60),
        realistic: false,
        restart_cost: None,
        checkpoint_interval: None,
        until: None,
        max_load: MaxLoad::default(),
        scale_cooldown: seconds(60),
        regrow_delay: seconds(300),
        pause_long_jobs: false,
        guarantees: Vec::new(),
        noise: 0.05,
        seed: 1,
        hide_totals: false,
    }
}

fn run(trace: &str, setup: &Setup) -> Report {
    simulate(&parse(trace).unwrap(), setup, |_| ()).unwrap()
}

#[test]
fn a_job_waits_for_its_round_and_its_room_and_pays_for_its_start() {
    let report = run("submit,duration,trainers\n10,100,4\n20,200,4\n", &setup(Fixed, 1));
    // From 60 to 190, and from 240 to 470.
    assert_eq!(
        (report.avg_jct_s, report.p99_jct_s, report.avg_wait_s, report.makespan_s),
        (Some(315.0), Some(447.3), 135.0, 460.0)
    );
    assert_eq!((report.utilization, report.resizes), (0.7826, 0));
}

#[test]
fn tiresias_lets_a_short_job_pass_one_that_has_had_16_gpu_hours() {
    let trace = "submit,duration,trainers\n0,50000,4\n15000,100,4\n";
    assert_eq!([Fixed, Tiresias].map(|policy| run(trace, &setup(policy, 1)).avg_wait_s), [17_580.0, 30.0]);
}

#[test]
fn every_policy_finishes_the_example_within_the_cluster_and_ours_sooner_than_fixed_sizes() {
    let reports =
        [Fixed, ours("fair"), ours("speed"), Tiresias, Optimus, Paddle].map(|policy| run(EXAMPLE, &setup(policy, 8)));
    for report in &reports {
        let (usage, histories) = (&report.usage, || report.usage.jobs.iter().map(|(_, history)| history));
        let used = |from: f64| {
            histories()
                .chain([&usage.services])
                .map(|history| report::used_between(history, from, from + 1.0))
                .sum::<f64>()
        };
        assert!(
            report.finished == 60 && histories().flatten().all(|(time, _)| used(*time) <= 32.001),
            "{}",
            report.policy
        );
    }
    assert!(
        reports[2].avg_jct_s < reports[1].avg_jct_s && reports[1].avg_jct_s < reports[0].avg_jct_s,
        "{}",
        table_of(&reports)
    );
    assert_eq!(run(EXAMPLE, &setup(ours("speed"), 8)).avg_jct_s, reports[2].avg_jct_s);
}

#[test]
fn beside_a_changing_service_the_load_stays_at_the_ceiling_and_jobs_wait_less_than_under_paddle() {
    let experiment = |policy| Setup {
        round: Duration::from_secs(5),
        until: Some(Duration::from_secs(720)),
        max_load: "0.9".parse().unwrap(),
        scale_cooldown: Duration::ZERO,
        regrow_delay: Duration::ZERO,
        ..setup(policy, 133)
    };
    let [fair, paddle] = [ours("fair"), Paddle]
        .map(|policy| run(include_str!("../../../examples/trace-service.csv"), &experiment(policy)));
    assert!(
        (fair.utilization - 0.9).abs() < 0.03 && fair.avg_wait_s < paddle.avg_wait_s,
        "{}",
        table_of(&[fair, paddle])
    );
}

#[test]
fn a_trace_reads_the_same_however_it_was_saved() {
    let plain = "name,submit,duration,trainers,serial\na,0,100.5,2,0.25\nb,7,300,4,0\n";
    for variant in [
        plain.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{plain}").into(),
        plain.replace(',', ";").replace('.', ",").into(),
        plain.replace(',', "\t").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("Our jobs,,\n\n{}\n,,,,\n", plain.replace("submit", " \"Submit\"").replace("a,", "\"a, first\","))
            .into(),
        "trainers,serial,duration,submit\n4.0,0,3e2,7\n2,.25,100.5,0".into(),
    ] {
        let jct = |trace| simulate(&trace, &setup(ours("fair"), 1), |_| ()).unwrap().avg_jct_s;
        assert_eq!(jct(parse(&variant).unwrap()), jct(parse(plain).unwrap()), "{}", String::from_utf8_lossy(&variant));
    }
}

#[test]
fn a_bad_row_is_reported_with_its_line_and_column() {
    for (rows, error) in [
        ("0,10,2\n\n\n5,soon,2", "t.csv, line 6, column duration: \"soon\" is not a plain number"),
        ("-1,10,2", "t.csv, line 3, column submit: -1 is not from 0 to 10000000000"),
        ("0,NaN,2", "t.csv, line 3, column duration: NaN is not from 0.001 to 1000000000"),
        ("0,10,2.5", "t.csv, line 3, column trainers: 2.5 is not a whole number"),
        ("0,10", "t.csv, line 3, column trainers: it is empty"),
        ("0,1,000,2", "t.csv, line 3: 4 cells under 3 columns"),
        ("", "t.csv, line 2: there are no rows under the header"),
    ] {
        assert_eq!(parse(format!("# jobs\nsubmit,duration,trainers\n{rows}")).err().unwrap().0, error);
    }
    assert!(parse("submit,duration,trainers,gpu\n0,1,1,8").err().unwrap().0.contains("\"gpu\" is not a column"));
    assert_eq!(parse("submit,duration,trainers,remarks\n0,1,1,slow").unwrap().ignored_columns, ["remarks"]);
    assert!(parse("submit;duration;trainers\n0;3.600;1").err().unwrap().0.contains("3.600 could mean thousands"));
    assert!(parse("name,time,application\na,1,b").err().unwrap().0.contains("needs --curves"));
}

#[test]
fn a_job_that_can_never_start_is_named() {
    let error = |trace: &str| simulate(&parse(trace).unwrap(), &setup(ours("fair"), 1), |_| ()).unwrap_err();
    assert!(
        error("name,submit,duration,trainers\nbig,0,10,5")
            .contains("job big needs 5 trainers, and the cluster holds 4")
    );
    assert!(
        error("name,submit,duration,trainers,support,support_cpus\nps,0,10,1,1,99").contains("job ps never starts")
    );
}

#[test]
fn names_stay_text_in_the_timeline() {
    let svg = timeline(&[run("name,submit,duration,trainers\n<script>&,0,100,2", &setup(ours("fair"), 1))]);
    assert!(svg.contains("<title>&lt;script&gt;&amp;</title>") && !svg.contains("NaN"), "{svg}");
}

/// Checks the model against the authors' figures.
#[test]
#[ignore = "needs BELLOWS_DATA"]
fn polluxs_jobs_take_as_long_as_in_its_own_simulator() {
    let data = std::env::var_os("BELLOWS_DATA").filter(|data| !data.is_empty());
    let data = PathBuf::from(data.expect("set BELLOWS_DATA to a folder that has Pollux's traces in pollux/"));
    assert!(data.join("pollux").is_dir(), "there is no {}", data.join("pollux").display());
    for (application, batch, nodes, seconds) in [
        ("cifar10", 2048, &[4, 4][..], 895.0),
        ("cifar10", 2048, &[1], 4723.0),
        ("bert", 384, &[4, 2], 3122.0),
        ("deepspeech2", 320, &[4, 4], 3560.0),
        ("yolov3", 64, &[4], 14132.0),
        ("ncf", 32768, &[1], 77.0),
        ("imagenet", 3200, &[4; 6], 31835.0),
    ] {
        let row = format!("name,time,application,num_replicas,batch_size\nx,0,{application},1,{batch}");
        let trace =
            from_table(&Table::parse("t.csv", row.as_bytes(), &KNOWN_COLUMNS).unwrap(), Some(&data.join("pollux")))
                .unwrap();
        let work: &Work = &trace.jobs[0].work;
        assert_eq!(
            work.advance(&mut Position::default(), work.pace(nodes, 1.0), 1e9).unwrap() + 30.0,
            seconds,
            "{application}"
        );
    }
}

#[test]
fn a_job_goes_at_the_speed_of_its_slowest_gpu() {
    let trace = "submit,duration,trainers,speed_a100,Speed T4\n0,8000,8,4,0.5\n";
    let jct = |nodes: &str, type_blind| {
        run(trace, &Setup { nodes: nodes.parse().unwrap(), type_blind, ..setup(ours("fair"), 1) }).avg_jct_s.unwrap()
    };
    // Each also waits a round, and pays for its start.
    assert_eq!(
        [jct("1x4:t4,2x4:A100", false), jct("1x4:t4,2x4:A100", true), jct("2x4:other", false)],
        [2090.0, 16090.0, 8090.0]
    );
}

#[test]
fn the_speed_policy_learns_which_of_two_unknown_types_is_the_faster() {
    let jobs: String = (0..12).map(|at| format!("{},20000,4,1,8,same,4\n", at * 3000)).collect();
    let trace = format!("submit,duration,trainers,min,max,application,speed_y\n{jobs}");
    let jct = |type_blind, type_baseline| {
        let setup =
            Setup { nodes: "2x8:x,2x8:y".parse().unwrap(), type_blind, type_baseline, ..setup(ours("speed"), 1) };
        run(&trace, &setup).avg_jct_s.unwrap()
    };
    let [learnt, blind, told] = [jct(false, None), jct(true, None), jct(false, Some(TypeBaseline::Oracle))];
    assert!(learnt < 0.7 * blind && learnt < 1.1 * told, "{learnt} {blind} {told}");
}

#[test]
fn gpu_speeds_fill_in_what_a_trace_leaves_out_and_bad_ones_are_refused() {
    let speeds = |text: &str| gpus::from_table(&Table::parse("s.csv", text.as_bytes(), &["application"])?);
    let mut trace = parse("submit,duration,trainers,application,speed_t4\n0,1,1,bert,3\n").unwrap();
    let listed = speeds("application,type,speed\nBERT,T4,1\nbert,a100-80gb,9\n").unwrap();
    let missing = trace.add_gpu_speeds(&listed, &"1x1:t4,1x1:A100-80GB,1x1:l4".parse().unwrap());
    assert_eq!(["t4", "a100_80gb"].map(|name| trace.jobs[0].speed_on(Some(name))), [3.0, 9.0]);
    assert_eq!(Vec::from_iter(missing), ["bert on l4"]);
    assert_eq!(Vec::from_iter(trace.unused_gpu_types(&"1x1:t4,1x1:a100".parse().unwrap())), ["a100_80gb"]);
    for rows in ["bert,t4,0", "bert,,1", "bert,t4,1\nbert,t4,2"] {
        assert!(speeds(&format!("application,type,speed\n{rows}\n")).is_err(), "{rows}");
    }
    assert!(
        ["", "4", "0x4", "2x4:", "2x4:t4,", "2x4:a/b", "100000x1,1x1"]
            .iter()
            .all(|text| text.parse::<NodeGroups>().is_err())
    );
}
