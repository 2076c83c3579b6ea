//! Finds the counters, epochs and checkpoints in a log, each line by itself.

use std::sync::LazyLock;

use regex::{Captures, Regex, RegexBuilder};

use super::checkpoints::{Evidence, Save};
use crate::{
    model::{LOSS, ProgressSpec, Time, keep_start},
    supervisor::{
        log::split_stamp,
        protocol::{LOG_PREFIX, WROTE_CHECKPOINT},
    },
};

/// Only the start of a long line or drawing is looked at.
const LONGEST: usize = 2000;
/// A container runtime splits longer lines, and only the first part's time is shown.
const WHOLE_LINE: usize = 8000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A tqdm bar, as Hugging Face Trainer and Lightning draw too.
    Bar,
    Keras,
    Line,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch {
    pub number: u64,
    pub of: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Count {
    pub source: Source,
    pub step: u64,
    pub of: Option<u64>,
    pub epoch: Option<Epoch>,
    /// In seconds: a bar's own clock, or else the line's time.
    pub clock: Option<f64>,
    /// Steps per second, as printed.
    pub rate: Option<f64>,
    /// It is drawn under another bar.
    pub is_nested: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sign {
    Steps(Count),
    /// A step with no total, beside a loss or a learning rate. Any line may have such a number, so one alone is not believed.
    LoneStep(Count),
    /// A counter of epochs, which is all there is unless a counter of steps turns up.
    Epochs(Count),
    /// A counter of validation, downloads or the like. It shows only that the job is alive.
    Side,
    Checkpoint(Evidence),
}

pub struct Mark<'a> {
    pub sign: Sign,
    pub time: Option<Time>,
    /// What it was read from, by which it is known again in a later piece of the log.
    pub text: &'a str,
}

impl Mark<'_> {
    pub fn save(&self) -> Option<Save> {
        let Sign::Checkpoint(evidence) = self.sign else { return None };
        let named = BUILT_IN.as_ref().ok().and_then(|known| known.saved_step.captures(self.text));
        Some(Save { evidence, time: self.time, step: named.and_then(|found| number(&found, "step")) })
    }
}

/// As in `loss 0.5`, `Loss: 5e-1`, `loss=.5` and `'loss': '0.5'`, but not `val_loss=0.5` or `val/loss 0.5`.
fn number_after(name: &str) -> String {
    let number = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:nan|inf)\b)";
    format!(r#"(?m)(?:^|[ \t'"(\[{{|,])(?i:{})['"]?[ \t]*[:= ][ \t]*['"]?(?P<value>{number})"#, regex::escape(name))
}

/// A job's own patterns, which replace the built-in ones.
#[derive(Default)]
pub struct Patterns {
    counter: Option<Regex>,
    checkpoint: Option<Regex>,
    metrics: Vec<(String, Regex)>,
}

impl Patterns {
    pub fn new(spec: &ProgressSpec) -> Result<Self, String> {
        let compile = |field: &str, pattern: &Option<String>| {
            let built = pattern
                .as_ref()
                .map(|pattern| RegexBuilder::new(pattern).size_limit(1 << 20).dfa_size_limit(1 << 18).build());
            built.transpose().map_err(|error| {
                format!(
                    "spec.progress.{field}: {}",
                    error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ")
                )
            })
        };
        let (counter, checkpoint) =
            (compile("pattern", &spec.pattern)?, compile("checkpointPattern", &spec.checkpoint_pattern)?);
        let groups: Vec<&str> = counter.iter().flat_map(Regex::capture_names).flatten().collect();
        if let Some(unknown) = groups.iter().find(|name| !["step", "total", "epoch", "epochs"].contains(name)) {
            return Err(format!("spec.progress.pattern: the group {unknown} is not step, total, epoch or epochs"));
        } else if counter.is_some() && !groups.contains(&"step") {
            return Err(r"spec.progress.pattern: it needs a group named step, as in (?P<step>\d+)".into());
        }
        let mut metrics = Vec::new();
        for (at, (name, pattern)) in spec.metrics.iter().enumerate() {
            let field = format!("metrics[{at}].pattern");
            let pattern = if pattern.is_empty() { number_after(name) } else { format!("(?m){pattern}") };
            let pattern = compile(&field, &Some(pattern))?;
            let pattern = pattern.filter(|pattern| pattern.capture_names().any(|group| group == Some("value")));
            metrics
                .push((name.clone(), pattern.ok_or(format!("spec.progress.{field}: it needs a group named value"))?));
        }
        Ok(Self { counter, checkpoint, metrics })
    }

