//! Namespaces that share a guarantee, a limit and a weight.

use std::{collections::BTreeSet, sync::Arc};

use super::{ResourceName, Resources};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Team {
    pub name: String,
    pub namespaces: Vec<Arc<str>>,
    pub guaranteed: Resources,
    /// A limit can be zero.
    pub limits: Vec<(ResourceName, i64)>,
    /// At least 1.
    pub weight: u32,
}

impl Team {
    /// Those that it has a guarantee or a limit of.
    pub fn resources(&self) -> BTreeSet<&ResourceName> {
        self.guaranteed.iter().map(|(name, _)| name).chain(self.limits.iter().map(|(name, _)| name)).collect()
    }
}

/// Of several that list the namespace, the first by name.
pub fn team_of<'a>(teams: &'a [Arc<Team>], namespace: &str) -> Option<&'a Arc<Team>> {
    teams.iter().filter(|team| team.namespaces.iter().any(|each| **each == *namespace)).min_by_key(|team| &team.name)
}
