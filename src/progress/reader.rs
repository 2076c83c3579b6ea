//! Follows one attempt's log in one pod, which it is given in pieces that may overlap or leave gaps.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    checkpoints::{Checkpoints, Evidence, Save},
    marks::{Count, Epoch, Mark, Patterns, Sign, Source, plain},
    meter::Meter,
};
use crate::model::{Time, TimeExt};

/// A shorter bar that has run this long after a longer one ended is the training, and the longer one was its preparation.
const TRAINING_SECONDS: f64 = 60.0;

/// What the log has said so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    pub time: Time,
    /// When any counter was last seen to have moved, or else the first read.
    pub advanced: Time,
    pub position: Option<Position>,
    /// Steps per second since the last reading that had one.
    pub speed: Option<f64>,
    /// The step of the latest checkpoint that training has gone on from, and when that was.
    pub checkpoint: Option<(u64, Time)>,
    /// It has told of saving more than once, whether or not it has a counter.
    pub saves_repeatedly: bool,
    /// The log has been seen from the attempt's start.
    pub is_from_start: bool,
    /// The step from which the attempt began to train and when, if the log was seen from its start.
    pub began: Option<(u64, Time)>,
    pub metrics: BTreeMap<String, f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub step: u64,
    pub total: Option<u64>,
    /// The counter's own total, which is that of one epoch if it starts again for each.
    pub counter_length: Option<u64>,
    /// The counter starts again for each epoch, and these are not numbered. `step` then counts from this pod's start.
    pub is_adrift: bool,
    pub is_per_epoch: bool,
}

/// A counter as it was printed, without its clock.
#[derive(Clone, PartialEq)]
enum Shown {
    Count(u64, Option<u64>, Option<Epoch>),
    Text(String),
}

#[derive(Default)]
pub struct Reader {
    patterns: Arc<Patterns>,
    reading: Reading,
    last_mark: Option<(String, Option<Time>)>,
    last_shown: Option<Shown>,
    /// A step without a total, which is believed once the next has followed it.
    lone_step: Option<(Count, Option<Time>)>,
    /// The main counter is made of such steps.
    counts_lone_steps: bool,
    /// The counter that stands for the training.
    main: Option<Count>,
    /// The main counter is only one of epochs.
    counts_epochs: bool,
    /// From a line or an outer bar of its own, counted from 1.
    announced_epoch: Option<Epoch>,
    epochs_count_from_zero: bool,
    /// Known once an epoch has ended.
    restarts_each_epoch: Option<bool>,
    restarts: u64,
    meter: Meter,
    checkpoints: Checkpoints,
    /// Those that the latest piece added, and the time of the last so far.
    new_saves: Vec<Save>,
    last_save: Option<Time>,
    tells_of_saves: bool,
    /// The first steps above 0, while the log has been seen without a gap.
    first_steps: Option<Vec<(u64, Time)>>,
}

impl Reader {
    pub fn new(patterns: Arc<Patterns>) -> Self {
        Self { patterns, ..Self::default() }
    }

    /// What follows is at another size, and must not be mixed with what came before.
    pub fn restart_timing(&mut self) {
        self.meter = Meter::default();
    }

    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    /// Whether this log has told of a save during training, so that no other has to.
    pub fn tells_of_saves(&self) -> bool {
        self.tells_of_saves
    }

    pub(super) fn new_saves(&self) -> impl Iterator<Item = Save> {
        self.new_saves.iter().copied()
    }

    /// Takes what other pods of the group have told, earliest first.
    pub(super) fn take_peers_saves(&mut self, saves: &[Save]) {
        let current = self.position().filter(|position| !position.is_per_epoch).map(|position| position.step);
        for &save in saves {
            self.meter.note_break();
            self.checkpoints.note_sign(save.time);
            match save.evidence {
                Evidence::Announced => self.checkpoints.take_announcement(save, current, self.reading.time),
                Evidence::Written => self.checkpoints.take_writes(save, self.main.as_ref().is_some_and(has_ended)),
            }
        }
        self.show_checkpoints();
    }

    fn show_checkpoints(&mut self) {
        self.reading.checkpoint = self.checkpoints.latest;
        self.reading.saves_repeatedly = self.checkpoints.is_repeated;
    }