    /// The last value of each metric that `log` has. It is infinite if the training has diverged.
    pub fn metrics(&self, log: &str) -> Vec<(String, f64)> {
        static USUAL: LazyLock<Vec<(String, Regex)>> =
            LazyLock::new(|| Regex::new(&number_after(LOSS)).into_iter().map(|usual| (LOSS.into(), usual)).collect());
        let lines = log.lines().map(|line| split_stamp(line).1).filter(|line| !line.starts_with(LOG_PREFIX));
        let text = lines.collect::<Vec<_>>().join("\n").replace('\r', "\n");
        // Unlike NaN, infinity equals itself, so a reading that has it does not look new each time.
        let comparable = |value: f64| if value.is_nan() { f64::INFINITY } else { value };
        let value = |found: Captures| found.name("value")?.as_str().trim().parse().ok().map(comparable);
        let last = |(name, pattern): &(String, Regex)| {
            Some((name.clone(), pattern.captures_iter(&text).filter_map(value).last()?))
        };
        if self.metrics.is_empty() { USUAL.as_slice() } else { &self.metrics }.iter().filter_map(last).collect()
    }

    /// `log` has the kubelet's time in front of each line. Colours must have been taken out with [`plain`].
    pub fn marks<'a>(&self, log: &'a str) -> Vec<Mark<'a>> {
        let mut marks = Vec::new();
        for line in log.split('\n') {
            let (time, printed) = split_stamp(line);
            if let Some(words) = printed.strip_prefix(LOG_PREFIX) {
                // An owner who has said what a checkpoint looks like knows better than a guess from file names.
                let is_save = words.starts_with(WROTE_CHECKPOINT) && self.checkpoint.is_none();
                marks.extend(is_save.then_some(Mark { sign: Sign::Checkpoint(Evidence::Written), time, text: words }));
                continue;
            }
            let time = time.filter(|_| line.len() < WHOLE_LINE);
            let mut drawings = printed.trim_end_matches('\r').split('\r').peekable();
            while let Some(drawing) = drawings.next() {
                // The line's time is that of its end.
                let (drawing, time) = (keep_start(drawing, LONGEST), time.filter(|_| drawings.peek().is_none()));
                marks.extend(self.counter(drawing, time).map(|(sign, end)| Mark { sign, time, text: &drawing[..end] }));
                marks.extend(self.is_checkpoint(drawing).then_some(Mark {
                    sign: Sign::Checkpoint(Evidence::Announced),
                    time,
                    text: drawing,
                }));
            }
        }
        marks
    }

    fn is_checkpoint(&self, drawing: &str) -> bool {
        match &self.checkpoint {
            Some(pattern) => pattern.is_match(drawing),
            None => {
                BUILT_IN.as_ref().is_ok_and(|known| known.saving.is_match(drawing) && !known.loading.is_match(drawing))
            }
        }
    }

    /// With where it ends in the drawing.
    fn counter(&self, drawing: &str, time: Option<Time>) -> Option<(Sign, usize)> {
        let clock = time.map(|time| time.timestamp_millis() as f64 / 1000.0);
        let count = |found: &Captures, source| {
            let (step, of) = (number(found, "step")?, number(found, "total").filter(|total| *total > 0));
            Some(Count { source, step, of, epoch: epoch(found), clock, rate: None, is_nested: false })
                .filter(|_| of.is_none_or(|of| step <= of))
        };
        if let Some(pattern) = &self.counter {
            let found = pattern.captures(drawing)?;
            return Some((Sign::Steps(count(&found, Source::Line)?), found.get_match().end()));
        }
        let known = BUILT_IN.as_ref().ok()?;
        let sources = [
            (&known.bar, Source::Bar),
            (&known.plain_bar, Source::Bar),
            (&known.keras, Source::Keras),
            (&known.line, Source::Line),
        ];
        let has_total = drawing.contains('/') || drawing.contains(" of ");
        let mut sources = sources.into_iter().filter(|_| has_total);
        let Some((found, source)) = sources.find_map(|(pattern, source)| Some((pattern.captures(drawing)?, source)))
        else {
            if let Some(found) = known.epoch_line.captures(drawing) {
                return Some((Sign::Epochs(count(&found, Source::Line)?), found.get_match().end()));
            }
            let found = known.lone_step.captures(drawing).filter(|_| known.metric.is_match(drawing))?;
            let is_other = known.side.is_match(&drawing[..found.get_match().start()]) || known.saving.is_match(drawing);
            let count = count(&found, Source::Line).filter(|_| !is_other)?;
            return Some((Sign::LoneStep(count), found.get_match().end()));
        };
        let (label, end) = (&drawing[..found.name("step")?.start()], found.get_match().end());
        let is_whole_run = known.whole_run.is_match(label);
        let epoch = match (is_whole_run, source) {
            (true, _) => None,
            (false, Source::Bar) => known.epoch.captures(label).or_else(|| known.epoch_column.captures(label)),
            (false, _) => known.epoch.captures(label),
        };
        let mut count = Count { epoch: epoch.as_ref().and_then(self::epoch), ..count(&found, source)? };
        // Epochs differ in length, so a count of the whole run's updates is truer than one that is worked out from them.
        if source == Source::Line
            && count.epoch.is_some_and(|epoch| epoch.of.is_none())
            && let Some(found) = known.updates.captures(drawing).filter(|_| !known.side.is_match(label))
        {
            let whole_run = Count { step: number(&found, "step")?, of: None, epoch: None, ..count };
            return Some((Sign::LoneStep(whole_run), found.get_match().end()));
        }
        if source != Source::Line {
            let seconds = found
                .name("elapsed")
                .map(|clock| clock.as_str().split(':').fold(0.0, |all, part| all * 60.0 + part.parse().unwrap_or(0.0)));
            (count.clock, count.rate, count.is_nested) = (seconds, rate(&found), drawing[end..].contains(CURSOR_UP));
        }
        let is_of_epochs = source == Source::Bar && label.to_lowercase().contains("epoch") && !is_whole_run;
        let sign = match count.epoch {
            // The second is how Hugging Face Datasets counts.
            _ if known.side.is_match(label) || drawing.contains(" examples/s]") => Sign::Side,
            None if is_of_epochs && !count.is_nested => Sign::Epochs(count),
            _ => Sign::Steps(count),
        };
        Some((sign, end))
    }
}

