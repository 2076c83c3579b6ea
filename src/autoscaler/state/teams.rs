//! Teams on the board: what each uses, and how that stands against its guarantee.
//!
//! A team's use is counted on meters, like a quota's. Namespaces that no team names form one team with no guarantee.

use std::{collections::HashMap, sync::Arc};

use super::{
    board::{Board, Entry, Meter, MeterId, Motive, ResourceId},
    demand::Demand,
    donors::Donors,
    room::Seeker,
};
use crate::model::{CPU, PODS, ResizeCause, ResourceName, Team, is_device};

pub type TeamId = usize;
pub const NO_TEAM: TeamId = 0;

#[derive(Default)]
pub struct Teams<'a> {
    /// In order of name, after [`NO_TEAM`].
    pub all: Vec<Option<&'a Team>>,
    by_namespace: HashMap<&'a str, TeamId>,
    /// Each team has a meter per resource, from here on.
    first_meter: MeterId,
}

impl<'a> Teams<'a> {
    pub fn new(teams: &'a [Arc<Team>], resources: &[ResourceName], meters: &mut Vec<Meter>) -> Self {
        let mut all: Vec<Option<&Team>> = teams.iter().map(|team| Some(&**team)).chain([None]).collect();
        all.sort_by_key(|team| team.map(|team| &team.name));
        let (mut by_namespace, first_meter) = (HashMap::new(), meters.len());
        for (id, team) in all.iter().enumerate().filter(|_| !teams.is_empty()) {
            for namespace in team.iter().flat_map(|team| &team.namespaces) {
                by_namespace.entry(&**namespace).or_insert(id);
            }
            let limit = |name| team.and_then(|team| team.limits.iter().find(|(limited, _)| limited == name));
            let capacity = |name| limit(name).map_or(i128::MAX / 4, |(_, amount)| (*amount).into());
            meters.extend(resources.iter().map(|name| Meter { capacity: capacity(name), ..Meter::default() }));
        }
        Self { all, by_namespace, first_meter }
    }

    pub fn exist(&self) -> bool {
        self.all.len() > 1
    }

    pub fn of(&self, namespace: &str) -> TeamId {
        self.by_namespace.get(namespace).copied().unwrap_or(NO_TEAM)
    }
}

impl Board<'_> {
    pub fn team_meter(&self, team: TeamId, resource: ResourceId) -> MeterId {
        self.teams.first_meter + team * self.resources.len() + resource
    }

    /// The team and the resource, if the meter is a team's.
    pub fn team_behind(&self, meter: MeterId) -> Option<(&Team, &str)> {
        let at = meter.checked_sub(self.teams.first_meter)?;
        Some((self.teams.all[at / self.resources.len()]?, &self.resources[at % self.resources.len()]))
    }

    pub fn team_charges(&self, namespace: &str, amounts: &[(ResourceId, i128)]) -> Vec<(MeterId, i128)> {
        let counted = amounts.iter().filter(|_| self.teams.exist());
        counted.map(|(resource, amount)| (self.team_meter(self.teams.of(namespace), *resource), *amount)).collect()
    }

    /// The resource in which a job's team is compared with others: a device if it uses one, and one with a guarantee.
    pub fn currency(&self, demand: &Demand) -> ResourceId {
        let rank = |resource: &ResourceId| {
            let name = &*self.resources[*resource];
            let is_guaranteed = self.teams.all.iter().flatten().any(|team| team.guaranteed.get(name) > 0);
            (is_device(name), is_guaranteed, name == CPU, name != PODS)
        };
        demand.amounts.iter().map(|(resource, _)| *resource).max_by_key(rank).unwrap_or(0)
    }

    pub fn guarantee(&self, team: TeamId, resource: ResourceId) -> i128 {
        self.teams.all[team].map_or(0, |team| team.guaranteed.get(&self.resources[resource]).into())
    }

    /// The share of the cluster that the job's team would borrow with `less` trainers fewer, over its weight.
    ///
    /// It is negative while the team has less than its guarantee, and 0 for all if there are no teams.
    pub fn standing(&self, entry: &Entry, less: u32) -> f64 {
        if !self.teams.exist() {
            return 0.0;
        }
        let given_up = entry.trainers().demand.amount(entry.currency) * i128::from(less);
        self.team_standing(entry.team, entry.currency, given_up)
    }

    pub fn team_standing(&self, team: TeamId, resource: ResourceId, less: i128) -> f64 {
        let borrowed = self.meters[self.team_meter(team, resource)].booked - less - self.guarantee(team, resource);
        let weight = self.teams.all[team].map_or(1, |team| team.weight.max(1));
        borrowed as f64 / f64::from(weight) / self.totals[resource].max(1) as f64
    }
}

/// Shrinks the jobs of a team that is above its limit, as it is when that was lowered or its other pods grew.
pub fn enforce_limits(board: &mut Board) {
    let seeker = Seeker {
        place: None,
        donors: Donors::UpTo(i32::MAX),
        motive: Motive::from(ResizeCause::TeamLimit),
        heeds_reservation: false,
    };
    for meter in board.teams.first_meter..board.meters.len() {
        while board.meters[meter].booked > board.meters[meter].capacity {
            let mark = board.moves().len();
            if board.take_one(&seeker, |entry| entry.is_charged_to(meter), |_| true).is_none() {
                break;
            }
            board.round_down_donors(mark);
        }
    }
}
