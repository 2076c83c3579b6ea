//! The lifecycle's side of the supervisor.
//!
//! `reports` makes a pod whose command has ended look like one whose container has, so the rules for failures need not
//! know of supervisors. `in_place` then keeps such a pod for the next attempt rather than replace it. `availability` says
//! which pods get a supervisor, and `group` whether the trainers have found each other.

mod availability;
mod command;
mod group;
mod in_place;
mod reports;

pub use availability::{
    Fallback, can_supervise, check_required, fall_back, has_mixed_pods, is_supervised, is_wanted, stages,
    why_pods_are_replaced,
};
pub use group::{Evidence, GroupWarning, group_formed, group_warning};
pub use in_place::{Fate, Kept, can_stay, fates, is_ready_for_attempt, kept_pods, let_exit};
pub use reports::{ReportWanted, failed_to_rerun, is_silent, reports_wanted, was_killed, with_reports};
