//! Who may lose trainers to whom, and who does so first.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    Policy,
    board::{Board, Entry, JobId, Motive},
    room::Seeker,
    teams::TeamId,
};
use crate::model::{Fulfilment, ResizeCause};

#[derive(Clone, Copy, Debug)]
pub enum Donors {
    Nobody,
    /// Any job above its minimum, up to this priority. Cooldowns do not apply.
    UpTo(i32),
    /// Jobs that would still be better off than this one was: by their team's standing, or in its own team by
    /// priority and then, under `fair`, by fulfilment.
    Richer {
        job: JobId,
        standing: f64,
        than: Fulfilment,
        heed_cooldown: bool,
    },
}

/// Within a team, lower gives first: low priority, then high fulfilment, then the latecomer.
pub type Reluctance = (i32, Reverse<Fulfilment>, Reverse<JobId>);

/// The jobs of one team that could shrink, each with the most fulfilment that it would have left.
///
/// In a full cluster most searches fail. With this at hand they pass over most jobs without looking them up.
pub type Shrinkable = BTreeMap<Reluctance, Fulfilment>;

impl Board<'_> {
    pub fn richer_than(&self, job: JobId, heed_cooldown: bool) -> Donors {
        let entry = &self.jobs[job];
        Donors::Richer { job, standing: self.standing(entry, 0), than: entry.fulfilment(), heed_cooldown }
    }

    pub fn reluctance(&self, job: JobId) -> Reluctance {
        (self.jobs[job].priority(), Reverse(self.jobs[job].fulfilment()), Reverse(job))
    }

    /// Lower gives first: the team that borrows most.
    pub fn team_reluctance(&self, entry: &Entry) -> i64 {
        (self.standing(entry, 0) * -1e12) as i64
    }

    /// The jobs that may be able to give the seeker a trainer, in the order in which they do. [`Board::can_give`] has the last word.
    pub fn donors<'s>(&'s self, seeker: &Seeker) -> impl Iterator<Item = JobId> {
        let mut teams: Vec<(TeamId, &Shrinkable)> =
            self.shrinkable.iter().enumerate().filter(|_| !matches!(seeker.donors, Donors::Nobody)).collect();
        teams.sort_by_key(|(_, team)| {
            team.keys().next().map(|(.., Reverse(job))| self.team_reluctance(&self.jobs[*job]))
        });
        let within_reach = move |(id, team): (TeamId, &'s Shrinkable)| {
            // Up to which priority, and at that priority above which fulfilment.
            let (most, above) = match seeker.donors {
                Donors::UpTo(most) => (i64::from(most), None),
                Donors::Richer { job, than, .. } if self.jobs[job].team == id => match self.settings.policy {
                    Policy::Fair => (self.jobs[job].priority().into(), Some(than)),
                    Policy::Speed => (i64::from(self.jobs[job].priority()) - 1, None),
                },
                _ => (i64::MAX, None),
            };
            let is_better_off = move |priority: i32, fulfilment: Fulfilment| {
                i64::from(priority) < most
                    || (i64::from(priority) == most && above.is_none_or(|than| fulfilment > than))
            };
            let richer = team.iter().take_while(move |((priority, now, _), _)| is_better_off(*priority, now.0));
            richer
                .filter(move |((priority, ..), left)| is_better_off(*priority, **left))
                .map(|((.., Reverse(job)), _)| *job)
        };
        teams.into_iter().flat_map(within_reach)
    }

    pub fn can_give(&self, donor: JobId, trainers: u32, seeker: &Seeker) -> bool {
        let entry = &self.jobs[donor];
        let left = entry.size().checked_sub(trainers + entry.stranded()).and_then(|left| entry.job.sizes.at_most(left));
        let Some(left) = left.filter(|_| seeker.job() != Some(donor)) else { return false };
        match seeker.donors {
            Donors::Nobody => false,
            Donors::UpTo(priority) => entry.priority() <= priority,
            Donors::Richer { job, standing, than, heed_cooldown } => {
                let (own, is_cooling) = (&self.jobs[job], heed_cooldown && entry.is_cooling(self.now));
                if own.team != entry.team {
                    // What was lent is taken back at once.
                    return self.stays_richer(entry, entry.size() - left, own, standing)
                        && (standing < 0.0 || !is_cooling);
                }
                let is_fuller = self.settings.policy == Policy::Fair && entry.fulfilment_as_donor(left) > than;
                !is_cooling && (entry.priority() < own.priority() || (entry.priority() == own.priority() && is_fuller))
            }
        }
    }

    /// Whether the donor's team would keep its guarantee, and stay above where the taker's team stood.
    pub fn stays_richer(&self, donor: &Entry, less: u32, taker: &Entry, standing: f64) -> bool {
        let after = self.standing(donor, less);
        after >= 0.0 && if donor.currency == taker.currency { after > standing } else { standing < 0.0 }
    }

    pub fn donor_motive(&self, donor: JobId, seeker: &Seeker) -> Motive {
        let (Donors::Richer { job, standing, .. }, ResizeCause::IdleCapacity) = (seeker.donors, seeker.motive.cause)
        else {
            return seeker.motive;
        };
        let (donor, taker) = (&self.jobs[donor], &self.jobs[job]);
        let cause = match (donor.team == taker.team, standing < 0.0) {
            (false, true) => ResizeCause::Guarantee,
            (false, false) => ResizeCause::TeamShare,
            _ if donor.priority() < taker.priority() => ResizeCause::Priority,
            _ => ResizeCause::FairShare,
        };
        Motive { cause, for_job: Some(job), ..seeker.motive }
    }
}
