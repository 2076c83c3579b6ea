//! Downloads from and uploads to one place in a bucket. Large files go in parts, and memory is bounded by those in flight.

use std::{
    fs::File,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use object_store::{
    Certificate, ClientOptions, GetOptions, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder},
    path::Path as Key,
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::spawn_blocking,
};

use super::{
    Context, FILES_AT_ONCE, Failure, Totals, blocking,
    failure::retrying,
    folder::{Destination, NewFile, Source, files_in, make_folder},
    in_parallel,
};
use crate::{
    http_client::{CONNECT_TIMEOUT, READ_TIMEOUT, choose_cryptography},
    model::{Bucket, Fault},
};

const UPLOAD_PART: u64 = 8 << 20;
/// S3's limit. Files above 80 GB get larger parts.
const MOST_PARTS: u64 = 10_000;
const DOWNLOAD_PART: u64 = 64 << 20;
const PARTS_AT_ONCE: usize = 8;
const KIB_IN_FLIGHT: u32 = 64 << 10;

#[derive(Clone)]
pub struct Store {
    bucket: AmazonS3,
    prefix: Key,
    patience: Duration,
    memory: Arc<Semaphore>,
    downloads: Arc<Semaphore>,
}

impl Store {
    pub fn open(bucket: &Bucket, context: &Context) -> Result<Self, Failure> {
        choose_cryptography();
        let secret = context.secret;
        let token = secret("AWS_SESSION_TOKEN");
        let is_word = |text: &String| text.chars().all(|c| c.is_ascii_graphic());
        let mut builder = match (secret("AWS_ACCESS_KEY_ID"), secret("AWS_SECRET_ACCESS_KEY")) {
            // They go into a header, and the library panics on what cannot.
            (Some(id), Some(key)) if is_word(&id) && token.iter().all(is_word) => {
                let builder = AmazonS3Builder::new().with_access_key_id(id).with_secret_access_key(key);
                token.into_iter().fold(builder, AmazonS3Builder::with_token)
            }
            (None, None) => match &context.identity {
                Some(identity) => identity.builder(),
                // Otherwise it would borrow the node's role.
                None => AmazonS3Builder::new().with_skip_signature(true),
            },
            _ => {
                let why = "it takes both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, each one word";
                return Err(Failure::new(Fault::Credentials, why));
            }
        };
        let is_plain = bucket.endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http:"));
        // A token service has TLS even where the store has none.
        let needs_no_tls = is_plain && context.identity.is_none();
        let options = ClientOptions::new().with_allow_http(is_plain).with_no_system_certificates(needs_no_tls);
        let options =
            options.with_timeout_disabled().with_connect_timeout(CONNECT_TIMEOUT).with_read_timeout(READ_TIMEOUT);
        let authorities = secret("CA_BUNDLE").map(|pem| Certificate::from_pem_bundle(pem.as_bytes())).transpose()?;
        let options = authorities.into_iter().flatten().fold(options, ClientOptions::with_root_certificate);
        builder = bucket.endpoint.iter().fold(builder, AmazonS3Builder::with_endpoint);
        builder = bucket.region.iter().fold(builder, AmazonS3Builder::with_region);
        // The library's own retries save a large upload's other parts.
        let retry = RetryConfig { max_retries: 6, retry_timeout: context.patience / 2, ..RetryConfig::default() };
        builder = builder.with_bucket_name(&bucket.name).with_retry(retry).with_disable_bulk_delete(true);
        Ok(Self {
            bucket: builder.with_client_options(options).build()?,
            prefix: Key::parse(&bucket.key).map_err(object_store::Error::from)?,
            patience: context.patience,
            memory: Semaphore::new(KIB_IN_FLIGHT as usize).into(),
            downloads: Semaphore::new(FILES_AT_ONCE).into(),
        })
    }

    pub async fn check(&self) -> Result<Totals, Failure> {
        let key = self.prefix.clone().join(".bellows-check");
        retrying(self.patience, || async { Ok(self.bucket.put(&key, "".into()).await?) }).await?;
        // Credentials that may only write are good enough.
        let _ = self.bucket.delete(&key).await;
        Ok(Totals::default())
    }

    pub async fn delete(&self) -> Result<(), Failure> {
        retrying(self.patience, || async { Ok(self.bucket.delete(&self.prefix).await?) }).await
    }

    /// Everything under the prefix, or else the one object of that name.
    pub async fn download(&self, to: Destination) -> Result<Totals, Failure> {
        let everything = || {
            let downloads = self.bucket.list(Some(&self.prefix)).map_err(Failure::from).try_filter_map(|object| {
                let below = object.location.prefix_match(&self.prefix).into_iter().flatten();
                let name: PathBuf = below.map(|part| part.as_ref().to_owned()).collect();
                let download = name.file_name().is_some().then(|| self.clone().download_one(object, name, to.clone()));
                std::future::ready(Ok(download))
            });
            in_parallel(downloads, FILES_AT_ONCE)
        };
        let listed = retrying(self.patience, everything).await;
        let Some(name) = self.prefix.filename() else { return listed };
        // One may be allowed to read an object and not to list.
        if listed.as_ref().map_or_else(|failure| failure.fault != Fault::Credentials, |totals| totals.files > 0) {
            return listed;
        }
        match retrying(self.patience, || async { Ok(self.bucket.head(&self.prefix).await?) }).await {
            Ok(object) => self.clone().download_one(object, name.into(), to).await,
            Err(failure) if failure.fault == Fault::Missing => {
                listed.and(Err(Failure::new(Fault::Missing, "the bucket has nothing under that name")))
            }
            Err(failure) => listed.and(Err(failure)),
        }
    }

