//! The code that goes with an FfDL manifest, as one zip file. The same folder always gives the same bytes.

use std::{
    fs::File,
    io::{self, Cursor, Read, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use walkdir::WalkDir;
use zip::{ZipArchive, ZipWriter, write::SimpleFileOptions};

use super::convert::MAX_CODE_BYTES;

/// Before packing. It keeps a folder of data from being read for nothing.
const MOST_BYTES_READ: u64 = 8 * MAX_CODE_BYTES as u64;
const LEFT_OUT: [&str; 2] = [".git", "__pycache__"];

/// Manifests are left out, since they have passwords and anyone who may view the namespace can read the code.
pub fn read(path: &Path, manifest: &Path) -> Result<Vec<u8>, String> {
    let zip = if path.is_dir() { pack(path, manifest) } else { read_zip(path) };
    let zip = zip.and_then(|zip| if zip.len() > MAX_CODE_BYTES { Err(too_large()) } else { Ok(zip) });
    zip.map_err(|error| format!("cannot use {} as the model's code: {error}", path.display()))
}

fn too_large() -> io::Error {
    io::Error::other(format!(
        "it is above the limit of {} MiB zipped; keep data and weights in the data store",
        MAX_CODE_BYTES >> 20
    ))
}

fn read_zip(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_CODE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_CODE_BYTES {
        return Err(too_large());
    }
    let mut given = ZipArchive::new(Cursor::new(&bytes))
        .map_err(|_| io::Error::other("it is neither a folder nor a whole zip file"))?;
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for at in 0..given.len() {
        let mut entry = given.by_index(at)?;
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        let is_secret = has_password(&name, &mut entry)?;
        drop(entry);
        if !is_secret {
            zip.raw_copy_file(given.by_index_raw(at)?)?;
        }
    }
    Ok(zip.finish()?.into_inner())
}

fn has_password(name: &str, content: impl Read) -> io::Result<bool> {
    let mut bytes = Vec::new();
    if [".yml", ".yaml"].iter().any(|ending| name.to_lowercase().ends_with(ending)) {
        content.take(1 << 20).read_to_end(&mut bytes)?;
    }
    // It may be in UTF-16.
    let text = String::from_utf8_lossy(&bytes).replace('\0', "");
    Ok(text.contains("data_stores") && text.contains("password"))
}

fn pack(folder: &Path, manifest: &Path) -> io::Result<Vec<u8>> {
    let (mut zip, mut total, manifest) = (ZipWriter::new(Cursor::new(Vec::new())), 0, manifest.canonicalize().ok());
    let walk = WalkDir::new(folder).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| !LEFT_OUT.iter().any(|name| entry.file_name() == *name)) {
        let (entry, options) = (entry?, SimpleFileOptions::DEFAULT);
        let (facts, name) =
            (entry.path().metadata()?, entry.path().strip_prefix(folder).unwrap_or(entry.path()).to_string_lossy());
        if !facts.is_file()
            || entry.path().canonicalize().ok() == manifest
            || has_password(&name, File::open(entry.path())?)?
        {
            continue;
        }
        total += facts.len();
        if total > MOST_BYTES_READ {
            return Err(too_large());
        }
        let mode = if facts.permissions().mode() & 0o100 == 0 { 0o644 } else { 0o755 };
        zip.start_file(name, options.compression_method(zip::CompressionMethod::Deflated).unix_permissions(mode))?;
        zip.write_all(&std::fs::read(entry.path())?)?;
    }
    Ok(zip.finish()?.into_inner())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_manifest_travels_with_the_code_of_a_folder_or_a_zip() {
        let (site, manifest) = (tempfile::tempdir().unwrap(), include_str!("../../../examples/ffdl/manifest.yml"));
        let (folder, archive) = (site.path().join("code"), site.path().join("code.zip"));
        std::fs::create_dir(&folder).unwrap();
        let mut zip = ZipWriter::new(File::create(&archive).unwrap());
        for (name, content) in [("config.yml", "rate: 1"), ("gpu-manifest.yml", manifest)] {
            std::fs::write(folder.join(name), content).unwrap();
            zip.start_file(name, SimpleFileOptions::DEFAULT).unwrap();
            zip.write_all(content.as_bytes()).unwrap();
        }
        zip.finish().unwrap();
        for code in [folder, archive] {
            let mut sent = ZipArchive::new(Cursor::new(read(&code, Path::new("-")).unwrap())).unwrap();
            assert_eq!(
                (sent.len(), &*io::read_to_string(sent.by_name("config.yml").unwrap()).unwrap()),
                (1, "rate: 1")
            );
        }
    }
}
