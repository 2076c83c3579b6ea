//! The train, eval and inference pods of incremental and lifelong jobs.

use serde_json::{Value, json};

use super::{
    cycle_job::{CycleJob, names, worker_name},
    manifest::{PodBuilder, Source, secret},
};
use crate::edge::{
    EdgeKind,
    api::{DatasetSpec, ModelSpec, Stage},
    location::{HOT_UPDATE_FILE, HOT_UPDATE_MOUNT, hot_update_folder, join},
    object::KNOWLEDGE_BASE_ANNOTATION,
    wire::ModelInfo,
};

pub fn manifest(job: &CycleJob, stage: Stage) -> Result<Value, String> {
    let (seen, round, is_lifelong) = (job.seen, job.pod_round(stage), job.cycle.incremental.is_none());
    let mut builder =
        PodBuilder::new(seen, &job.cycle.templates[stage as usize], &job.pod_name(stage), names(stage).0, round);
    builder.set("WORKER_NAME", worker_name(seen.object, stage, round));
    builder.use_host_network(is_lifelong);
    match stage {
        Stage::Deploy => serve(job, &mut builder)?,
        _ => work(job, &mut builder, stage)?,
    }
    builder.finish(job.status.scheduled)
}

fn own<'s>(job: &'s CycleJob, url: &'s str) -> Source<'s> {
    Source(url, secret(&job.cycle.credential_name))
}

fn work(job: &CycleJob, builder: &mut PodBuilder, stage: Stage) -> Result<(), String> {
    let (seen, input) = (job.seen, job.status.input(stage).ok_or("its Ready condition has no input")?);
    let dataset: DatasetSpec = seen.spec_of(EdgeKind::Dataset, &job.cycle.dataset)?;
    let known: Vec<ModelSpec> =
        job.cycle.models().map(|name| seen.spec_of(EdgeKind::Model, name)).collect::<Result<_, _>>()?;
    let models = input.models().iter().map(|ModelInfo { url, .. }| {
        let its_own = known.iter().find(|model| model.url == *url).and_then(|model| secret(&model.credential_name));
        Source(url, its_own.or(secret(&job.cycle.credential_name)))
    });
    let list = if stage == Stage::Train { "TRAIN_DATASET_URL" } else { "TEST_DATASET_URL" };
    builder.fetch(list, [own(job, &input.data_url)])?;
    match input.index_url.as_str() {
        "" => builder.fetch("ORIGINAL_DATASET_URL", [Source(&dataset.url, secret(&dataset.credential_name))])?,
        index => builder.index("ORIGINAL_DATASET_URL", own(job, index), secret(&dataset.credential_name)),
    }
    if stage == Stage::Eval {
        builder.fetch("MODEL_URLS", models)?;
    } else if job.cycle.incremental.is_some() {
        builder.fetch("BASE_MODEL_URL", models.take(1))?;
        builder.pass("MODEL_URL", own(job, &input.output_dir))?;
    } else {
        let trained = job.status.trained();
        builder.set("HAS_COMPLETED_INITIAL_TRAINING", !trained.is_empty());
        trained.iter().take(1).for_each(|index| builder.set("CLOUD_KB_INDEX", &index.url));
    }
    if job.cycle.incremental.is_none() {
        builder.pass("OUTPUT_URL", own(job, &input.output_dir))?;
        let its_own = seen.object.annotations.get(KNOWLEDGE_BASE_ANNOTATION);
        builder.set("KB_SERVER", its_own.unwrap_or(&seen.settings.knowledge_base_url));
    }
    Ok(())
}

fn serve(job: &CycleJob, builder: &mut PodBuilder) -> Result<(), String> {
    let Some(incremental) = &job.cycle.incremental else {
        builder.set("OUTPUT_URL", &job.cycle.output_dir);
        return builder.pass("MODEL_URLS", own(job, &join(&job.cycle.output_dir, "deploy/index.pkl")));
    };
    let served: ModelSpec = job.seen.spec_of(EdgeKind::Model, &incremental.served)?;
    let credential = secret(&served.credential_name).or(secret(&job.cycle.credential_name));
    builder.fetch("MODEL_URL", [Source(&served.url, credential)])?;
    builder.set("HEM_NAME", &incremental.mining.name);
    builder.set("HEM_PARAMETERS", json!(incremental.mining.parameters));
    if let Some(period) = incremental.hot_update {
        let folder = json!({"path": join(&hot_update_folder(&job.seen.object.key), ""), "type": "DirectoryOrCreate"});
        builder.add_volume(json!({"name": "sedna-model-hot-update-volume", "hostPath": folder}), HOT_UPDATE_MOUNT);
        builder.set("MODEL_HOT_UPDATE", true);
        builder.set("MODEL_POLL_PERIOD_SECONDS", period);
        builder.set("MODEL_HOT_UPDATE_CONFIG", join(HOT_UPDATE_MOUNT, HOT_UPDATE_FILE));
    }
    Ok(())
}
