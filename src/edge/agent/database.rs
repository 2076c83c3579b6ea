//! What an agent must not forget. A job's progress and the report that announces it are written together.

use std::{
    collections::BTreeSet,
    fs::{DirBuilder, File},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    time::Duration,
};

use chrono::Utc;
use redb::{ReadableDatabase, ReadableTable, ReadableTableMetadata, TableDefinition, WriteTransaction};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::pools::Progress;
use crate::{
    edge::{EdgeKey, EdgeObject, wire::Report},
    model::{Time, TimeExt},
};

const FORMAT: u64 = 1;
const COUNTERS: TableDefinition<&str, u64> = TableDefinition::new("counters");
/// The values of these three are JSON.
const OBJECTS: TableDefinition<&str, &str> = TableDefinition::new("objects");
/// By the job's UID. It outlasts the job's stay on the node, in case that comes back.
const PROGRESS: TableDefinition<&str, &str> = TableDefinition::new("progress");
const OUTBOX: TableDefinition<u64, &str> = TableDefinition::new("outbox");
const MOST_UNSENT: u64 = 100_000;
const REMEMBERED: Duration = Duration::from_secs(90 * 24 * 3600);

#[derive(Serialize, Deserialize)]
struct Dated {
    written: Time,
    progress: Progress,
}

type Failure = Box<dyn std::error::Error>;

pub struct Database(redb::Database);

impl Database {
    pub fn open(folder: &Path) -> Result<Self, String> {
        let path = folder.join("agent.redb");
        let open = || -> Result<_, Failure> {
            // It holds credentials.
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            File::options().append(true).create(true).mode(0o600).open(&path)?;
            Ok(Self(redb::Database::builder().set_cache_size(4 << 20).create(&path)?))
        };
        let database = open().map_err(|error| format!("cannot open {}: {error}", path.display()))?;
        database.write(|change| {
            let mut counters = change.open_table(COUNTERS)?;
            let found = counters.insert("format", FORMAT)?.map(|format| format.value());
            if let Some(format) = found.filter(|format| *format != FORMAT) {
                return Err(format!("it has format {format}, and this release reads {FORMAT}").into());
            }
            let (objects, _) = (change.open_table(OBJECTS)?, change.open_table(OUTBOX)?);
            let uids = objects.iter()?.map(|entry| Ok(read::<EdgeObject>(entry?.1.value())?.uid));
            let held = uids.collect::<Result<BTreeSet<_>, Failure>>()?;
            let is_recent =
                |text: &str| read(text).is_ok_and(|dated: Dated| Utc::now().since(dated.written) < REMEMBERED);
            Ok(change.open_table(PROGRESS)?.retain(|uid, text| is_recent(text) || held.contains(uid))?)
        })?;
        Ok(database)
    }

    fn write(&self, change: impl FnOnce(&WriteTransaction) -> Result<(), Failure>) -> Result<(), String> {
        explained(|| {
            let transaction = self.0.begin_write()?;
            change(&transaction)?;
            Ok(transaction.commit()?)
        })
    }

    pub fn objects(&self) -> Result<Vec<EdgeObject>, String> {
        explained(|| self.0.begin_read()?.open_table(OBJECTS)?.iter()?.map(|entry| read(entry?.1.value())).collect())
    }

    pub fn keep(&self, key: &EdgeKey, object: Option<&EdgeObject>) -> Result<(), String> {
        self.write(|change| {
            let (mut objects, key) = (change.open_table(OBJECTS)?, key.to_string());
            match object {
                Some(object) => objects.insert(&*key, &*json!(object).to_string())?,
                None => objects.remove(&*key)?,
            };
            Ok(())
        })
    }

    pub fn progress(&self, job: &EdgeObject) -> Result<Progress, String> {
        explained(|| match self.0.begin_read()?.open_table(PROGRESS)?.get(&*job.uid)? {
            Some(text) => Ok(read::<Dated>(text.value())?.progress),
            None => Ok(Progress::default()),
        })
    }

    pub fn advance(&self, job: &EdgeObject, progress: &Progress, report: Option<&Report>) -> Result<(), String> {
        self.write(|change| {
            let dated = Dated { written: Utc::now(), progress: progress.clone() };
            change.open_table(PROGRESS)?.insert(&*job.uid, &*json!(dated).to_string())?;
            report.map_or(Ok(()), |report| enqueue(change, &job.key, report))
        })
    }

    pub fn post(&self, key: &EdgeKey, report: &Report) -> Result<(), String> {
        self.write(|change| enqueue(change, key, report))
    }

    /// The first unacknowledged report whose id is above `id`.
    pub fn report_after(&self, id: u64) -> Result<Option<(u64, EdgeKey, Report)>, String> {
        explained(|| {
            let outbox = self.0.begin_read()?.open_table(OUTBOX)?;
            let Some((id, text)) = outbox.range(id + 1..)?.next().transpose()? else { return Ok(None) };
            read(text.value()).map(|(key, report)| Some((id.value(), key, report)))
        })
    }

    pub fn acknowledge(&self, id: u64) -> Result<(), String> {
        self.write(|change| Ok(change.open_table(OUTBOX)?.remove(id).map(drop)?))
    }
}

