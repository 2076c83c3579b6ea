//! Names a new job.

use std::path::Path;

use serde_json::Value;

use super::manifest::{field, trainer};
use crate::{
    cli::{Error, jobs::session::JobName},
    model::{Kind, keep_start},
};

/// Those of Kubernetes' own generated names, which spell no words.
const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const GENERATED_LENGTH: usize = 5;

/// Without a generated end, so that a copy of a copy is named after the first job.
pub fn stem(name: &str) -> &str {
    let is_generated = |end: &str| end.len() == GENERATED_LENGTH && end.bytes().all(|letter| LETTERS.contains(&letter));
    name.rsplit_once('-').filter(|(_, end)| is_generated(end)).map_or(name, |(stem, _)| stem)
}

/// Under another name, a converted job's command would look for the pods of the original.
pub fn check_renaming(job: &Value) -> Result<(), Error> {
    crate::kinds::own_host_in(job).map_or(Ok(()), |host| {
        Err(Error::Input(format!(
            "the job cannot have another name, since its pods look for the host {host}; write $(MASTER_ADDR) for the first \
             pod's host, or $(BELLOWS_JOB) for the job's name"
        )))
    })
}

/// A job without a name is named after its `generateName`, or else its script.
pub fn name(job: &mut Value, given: Option<&str>) -> Result<(), Error> {
    let name = match given {
        Some(text) => {
            let misnamed = |why: &str| Error::Misuse(format!("{text:?} is no name: {why}"));
            let hint = |why| if Path::new(text).is_dir() { "a folder of code goes after --code" } else { why };
            let parsed = text.parse::<JobName>().map_err(|why| misnamed(hint(why)))?;
            let parsed = Some(parsed).filter(|parsed| parsed.may_be(Kind::ELASTIC_JOB));
            parsed.ok_or_else(|| misnamed("write only NAME, and give the namespace with -n"))?.name
        }
        None if job["metadata"]["name"].is_string() => return Ok(()),
        None => {
            let stem =
                job["metadata"]["generateName"].as_str().map_or_else(|| script_name(job.clone()) + "-", Into::into);
            let end = (0..GENERATED_LENGTH).map(|_| char::from(LETTERS[fastrand::usize(..LETTERS.len())]));
            keep_start(&stem, 50).chars().chain(end).collect()
        }
    };
    *field(job, "metadata.name") = name.into();
    job["metadata"].as_object_mut().map(|metadata| metadata.remove("generateName"));
    Ok(())
}

fn script_name(mut job: Value) -> String {
    let command = trainer(&mut job).and_then(|container| container["command"].as_array());
    let mut words = command.into_iter().flatten().filter_map(Value::as_str).flat_map(|word| word.split([' ', '/']));
    let script = words.find_map(|word| word.strip_suffix(".py").or(word.strip_suffix(".sh"))).unwrap_or_default();
    let name = keep_start(script, 40).to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    Some(name.trim_matches('-')).filter(|name| !name.is_empty()).unwrap_or("job").into()
}
