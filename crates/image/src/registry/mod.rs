//! Fetches manifests and blobs from a repository's mirrors and its registry.
//!
//! Invariant: what is asked for by digest is returned only if it has that digest, and
//! every wait and every retry has a bound.

mod auth;
mod client;
mod download;
mod settings;
mod source;
mod tls;

use std::{
    fs::File,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use muster_model::image::{Digest, ImageName, RegistryLogin};
use reqwest::{Method, Response};

pub use self::{
    client::web_client,
    settings::{Patience, Registries, RegistrySettings},
    tls::tls_config,
};
use self::{
    download::Download,
    source::{Ask, Source, read_body},
};
use crate::{
    ErrorKind, ImageError, hash,
    manifest::{self, Descriptor},
};

/// One lookup's or pull's way to a repository. Its connections and tokens end with it.
pub struct Repository {
    tag: String,
    /// The mirrors, then the registry.
    sources: Vec<Source>,
    /// The source that served last, which spares each layer the wait for a dead mirror.
    preferred: AtomicUsize,
    patience: Patience,
}

impl Registries {
    pub fn repository(&self, name: &ImageName, login: Option<&RegistryLogin>) -> Repository {
        let source = |endpoint| Source::new(endpoint, name, login, self.patience);
        Repository {
            tag: name.tag.clone().unwrap_or_else(|| "latest".to_owned()),
            sources: self.endpoints(&name.registry).into_iter().map(source).collect(),
            preferred: AtomicUsize::new(0),
            patience: self.patience,
        }
    }

    /// Whether the registry itself takes the login.
    pub async fn check_login(
        &self,
        registry: &str,
        login: &RegistryLogin,
    ) -> Result<(), ImageError> {
        let (registry, repository) = (registry.to_owned(), String::new());
        let name = ImageName { registry, repository, tag: None, digest: None };
        let sources = self.repository(&name, Some(login)).sources;
        let source =
            sources.last().ok_or_else(|| ErrorKind::Unreachable.because("it has no address"))?;
        within(self.patience.stall, source.get(&Ask::root())).await.map(drop)
    }
}

impl Repository {
    pub async fn resolve(&self) -> Result<Digest, ImageError> {
        let mut attempts = Attempts::new(self, 1);
        loop {
            let source = attempts.source();
            match within(self.patience.lookup, self.digest_at(source)).await {
                Ok(digest) => return Ok(digest),
                Err(error) => attempts.failed(error).await?,
            }
        }
    }

    /// `HEAD` comes first because Docker Hub does not count it against its limit on pulls.
    async fn digest_at(&self, source: &Source) -> Result<Digest, ImageError> {
        let head = Ask { method: Method::HEAD, ..Ask::manifest(&self.tag) };
        let response = source.send(&head).await?;
        match stated_digest(&response).filter(|_| response.status().is_success()) {
            Some(digest) => Ok(digest),
            None => Ok(document_at(source, &Ask::manifest(&self.tag), None).await?.0),
        }
    }

    /// The manifest or index with this digest, or else the tag's.
    pub async fn manifest(&self, digest: Option<&Digest>) -> Result<(Digest, Vec<u8>), ImageError> {
        let reference = digest.map_or_else(|| self.tag.clone(), Digest::to_string);
        self.document(Ask::manifest(&reference), digest).await
    }

    pub async fn config(&self, blob: &Descriptor) -> Result<Vec<u8>, ImageError> {
        Ok(self.document(Ask::blob(&blob.digest, 0), Some(&blob.digest)).await?.1)
    }

    async fn document(
        &self,
        ask: Ask,
        digest: Option<&Digest>,
    ) -> Result<(Digest, Vec<u8>), ImageError> {
        let mut attempts = Attempts::new(self, self.patience.attempts);
        loop {
            // A login, the request and its body may each take a while.
            let limit = self.patience.stall * 3;
            match within(limit, document_at(attempts.source(), &ask, digest)).await {
                Ok(document) => return Ok(document),
                Err(error) => attempts.failed(error).await?,
            }
        }
    }

    /// The verified blob in an unnamed file in `tmp`. `report` hears how many bytes are in.
    pub async fn download(
        &self,
        blob: &Descriptor,
        tmp: &Path,
        report: &mut (impl FnMut(u64) + Send),
    ) -> Result<File, ImageError> {
        /// An attempt that gets this much further is not counted, so that a large layer
        /// arrives over a line that keeps dropping. The blob's size bounds the attempts.
        const HEADWAY: u64 = 1 << 20;

        let mut download = Download::new(blob, tmp)?;
        let mut attempts = Attempts::new(self, self.patience.attempts);
        let mut furthest = 0;
        while let Err(error) = download.continue_from(attempts.source(), report).await {
            if download.received >= furthest + HEADWAY {
                (furthest, attempts.round) = (download.received, 0);
            }
            attempts.failed(error).await?;
        }
        download.finish().await
    }
}

async fn document_at(
    source: &Source,
    ask: &Ask,
    digest: Option<&Digest>,
) -> Result<(Digest, Vec<u8>), ImageError> {
    let response = source.get(ask).await?;
    let expected = digest.cloned().or_else(|| stated_digest(&response));
    let body = read_body(response).await?;
    match expected {
        Some(digest) => match hash::verify(&body, &digest) {
            Ok(()) => Ok((digest, body)),
            // The digest of a signed manifest of schema 1 is not that of its bytes.
            Err(altered) => Err(manifest::parse(&body)
                .err()
                .filter(|error| error.kind() == ErrorKind::Unsupported)
                .unwrap_or(altered)),
        },
        None if body.trim_ascii_start().starts_with(b"{") => Ok((hash::sha256(&body), body)),
        None => Err(ErrorKind::Unreachable.because("what answers there is not a registry")),
    }
}

fn stated_digest(response: &Response) -> Option<Digest> {
    source::header(response, "docker-content-digest")?.parse().ok()
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, ImageError>>,
) -> Result<T, ImageError> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
        let cause = format!("no answer within {limit:?}");
        Err(ErrorKind::Unreachable.because(cause).passing(Duration::ZERO))
    })
}