    /// `is_whole` says that `log` goes back to the attempt's start.
    pub fn read(&mut self, log: &str, is_whole: bool, now: Time) -> Reading {
        let log = plain(log);
        let marks = self.patterns.marks(&log);
        self.reading.metrics.extend(self.patterns.metrics(&log));
        let is_known = |mark: &Mark| {
            self.last_mark
                .as_ref()
                .is_some_and(|(text, time)| text == mark.text && (time.is_none() || *time == mark.time))
        };
        let news = &marks[marks.iter().rposition(is_known).map_or(0, |at| at + 1)..];
        if self.main.is_none() {
            self.first_steps = is_whole.then(Vec::new);
        }
        let motions = news.iter().filter(|mark| self.is_motion(mark)).count();
        if self.reading.time == Time::default() || motions > 0 {
            self.reading.advanced = now;
        }
        self.new_saves.clear();
        news.iter().for_each(|mark| self.take(mark, now));
        self.last_save = self.new_saves.iter().map(|save| save.time).fold(self.last_save, Option::max);
        self.show_checkpoints();
        self.reading.is_from_start = self.first_steps.is_some();
        if let Some(mark) = marks.iter().rfind(|mark| !matches!(mark.sign, Sign::Checkpoint(_))) {
            self.last_mark = Some((mark.text.into(), mark.time));
        }
        self.reading.began = self.reading.began.or_else(|| self.began());
        self.reading =
            Reading { time: now, position: self.position(), speed: self.meter.read(), ..self.reading.clone() };
        self.reading.clone()
    }

    fn is_motion(&mut self, mark: &Mark) -> bool {
        let shown = match mark.sign {
            Sign::Steps(count) | Sign::LoneStep(count) | Sign::Epochs(count) => {
                Shown::Count(count.step, count.of, count.epoch)
            }
            Sign::Side => Shown::Text(mark.text.into()),
            Sign::Checkpoint(_) => return false,
        };
        self.last_shown.replace(shown.clone()) != Some(shown)
    }

    fn take(&mut self, mark: &Mark, now: Time) {
        match mark.sign {
            Sign::Side => self.meter.note_break(),
            Sign::Checkpoint(_) => mark.save().into_iter().for_each(|save| self.take_save(save)),
            Sign::Epochs(count) => {
                // A bar counts the epochs that are done, and a line names the one that begins.
                self.epochs_count_from_zero |= count.source == Source::Line && count.step == 0;
                let from_zero = count.source == Source::Bar || self.epochs_count_from_zero;
                self.announced_epoch = Some(Epoch { number: count.step + u64::from(from_zero), of: count.of });
                if self.counts_lone_steps {
                    self.forget_counter();
                }
                if self.main.is_none() || self.counts_epochs {
                    self.counts_epochs = true;
                    self.follow(count, mark.time, now);
                }
            }
            Sign::LoneStep(count) => self.take_lone_step(count, mark.time, now),
            Sign::Steps(count) if count.is_nested && !self.is_training_below(&count) => self.meter.note_break(),
            Sign::Steps(mut count) => {
                // Lightning's count from 0, and never say how many there are.
                let is_lightnings =
                    |epoch: Epoch| count.source == Source::Bar && epoch.of.is_none() && mark.text.starts_with("Epoch ");
                self.epochs_count_from_zero |=
                    count.epoch.is_some_and(|epoch| epoch.number == 0 || is_lightnings(epoch));
                let own = count
                    .epoch
                    .map(|epoch| Epoch { number: epoch.number + u64::from(self.epochs_count_from_zero), ..epoch });
                count.epoch = own.or(self.announced_epoch);
                if self.counts_epochs || self.main.is_some_and(|main| takes_over(&count, &main)) {
                    self.forget_counter();
                }
                if self
                    .main
                    .is_none_or(|main| (main.source, main.of) == (count.source, count.of) && !is_stray(&count, &main))
                {
                    self.lone_step = None;
                    self.follow(count, mark.time, now);
                }
            }
        }
    }

    fn take_save(&mut self, save: Save) {
        // The lines after the last counter come again in the next piece.
        if save.time.is_some() && save.time <= self.last_save {
            return;
        }
        self.new_saves.push(save);
        self.meter.note_break();
        self.checkpoints.note_sign(save.time);
        let Some(position) = self.position() else { return };
        self.tells_of_saves |= position.step > 0;
        match save.evidence {
            Evidence::Announced => self.checkpoints.begin(position.step, save),
            Evidence::Written => self.checkpoints.take_writes(save, self.main.as_ref().is_some_and(has_ended)),
        }
    }

    /// A nested bar is for validation, unless the bar above it counts epochs, or it names its epoch as the training does.
    fn is_training_below(&self, count: &Count) -> bool {
        self.announced_epoch.is_some() || (count.epoch.is_some() && self.main.is_none_or(|main| main.of == count.of))
    }

    /// Any counter with a total says more, unless it only prepared the data and has ended.
    fn take_lone_step(&mut self, count: Count, time: Option<Time>, now: Time) {
        if !self.counts_lone_steps {
            let is_free =
                self.main.is_none_or(|main| has_ended(&main) && main.source == Source::Bar && !self.counts_epochs);
            let earlier = self.lone_step.replace((count, time));
            let Some((first, at)) = earlier.filter(|(first, _)| is_free && first.step < count.step) else { return };
            self.forget_counter();
            self.counts_lone_steps = true;
            self.follow(first, at, now);
        }
        self.follow(count, time, now);
    }

