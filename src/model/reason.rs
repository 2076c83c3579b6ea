//! The one-word reasons and causes in a status.
//!
//! A later version may know more of them. After a rollback its words are kept as they are: they are read, shown and
//! written back unchanged, and the CRD allows any word in their place.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use super::{keep_start, printable};

// `docs/job.md` explains each.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    #[default]
    Queued,
    NoMatchingNode,
    TooLarge,
    InsufficientCapacity,
    QuotaExceeded,
    Reserved,
    WaitingForRoom,
    Unschedulable,
    CreateRefused,
    Starting,
    ImagePullFailed,
    SetupFailed,
    Resizing,
    Restarting,
    Interrupted,
    NodeNotReady,
    NodeLost,
    AtMaximum,
    AtCeiling,
    FairShare,
    Cooldown,
    RegrowDelay,
    TeamLimit,
    TeamShare,
    Measuring,
    NoGain,
    BestUse,
    Rewinding,
    NoCheckpoint,
    AwaitingCheckpoint,
    Finishing,
    Suspended,
    Completed,
    RestartLimitExceeded,
    FatalExit,
    DeadlineExceeded,
    InvalidSpec,
    Handover,
    Downloading,
    DownloadFailed,
    Storing,
    StoreFailed,
    Halted,
    GroupNotFormed,
    RestartBudget,
    Headroom,
    Paused,
    Dependency,
    DependencyFailed,
    DependencyCycle,
    #[serde(untagged)]
    Unknown(Word),
}

// `docs/job.md` explains each.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ResizeCause {
    IdleCapacity,
    FairShare,
    Priority,
    WaitingJob,
    OtherPods,
    OverCeiling,
    SpecChanged,
    RoomLost,
    Speed,
    NoGain,
    TeamShare,
    Guarantee,
    TeamLimit,
    Preempted,
    BetterNodes,
    Paused,
    #[serde(untagged)]
    Unknown(Word),
}

impl ResizeCause {
    pub const ALL: [Self; 16] = [
        Self::IdleCapacity,
        Self::FairShare,
        Self::Priority,
        Self::WaitingJob,
        Self::OtherPods,
        Self::OverCeiling,
        Self::SpecChanged,
        Self::RoomLost,
        Self::Speed,
        Self::NoGain,
        Self::TeamShare,
        Self::Guarantee,
        Self::TeamLimit,
        Self::Preempted,
        Self::BetterNodes,
        Self::Paused,
    ];
    /// Whether nothing is lost if the resize comes later.
    pub fn is_optional(self) -> bool {
        matches!(
            self,
            Self::IdleCapacity
                | Self::FairShare
                | Self::Priority
                | Self::Speed
                | Self::NoGain
                | Self::TeamShare
                | Self::BetterNodes
                | Self::Paused
        )
    }
    /// Whether capacity given up for this cause is subject to the regrow delay.
    pub fn lends_capacity(self) -> bool {
        matches!(self, Self::OtherPods | Self::OverCeiling)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RestartCause {
    Crash,
    Failure,
    Interruption,
    NodeLost,
    Resize,
    Edit,
    #[serde(untagged)]
    Unknown(Word),
}

impl RestartCause {
    /// A crash turns into one of these, and a resize is counted as such.
    pub const COUNTED: [Self; 4] = [Self::Failure, Self::Interruption, Self::NodeLost, Self::Edit];
}

/// Has `{:?}` show the stored word, known or not, and has the CRD take any word.
macro_rules! stored_as_a_word {
    ($($name:ident),*) => {$(
        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                String::json_schema(generator)
            }
        }
    )*};
}

stored_as_a_word!(Reason, ResizeCause, RestartCause);

/// Twice as long as the longest known word.
const WORD_BYTES: usize = 40;

/// A word that this version does not know. It is held inline, padded with zeros, so that the enums stay `Copy`.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Word([u8; WORD_BYTES]);

impl From<String> for Word {
    fn from(text: String) -> Self {
        let text = printable(keep_start(&text, WORD_BYTES));
        Self(std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(0)))
    }
}

impl From<Word> for String {
    fn from(word: Word) -> Self {
        Self::from_utf8_lossy(&word.0).trim_end_matches('\0').into()
    }
}

#[cfg(test)]
mod tests {
    use schemars::schema_for;
    use serde_json::{from_value, json};

    use super::*;
    use crate::model::Status;

    #[test]
    fn unknown_words_are_shown_and_written_back_as_they_were_read() {
        let (word, time) = ("FromALaterVersion", "2026-01-01T00:00:00Z");
        let mut stored = json!(Status::default());
        stored["reason"] = word.into();
        stored["resizes"] = json!([{"time": time, "from": 2, "to": 1, "cause": word, "message": ""}]);
        stored["restart"] = json!({"cause": word, "message": "", "notBefore": time});
        stored["setback"] = json!({"reason": word, "message": "", "until": time, "count": 1});
        stored["outcome"] = json!({"phase": "Failed", "reason": word, "message": "", "time": time});
        let status: Status = from_value(stored.clone()).unwrap();
        assert_eq!(json!(status), stored);
        assert_eq!(format!("{:?} {:?}", status.reason, status.resizes[0].cause), format!("{word} {word}"));
    }

    #[test]
    fn a_known_word_is_not_taken_for_an_unknown_one() {
        assert_eq!(from_value::<Reason>(json!("NoGain")).unwrap(), Reason::NoGain);
        assert_eq!(format!("{:?}", RestartCause::NodeLost), "NodeLost");
    }

    #[test]
    fn an_endless_word_is_cut_between_characters() {
        let reason: Reason = from_value(json!(format!("a{}", "é".repeat(999)))).unwrap();
        assert_eq!(format!("{reason:?}"), format!("a{}", "é".repeat(19)));
    }

    #[test]
    fn the_schema_takes_any_word() {
        for schema in [schema_for!(Reason), schema_for!(ResizeCause), schema_for!(RestartCause)] {
            assert_eq!((schema.get("type"), schema.get("enum")), (Some(&json!("string")), None));
        }
    }
}