/// What [`plain`] leaves of the sequence with which tqdm goes back up from a nested bar.
const CURSOR_UP: char = '\u{1}';

/// Without colours and other terminal sequences.
pub fn plain(log: &str) -> String {
    let log = log.replace("\u{1b}[A", &CURSOR_UP.to_string());
    let Ok(known) = BUILT_IN.as_ref() else { return log };
    // A supervisor may end a nested bar's line before the cursor has gone back up.
    known.late_cursor_up.replace_all(&known.escape.replace_all(&log, ""), "$up$start").into()
}

fn number(found: &Captures, group: &str) -> Option<u64> {
    found.name(group)?.as_str().replace([',', '_'], "").trim().parse().ok().filter(|number| *number < 1 << 50)
}

fn epoch(found: &Captures) -> Option<Epoch> {
    Some(Epoch { number: number(found, "epoch")?, of: number(found, "epochs") })
}

fn rate(found: &Captures) -> Option<f64> {
    let number: f64 = found.name("rate")?.as_str().parse().ok().filter(|number| *number > 0.0)?;
    Some(match found.name("per").map(|unit| unit.as_str()) {
        Some("s") => 1.0 / number,
        Some("ms") => 1e3 / number,
        Some(_) => 1e6 / number,
        None => number,
    })
}

struct BuiltIn {
    bar: Regex,
    /// Ultralytics' own bar.
    plain_bar: Regex,
    keras: Regex,
    line: Regex,
    lone_step: Regex,
    /// A step that is named as one of the whole run.
    updates: Regex,
    metric: Regex,
    epoch: Regex,
    /// A bar's label that begins with the epoch and does not say so, as in Ultralytics' `3/100` and torchtune's `2|41|`.
    epoch_column: Regex,
    /// NeMo names the epoch, but counts the steps of the whole run.
    whole_run: Regex,
    epoch_line: Regex,
    side: Regex,
    saving: Regex,
    loading: Regex,
    saved_step: Regex,
    escape: Regex,
    late_cursor_up: Regex,
}

