//! Watches datasets' lists, and writes the part of one that a stage is to have.

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use tokio::task::block_in_place;

use super::{
    Agent, Roots, credential_of,
    files::{Location, at},
    pools::Batches,
    samples::{self, Format, SampleCount},
};
use crate::{
    edge::{
        EdgeObject,
        api::{DatasetSpec, read_spec},
        location::{is_s3, join, parent},
        wire::Files,
    },
    model::fingerprint,
};

/// A list that has not been written to for this long is whole.
const SETTLING: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq)]
pub struct List {
    url: String,
    format: Format,
    /// The list itself, or the copy of one in a bucket.
    path: PathBuf,
    stamp: (u64, SystemTime),
    pub count: SampleCount,
}

pub fn format(dataset: &EdgeObject) -> Result<Format, String> {
    Ok(Format::named(dataset.spec["format"].as_str().unwrap_or_default())?)
}

pub async fn read(dataset: &EdgeObject, old: Option<&List>, roots: &Roots, scratch: &Path) -> Result<List, String> {
    let DatasetSpec { url, format, .. } = read_spec(dataset)?;
    let (format, location) = (Format::named(&format)?, Location::of(&url, credential_of(dataset), roots));
    let path = match location.map_err(|why| format!("spec.url: {why}"))? {
        Location::Local(path) => path,
        bucket => bucket.fetch(&scratch.join(fingerprint(&url))).await?,
    };
    let read = || {
        let facts = path.metadata()?;
        // Opening a pipe would never return.
        facts.is_file().then_some(()).ok_or(io::Error::other("it is not a file"))?;
        let stamp = (facts.len(), facts.modified()?);
        let is_settled = is_s3(&url) || stamp.1.elapsed().unwrap_or_else(|ahead| ahead.duration()) >= SETTLING;
        let known = old.filter(|old| {
            (&old.path, old.format, old.stamp, old.count.is_settled) == (&path, format, stamp, is_settled)
        });
        let recount = || samples::count(BufReader::with_capacity(1 << 16, File::open(&path)?), format, is_settled);
        Ok::<_, io::Error>((stamp, known.map_or_else(recount, |known| Ok(known.count.clone()))?))
    };
    let (stamp, count) = block_in_place(read).map_err(|error| format!("cannot read {url}: {error}"))?;
    Ok(List { url, format, path, stamp, count })
}

/// Writes these samples into `folder`, and returns where they are.
pub async fn write(
    list: &List,
    batches: &Batches,
    folder: &str,
    job: &EdgeObject,
    agent: &Agent,
) -> Result<Files, String> {
    let (scratch, has_index) = (agent.scratch(&job.key), list.format == Format::Text && is_s3(&list.url));
    let (chosen, index) = (scratch.join("chosen"), scratch.join("index"));
    let write = || {
        fs::create_dir_all(&scratch)?;
        let mut files = has_index.then(|| File::create(&index).map(BufWriter::new)).transpose()?;
        files.iter_mut().try_for_each(|files| writeln!(files, "{}", parent(&list.url)))?;
        let (from, to) = (BufReader::new(File::open(&list.path)?), BufWriter::new(File::create(&chosen)?));
        samples::select(from, list.format, batches, to, files)
    };
    block_in_place(write).map_err(|error| format!("cannot take samples from {}: {error}", list.url))?;
    let files = Files {
        data_url: join(folder, if list.format == Format::Csv { "data.csv" } else { "data.txt" }),
        index_url: if has_index { join(folder, "dataIndex.txt") } else { String::new() },
        ..Files::default()
    };
    for (path, url) in
        [(chosen, &files.data_url), (index, &files.index_url)].into_iter().filter(|(_, url)| !url.is_empty())
    {
        let to = Location::of(url, credential_of(job), &agent.config.roots)?;
        Location::Local(path.clone()).copy_to(&to, &scratch).await?;
        fs::remove_file(&path).map_err(at(&path))?;
    }
    Ok(files)
}
