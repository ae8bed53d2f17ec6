//! Messages in an HTTP/2 body: a kind byte, a 32-bit length, and the encoded value.
//!
//! Invariant: a stream ends well only with an explicit ending, so one that is cut
//! short is never taken for complete. A sender waits while its peer does not read.

use std::{convert::Infallible, marker::PhantomData, mem, time::Duration};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::{Stream, StreamExt, stream::BoxStream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use muster_model::codec;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};

use crate::{Message, Refusal, WireError};

const MESSAGE: u8 = 0;
const ENDING: u8 = 1;
const HEAD_BYTES: usize = 5;

/// Room for most messages.
const SMALL_BYTES: usize = 128;

/// Messages that are sent together leave once they add up to this.
const BUNDLE_BYTES: usize = 64 << 10;

pub(crate) type Body = StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>;

pub(crate) fn body(frames: impl Stream<Item = Bytes> + Send + 'static) -> Body {
    StreamBody::new(frames.map(|bytes| Ok(Frame::data(bytes))).boxed())
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ending {
    Complete,
    Refused(Refusal),
    CutOff(Refusal),
    Failed(String),
}

impl Ending {
    /// Empty if it cannot be encoded, which the peer takes for a broken call.
    pub(crate) fn frame(&self) -> Bytes {
        frame(ENDING, self, crate::OPEN_MESSAGE_BYTES_MAX).unwrap_or_default()
    }
}

pub(crate) fn message(value: &impl Serialize, bytes_max: usize) -> Result<Bytes, WireError> {
    frame(MESSAGE, value, bytes_max)
}

fn frame(kind: u8, value: &impl Serialize, bytes_max: usize) -> Result<Bytes, WireError> {
    let mut bytes = Vec::with_capacity(SMALL_BYTES);
    append(&mut bytes, kind, value, bytes_max).map(|()| bytes.into())
}

fn append(to: &mut Vec<u8>, kind: u8, value: &impl Serialize, max: usize) -> Result<(), WireError> {
    to.extend([kind, 0, 0, 0, 0]);
    let start = to.len();
    codec::encode_into(to, value).map_err(|e| WireError::Unsendable(e.to_string()))?;
    let length = bounded(to.len() - start, max).map_err(WireError::Unsendable)? as u32;
    to[start - size_of::<u32>()..start].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

fn bounded(length: usize, bytes_max: usize) -> Result<usize, String> {
    if length > bytes_max {
        return Err(format!("it has {length} bytes, and the limit is {bytes_max}"));
    }
    Ok(length)
}

pub struct Sender<T> {
    frames: mpsc::Sender<Bytes>,
    bytes_max: usize,
    message: PhantomData<fn(T)>,
}

impl<T: Message> Sender<T> {
    pub(crate) fn new(frames: mpsc::Sender<Bytes>, bytes_max: usize) -> Self {
        Self { frames, bytes_max, message: PhantomData }
    }

    /// Waits for room. If the call is over, its [`Receiver`] knows why. Safe to cancel.
    pub async fn send(&self, value: &T) -> Result<(), WireError> {
        self.frames.send(message(value, self.bytes_max)?).await.map_err(|_| WireError::ended())
    }

    /// As [`send`](Self::send) for each, in fewer packets. Others' messages may come in between.
    pub(crate) async fn send_all(&self, values: impl Iterator<Item = T>) -> Result<(), WireError> {
        let (mut values, mut bundle) = (values.peekable(), Vec::with_capacity(16 * SMALL_BYTES));
        while let Some(value) = values.next() {
            append(&mut bundle, MESSAGE, &value, self.bytes_max)?;
            if bundle.len() >= BUNDLE_BYTES || values.peek().is_none() {
                let sent = self.frames.send(mem::take(&mut bundle).into()).await;
                sent.map_err(|_| WireError::ended())?;
            }
        }
        Ok(())
    }

    /// Tells the peer that it has everything; dropping the sender tells it that it has not.
    /// A handler need only return.
    pub async fn finish(self) -> Result<(), WireError> {
        self.frames.send(Ending::Complete.frame()).await.map_err(|_| WireError::ended())
    }
}

pub struct Receiver<T> {
    body: Incoming,
    buffer: BytesMut,
    bytes_max: usize,
    /// On a server: closes with the call, wherever its handler has moved the receiver.
    call: Option<watch::Receiver<()>>,
    complete: bool,
    /// For how long not a byte may arrive.
    pub(crate) patience: Option<Duration>,
    message: PhantomData<fn() -> T>,
}

impl<T: Message> Receiver<T> {
    pub(crate) fn new(body: Incoming, bytes_max: usize, call: Option<watch::Receiver<()>>) -> Self {
        let buffer = BytesMut::new();
        Self {
            body,
            buffer,
            bytes_max,
            call,
            complete: false,
            patience: None,
            message: PhantomData,
        }
    }

    /// The next message, or `None` once the peer has sent all. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<T>, WireError> {
        let unreadable = |error: codec::CodecError| WireError::Unreadable(error.to_string());
        if self.complete {
            return Ok(None);
        }
        let (kind, bytes) = match self.call.clone() {
            None => self.frame().await?,
            Some(mut call) => tokio::select! {
                biased;
                _ = call.changed() => return Err(WireError::ended()),
                frame = self.frame() => frame?,
            },
        };
        match kind {
            MESSAGE => codec::decode(&bytes).map(Some).map_err(unreadable),
            ENDING => match codec::decode(&bytes).map_err(unreadable)? {
                Ending::Complete => {
                    self.complete = true;
                    Ok(None)
                }
                Ending::Refused(refusal) => Err(WireError::Refused(refusal)),
                Ending::CutOff(refusal) => Err(WireError::CutOff(refusal)),
                Ending::Failed(cause) => Err(WireError::Failed(cause)),
            },
            _ => Err(WireError::Unreadable(format!("it is of the unknown kind {kind}"))),
        }
    }

    /// The next message, where there must be one.
    pub async fn one(&mut self) -> Result<T, WireError> {
        self.next().await?.ok_or_else(WireError::ended)
    }

    async fn frame(&mut self) -> Result<(u8, BytesMut), WireError> {
        loop {
            if let Some(&[kind, ref length @ ..]) = self.buffer.first_chunk::<HEAD_BYTES>() {
                let length = u32::from_be_bytes(*length) as usize;
                bounded(length, self.bytes_max).map_err(WireError::Unreadable)?;
                if self.buffer.len() >= HEAD_BYTES + length {
                    self.buffer.advance(HEAD_BYTES);
                    let bytes = self.buffer.split_to(length);
                    // A copy of the rest, so that a large message's memory goes with it.
                    if length > self.buffer.len() {
                        self.buffer = BytesMut::from(&self.buffer[..]);
                    }
                    return Ok((kind, bytes));
                }
            }
            let frame = match self.patience {
                None => self.body.frame().await,
                Some(patience) => {
                    let frame = timeout(patience, self.body.frame()).await;
                    frame.map_err(|_| WireError::TimedOut(patience))?
                }
            };
            let frame = frame.ok_or_else(WireError::ended)?;
            if let Some(data) = frame.map_err(|error| WireError::broken(&error))?.data_ref() {
                self.buffer.extend_from_slice(data);
            }
        }
    }
}
