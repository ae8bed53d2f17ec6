//! Receives one blob into a file, over as many connections as it takes.
//!
//! Invariant: the file holds exactly the bytes that were hashed, and never more than
//! the manifest announced. It has no name, so nothing is left of it after a failure.

use std::{io::SeekFrom, path::Path, time::Duration};

use reqwest::StatusCode;
use tokio::{
    fs::File,
    io::{AsyncSeekExt, AsyncWriteExt},
};

use super::source::{Ask, Source, header, no_answer};
use crate::{ErrorKind, ImageError, error::on_disk, hash::Hasher, manifest::Descriptor};

pub struct Download<'a> {
    blob: &'a Descriptor,
    tmp: &'a Path,
    file: File,
    hasher: Hasher,
    pub received: u64,
}

impl<'a> Download<'a> {
    pub fn new(blob: &'a Descriptor, tmp: &'a Path) -> Result<Self, ImageError> {
        let file = tempfile::tempfile_in(tmp).map_err(on_disk(tmp))?.into();
        Ok(Self { blob, tmp, file, hasher: Hasher::like(&blob.digest), received: 0 })
    }

    /// Succeeds when the blob is whole and has its digest.
    pub async fn continue_from(
        &mut self,
        source: &Source,
        report: &mut impl FnMut(u64),
    ) -> Result<(), ImageError> {
        let received = self.receive(source, report).await;
        let verified = received.and_then(|()| self.hasher.clone().verify(&self.blob.digest));
        if verified.as_ref().is_err_and(|error| error.kind() == ErrorKind::Corrupt) {
            self.start_over()?;
        }
        verified
    }

    async fn receive(
        &mut self,
        source: &Source,
        report: &mut impl FnMut(u64),
    ) -> Result<(), ImageError> {
        let passing = |cause| Err(ErrorKind::Unreachable.because(cause).passing(Duration::ZERO));
        let size = self.blob.size;
        let response = source.send(&Ask::blob(&self.blob.digest, self.received)).await?;
        let expected_range = format!("bytes {}-", self.received);
        let resumes = header(&response, "content-range").is_some_and(|range| {
            response.status() == StatusCode::PARTIAL_CONTENT && range.starts_with(&expected_range)
        });
        if !resumes && matches!(response.status().as_u16(), 200 | 206 | 416) && self.received > 0 {
            self.start_over()?;
            if response.status() != StatusCode::OK {
                return passing("it cannot resume the transfer".to_owned());
            }
        }
        let mut response = source.check(response).await?;
        while let Some(chunk) = response.chunk().await.map_err(no_answer)? {
            if chunk.len() as u64 > size - self.received {
                let cause = format!("it sent more than the {size} bytes that the manifest states");
                return Err(ErrorKind::Corrupt.because(cause));
            }
            self.file.write_all(&chunk).await.map_err(on_disk(self.tmp))?;
            self.hasher.update(&chunk);
            self.received += chunk.len() as u64;
            report(self.received);
        }
        if self.received < size {
            return passing(format!("it sent only {} of {size} bytes", self.received));
        }
        Ok(())
    }

    fn start_over(&mut self) -> Result<(), ImageError> {
        *self = Self::new(self.blob, self.tmp)?;
        Ok(())
    }

    pub async fn finish(mut self) -> Result<std::fs::File, ImageError> {
        self.file.flush().await.map_err(on_disk(self.tmp))?;
        self.file.seek(SeekFrom::Start(0)).await.map_err(on_disk(self.tmp))?;
        Ok(self.file.into_std().await)
    }
}
