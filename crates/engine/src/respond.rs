//! Writes streams.
//!
//! Invariant: a stream's producer runs at its reader's pace, and ends when the reader leaves.

use std::convert::Infallible;

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use muster_docker::ApiVersion;
use serde::Serialize;
use tokio::sync::mpsc;

pub const JSON_MEDIA: &str = "application/json";

/// How far a producer may run ahead of its reader.
const CHUNKS_AHEAD_MAX: usize = 64;

/// The producer's end of a stream.
pub struct Chunks(mpsc::Sender<Bytes>);

impl Chunks {
    pub async fn send(&self, bytes: impl Into<Bytes>) {
        // The producer is dropped once its reader has left.
        let _ = self.0.send(bytes.into()).await;
    }

    /// One line of JSON.
    pub async fn document(&self, document: &(impl Serialize + Sync)) {
        if let Ok(mut line) = serde_json::to_vec(document) {
            line.push(b'\n');
            self.send(line).await;
        }
    }
}

/// Answers at once, and then with what `produce` sends.
pub fn stream<F>(media: &'static str, produce: impl FnOnce(Chunks) -> F) -> Response
where
    F: Future<Output = ()> + Send + 'static,
{
    let (sender, mut receiver) = mpsc::channel(CHUNKS_AHEAD_MAX);
    let producer = produce(Chunks(sender.clone()));
    tokio::spawn(async move {
        tokio::select! {
            () = sender.closed() => {}
            () = producer => {}
        }
    });
    let chunks = futures_util::stream::poll_fn(move |context| {
        receiver.poll_recv(context).map(|chunk| chunk.map(Ok::<_, Infallible>))
    });
    ([(header::CONTENT_TYPE, media)], Body::from_stream(chunks)).into_response()
}

/// The media type of a task's output, which is in frames unless it has a terminal.
pub fn output_media(version: ApiVersion, terminal: bool) -> &'static str {
    if terminal || version < ApiVersion::new(1, 42) {
        "application/vnd.docker.raw-stream"
    } else {
        "application/vnd.docker.multiplexed-stream"
    }
}