    async fn download_one(self, object: ObjectMeta, name: PathBuf, to: Destination) -> Result<Totals, Failure> {
        let (size, modified) = (object.size, object.last_modified.into());
        // A folder's marker is listed without its slash, and so seems an empty file that is not there.
        let is_marker = size == 0
            && match self.bucket.head(&object.location).await {
                Err(object_store::Error::NotFound { .. }) => true,
                found => found.map(|_| false)?,
            };
        let begin = move || match () {
            () if is_marker => make_folder(&to.make_way(&name)?).map(|()| None),
            () if to.has(&name, size, modified) => Ok(None),
            () => to.begin(&name).map(Some),
        };
        if let Some(file) = blocking(begin).await? {
            let part = |range| Ok(self.clone().download_part(object.clone(), range, file.clone()));
            in_parallel(stream::iter(parts(size, DOWNLOAD_PART)).map(part), PARTS_AT_ONCE).await?;
            blocking(move || file.finish(Some(modified))).await?;
        }
        Ok(Totals { files: (!is_marker).into(), bytes: size })
    }

    async fn download_part(self, object: ObjectMeta, range: Range<u64>, file: NewFile) -> Result<Totals, Failure> {
        let _turn = self.downloads.acquire().await;
        let is_whole = range == (0..object.size);
        let options = GetOptions {
            if_match: object.e_tag,
            range: (!is_whole).then(|| range.clone().into()),
            ..GetOptions::default()
        };
        let attempt = || async {
            let body = self.bucket.get_opts(&object.location, options.clone()).await?.into_stream();
            let end = file.fill(range.start, body.map_err(Failure::from)).await?;
            (end == range.end).then(Totals::default).ok_or_else(|| Failure::no_answer("it broke off"))
        };
        retrying(self.patience, attempt).await
    }

    /// Every file is sent, since the store's clock cannot tell which have changed.
    pub async fn upload(&self, from: &Path, context: &Context<'_>) -> Result<Totals, Failure> {
        let one = |source: Source| {
            let this = self.clone();
            Ok(async move { retrying(this.patience, || this.upload_one(&source)).await })
        };
        in_parallel(stream::iter(files_in(from, context)?).map(one), FILES_AT_ONCE).await
    }

    async fn upload_one(&self, Source { path, name }: &Source) -> Result<Totals, Failure> {
        let key = name.iter().map(|part| part.to_string_lossy()).fold(self.prefix.clone(), |key, part| {
            // Joining escapes far more than it has to, so it is only for names that no key can have.
            Key::parse(format!("{key}/{part}")).unwrap_or_else(|_| key.join(&*part))
        });
        let source = path.clone();
        let open = move || File::open(&source).and_then(|file| Ok((file.metadata()?.len(), Arc::new(file))));
        let (size, file) = spawn_blocking(open).await?.map_err(Failure::at(path))?;
        let read = |range| self.read(file.clone(), path, range);
        if size <= UPLOAD_PART {
            let (bytes, _memory) = read(0..size).await?;
            return Ok(self.bucket.put(&key, bytes.into()).await.map(|_| Totals::file(size))?);
        }
        let mut upload = self.bucket.put_multipart(&key).await?;
        let send = |upload: &mut Box<dyn MultipartUpload>, (bytes, memory): (Vec<u8>, _)| {
            let sent = upload.put_part(bytes.into());
            async move { (sent.await.map(|()| Totals::default()).map_err(Failure::from), memory).0 }
        };
        let pieces = stream::iter(parts(size, UPLOAD_PART.max(size.div_ceil(MOST_PARTS)))).then(read);
        let sent = match in_parallel(pieces.map_ok(|piece| send(&mut upload, piece)).boxed(), PARTS_AT_ONCE).await {
            Ok(_) => upload.complete().await.map_err(Failure::from),
            Err(failure) => Err(failure),
        };
        if sent.is_err() {
            // Its parts would be paid for until the bucket's own rules clear them away.
            let _ = upload.abort().await;
        }
        sent.map(|_| Totals::file(size))
    }

    async fn read(
        &self,
        file: Arc<File>,
        path: &Path,
        range: Range<u64>,
    ) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>), Failure> {
        let length = range.end - range.start;
        let memory = self.memory.clone().acquire_many_owned((length >> 10).min(KIB_IN_FLIGHT.into()) as u32).await.ok();
        let mut bytes = vec![0; length as usize];
        let read = move || file.read_exact_at(&mut bytes, range.start).map(|()| (bytes, memory));
        spawn_blocking(read).await?.map_err(Failure::at(path))
    }
}

fn parts(size: u64, part: u64) -> impl Iterator<Item = Range<u64>> {
    (0..size.div_ceil(part)).map(move |at| at * part..size.min((at + 1) * part))
}
