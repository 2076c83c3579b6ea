use std::{
    fs,
    io::{Cursor, Read, Write},
    net::TcpListener,
    os::unix::fs::symlink,
    path::PathBuf,
};

use super::*;

struct Site(tempfile::TempDir);

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Every file below `to`, as `name=content`.
    fn arrived(&self) -> Vec<String> {
        let files = walkdir::WalkDir::new(self.path("to"))
            .sort_by_file_name()
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_type().is_file());
        let show = |path: &Path| {
            format!("{}={}", path.strip_prefix(self.path("to")).unwrap().display(), fs::read_to_string(path).unwrap())
        };
        files.map(|entry| show(entry.path())).collect()
    }

    async fn fetch(&self, task: Task, from: Place) -> Option<Fault> {
        self.run_leg(task, from, "to", None).await
    }

    async fn run_leg(&self, task: Task, from: Place, to: &str, receipts: Option<PathBuf>) -> Option<Fault> {
        let folder = if receipts.is_some() { Folder::Checkpoints } else { Folder::Data };
        let step =
            TransferStep { task, folder, from, to: Place::Path(self.path(to)), credentials: String::new(), receipts };
        let token = |name: &str| (name == "AUTHORIZATION").then(|| "Bearer token\n".into());
        match run(
            &TransferPlan { steps: vec![step], patience_seconds: 60, linkable: vec![self.path("sibling")] },
            token,
            |_| (),
        )
        .await
        {
            TransferResult::Done => None,
            TransferResult::Failed { fault, .. } => Some(fault),
        }
    }

    async fn unpack(&self, archive: &[u8]) -> Option<Fault> {
        self.write("archive", archive);
        self.fetch(Task::Unpack, Place::Path(self.path("archive"))).await
    }
}

/// A content that begins with `->` makes a link.
fn zip_of(entries: &[(&str, &str)]) -> Vec<u8> {
    let (mut zip, options) = (zip::ZipWriter::new(Cursor::new(Vec::new())), zip::write::SimpleFileOptions::DEFAULT);
    for (name, content) in entries {
        match content.strip_prefix("->") {
            Some(target) => zip.add_symlink(name, target, options).unwrap(),
            None => zip.start_file(name, options).map(|()| zip.write_all(content.as_bytes()).unwrap()).unwrap(),
        }
    }
    zip.finish().unwrap().into_inner()
}

fn tar_of(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, content) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        let body = content.strip_prefix("->").map_or(*content, |target| {
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_link_name(target).map(|()| "").unwrap()
        });
        header.set_size(body.len() as u64);
        header.set_mode(0o644);
        header.set_cksum();
        tar.append(&header, body.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap()
}

fn tar_gz_of(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(&tar_of(entries)).unwrap();
    packed.finish().unwrap()
}

#[tokio::test]
async fn every_kind_of_archive_unpacks_and_may_be_unpacked_again() {
    for pack in [zip_of, tar_of, tar_gz_of] {
        let (site, archive) = (Site::new(), pack(&[("a.py", "1"), ("lib/b.py", "2"), ("link", "->a.py")]));
        site.write("to/lib/old.py", "0");
        assert_eq!([site.unpack(&archive).await, site.unpack(&archive).await], [None; 2]);
        assert_eq!(site.arrived(), ["a.py=1", "lib/b.py=2", "lib/old.py=0"]);
    }
}

#[tokio::test]
async fn no_archive_writes_outside_its_folder_and_a_bad_one_leaves_nothing() {
    for pack in [zip_of, tar_of, tar_gz_of] {
        let site = Site::new();
        let link = format!("->{}", site.0.path().display());
        for entries in [[("fine", "1"), ("../../../out", "2")], [("door", &*link), ("door/out", "2")]] {
            assert_eq!(site.unpack(&pack(&entries)).await, Some(Fault::Archive), "{entries:?}");
        }
        let whole = pack(&[("a", &"x".repeat(5000))]);
        assert_eq!(
            [site.unpack(&whole[..whole.len() / 2]).await, site.unpack(b"<html>").await],
            [Some(Fault::Archive); 2]
        );
        assert!(site.arrived().is_empty() && !site.path("out").exists());
    }
}

