//! Which of the node's files an agent may read or write for a job.

use std::path::{Path, PathBuf};

use crate::edge::location;

/// Out of bounds when no roots are named.
const SYSTEM: &str = "bin boot dev etc lib lib32 lib64 proc root run sbin sys usr var/lib var/run var/spool";

pub struct Roots {
    /// Where the node's `/` is, without links.
    mount: PathBuf,
    allowed: Vec<PathBuf>,
    forbidden: Vec<PathBuf>,
    wording: String,
}

impl Roots {
    pub fn new(mount: &Path, allowed: &[String], state: &Path) -> Self {
        let mount = real(&Path::new("/").join(mount));
        let place = |path: &str| real(&mount.join(path.trim_start_matches('/')));
        let system = SYSTEM.split(' ').filter(|_| allowed.is_empty()).map(place);
        let forbidden = system.chain([real(state)]).collect();
        let wording = if allowed.is_empty() { "all but the system's folders".into() } else { allowed.join(", ") };
        let allowed =
            if allowed.is_empty() { vec![mount.clone()] } else { allowed.iter().map(|root| place(root)).collect() };
        Self { mount, allowed, forbidden, wording }
    }

    /// For a path that the agent has made up itself.
    pub(super) fn own(&self, path: &str) -> PathBuf {
        self.mount.join(path.trim_start_matches('/'))
    }

    /// Where a path of the node really is.
    pub(super) fn resolve(&self, path: &str) -> Result<PathBuf, String> {
        location::check(path)?;
        let found = real(&self.own(path));
        let is_allowed = self.allowed.iter().any(|root| found.starts_with(root))
            && !self.forbidden.iter().any(|root| found.starts_with(root) || root.starts_with(&found));
        is_allowed
            .then_some(found)
            .ok_or_else(|| format!("{path} is outside the agent's --allowed-roots ({})", self.wording))
    }
}

/// With the links resolved, as far as it exists.
fn real(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or(path.into());
    let resolved = path.ancestors().find_map(|known| {
        let rest = path.strip_prefix(known).ok()?;
        Some(known.canonicalize().ok()?.components().chain(rest.components()).collect())
    });
    resolved.unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_path_nor_a_link_leads_out_of_the_roots_or_into_the_agents_state() {
        let node = tempfile::tempdir().unwrap();
        ["data", "etc"].iter().for_each(|folder| std::fs::create_dir(node.path().join(folder)).unwrap());
        std::os::unix::fs::symlink("../etc", node.path().join("data/door")).unwrap();
        let paths = [
            "/data/new/list",
            "/other/list",
            "/etc/shadow",
            "/data/../etc/x",
            "/data/door/x",
            "/data/state/agent.redb",
            "/data",
            "/",
        ];
        for (allowed, expected) in [(vec![], "11000000"), (vec!["/data".into()], "10000000")] {
            let roots = Roots::new(node.path(), &allowed, &node.path().join("data/state"));
            assert_eq!(paths.map(|path| u8::from(roots.resolve(path).is_ok()).to_string()).concat(), expected);
        }
    }
}
