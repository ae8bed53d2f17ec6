//! A shim's loan of a one-off task's standard streams to whoever attends it.
//!
//! Invariant: each byte of output is read once: by the borrower while there is one, and by the
//! shim before or after only if nobody came in time or the borrower has left.

use std::{
    io::{self, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
        unix::net::UnixStream,
    },
    time::{Duration, Instant},
};

use muster_model::log::Stream;
use serde::{Deserialize, Serialize};

use super::protocol::{self, ShimRequest};
use crate::console::Streams;

/// For the attendant to come. Until then output waits in its pipe, and so does the task's end.
const ATTENDANT_PATIENCE: Duration = Duration::from_secs(30);

/// A shim answers at once.
const ANSWER_PATIENCE: Duration = Duration::from_secs(10);

/// No line of a shim's is longer.
const LINE_BYTES_MAX: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Loan {
    Offered {
        until: Instant,
    },
    /// To the connection with this descriptor.
    Out(RawFd),
    /// The shim reads the streams itself.
    None,
}

/// Comes with the descriptors: the outputs, then the input if it is open.
#[derive(Serialize, Deserialize)]
pub(crate) struct Terms {
    outputs: Vec<Stream>,
}

impl Loan {
    pub fn offer() -> Self {
        Self::Offered { until: Instant::now() + ATTENDANT_PATIENCE }
    }

    pub fn time_left(self) -> Option<Duration> {
        let Self::Offered { until } = self else { return None };
        Some(until.saturating_duration_since(Instant::now()))
    }

    /// Answers a request to borrow, with nothing unless the offer stands. Says whether it lent.
    pub fn grant<'a>(
        &mut self,
        to: &UnixStream,
        outputs: impl Iterator<Item = (Stream, BorrowedFd<'a>)>,
        input: Option<BorrowedFd<'a>>,
    ) -> bool {
        let stands = matches!(self, Self::Offered { .. });
        let (outputs, mut descriptors): (Vec<_>, Vec<_>) = outputs.filter(|_| stands).unzip();
        descriptors.extend(input.filter(|_| stands));
        let terms = protocol::line(&Terms { outputs });
        let sent = terms.and_then(|terms| protocol::send(to, &terms, &descriptors));
        let lent = stands && sent.is_ok();
        if lent {
            *self = Self::Out(to.as_raw_fd());
        }
        lent
    }

    /// Whether it has just come to its end, as the offer ran out or the borrower left.
    pub fn lapse(&mut self, connections: &[UnixStream]) -> bool {
        let lapsed = match *self {
            Self::Offered { until } => until <= Instant::now(),
            Self::Out(fd) => connections.iter().all(|open| open.as_raw_fd() != fd),
            Self::None => false,
        };
        if lapsed {
            *self = Self::None;
        }
        lapsed
    }
}

/// The borrower's side, on a new connection. `None` if the streams are not on offer.
pub(crate) fn borrow(mut shim: UnixStream) -> io::Result<Option<Streams>> {
    shim.set_read_timeout(Some(ANSWER_PATIENCE))?;
    // Byte by byte, since a read that reached into the answer would drop its descriptors.
    let mut byte = [0];
    for _ in 0..LINE_BYTES_MAX {
        if shim.read(&mut byte)? == 0 || byte == *b"\n" {
            break;
        }
    }
    shim.write_all(&protocol::line(&ShimRequest::Borrow)?)?;
    let mut buffer = [0; LINE_BYTES_MAX];
    let (length, descriptors) = protocol::receive(shim.as_fd(), &mut buffer)?;
    if descriptors.is_empty() {
        return Ok(None);
    }
    let Terms { outputs } = serde_json::from_slice(&buffer[..length])?;
    let mut descriptors = descriptors.into_iter();
    let outputs: Vec<(Stream, OwnedFd)> = outputs.into_iter().zip(&mut descriptors).collect();
    Ok(Some(Streams { input: descriptors.next(), outputs, shim: Some(shim) }))
}