#[tokio::test]
async fn an_archive_in_parts_is_read_from_a_config_maps_folder() {
    let (site, archive) = (Site::new(), zip_of(&[("a.py", "1")]));
    for (name, part) in ["code.zip.001", "code.zip.002"].into_iter().zip(archive.chunks(archive.len() / 2 + 1)) {
        site.write(&format!("from/..2026/{name}"), part);
        symlink(format!("..data/{name}"), site.path("from").join(name)).unwrap();
    }
    symlink("..2026", site.path("from/..data")).unwrap();
    assert_eq!(site.fetch(Task::Unpack, Place::Path(site.path("from"))).await, None);
    assert_eq!(site.arrived(), ["a.py=1"]);
}

#[tokio::test]
async fn links_lead_a_copy_neither_out_of_its_source_nor_out_of_its_destination() {
    let site = Site::new();
    site.write("private", "key");
    site.write("from/run/model", "weights");
    site.write("sibling/best", "better");
    for (target, link) in
        [("../private", "leak"), ("../sibling/best", "best"), ("run", "latest"), (".", "loop"), ("nothing", "broken")]
    {
        symlink(target, site.path("from").join(link)).unwrap();
    }
    assert_eq!(site.fetch(Task::Store, Place::Path(site.path("from"))).await, None);
    assert_eq!(site.arrived(), ["best=better", "latest/model=weights", "run/model=weights"]);

    fs::remove_dir_all(site.path("to/run")).unwrap();
    symlink("..", site.path("to/run")).unwrap();
    assert_eq!(site.fetch(Task::Fetch, Place::Path(site.path("from"))).await, Some(Fault::Other));
    assert!(!site.path("model").exists());
}

#[tokio::test]
async fn a_download_is_tried_again_until_it_is_whole_but_not_after_a_refusal() {
    let (site, listener) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = Place::Http(format!("http://{}/sets/a.csv?signature=1", listener.local_addr().unwrap()));
    let server = std::thread::spawn(move || {
        for (status, body) in [(503, "later"), (200, "1,"), (200, "1,2,3"), (403, "never"), (404, "never")] {
            let (mut client, mut request) = (listener.accept().unwrap().0, [0; 2000]);
            let length = client.read(&mut request).unwrap();
            assert!(String::from_utf8_lossy(&request[..length]).contains("authorization: Bearer token\r\n"));
            write!(client, "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: 5\r\n\r\n{body}").unwrap();
        }
    });
    for fault in [None, Some(Fault::Credentials), Some(Fault::Missing)] {
        assert_eq!(site.fetch(Task::Fetch, url.clone()).await, fault);
        assert_eq!(site.arrived(), ["a.csv=1,2,3"]);
    }
    server.join().unwrap();
}

#[tokio::test]
async fn a_checkpoint_that_was_only_fetched_is_not_stored_over_a_newer_one() {
    let site = Site::new();
    let run_leg =
        |task, from: &str, to| site.run_leg(task, Place::Path(site.path(from)), to, Some(site.path("receipts")));
    assert_eq!(
        [run_leg(Task::Fetch, "nothing", "job").await, run_leg(Task::Store, "nothing", "to").await],
        [None, Some(Fault::Missing)]
    );
    ["to/ours", "to/theirs", "job/own"].iter().for_each(|name| site.write(name, "old"));
    assert_eq!(run_leg(Task::Fetch, "to", "job").await, None);
    ["job/ours", "to/theirs"].iter().for_each(|name| site.write(name, "newer"));
    assert_eq!(run_leg(Task::Store, "job", "to").await, None);
    assert_eq!(site.arrived(), ["ours=newer", "own=old", "theirs=newer"]);
}

#[tokio::test]
async fn a_listing_is_not_read_past_its_end() {
    let work = async |left: u32| Some((Ok(async { Ok(Totals::file(1)) }), left.checked_sub(1)?));
    assert_eq!(in_parallel(futures::stream::unfold(3, work), 2).await.unwrap(), Totals { files: 3, bytes: 3 });
}
