use std::time::Duration;

use super::{group_tests::round, *};
use crate::model::{Progress, ProgressSpec, Sizes, Time, TimeExt, WorkPerStep};

macro_rules! captured {
    ($name:literal) => {
        ($name, include_str!(concat!("../../tests/logs/", $name, ".log")))
    };
}

pub fn at(second: f64) -> Time {
    Time::UNIX_EPOCH.plus(Duration::from_secs_f64(1e6 + second))
}

/// The readings of a log that is read after each line or drawing, in pieces that go back 1,500 bytes.
fn follow(log: &str) -> Vec<Reading> {
    let mut reader = Reader::default();
    let ends = log.match_indices(['\r', '\n']).map(|(end, _)| end).chain([log.len()]);
    let piece = |(number, end): (usize, usize)| {
        let start = log[..log.floor_char_boundary(end.saturating_sub(1500))].rfind(['\r', '\n']).unwrap_or(0);
        reader.read(&log[start..end], start == 0, at(number as f64))
    };
    ends.enumerate().map(piece).collect()
}

pub fn lines(lines: impl IntoIterator<Item = (f64, String)>) -> String {
    lines.into_iter().map(|(second, line)| format!("{} {line}\n", at(second).to_rfc3339())).collect()
}

fn read(log: &str) -> Reading {
    Reader::default().read(log, true, at(1e4))
}

fn bar(label: &str, step: u64, of: u64, second: u64, rate: f64) -> String {
    format!("\r{label} 50%|█████     | {step}/{of} [{:02}:{:02}<00:10, {rate:.2}it/s]", second / 60, second % 60)
}

#[test]
fn real_libraries_are_followed_to_their_end_and_their_checkpoints_are_seen() {
    for ((name, log), total, checkpoints) in [
        (captured!("tqdm"), Some(60), vec![]),
        (captured!("tqdm-epochs"), Some(60), vec![]),
        (captured!("huggingface"), Some(60), vec![20, 40]),
        (captured!("huggingface-info"), Some(60), vec![20, 40]),
        (captured!("huggingface-resumed"), Some(60), vec![]),
        (captured!("lightning"), None, vec![20, 40]),
        (captured!("keras"), Some(60), vec![19, 39, 59]),
    ] {
        let readings = follow(log);
        let positions: Vec<Position> = readings
            .iter()
            .filter_map(|reading| reading.position)
            .filter(|position| position.counter_length != Some(3))
            .collect();
        assert!(
            positions.is_sorted_by_key(|position| position.step)
                && positions.iter().all(|position| position.total == total),
            "{name}: {positions:?}"
        );
        assert_eq!([positions.last().unwrap().step, read(log).position.unwrap().step], [60, 60], "{name}");
        let mut seen: Vec<u64> = readings.iter().filter_map(|reading| Some(reading.checkpoint?.0)).collect();
        seen.dedup();
        assert_eq!(seen, checkpoints, "{name}");
    }
    for ((name, log), step) in [(captured!("tqdm-nested"), 58), (captured!("keras-verbose2"), 60)] {
        let position = follow(log).last().unwrap().position.unwrap();
        assert_eq!((position.step, position.total), (step, Some(60)), "{name}");
    }
    assert_eq!(read(captured!("huggingface-notqdm").1).position, None);
}

#[test]
fn bars_whose_lines_a_supervisor_has_ended_read_the_same() {
    let stamped = |log: &str| lines(log.split('\n').map(|line| (0.0, line.into())));
    for (name, log) in [
        captured!("tqdm"),
        captured!("tqdm-epochs"),
        captured!("tqdm-nested"),
        captured!("huggingface"),
        captured!("huggingface-resumed"),
        captured!("lightning"),
        captured!("keras"),
    ] {
        let seen = |reading: Reading| {
            (reading.position, reading.checkpoint.map(|(step, _)| step), reading.began.map(|(step, _)| step))
        };
        let before_drawings = log.replace('\r', "\n\r");
        let in_pauses = log.replace("\u{1b}[A", "\n\u{1b}[A").replace("\u{8}\r", "\n\u{8}\r");
        for cut in [&before_drawings, &in_pauses] {
            assert_eq!(seen(read(&stamped(cut))), seen(read(log)), "{name}");
        }
        let positions = |log| {
            let mut positions: Vec<_> = follow(log).iter().filter_map(|reading| reading.position).collect();
            positions.dedup();
            positions
        };
        assert_eq!(positions(&before_drawings), positions(log), "{name}");
    }
}

