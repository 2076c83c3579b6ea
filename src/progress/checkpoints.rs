//! Turns the signs of saving in a group's logs into completed checkpoints, and counts each save once.

use std::time::Duration;

use crate::model::{Time, TimeExt};

/// A supervisor tells of writes about this long after they end.
const WRITE_LAG: Duration = Duration::from_secs(2);
/// Writes that it tells of this soon after the first step ended before it, and were a download.
const DOWNLOAD_LAG: Duration = Duration::from_secs(5);
/// One save may write its files in several bursts, or from several pods.
const SAME_BURST: Duration = Duration::from_secs(10);
/// A save in the background may end this long after it was announced.
const SAME_SAVE: Duration = Duration::from_secs(300);
/// Signs of saving that are closer than this may all belong to the start.
const REPEAT: Duration = Duration::from_secs(60);
const LONGEST_TRAIL: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// The program says that it saves. Only a later step shows that it has finished.
    Announced,
    /// The pod's supervisor saw the writes end.
    Written,
}

/// One line that tells of saving.
#[derive(Clone, Copy, Debug)]
pub struct Save {
    pub evidence: Evidence,
    pub time: Option<Time>,
    /// The step that the line names.
    pub step: Option<u64>,
}

#[derive(Clone, Copy)]
struct Pending {
    step: u64,
    time: Option<Time>,
    /// Absent if there is evidence of both kinds.
    only: Option<Evidence>,
}

#[derive(Default)]
pub struct Checkpoints {
    /// Its step, and when it was complete.
    pub latest: Option<(u64, Time)>,
    /// There have been signs of saving at well separated times, which is all that a log without a counter can show.
    pub is_repeated: bool,
    first_sign: Option<Time>,
    /// When the counter showed which step, thinned out towards the past.
    trail: Vec<(Time, u64)>,
    /// A save that training has yet to go on from.
    pending: Option<Pending>,
    /// The latest checkpoint's evidence, while that of the other kind may still follow.
    unpaired: Option<Evidence>,
}

impl Checkpoints {
    pub fn forget_counter(&mut self) {
        (self.trail, self.pending) = (Vec::new(), None);
    }

    pub fn note_sign(&mut self, time: Option<Time>) {
        if let Some(time) = time {
            self.is_repeated |= time.since(*self.first_sign.get_or_insert(time)) >= REPEAT;
        }
    }

    /// The counter showed `step` at `time`.
    pub fn note_step(&mut self, step: u64, time: Time) {
        if self.trail.len() >= LONGEST_TRAIL {
            let kept = self.trail.iter().enumerate().filter(|(at, _)| at % 2 == 0 || *at >= LONGEST_TRAIL / 2);
            self.trail = kept.map(|(_, point)| *point).collect();
        }
        if self.trail.last().is_none_or(|(_, last)| *last != step) {
            self.trail.push((time, step));
        }
    }

    /// A save at `step`, which counts once training goes on.
    pub fn begin(&mut self, step: u64, Save { evidence, time, .. }: Save) {
        let only = Some(evidence).filter(|_| self.pending.is_none_or(|pending| pending.only == Some(evidence)));
        self.pending = Some(Pending { step, time, only });
    }

    /// The counter has moved at `time`. We cannot have known of a checkpoint before `last_read`.
    pub fn go_on(&mut self, time: Option<Time>, last_read: Time) {
        let is_before = |pending: &mut Pending| time.is_none() || pending.time <= time;
        if let Some(Pending { step, time, only }) = self.pending.take_if(is_before) {
            self.count(step, time.unwrap_or_default().max(last_read), only);
        }
    }

    /// Writes have ended. If the counter is at its end, it may only have prepared the data, so it has to go on first.
    pub fn take_writes(&mut self, save: Save, has_counter_ended: bool) {
        let Some(time) = save.time.filter(|time| self.step_at(time.minus(DOWNLOAD_LAG)).is_some()) else { return };
        let Some(step) = self.step_at(time.minus(WRITE_LAG)) else { return };
        match &mut self.pending {
            Some(pending) => pending.only = pending.only.filter(|only| *only == Evidence::Written),
            None if has_counter_ended => self.begin(step, save),
            None => self.count(step, time, Some(Evidence::Written)),
        }
    }

    /// Another pod has announced a save. `current` is the counter's step, if it counts the whole run as a line would.
    pub fn take_announcement(&mut self, save: Save, current: Option<u64>, now: Time) {
        let shown = save.time.and_then(|time| self.step_at(time));
        let named = save.step.filter(|named| shown <= Some(*named) && Some(*named) <= current);
        let is_news = |step: &u64| self.latest.is_none_or(|(latest, _)| latest < *step);
        let is_in_training = shown.is_some() || save.time.is_none();
        let Some(step) = named.or(shown).filter(is_news).filter(|_| is_in_training) else { return };
        self.begin(step, save);
        let next = self.trail.iter().find(|(time, later)| *later > step && Some(*time) > save.time);
        match next {
            Some(&(time, _)) => self.go_on(Some(time), time),
            None if save.time.is_none() && current > Some(step) => self.go_on(None, now),
            None => {}
        }
    }

    fn step_at(&self, time: Time) -> Option<u64> {
        self.trail.iter().rfind(|(shown, _)| *shown <= time).map(|(_, step)| *step)
    }

    fn count(&mut self, step: u64, time: Time, only: Option<Evidence>) {
        if let Some((last_step, last_time)) = self.latest.filter(|(_, last)| time.since(*last) < SAME_SAVE) {
            let is_pair = self.unpaired.take_if(|first| only.is_some_and(|only| only != *first)).is_some();
            let is_burst = only == Some(Evidence::Written) && (step == last_step || time.since(last_time) < SAME_BURST);
            if is_pair || is_burst {
                return;
            }
        }
        (self.latest, self.unpaired) = (Some((step, time)), only);
    }
}