    fn forget_counter(&mut self) {
        (self.main, self.counts_epochs, self.restarts_each_epoch, self.restarts) = (None, false, None, 0);
        (self.meter, self.tells_of_saves, self.reading.began) = (Meter::default(), false, None);
        self.checkpoints.forget_counter();
        (self.lone_step, self.counts_lone_steps) = (None, false);
        self.first_steps.iter_mut().for_each(Vec::clear);
    }

    fn follow(&mut self, mut count: Count, time: Option<Time>, now: Time) {
        let last = self.main.unwrap_or(count);
        let number = |count: &Count| count.epoch.map(|epoch| epoch.number);
        let is_new_epoch = number(&count) > number(&last) && last.epoch.is_some();
        let is_at_end = last.of == Some(last.step);
        let mut steps = count.step.saturating_sub(last.step);
        let has_wrapped = last.of.is_none_or(|of| 4 * last.step >= 3 * of) && 2 * count.step <= last.step;
        if count.step < last.step && !is_new_epoch && !has_wrapped && self.restarts_each_epoch != Some(true) {
            // It has gone back to a checkpoint.
            self.meter = Meter::default();
        } else if count.step < last.step || (is_new_epoch && is_at_end) {
            // Lightning empties its bar before it gives it the next epoch's number.
            count.epoch =
                count.epoch.map(|epoch| Epoch { number: epoch.number.max(number(&last).unwrap_or(0) + 1), ..epoch });
            (self.restarts_each_epoch, self.restarts) = (Some(true), self.restarts + 1);
            steps = count.step;
            match count.source {
                Source::Line => steps += last.of.unwrap_or(last.step) - last.step,
                _ => self.meter.begin_bar(&last),
            }
        } else if is_new_epoch {
            // A whole epoch may also have passed between two pieces of the log.
            self.restarts_each_epoch.get_or_insert(count.source != Source::Line && count.clock <= last.clock);
            if self.restarts_each_epoch == Some(true) {
                (self.meter, steps) = (Meter::default(), 0);
            }
        } else if number(&count) < number(&last) {
            count.epoch = last.epoch;
        }
        self.meter.advance(steps, &count);
        self.main = Some(count);
        let step = self.position().map_or(0, |position| position.step);
        if let Some(first) = self
            .first_steps
            .as_mut()
            .filter(|first| first.len() < 2 && count.step > 0 && first.last().is_none_or(|(seen, _)| *seen < step))
        {
            let running = count
                .clock
                .filter(|_| count.source == Source::Bar)
                .map_or(Duration::ZERO, |seconds| Duration::from_secs(seconds as u64));
            first.push((step, time.unwrap_or(now).minus(running)));
        }
        if let Some(time) = time.filter(|_| step > 0) {
            self.checkpoints.note_step(step, time);
        }
        if steps > 0 {
            self.checkpoints.go_on(time, self.reading.time);
        }
    }

    fn position(&self) -> Option<Position> {
        let Count { step, of, epoch, .. } = self.main?;
        let is_per_epoch = !self.counts_epochs && self.restarts_each_epoch.unwrap_or(epoch.is_some());
        let plain = Position { step, total: of, counter_length: of, is_adrift: false, is_per_epoch };
        if !is_per_epoch {
            return Some(plain);
        }
        let before = epoch.map_or(self.restarts, |epoch| epoch.number.saturating_sub(1));
        let step = before.saturating_mul(of.unwrap_or(0)).saturating_add(step);
        Some(Position {
            step,
            // Epochs that count from 0 may name the last one in place of their number.
            total: epoch.and_then(|epoch| epoch.of?.checked_mul(of?)).filter(|total| step <= *total),
            is_adrift: epoch.is_none() || of.is_none(),
            ..plain
        })
    }

    /// The first mark comes one stride after the step that training began from.
    fn began(&self) -> Option<(u64, Time)> {
        match self.first_steps.as_deref()? {
            [(first, time), (second, _)] => Some((first.saturating_sub(second - first), *time)),
            _ => None,
        }
    }
}

fn has_ended(main: &Count) -> bool {
    main.of == Some(main.step) && main.epoch.is_none()
}

/// A drawing of a bar that has yet to get its epoch's label, or of an earlier epoch's bar as it is closed.
fn is_stray(count: &Count, main: &Count) -> bool {
    let is_earlier =
        |epoch: Epoch| main.epoch.is_some_and(|now| epoch.number < now.number) && count.of == Some(count.step);
    count.source == Source::Bar && main.epoch.is_some() && count.epoch.is_none_or(is_earlier)
}

/// Of two counters, the training's is the longer, unless that only prepared the data and has ended.
fn takes_over(count: &Count, main: &Count) -> bool {
    let has_run_long = count.source != Source::Bar || count.clock.is_some_and(|seconds| seconds >= TRAINING_SECONDS);
    (main.source, main.of) != (count.source, count.of)
        && (count.of > main.of || (has_ended(main) && (has_run_long || count.epoch.is_some())))
}