fn enqueue(change: &WriteTransaction, key: &EdgeKey, report: &Report) -> Result<(), Failure> {
    let (mut counters, mut outbox) = (change.open_table(COUNTERS)?, change.open_table(OUTBOX)?);
    if outbox.len()? >= MOST_UNSENT {
        return Err(format!("it has its limit of {MOST_UNSENT} reports that the hub has not taken").into());
    }
    let id = counters.get("reports")?.map_or(0, |last| last.value()) + 1;
    counters.insert("reports", id)?;
    Ok(outbox.insert(id, &*json!((key, report)).to_string()).map(drop)?)
}

fn read<T: DeserializeOwned>(text: &str) -> Result<T, Failure> {
    // The parser might quote a credential.
    Ok(serde_json::from_str(text).map_err(|_| "an entry cannot be read")?)
}

fn explained<T>(work: impl FnOnce() -> Result<T, Failure>) -> Result<T, String> {
    work().map_err(|error| format!("the agent's database: {error}"))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::edge::EdgeKind;

    #[test]
    fn reports_outlast_a_restart_in_order_until_they_are_acknowledged_and_only_the_owner_can_read_them() {
        let folder = tempfile::tempdir().unwrap();
        let (database, key) = (
            Database::open(folder.path()).unwrap(),
            EdgeKey { kind: EdgeKind::Federated, namespace: "a".into(), name: "b".into() },
        );
        let post = |database: &Database, round| {
            database.post(&key, &Report { round: Some(round), ..Report::default() }).unwrap()
        };
        (1..=3).for_each(|round| post(&database, round));
        [1, 3].into_iter().for_each(|id| database.acknowledge(id).unwrap());
        drop(database);
        let database = Database::open(folder.path()).unwrap();
        post(&database, 9);
        let next = |id| database.report_after(id).unwrap().map(|(id, _, report)| (id, report.round.unwrap()));
        assert_eq!([0, 2, 4].map(next), [Some((2, 2)), Some((4, 9)), None]);
        assert_eq!(folder.path().join("agent.redb").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    /// A change that fails this needs a new format and a migration.
    #[test]
    fn what_the_first_format_stored_is_read_whole() {
        let key = r#"{"kind":"Incremental","namespace":"a","name":"b"}"#;
        let report =
            r#"{"phase":"Train","status":"Ready","input":{"dataURL":"/o/d"},"output":null,"uid":"u","round":2}"#;
        let object = format!(
            r#"{{"key":{key},"uid":"u","generation":1,"created":"2026-01-01T00:00:00Z","deleting":false,
            "annotations":{{"k":"v"}},"spec":{{"outputDir":"/o"}},"status":null}}"#
        );
        let progress = format!(
            r#"{{"first":"f","taken":9,"train":[{{"start":5,"end":8}}],"eval":[{{"start":8,"end":9}}],
            "trained":[{{"start":0,"end":4}}],"done":{{"round":2,"duty":"Train","basis":"b","report":{report}}}}}"#
        );
        let (folder, dated) =
            (tempfile::tempdir().unwrap(), format!(r#"{{"written":"2026-01-01T00:00:00Z","progress":{progress}}}"#));
        let stored = redb::Database::create(folder.path().join("agent.redb")).unwrap();
        let change = stored.begin_write().unwrap();
        for (name, value) in [("format", 1), ("reports", 7)] {
            change.open_table(TableDefinition::<&str, u64>::new("counters")).unwrap().insert(name, value).unwrap();
        }
        for (table, name, text) in [("objects", "a/incrementallearningjob/b", &*object), ("progress", "u", &dated)] {
            change.open_table(TableDefinition::<&str, &str>::new(table)).unwrap().insert(name, text).unwrap();
        }
        let pending = format!("[{key},{report}]");
        change.open_table(TableDefinition::<u64, &str>::new("outbox")).unwrap().insert(7, &*pending).unwrap();
        change.commit().unwrap();
        drop(stored);

        let database = Database::open(folder.path()).unwrap();
        let job = database.objects().unwrap().remove(0);
        let expected: serde_json::Value = read(&format!("[{object},{progress},[7,{key},{report}]]")).unwrap();
        assert_eq!(json!([job, database.progress(&job).unwrap(), database.report_after(0).unwrap()]), expected);
        database.keep(&job.key, None).unwrap();
        assert_eq!(database.objects().unwrap(), []);
        let tasks = r#"["Train","Eval","Decide","Swap"]"#;
        assert!(read::<Vec<super::super::pools::NodeTask>>(tasks).is_ok());
        assert_eq!(json!(EdgeKind::ALL), json!(["Dataset", "Model", "Incremental", "Lifelong", "Federated"]));
    }

    #[test]
    fn a_later_format_is_refused_and_left_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let later = |change: &WriteTransaction| Ok(change.open_table(COUNTERS)?.insert("format", 7).map(drop)?);
        Database::open(folder.path()).unwrap().write(later).unwrap();
        for _ in 0..2 {
            assert!(Database::open(folder.path()).err().unwrap().contains("it has format 7"));
        }
    }
}
