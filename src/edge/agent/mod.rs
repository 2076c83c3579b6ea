//! A node's side: it watches datasets, fires triggers, promotes models and passes on its workers' reports.
//!
//! It never talks to the API server. What it holds, how far it is and what it has yet to say are in its database, so it works
//! on while the hub is away, and through its own death.

mod database;
mod files;
mod link;
mod lists;
mod node_tasks;
mod pools;
mod roots;
mod samples;
mod workers;

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    net::SocketAddr,
    num::NonZeroU32,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use database::Database;
use parking_lot::Mutex;
pub use roots::Roots;
use tokio::{net::TcpListener, sync::Notify, task::JoinSet, time::Instant};

use super::{
    Credential, EdgeKey, EdgeKind, EdgeObject,
    location::hot_update_folder,
    wire::{CREDENTIAL, Report},
};
use crate::{
    model::fingerprint,
    workqueue::{Outcome, WorkQueue},
};

const AT_ONCE: usize = 4;
const PASSES_PER_SECOND: NonZeroU32 = NonZeroU32::new(1000).unwrap();

pub struct Config {
    pub hub: String,
    pub node: String,
    /// With none, the hub is taken to be open.
    pub ticket: Option<PathBuf>,
    pub address: SocketAddr,
    pub roots: Roots,
    pub state: PathBuf,
    pub interval: Duration,
}

struct Agent {
    config: Config,
    database: Database,
    objects: Mutex<BTreeMap<EdgeKey, Arc<EdgeObject>>>,
    lists: Mutex<HashMap<EdgeKey, lists::List>>,
    /// The latest count of each dataset and what each job waits for. They are sent again on every connection.
    notes: Mutex<BTreeMap<EdgeKey, Report>>,
    /// When each job's trigger was last checked, or its report last posted.
    last_attempts: Mutex<HashMap<EdgeKey, Instant>>,
    queue: WorkQueue<EdgeKey>,
    has_outgoing: Notify,
}

/// Runs until something fails that trying again cannot mend.
pub async fn run(config: Config) -> Result<(), String> {
    let (wanted, agent) = (config.address, Arc::new(Agent::open(config)?));
    let listener = TcpListener::bind(wanted).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (address, listener) = listener.map_err(|error| format!("cannot listen for workers at {wanted}: {error}"))?;
    agent.objects.lock().keys().for_each(|key| agent.queue.add(key));
    let mut tasks: JoinSet<()> = (0..AT_ONCE).map(|_| agent.clone().work()).collect();
    tasks.spawn(link::stay_connected(agent.clone()));
    tasks.spawn(workers::serve(agent, listener));
    tracing::info!("ready, with the workers' API at http://{address}/");
    Err(format!("an internal task stopped: {:?}", tasks.join_next().await))
}

fn credential_of(object: &EdgeObject) -> Option<Credential> {
    serde_json::from_str(object.annotations.get(CREDENTIAL)?).ok()
}

impl Agent {
    fn open(config: Config) -> Result<Self, String> {
        let database = Database::open(&config.state)?;
        let objects =
            Mutex::new(database.objects()?.into_iter().map(|object| (object.key.clone(), object.into())).collect());
        let (lists, notes, last_attempts, has_outgoing) = Default::default();
        let queue = WorkQueue::new(PASSES_PER_SECOND);
        Ok(Self { config, database, objects, lists, notes, last_attempts, queue, has_outgoing })
    }

    async fn work(self: Arc<Self>) {
        while let Some(key) = self.queue.next().await {
            let outcome = match self.held(&key) {
                Some(object) => self.reconcile(&object).await,
                None => self.clean_up(&key),
            };
            self.queue.finish(key, outcome);
        }
    }