/// The lines have the shape of those in each project's public logs, with other figures.
#[test]
fn frameworks_own_lines_give_the_step_the_total_and_the_checkpoint() {
    let nemo = |step: u32| {
        let figures = format!("reduced_train_loss=9.1, global_step={}.0, train_step_timing in s=3.1", step - 1);
        format!("\rEpoch 0: :  10%|█   | {step}/500 [02:{step}<20:00, {figures}]")
    };
    let old_nemo = |step: u32| {
        format!("\rEpoch 0:   0%|  | {step}/90000 [09:{step}<9:03:24, 18.7s/it, loss=7.7, global_step=3.1e+1]")
    };
    let fairseq = |epoch: u32, step: u32, of: u32, updates: u32| {
        format!("| INFO | train_inner | epoch {epoch:03}:  {step:5} / {of} loss=3.1, num_updates={updates}, lr=1e-4\n")
    };
    let maxtext = |step: u32| {
        format!(
            "I0101 10:00:00.1 7 metric_logger.py:181] completed step: {step}, seconds: 5.6, TFLOP/s/device: 134.9, loss: 9.1\n"
        )
    };
    let paddle = |step: u32| {
        format!(
            "[    INFO] - loss: 0.8, learning_rate: 2e-05, global_step: {step}, interval_runtime: 3.1, epoch: 0.5\n"
        )
    };
    let mmengine = |what: &str| format!("01/29 21:35:34 - mmengine - INFO - {what}\n");
    let mm_step = |step: u32| mmengine(&format!("Iter(train) [{step:4}/5000]  lr: 9e-05  eta: 0:31:46  loss: 2.6"));
    let lightning_saves =
        "Epoch 0, global step 50: 'val_loss' reached 2.5 (best 2.5), saving model to '/r/a.ckpt' as top 3\n";
    for (log, expected) in [
        ([nemo(49), nemo(50), lightning_saves.into(), nemo(51)], (51, Some(500), 50)),
        ([old_nemo(49), old_nemo(50), lightning_saves.into(), old_nemo(51)], (51, None, 50)),
        (
            [
                fairseq(7, 85, 282, 1700) + &fairseq(7, 185, 282, 1800),
                "| INFO | valid | epoch 007 | valid on 'valid' subset | loss 9.6 | num_updates 1897\n".into(),
                "| INFO | fairseq.checkpoint_utils | Saved checkpoint c/7.pt (epoch 7 @ 1897 updates)\n".into(),
                fairseq(8, 3, 281, 1900) + &fairseq(8, 103, 281, 2000),
            ],
            (2000, None, 1800),
        ),
        (
            [
                maxtext(0) + &maxtext(1) + &maxtext(2),
                "Saved a checkpoint at step 2.\n".into(),
                maxtext(3),
                "eval metrics after step: 9, loss=8.1\n".into(),
            ],
            (3, None, 2),
        ),
        (
            [
                paddle(10) + &paddle(20),
                "[    INFO] - eval_loss: 0.5, eval_steps_per_second: 9.1, epoch: 1.0\n".into(),
                "[    INFO] - Saving model checkpoint to ./out/checkpoint-20\n".into(),
                paddle(30),
            ],
            (30, None, 20),
        ),
        (
            [
                mmengine("Checkpoints will be saved to /work.") + &mm_step(450) + &mm_step(500),
                mmengine("Saving checkpoint at 500 iterations"),
                mmengine("Iter(val) [9000/9000]    aAcc: 93.1  mIoU: 82.1"),
                mm_step(550),
            ],
            (550, Some(5000), 500),
        ),
    ] {
        let (log, reading) = (log.concat(), read(&log.concat()));
        let Position { step, total, .. } = reading.position.unwrap();
        assert_eq!((step, total, reading.checkpoint.map_or(0, |(step, _)| step)), expected, "{log}");
    }
}

