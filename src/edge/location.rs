//! Sedna's URLs: a path on the node, or an address with a scheme.

use super::EdgeKey;

/// Where an inference worker sees its job's hot-update folder.
pub const HOT_UPDATE_MOUNT: &str = "/model-hot-update";
pub const HOT_UPDATE_FILE: &str = "model_config.json";

/// It follows from who the job is, and from nothing that its owner can write.
pub fn hot_update_folder(job: &EdgeKey) -> String {
    format!("/var/lib/sedna/model-hot-update/{job}")
}

pub fn is_host(url: &str) -> bool {
    url.starts_with('/')
}

pub fn is_s3(url: &str) -> bool {
    url.starts_with("s3://")
}

fn parts(url: &str) -> impl DoubleEndedIterator<Item = &str> {
    url.split('/').filter(|part| !["", "."].contains(part))
}

/// The error does not quote it, since it may hold a password. A semicolon would make it two in a worker's variable.
pub fn check(url: &str) -> Result<(), &'static str> {
    if !is_host(url) && !url.contains("://") {
        Err("write an absolute path or s3://BUCKET/KEY")
    } else if url.len() > 2048
        || url.contains(|c: char| c.is_control() || c == ';')
        || parts(url).any(|part| part == "..")
    {
        Err("it can have no .., semicolon or control character, and at most 2,048 bytes")
    } else {
        Ok(())
    }
}

/// For a place that an agent reads or writes.
pub fn check_storage(url: &str) -> Result<(), &'static str> {
    check(url)?;
    let has_name = parts(url).nth(is_s3(url).into()).is_some();
    (has_name && (is_host(url) || is_s3(url))).then_some(()).ok_or("write an absolute path or s3://BUCKET/KEY")
}

pub fn join(base: &str, rest: &str) -> String {
    format!("{}/{rest}", base.trim_end_matches('/'))
}

/// With its final slash.
pub fn parent(url: &str) -> &str {
    &url[..url.rfind('/').map_or(0, |at| at + 1)]
}

pub fn file_name(url: &str) -> &str {
    parts(url).next_back().unwrap_or_default()
}

/// The parts that `url` has beyond `base`, if it is that or lies in it.
pub fn below<'a>(url: &'a str, base: &str) -> Option<Vec<&'a str>> {
    let mut rest = parts(url);
    let is_within =
        check(url).is_ok() && is_host(url) == is_host(base) && parts(base).all(|part| rest.next() == Some(part));
    is_within.then(|| rest.collect())
}

/// The round whose folder in `output_dir` it lies in.
pub fn round_of(url: &str, output_dir: &str) -> Option<u32> {
    match below(url, output_dir)?[..] {
        ["data", "train" | "eval", round, ..] | ["train" | "eval", round, ..] => round.parse().ok(),
        _ => None,
    }
}
