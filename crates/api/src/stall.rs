//! Ends a connection whose client has stopped reading an answer that counts against it.
//!
//! Invariant: no other answer is hurried, so a follower of logs or events may pause for ever.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Weak,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Sleep, sleep},
};

/// As long as a large body has to arrive, which draws on the same share.
const STALL_MAX: Duration = Duration::from_secs(60);

/// The stream that an upgraded connection is found to be.
pub struct Impatient<S> {
    stream: S,
    unread: Weak<()>,
    stall: Option<Pin<Box<Sleep>>>,
}

impl<S> Impatient<S> {
    /// The connection's seat holds `unread`, and so does each such answer.
    pub(crate) fn new(stream: S, unread: Weak<()>) -> Self {
        Self { stream, unread, stall: None }
    }

    pub fn into_inner(self) -> S {
        self.stream
    }

    fn bound(
        &mut self,
        written: Poll<io::Result<usize>>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        if written.is_ready() || self.unread.strong_count() <= 1 {
            self.stall = None;
            return written;
        }
        ready!(self.stall.get_or_insert_with(|| Box::pin(sleep(STALL_MAX))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Impatient<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Impatient<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.bound(written, context)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.bound(written, context)
    }

    /// Otherwise hyper copies an answer, and drops its claim before it has been read.
    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_claimed_answer_that_stalls_is_ended() {
        for (is_claimed, pause, outcome) in [
            (true, STALL_MAX * 2, Err(io::ErrorKind::TimedOut)),
            (true, STALL_MAX / 2, Ok(())),
            (false, STALL_MAX * 100, Ok(())),
        ] {
            let (near, mut far) = duplex(1);
            tokio::spawn(async move {
                while far.read_u8().await.is_ok() {
                    sleep(pause).await;
                }
            });
            let seat = Arc::new(());
            let _answer = is_claimed.then(|| seat.clone());
            let mut stream = Impatient::new(near, Arc::downgrade(&seat));
            let written = stream.write_all(&[0; 10]).await;
            assert_eq!(written.map_err(|error| error.kind()), outcome, "{is_claimed}, {pause:?}");
        }
    }
}
