//! Writes errors, listings, and streams of one JSON document per line.
//!
//! Invariant: a stream's producer runs at its reader's pace, and ends when the reader leaves.

use axum::{
    Json,
    body::{Body, Bytes},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use tokio::sync::mpsc;

use crate::{
    crowd::{Claim, in_turn},
    document,
    view::{Error, ErrorBody, ErrorCode},
};

pub const LINES_MEDIA: &str = "application/x-ndjson";

/// How far a producer may run ahead of its reader, and the most lines written at once.
const LINES_AHEAD_MAX: usize = 64;

/// A listing of up to this many rows takes about a millisecond.
const ROWS_IN_PLACE_MAX: usize = 200;

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self.code {
            ErrorCode::Invalid => StatusCode::BAD_REQUEST,
            ErrorCode::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorCode::Forbidden => StatusCode::FORBIDDEN,
            ErrorCode::NotFound => StatusCode::NOT_FOUND,
            ErrorCode::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            ErrorCode::Ambiguous | ErrorCode::Conflict => StatusCode::CONFLICT,
            ErrorCode::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorCode::NotManager => StatusCode::MISDIRECTED_REQUEST,
            ErrorCode::Locked => StatusCode::LOCKED,
            ErrorCode::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorCode::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, Json(ErrorBody { error: self })).into_response()
    }
}

/// Answers with what `list` picks from about so many `rows`. A large answer is made in the client's
/// turn, and counts against the client until it has been read.
pub async fn listing<T: Serialize, E: From<Error> + Send + 'static>(
    rows: usize,
    list: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<Response, E> {
    struct Unread {
        json: Vec<u8>,
        _claim: Claim,
    }

    impl AsRef<[u8]> for Unread {
        fn as_ref(&self) -> &[u8] {
            &self.json
        }
    }

    let write = move || -> Result<Vec<u8>, E> {
        Ok(serde_json::to_vec(&list()?).map_err(|error| ErrorCode::Internal.because(error))?)
    };
    let written = if rows <= ROWS_IN_PLACE_MAX { write() } else { in_turn(write).await? };
    let json = written?;
    let body = if json.len() <= document::SMALL_BYTES {
        Bytes::from(json)
    } else {
        // However large the cluster, its list fits in the share of a client that is alone.
        let _claim = Claim::of_answer(json.len().min(document::BYTES_MAX))?;
        Bytes::from_owner(Unread { json, _claim })
    };
    let media = header::HeaderValue::from_static("application/json");
    Ok(([(header::CONTENT_TYPE, media)], body).into_response())
}

/// The producer's end of a stream.
pub struct Lines(mpsc::Sender<serde_json::Result<Vec<u8>>>);

impl Lines {
    pub async fn send(&self, document: &(impl Serialize + Sync)) {
        // The producer is dropped once its reader has left.
        let _ = self.0.send(serde_json::to_vec(document)).await;
    }

    pub async fn fault(&self, error: Error) {
        self.send(&ErrorBody { error }).await;
    }
}

/// Answers with what `produce` sends. Its error becomes the last line.
pub fn lines<F>(produce: impl FnOnce(Lines) -> F) -> Response
where
    F: Future<Output = Result<(), Error>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(LINES_AHEAD_MAX);
    let (producer, lines) = (produce(Lines(sender.clone())), Lines(sender));
    tokio::spawn(async move {
        tokio::select! {
            () = lines.0.closed() => {}
            produced = producer => if let Err(error) = produced {
                lines.fault(error).await;
            },
        }
    });
    let chunks = futures_util::stream::unfold(receiver, |mut receiver| async move {
        let mut ready = Vec::new();
        receiver.recv_many(&mut ready, LINES_AHEAD_MAX).await;
        let any = !ready.is_empty();
        let ready: serde_json::Result<Vec<_>> = ready.into_iter().collect();
        let chunk = ready.map(|lines| [lines.join(&b'\n'), vec![b'\n']].concat());
        any.then_some((chunk, receiver))
    });
    ([(header::CONTENT_TYPE, LINES_MEDIA)], Body::from_stream(chunks)).into_response()
}