#[test]
fn the_speed_of_short_epochs_is_the_one_printed() {
    for ((name, log), speed) in [(captured!("tqdm-epochs"), 28.0), (captured!("keras"), 25.0)] {
        let longer: String = (0..4)
            .map(|round| {
                (1..=3).rev().fold(log.to_owned(), |log, epoch| {
                    log.replace(&format!("Epoch {epoch}/3"), &format!("Epoch {}/12", 3 * round + epoch))
                })
            })
            .collect();
        let found = read(&longer).speed.unwrap();
        assert!((found / speed - 1.0).abs() < 0.1, "{name}: {found}");
    }
}

#[test]
fn a_resumed_bars_jump_and_false_rate_do_not_mislead() {
    let drawings = (1..=100).map(|step| bar("", 5000 + step, 9000, 3 + step / 5, 4000.0));
    let reading = read(&(bar("", 0, 9000, 0, 0.0) + &drawings.collect::<String>()));
    assert_eq!((reading.speed, reading.began.unwrap().0), (Some(5.0), 5000));
}

#[test]
fn plain_lines_are_timed_by_the_kubelet_even_when_they_come_in_bursts() {
    for burst in [1, 30] {
        let reading = read(&lines((1..=120_u32).map(|line| {
            (f64::from(line.next_multiple_of(burst)), format!("[INFO] step {}/5,000, loss 0.3", line * 10))
        })));
        assert_eq!(
            (reading.position.unwrap().step, reading.position.unwrap().total, reading.speed),
            (1200, Some(5000), Some(10.0))
        );
        assert_eq!(reading.began.unwrap().0, 0);
    }
}

#[test]
fn common_ways_to_write_a_counter_are_known() {
    for (log, step, total) in [
        ("iteration    12/  500 | consumed samples: 96", 12, Some(500)),
        ("Epoch [2/10], Step [100/600], Loss: 0.3", 700, Some(6000)),
        ("Epoch: [0][ 20/5005]\tTime 0.3\nEpoch: [1][ 10/5005]\tTime 0.3", 5015, None),
        ("epoch 1 step 90/500\nepoch 2 step 110/500", 110, Some(500)),
        ("Epoch 3/20 loss 0.1", 3, Some(20)),
        ("step 7 of 9\nvalidation step 2/50", 7, Some(9)),
        ("Epoch 2/5\n 3/10 [=====>......] - ETA: 3s - loss: 1.0", 13, Some(50)),
    ] {
        let position = read(log).position.unwrap_or_else(|| panic!("nothing in {log}"));
        assert_eq!((position.step, position.total), (step, total), "{log}");
    }
    for log in [
        "2026/12/25 started",
        "GET /v1/2/3",
        "step 9/3",
        "step 99999999999999999999/999999999999999999999",
        "using 3/4 of the memory",
    ] {
        assert_eq!(read(log).position, None, "{log}");
    }
}

#[test]
fn frameworks_that_count_in_their_own_way_are_read_with_no_false_total() {
    let nemo = |epoch, step| {
        format!("\rEpoch {epoch}: :  9%|▉   | {step}/9000 [10:{:02}<50:00, v_num=0, global_step={step}.0]", step % 60)
    };
    let yolo =
        |epoch, step| format!("\r\u{1b}[K   {epoch}/50   2.1G   1.3   640: 25% ━━━╸──── {step}/80 3.1it/s 6.4s<19.3s");
    for (log, step, total) in [
        ("INFO - Epoch(train) [4][ 30/200]  lr: 1e-3\nINFO - Epoch(val) [4][10/900]  eta: 0:00:03".into(), 630, None),
        ("INFO - Iter(train) [  150/80000]  loss: 1.2\nINFO - Iter(val) [ 50/99999]".into(), 150, Some(80_000)),
        ("INFO - Epoch [2][40/300]\tlr: 2e-02".into(), 340, None),
        (
            "Train: 0 [ 90/100 ( 90%)]  Loss: 6.7\nTest: [ 0/300]\nTrain: 1 [ 10/100 ( 10%)]  Loss: 6.1".into(),
            110,
            None,
        ),
        ("Train Epoch: 3 [640/5000 (13%)]\tLoss: 0.2".into(), 10_640, None),
        ("Training epoch 3, iteration 710/4999 | lr: 1e-05 | global_step: 710".into(), 710, Some(4999)),
        (nemo(0, 801) + &nemo(1, 802), 802, Some(9000)),
        (yolo(2, 80) + "\n" + &yolo(3, 20), 180, Some(4000)),
        (bar("Scanning labels:", 900, 900, 1, 9.0) + &bar("  7/10  3.2G  640:", 5, 30, 9, 1.0), 185, Some(300)),
        ("completed step: 6, seconds: 1.2, loss: 9.1\ncompleted step: 7, seconds: 1.2, loss: 9.0".into(), 7, None),
        ("loss: 1.2, global_step: 10, epoch: 0.5\nloss: 1.1, global_step: 20, epoch: 1.0".into(), 20, None),
        ("[Rank 0] step=1,000, lr=[0.1]\n[Rank 0] step=1,010, lr=[0.1]\neval step 3000 loss 1".into(), 1010, None),
        (
            r#"{"loss": "7.1", "num_updates": "100"}"#.to_owned() + "\n" + r#"{"loss": "7", "num_updates": "200"}"#,
            200,
            None,
        ),
        ("Epoch 0/1, step 5/10\nEpoch 1/1, step 3/10".into(), 13, None),
    ] {
        let position = read(&log).position.unwrap_or_else(|| panic!("nothing in {log}"));
        assert_eq!((position.step, position.total), (step, total), "{log}");
    }
}

