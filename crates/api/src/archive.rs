//! Streams archives between a connection and the blocking code that reads or writes them.
//!
//! Invariant: a few chunks are in memory at most, and a transfer that breaks off
//! is an error at the other end, never a shorter archive.

use std::{
    io::{self, BufWriter, Read, Write},
    time::Duration,
};

use axum::{
    body::{Body, BodyDataStream},
    http::header,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::{runtime::Handle, sync::mpsc, time::timeout};

use crate::{
    crowd::Claim,
    view::{Error, ErrorCode},
};

pub const ARCHIVE_MEDIA: &str = "application/x-tar";
pub const SEALED_MEDIA: &str = "application/octet-stream";

const CHUNK_BYTES: usize = 256 * 1024;
const CHUNKS_AHEAD_MAX: usize = 4;

/// A transfer holds a thread, and perhaps a volume, so one that stalls is given up.
pub const STALL_MAX: Duration = Duration::from_secs(10 * 60);

/// Runs `work` where it may block.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| ErrorCode::Internal.because(error))?
}

/// A request's body, to be read where blocking is allowed.
pub struct Upload {
    runtime: Handle,
    body: BodyDataStream,
    unread: Bytes,
    _claim: Claim,
}

impl Upload {
    pub fn new(body: Body) -> Result<Self, Error> {
        let (runtime, _claim) = (Handle::current(), Claim::to_transfer()?);
        Ok(Self { runtime, body: body.into_data_stream(), unread: Bytes::new(), _claim })
    }
}

impl Read for Upload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            match self.runtime.block_on(async { timeout(STALL_MAX, self.body.next()).await })? {
                Some(chunk) => self.unread = chunk.map_err(io::Error::other)?,
                None => return Ok(0),
            }
        }
        let taken = self.unread.split_to(buffer.len().min(self.unread.len()));
        buffer[..taken.len()].copy_from_slice(&taken);
        Ok(taken.len())
    }
}

/// As [`stream_out`], for a tar archive from code that blocks.
pub async fn download(
    write: impl FnOnce(&mut (dyn Write + Send)) -> Result<(), Error> + Send + 'static,
) -> Result<Response, Error> {
    let write_all = move |mut writer: BufWriter<Download>| {
        let written = write(&mut writer)
            .and_then(|()| writer.flush().map_err(|error| ErrorCode::Internal.because(error)));
        // Dropping it whole would send what it holds, and so hide an early error.
        drop(writer.into_parts());
        written
    };
    stream_out(ARCHIVE_MEDIA, |writer| blocking(move || write_all(writer))).await
}

/// Answers with what `write` writes and flushes, or with its error if that comes before its
/// first chunk. The writer blocks.
pub async fn stream_out<F: Future<Output = Result<(), Error>> + Send + 'static>(
    media: &'static str,
    write: impl FnOnce(BufWriter<Download>) -> F,
) -> Result<Response, Error> {
    let (chunks, mut receiver) = mpsc::channel(CHUNKS_AHEAD_MAX);
    let writer = Download { runtime: Handle::current(), chunks, _claim: Claim::to_transfer()? };
    let written = tokio::spawn(write(BufWriter::with_capacity(CHUNK_BYTES, writer)));
    let written = async { written.await.map_err(|error| ErrorCode::Internal.because(error))? };
    let body = match receiver.recv().await {
        None => written.await.map(|()| Body::empty())?,
        Some(first) => {
            let rest = stream::poll_fn(move |context| receiver.poll_recv(context));
            let end = stream::once(async {
                let logged = |error: &Error| tracing::warn!(%error, "an archive broke off");
                written.await.map(|()| Bytes::new()).inspect_err(logged)
            });
            Body::from_stream(stream::iter([first]).chain(rest).map(Ok).chain(end))
        }
    };
    Ok(([(header::CONTENT_TYPE, media)], body).into_response())
}

pub struct Download {
    runtime: Handle,
    chunks: mpsc::Sender<Bytes>,
    _claim: Claim,
}

impl Write for Download {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        let sent = self.chunks.send_timeout(Bytes::copy_from_slice(chunk), STALL_MAX);
        self.runtime.block_on(sent).map_err(|_| io::Error::other("the client stopped reading"))?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn failing_after(bytes: usize) -> Result<Response, Error> {
        download(move |out| {
            out.write_all(&vec![0; bytes]).unwrap();
            Err(ErrorCode::Conflict.because("unreadable"))
        })
        .await
    }

    #[tokio::test]
    async fn a_download_that_fails_never_looks_whole() {
        assert_eq!(failing_after(512).await.unwrap_err().message, "unreadable");
        let body = failing_after(3 * CHUNK_BYTES).await.unwrap().into_body();
        assert!(axum::body::to_bytes(body, usize::MAX).await.is_err());
    }

    #[tokio::test]
    async fn an_archive_passes_both_ways_unchanged() {
        let archive: Vec<u8> = (0..3 * CHUNK_BYTES + 7).map(|at| (at % 251) as u8).collect();
        let sent = archive.clone();
        let response = download(move |out| {
            sent.chunks(1000).for_each(|chunk| out.write_all(chunk).unwrap());
            Ok(())
        });
        let mut upload = Upload::new(response.await.unwrap().into_body()).unwrap();
        let received = blocking(move || {
            let mut received = Vec::new();
            upload.read_to_end(&mut received).unwrap();
            Ok(received)
        });
        assert!(received.await.unwrap() == archive);
    }
}