    async fn reconcile(&self, object: &EdgeObject) -> Outcome {
        let (note, pause) = match object.key.kind {
            EdgeKind::Model | EdgeKind::Federated => return Outcome::Done,
            EdgeKind::Dataset => {
                let counted = self.count(object).await;
                // A federated job's trainer reads its data itself, so only a job that needs a list objects to the format.
                let counted = if lists::format(object).is_ok() { counted } else { Ok(0) };
                let note =
                    Report { number_of_samples: counted.clone().ok(), message: counted.err(), ..Report::default() };
                (Some(note), self.config.interval)
            }
            _ => node_tasks::run_due(self, object).await,
        };
        let (note, mut notes) = (note.map(|note| Report { uid: Some(object.uid.clone()), ..note }), self.notes.lock());
        if notes.get(&object.key) != note.as_ref() {
            note.iter()
                .flat_map(|note| &note.message)
                .for_each(|message| tracing::info!(object = %object.key, "{message}"));
            notes.remove(&object.key);
            notes.extend(note.map(|note| (object.key.clone(), note)));
            self.has_outgoing.notify_one();
        }
        Outcome::Again(pause)
    }

    async fn count(&self, dataset: &EdgeObject) -> Result<u64, String> {
        let old = self.lists.lock().get(&dataset.key).cloned();
        let new = lists::read(dataset, old.as_ref(), &self.config.roots, &self.scratch(&dataset.key)).await;
        if new.as_ref().ok() != old.as_ref() {
            let mut lists = self.lists.lock();
            lists.remove(&dataset.key);
            lists.extend(new.clone().map(|list| (dataset.key.clone(), list)));
            drop(lists);
            self.wake_jobs(&dataset.key.namespace);
        }
        new.map(|list| list.count.samples)
    }

    fn held(&self, key: &EdgeKey) -> Option<Arc<EdgeObject>> {
        self.objects.lock().get(key).cloned()
    }

    /// Stores an object, or with none drops it.
    fn keep(&self, key: &EdgeKey, object: Option<EdgeObject>) -> Result<(), String> {
        let old = self.held(key);
        if old.as_deref() != object.as_ref() {
            self.database.keep(key, object.as_ref())?;
            let mut objects = self.objects.lock();
            objects.remove(key);
            objects.extend(object.clone().map(|object| (key.clone(), object.into())));
            drop(objects);
            self.last_attempts.lock().remove(key);
            if old.is_some_and(|old| self.serves(&old) && object.is_none_or(|new| new.uid != old.uid)) {
                self.empty_hot_update_folder(key);
            }
            self.queue.add(key);
            self.wake_jobs(&key.namespace);
        }
        Ok(())
    }

    fn wake_jobs(&self, namespace: &str) {
        let is_job = |key: &&EdgeKey| key.namespace == namespace && EdgeKind::JOBS.contains(&key.kind);
        self.objects.lock().keys().filter(is_job).for_each(|key| self.queue.add(key));
    }

    /// A folder of the agent's own, for one object's downloads and lists.
    fn scratch(&self, key: &EdgeKey) -> PathBuf {
        self.config.state.join("scratch").join(fingerprint(&key.to_string()))
    }

    fn clean_up(&self, key: &EdgeKey) -> Outcome {
        self.notes.lock().remove(key);
        self.lists.lock().remove(key);
        self.last_attempts.lock().remove(key);
        // It need not exist.
        let _ = fs::remove_dir_all(self.scratch(key));
        Outcome::Done
    }

    /// Nodes may share a file system, so only the inference pod's node clears its folder.
    fn serves(&self, job: &EdgeObject) -> bool {
        let node = job.annotations.get("sedna.io/Deploy");
        job.key.kind == EdgeKind::Incremental && node.is_none_or(|node| *node == self.config.node)
    }

    /// The folder itself stays, since a later job of the same name may have mounted it already.
    fn empty_hot_update_folder(&self, job: &EdgeKey) {
        for entry in fs::read_dir(self.config.roots.own(&hot_update_folder(job))).into_iter().flatten().flatten() {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
    }
}