#[test]
fn a_step_without_a_total_must_go_up_and_yields_to_any_counter_with_one() {
    let position = |log: &str| read(log).position.map(|position| (position.step, position.total));
    for log in [
        "warmup step 500, lr 0.1",
        "step 5 loss 1\nstep 5 loss 1",
        "step 1: download\nstep 2: unpack",
        "step 0.5 lr\nstep 1.5 lr",
    ] {
        assert_eq!(position(log), None, "{log}");
    }
    let steps = "iter 10: loss 2\niter 20: loss 1\n";
    assert_eq!(position(&format!("Epoch 2/9\n{steps}")), Some((2, Some(9))));
    assert_eq!(position(&format!("{steps}Epoch 2/9\n{steps}")), Some((2, Some(9))));
    assert_eq!(position(&format!("{}\n{steps}", bar("", 20, 90, 9, 1.0))), Some((20, Some(90))));
    assert_eq!(position(&format!("{}\n{steps}", bar("", 90, 90, 9, 1.0))), Some((20, None)));
    let timed = read(&lines((0..30).map(|line| (f64::from(line), format!("step: {} loss: 1", 400 + 5 * (line + 1))))));
    assert_eq!((timed.speed, timed.began.unwrap().0), (Some(5.0), 400));
}

#[test]
fn the_next_epochs_bar_may_be_drawn_under_the_last_one() {
    let below = |label: &str, step| bar(label, step, 20, 4 * step, 0.25) + "\u{1b}[A\n";
    let first = bar("1|20|Loss: 1.8:", 20, 20, 80, 0.25);
    let log = [
        first.clone(),
        "\n".into(),
        below("", 0),
        first,
        "\n".into(),
        below("", 1),
        below("2|21|Loss: 1.7:", 1),
        below("2|23|Loss: 1.6:", 3),
    ];
    let steps: Vec<_> =
        follow(&log.concat()).iter().filter_map(|reading| reading.position).map(|at| (at.step, at.total)).collect();
    assert!(steps.is_sorted() && steps.last() == Some(&(23, None)), "{steps:?}");
}

