//! Where the manifests of a submission come from: a file, an earlier job, or nothing but settings.

use std::path::Path;

use clap::ArgMatches;
use serde_json::{Value, json};

use super::{
    manifest::resize,
    naming,
    project::{self, Project},
};
use crate::{
    api::labels,
    cli::{
        Error,
        convert::{Conversion, is_job},
        jobs::{
            screen::remark,
            session::{JobName, Session},
        },
        plugin::Plugins,
    },
    model::{Kind, RuntimeId},
};

/// Whether the first argument is a file, and not the new job's name. `has_image` is whether flags alone could make a job.
pub fn is_file(word: &str, is_image_given: bool, has_image: bool) -> bool {
    let path = Path::new(word);
    let is_manifest = path.extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end == *known));
    match (is_image_given, has_image) {
        _ if word == "-" => true,
        (true, _) => is_manifest && path.exists(),
        (false, true) => is_manifest || word.starts_with('/') || (path.exists() && !path.is_dir()),
        (false, false) => word.contains(['.', '/']) || path.exists(),
    }
}

pub fn from_file(
    file: &str,
    conversion: &Conversion,
    matches: &ArgMatches,
    plugins: Plugins,
) -> Result<Vec<Value>, Error> {
    if file.ends_with(".py") || file.ends_with(".sh") {
        return Err(Error::Misuse(format!("{file} is no manifest; a command goes after --, as in -- python train.py")));
    }
    let objects = conversion.read(file.as_ref(), crate::kinds::Purpose::Submit, matches)?;
    if objects.iter().any(is_job) {
        Ok(objects)
    } else if let Some(why) =
        objects.iter().find_map(|object| plugins.iter().find_map(|plugin| plugin.why_not_submitted(object)))
    {
        Err(Error::Input(format!("{file} {why}, and is applied as it is: kubectl apply -f {file}")))
    } else {
        Err(Error::Input(format!("{file} has no {}", crate::kinds::list_names(""))))
    }
}

fn manifest(metadata: Value, spec: Value) -> Value {
    json!({"apiVersion": Kind::ELASTIC_JOB.api_version, "kind": Kind::ELASTIC_JOB.kind, "metadata": metadata, "spec": spec})
}

pub fn from_project(project: Option<&Project>) -> Result<Value, Error> {
    let trainers = json!({"template": {"spec": {"containers": [{"name": "trainer"}]}}});
    let mut job = manifest(json!({}), json!({"runtime": RuntimeId::default().name, "trainers": trainers}));
    resize(&mut job, (Some(1), Some(1)));
    if let Some(project) = project {
        if let Some((min, max)) = project.min.zip(project.max).filter(|(min, max)| min > max) {
            return Err(Error::Input(format!("{}: min {min} is above max {max}", project::FILE)));
        }
        resize(&mut job, (project.min, project.max));
        project.settings()?.apply(&mut job);
    }
    Ok(job)
}

/// The job as it was submitted, with the same snapshot of code, and with nothing left to hold it back.
pub async fn from_job(session: &Session, name: &JobName) -> Result<Value, Error> {
    let mut found = session.find(name).await?;
    if found.key.kind != Kind::ELASTIC_JOB {
        return Err(Error::Input(format!("{} is a {}; submit its file again", found.key.name, found.key.kind.kind)));
    }
    naming::check_renaming(&found.object)?;
    let (mut labels, mut spec) = (found.object["metadata"]["labels"].take(), found.object["spec"].take());
    if !spec["after"][0].is_null() {
        remark(format!("The copy waits only for the jobs in --after, and not for those that {} did.", found.key.name));
    }
    if labels.as_object_mut().and_then(|all| all.remove(labels::SWEEP)).is_some() {
        remark(format!(
            "warning: {} is of a sweep, so its placeholders are filled in, those in paths too",
            found.key.name
        ));
    }
    spec.as_object_mut()
        .into_iter()
        .for_each(|all| all.retain(|key, _| !["suspend", "halt", "after"].contains(&&**key)));
    spec.get_mut("convertedFrom").and_then(Value::as_object_mut).map(|from| from.remove("name"));
    // In the original's folder, it would resume from the original's checkpoints.
    spec.get_mut("storage").and_then(Value::as_object_mut).map(|storage| storage.remove("subPath"));
    let stem = naming::stem(&found.key.name);
    Ok(manifest(json!({"generateName": format!("{stem}-"), "labels": labels}), spec))
}