/// Goes round the sources until one serves, pausing between rounds.
struct Attempts<'a> {
    repository: &'a Repository,
    rounds_max: u32,
    round: u32,
    current: usize,
    /// This round's, by source.
    errors: Vec<Option<ImageError>>,
}

impl<'a> Attempts<'a> {
    fn new(repository: &'a Repository, rounds_max: u32) -> Self {
        let current = repository.preferred.load(Ordering::Relaxed);
        let errors = vec![None; repository.sources.len()];
        Self { repository, rounds_max, round: 0, current, errors }
    }

    fn source(&self) -> &'a Source {
        &self.repository.sources[self.current]
    }

    /// Returns when the next attempt is due, or with the error to give up on.
    async fn failed(&mut self, error: ImageError) -> Result<(), ImageError> {
        if error.kind() == ErrorKind::Storage {
            return Err(error);
        }
        let error = self.source().blame(error);
        tracing::debug!("a request to a registry failed: {error}");
        self.errors[self.current] = Some(error);
        self.current = (self.current + 1) % self.errors.len();
        self.repository.preferred.store(self.current, Ordering::Relaxed);
        if self.errors.contains(&None) {
            return Ok(());
        }
        self.round += 1;
        let errors: Vec<_> = self.errors.iter_mut().filter_map(Option::take).collect();
        let asked = errors.iter().filter_map(|error| error.retry_after).max();
        // The registry's word counts: a dead mirror does not turn "not found" into a wait.
        let Some(error) = errors.into_iter().rev().reduce(|all, mirror| all.besides(&mirror))
        else {
            return Ok(());
        };
        let patience = self.repository.patience;
        match error.retry_after.and(asked) {
            Some(asked) if self.round < self.rounds_max && asked <= patience.pause_max => {
                // The random part keeps a cluster's nodes from coming back all at once.
                let backoff = patience.pause.saturating_mul(1 << (self.round - 1).min(16));
                let backoff = backoff.min(patience.pause_max).mul_f64(rand::random_range(0.5..1.0));
                tokio::time::sleep(asked.max(backoff)).await;
                Ok(())
            }
            _ => Err(error),
        }
    }
}
