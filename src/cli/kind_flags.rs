//! The flags that the kinds of job add to a command. Each kind reads its own from the matches.

use clap::{ArgMatches, Args, Command, FromArgMatches};

use crate::kinds;

pub type RunFlagsOfKinds = KindFlags<true>;
pub type ConvertFlagsOfKinds = KindFlags<false>;

pub struct KindFlags<const IS_RUN: bool>(pub ArgMatches);

impl<const IS_RUN: bool> Args for KindFlags<IS_RUN> {
    fn augment_args(command: Command) -> Command {
        kinds::ALL.iter().fold(command, |command, kind| {
            if IS_RUN { kind.add_run_flags(command) } else { kind.add_convert_flags(command) }
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const IS_RUN: bool> FromArgMatches for KindFlags<IS_RUN> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