/// `expected.tsv` has a log's name, and then its step, total and checkpoint: `a`, `a..b` or `-`, with `|` between right answers.
#[test]
#[ignore = "needs BELLOWS_LOGS"]
fn logs_in_a_folder_are_read_as_its_table_says() {
    let folder = std::path::PathBuf::from(
        std::env::var_os("BELLOWS_LOGS").expect("set BELLOWS_LOGS to a folder with expected.tsv"),
    );
    let file = |name: &str| std::fs::read_to_string(folder.join(name));
    let accepts = |answers: &str, found: Option<u64>| {
        answers.split('|').any(|answer| {
            let (least, most) = answer.split_once("..").unwrap_or((answer, answer));
            found.map_or(answer == "-", |found| {
                answer != "-" && (least.parse().unwrap()..=most.parse().unwrap()).contains(&found)
            })
        })
    };
    let (table, mut wrong) = (file("expected.tsv").unwrap(), Vec::new());
    let rows = table.lines().skip(1).map(|row| row.split('\t').collect::<Vec<_>>());
    let rows: Vec<_> = rows.collect();
    for row in &rows {
        let logs: Vec<_> =
            ["log", "last.log"].iter().filter_map(|end| file(&format!("{}.{end}", row[0])).ok()).collect();
        let logs: Vec<_> = logs.iter().map(String::as_str).collect();
        let at_once = round(&mut GroupReader::default(), &logs, 0, at(1e4)).0;
        let bit_by_bit = if let [log] = logs[..] {
            follow(log).pop()
        } else {
            let mut reader = GroupReader::default();
            let read_share = |share: usize| {
                let start = |log: &str| log.split_inclusive('\n').take(log.lines().count() * share / 50).collect();
                let logs: Vec<String> = logs.iter().map(|log| start(log)).collect();
                round(&mut reader, &logs.iter().map(String::as_str).collect::<Vec<_>>(), 0, at(share as f64)).0
            };
            (1..=50).map(read_share).collect::<Vec<_>>().pop()
        };
        for reading in [at_once, bit_by_bit.unwrap()] {
            let found = [
                reading.position.map(|at| at.step),
                reading.position.and_then(|at| at.total),
                reading.checkpoint.map(|(step, _)| step),
            ];
            wrong.extend(
                (!row[1..].iter().zip(found).all(|(answers, found)| accepts(answers, found)))
                    .then_some((row[0], found)),
            );
        }
    }
    assert!(!rows.is_empty() && wrong.is_empty(), "{wrong:?}");
}

#[test]
fn unlabelled_bars_are_told_apart_by_their_length_and_how_long_they_run() {
    let whole = |of: u64, seconds: u64| {
        (0..=10).map(|tenth| bar("", of * tenth / 10, of, seconds * tenth / 10, 1.0)).collect::<String>() + "\n"
    };
    let epochs = read(&[whole(100, 50), whole(20, 5), whole(100, 50)].concat());
    assert_eq!((epochs.position.unwrap().step, epochs.position.unwrap().total, epochs.speed), (200, None, Some(2.0)));
    let prepared = read(&[whole(90_000, 20), whole(500, 500)].concat());
    assert_eq!((prepared.position.unwrap().total, prepared.speed), (Some(500), Some(1.0)));
}

#[test]
fn a_job_advances_with_any_counter_but_not_with_a_repeated_line() {
    let (mut reader, mut log) = (Reader::default(), String::new());
    let mut advanced = |second: f64, line: &str| {
        log += &lines([(second, line.into())]);
        reader.read(&log, true, at(second)).advanced == at(second)
    };
    let said = [
        advanced(1.0, "step 1/9"),
        advanced(2.0, "waiting"),
        advanced(3.0, "step 1/9"),
        advanced(4.0, "eval step 1/5"),
        advanced(5.0, "step 2/9"),
    ];
    assert_eq!(said, [true, false, false, true, true]);
}

#[test]
fn a_jobs_own_patterns_replace_the_built_in_ones() {
    let spec = |pattern: &str| ProgressSpec {
        pattern: Some(pattern.into()),
        checkpoint_pattern: Some("^flushed".into()),
        ..ProgressSpec::default()
    };
    let reading = Reader::new(Patterns::new(&spec(r"tok=(?P<step>\d+)")).unwrap().into()).read(
        "tok=5\nflushed\nstep 8/9\ntok=6\nsaved model\ntok=7",
        true,
        at(0.0),
    );
    assert_eq!((reading.position.unwrap().step, reading.checkpoint.unwrap().0), (7, 5));
    for (pattern, words) in [
        ("(", "unclosed group"),
        (r"(\d+)", "needs a group named step"),
        (r"(?P<step>.)(?P<totl>.)", "totl"),
        (r"(?P<step>\w{999}){999}", "size limit"),
    ] {
        assert!(Patterns::new(&spec(pattern)).err().unwrap().contains(words), "{pattern}");
    }
}

fn outlook(readings: &[(u32, f64, Option<u64>)], work_per_step: Option<WorkPerStep>) -> Outlook {
    let mut progress = Progress::default();
    for (size, speed, length) in readings.repeat(8) {
        record_speed(&mut progress.speeds, None, (size, 1), speed, length);
    }
    Outlook::new(Some(&progress), None, work_per_step)
}

