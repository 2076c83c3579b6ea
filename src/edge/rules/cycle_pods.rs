//! The train, eval and inference pods of incremental and lifelong jobs.

use serde_json::{Value, json};

use super::{
    cycle::Round,
    manifest::{Draft, Source, suffix},
};
use crate::edge::{
    EdgeKind, EdgeObject,
    api::{DatasetSpec, ModelSpec, Stage},
    location::{HOT_UPDATE_FILE, HOT_UPDATE_MOUNT, hot_update_folder, join},
    wire::ModelInfo,
};

/// Its type, and what its `WORKER_NAME` begins with.
fn names(stage: Stage) -> (&'static str, &'static str) {
    match stage {
        Stage::Train => ("train", "train-worker-"),
        Stage::Eval => ("eval", "eval-worker-"),
        Stage::Deploy => ("inference", "inferworker-"),
    }
}

pub fn worker_name(job: &EdgeObject, stage: Stage, round: u32) -> String {
    format!("{}{}", names(stage).1, suffix(job, ("worker", round)))
}

pub fn secret(name: &Option<String>) -> Option<&str> {
    name.as_deref().filter(|name| !name.is_empty())
}

impl Round<'_> {
    /// An inference pod lasts until the next promotion, or under hot update for good.
    fn pod_round(&self, stage: Stage) -> u32 {
        match stage {
            Stage::Deploy if self.cycle.hot_update().is_some() => 0,
            Stage::Deploy => self.status.deployed_round,
            _ => self.status.round,
        }
    }

    pub(super) fn pod_name(&self, stage: Stage) -> String {
        let job = self.seen.object;
        let variant =
            if stage == Stage::Deploy { self.cycle.hot_update().is_some().into() } else { self.status.attempt };
        format!("{}-{}-{}", job.key.name, names(stage).0, suffix(job, (self.pod_round(stage), variant)))
    }

    pub(super) fn manifest(&self, stage: Stage) -> Result<Value, String> {
        let (seen, round, is_lifelong) = (self.seen, self.pod_round(stage), self.cycle.incremental.is_none());
        let mut draft =
            Draft::new(seen, &self.cycle.templates[stage as usize], &self.pod_name(stage), names(stage).0, round);
        draft.set("WORKER_NAME", worker_name(seen.object, stage, round));
        draft.beside_agent(is_lifelong);
        match stage {
            Stage::Deploy => self.serve(&mut draft)?,
            _ => self.work(&mut draft, stage)?,
        }
        draft.finish(self.status.scheduled)
    }

    fn own<'s>(&'s self, url: &'s str) -> Source<'s> {
        Source(url, secret(&self.cycle.credential_name))
    }

    fn work(&self, draft: &mut Draft, stage: Stage) -> Result<(), String> {
        let (seen, input) = (self.seen, self.status.input(stage).ok_or("its Ready condition has no input")?);
        let dataset: DatasetSpec = seen.spec_of(EdgeKind::Dataset, &self.cycle.dataset)?;
        let known: Vec<ModelSpec> =
            self.cycle.models().map(|name| seen.spec_of(EdgeKind::Model, name)).collect::<Result<_, _>>()?;
        let models = input.models().iter().map(|ModelInfo { url, .. }| {
            let its_own = known.iter().find(|model| model.url == *url).and_then(|model| secret(&model.credential_name));
            Source(url, its_own.or(secret(&self.cycle.credential_name)))
        });
        let list = if stage == Stage::Train { "TRAIN_DATASET_URL" } else { "TEST_DATASET_URL" };
        draft.fetch(list, [self.own(&input.data_url)])?;
        match input.index_url.as_str() {
            "" => draft.fetch("ORIGINAL_DATASET_URL", [Source(&dataset.url, secret(&dataset.credential_name))])?,
            index => draft.index("ORIGINAL_DATASET_URL", self.own(index), secret(&dataset.credential_name)),
        }
        if stage == Stage::Eval {
            draft.fetch("MODEL_URLS", models)?;
        } else if self.cycle.incremental.is_some() {
            draft.fetch("BASE_MODEL_URL", models.take(1))?;
            draft.pass("MODEL_URL", self.own(&input.output_dir))?;
        } else {
            let trained = self.status.trained();
            draft.set("HAS_COMPLETED_INITIAL_TRAINING", !trained.is_empty());
            trained.iter().take(1).for_each(|index| draft.set("CLOUD_KB_INDEX", &index.url));
        }
        if self.cycle.incremental.is_none() {
            draft.pass("OUTPUT_URL", self.own(&input.output_dir))?;
            draft.set(
                "KB_SERVER",
                seen.object
                    .annotations
                    .get(crate::edge::object::KNOWLEDGE_BASE_ANNOTATION)
                    .unwrap_or(&seen.settings.knowledge_base_url),
            );
        }
        Ok(())
    }

    fn serve(&self, draft: &mut Draft) -> Result<(), String> {
        let Some(incremental) = &self.cycle.incremental else {
            draft.set("OUTPUT_URL", &self.cycle.output_dir);
            return draft.pass("MODEL_URLS", self.own(&join(&self.cycle.output_dir, "deploy/index.pkl")));
        };
        let served: ModelSpec = self.seen.spec_of(EdgeKind::Model, &incremental.served)?;
        draft.fetch(
            "MODEL_URL",
            [Source(&served.url, secret(&served.credential_name).or(secret(&self.cycle.credential_name)))],
        )?;
        draft.set("HEM_NAME", &incremental.mining.name);
        draft.set("HEM_PARAMETERS", json!(incremental.mining.parameters));
        if let Some(period) = incremental.hot_update {
            let folder =
                json!({"path": join(&hot_update_folder(&self.seen.object.key), ""), "type": "DirectoryOrCreate"});
            draft.add_volume(json!({"name": "sedna-model-hot-update-volume", "hostPath": folder}), HOT_UPDATE_MOUNT);
            draft.set("MODEL_HOT_UPDATE", true);
            draft.set("MODEL_POLL_PERIOD_SECONDS", period);
            draft.set("MODEL_HOT_UPDATE_CONFIG", join(HOT_UPDATE_MOUNT, HOT_UPDATE_FILE));
        }
        Ok(())
    }
}