static BUILT_IN: LazyLock<Result<BuiltIn, regex::Error>> = LazyLock::new(|| {
    let ascii = |pattern: &str| {
        Regex::new(&pattern.replace(r"\b", r"(?-u:\b)").replace(r"\d", "[0-9]").replace(r"\w", "[0-9A-Za-z_]"))
    };
    Ok(BuiltIn {
        bar: ascii(
            r"\b(?<step>\d+)/(?<total>\d+) \[(?<elapsed>\d+(?::\d+)+)<[^,\]]*(?:, *(?:(?<rate>[\d.]+)|\?) *(?:(?<per>s)/)?\w|[,\]])",
        )?,
        plain_bar: ascii(
            r"\d% [━╸─]+ (?<step>\d+)/(?<total>\d+) +(?:(?<rate>[\d.]+)(?:(?<per>s)/it|it/s) )?(?<elapsed>[\d.:]+)",
        )?,
        keras: ascii(
            r"^[ \x08]*(?<step>\d+)/(?<total>\d+) (?:━+|\[[=>.]+\]|-) (?:.*?\b(?<rate>\d+)(?<per>us|ms|s)/step)?",
        )?,
        line: ascii(
            r"(?i)(?:\b(?:global_)?(?:step|iter|iteration|batch|update)s?[ :=#\[(]*|\biter\(\w+\) *\[ *|\b(?:epoch(?:\(\w+\))?|train):? *(?:\[[\d/ ]+\]|\d+) *\[ *|\bepoch \d\d\d: +)(?<step>\d[\d,_]*) *(?:/|of) *(?<total>\d(?:[,_]?\d)*)",
        )?,
        lone_step: ascii(
            r#"(?i)\b(?:global[_ ]step|step|iter|iteration|num_updates)["']?[ :=#]+["']?(?<step>\d+(?:,\d\d\d)*)(?:$|[ \t:|\])}"']|,(?:$|[^\d]))"#,
        )?,
        updates: ascii(r"(?i)\b(?:global[_ ]step|num_updates)[ :=]+(?<step>\d+)(?:$|[ \t|\])]|,(?:$|[^\d]))")?,
        metric: ascii(r"(?i)loss|\blr\b|learning.rate")?,
        epoch: ascii(
            r"(?i)\b(?:epoch(?:\(\w+\))?[ :=#\[(]*|(?-i:Train: ))(?<epoch>\d+)(?: */ *(?<epochs>\d+))?(?:[^.%\d]|$)",
        )?,
        epoch_column: ascii(r"^ *(?<epoch>\d+)(?:/(?<epochs>\d+) |\|\d+\|)")?,
        whole_run: ascii(r"\bTraining epoch \d+, iteration |^Epoch \d+: : ")?,
        epoch_line: ascii(r"(?i)\bepoch[ :=#\[(]*(?<step>\d+) *(?:/|of) *(?<total>\d+)")?,
        side: ascii(
            r"(?i)\b(?:val|valid\w*|eval\w*|test\w*|sanity|predict\w*|download\w*|load\w*|fetch\w*|writ\w*|sav\w*|map|filter|tokeniz\w*|generat\w*|extract\w*|resolv\w*|prep\w*|finding|scanning|caching)\b",
        )?,
        saving: ascii(
            r"(?i)\bsav(?:ing|ed)\b.{0,40}(?:model|checkpoint|ckpt|weights|state)|(?:checkpoint|ckpt|model)\b.{0,60}\b(?:saved|written)|writing model shards|current checkpoints:|^checkpoint\b",
        )?,
        loading: ascii(r"(?i)\b(?:load|resum|restor|not |no |will )")?,
        saved_step: ascii(r"(?i)(?:iteration|iter|step)[ _:=-]*(?<step>\d+)")?,
        escape: ascii(r"\x1b\[[\d;?]*[@-~]")?,
        late_cursor_up: ascii(r"(?<start>\n(?:\d[\w:.+-]+ )?)(?<up>\x01+)")?,
    })
});