#[test]
fn growth_goes_to_twice_the_largest_size_and_stops_where_doubling_gains_little() {
    let scaling = outlook(&[(2, 2.0, None), (4, 2.3, None)], None);
    assert_eq!((scaling.reach(&Sizes::range(1, 64), 8), scaling.plateau()), (Some(8), None));
    assert_eq!(scaling.reach(&Sizes::range(1, 64).only(|size| [4, 32].contains(&size)).unwrap(), 8), Some(32));
    assert_eq!(outlook(&[(2, 2.0, None), (4, 3.5, None), (8, 3.6, None)], None).plateau().unwrap().0, 4);
    assert_eq!(outlook(&[(8, 2.0, None), (9, 1.9, None)], None).plateau(), None);
    assert_eq!(outlook(&[(4, 2.0, None), (8, 1.5, None), (16, 3.0, None)], None).plateau(), None);
}

#[test]
fn steps_that_grow_with_the_job_are_declared_or_seen_from_the_counter() {
    let flat = |lengths: [Option<u64>; 2], work| {
        outlook(&[(2, 1.0, lengths[0]), (4, 1.0, lengths[1])], work).plateau().is_some()
    };
    assert!(flat([Some(500), Some(500)], None) && flat([Some(500), Some(400)], None));
    assert!(!flat([Some(500), Some(250)], None) && !flat([None, None], Some(WorkPerStep::PerTrainer)));
}

#[test]
fn the_stored_speeds_are_bounded_and_forget_another_counter() {
    let mut speeds = Vec::new();
    (1..200).for_each(|size| record_speed(&mut speeds, None, (size, 1), 1000.0, Some(90_000)));
    record_speed(&mut speeds, None, (199, 1), 2.0, Some(500));
    record_speed(&mut speeds, None, (199, 1), f64::NAN, Some(500));
    assert_eq!((speeds.len(), speeds[0].trainers, speeds[23].steps_per_second), (24, 1, 2.0));
}

#[test]
fn a_larger_size_that_seemed_no_faster_is_tried_again_ever_more_seldom() {
    let retries = |speed_at_8: f64, work_per_step| {
        let (mut progress, mut retries) = (Progress::default(), Vec::new());
        for reading in 1..=200 {
            record_speed(&mut progress.speeds, None, (4, 1), 4.0, None);
            forget_doubtful_caps(&mut progress.speeds, None, (4, 1), work_per_step);
            if Outlook::new(Some(&progress), None, None).reach(&Sizes::range(1, 64), 8) == Some(8) {
                retries.push(reading);
                record_speed(&mut progress.speeds, None, (8, 1), speed_at_8, None);
            }
        }
        retries
    };
    assert_eq!(retries(4.0, None), [1, 16, 32, 64, 128]);
    assert_eq!([retries(7.0, None), retries(4.0, Some(WorkPerStep::PerTrainer))], [[1], [1]]);
}

#[test]
fn a_counter_that_goes_back_to_a_checkpoint_is_no_new_epoch() {
    let steps = (1180..1200).chain(1000..1020).zip(0..).map(|(step, at)| (f64::from(at), format!("step {step}/5000")));
    let reading = read(&lines(steps));
    let Position { step, total, .. } = reading.position.unwrap();
    assert_eq!((step, total, reading.speed), (1019, Some(5000), Some(1.0)));
}

#[test]
fn a_long_validation_does_not_lower_the_speed_and_a_silent_one_hardly_does() {
    let step = |step: u32| (f64::from(step + if step > 10 { 300 } else { 0 }), format!("step {step}/99"));
    let log = (1..=10).map(step).chain([(11.0, "eval step 1/5".into())]).chain((11..=20).map(step));
    assert_eq!(read(&lines(log)).speed, Some(1.0));
    let mut speeds = Vec::new();
    [10.0; 12].into_iter().chain([1.0]).for_each(|speed| record_speed(&mut speeds, None, (1, 1), speed, None));
    assert!(speeds[0].steps_per_second > 9.7);
}

#[test]
fn a_line_that_is_only_repeated_is_no_motion() {
    for line in ["Epoch 0 step 10/100", "eval step 3/50"] {
        let mut reader = Reader::default();
        let moved = [1.0, 2.0].map(|second| reader.read(&lines([(second, line.into())]), false, at(second)).advanced);
        assert_eq!(moved, [at(1.0); 2], "{line}");
    }
}
