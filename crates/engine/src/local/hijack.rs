//! A connection that a client has asked to use for a command's standard streams.

use std::{
    io::{self, Cursor},
    os::fd::AsRawFd,
    pin::Pin,
    time::Duration,
};

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use muster_api::Impatient;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    net::UnixStream,
    time::{sleep, timeout},
};

/// For a client to read the head of the answer.
const HEAD_PATIENCE: Duration = Duration::from_secs(2);
const HEAD_POLL: Duration = Duration::from_millis(1);

pub type Reader = Pin<Box<dyn AsyncRead + Send>>;
pub type Writer = Pin<Box<dyn AsyncWrite + Send>>;

pub async fn take(upgrade: OnUpgrade) -> io::Result<(Reader, Writer)> {
    match upgrade.await.map_err(io::Error::other)?.downcast::<TokioIo<Impatient<UnixStream>>>() {
        Ok(parts) => {
            let socket = parts.io.into_inner().into_inner();
            // PyPI's client loses any output that it receives in one read with the head.
            let head_is_read = async {
                while has_unread_output(&socket) {
                    sleep(HEAD_POLL).await;
                }
            };
            _ = timeout(HEAD_PATIENCE, head_is_read).await;
            let (reader, writer) = socket.into_split();
            Ok((Box::pin(Cursor::new(parts.read_buf).chain(reader)), Box::pin(writer)))
        }
        Err(other) => {
            let (reader, writer) = tokio::io::split(TokioIo::new(other));
            Ok((Box::pin(reader), Box::pin(writer)))
        }
    }
}

#[allow(unsafe_code, reason = "the request has no safe wrapper")]
fn has_unread_output(socket: &UnixStream) -> bool {
    let mut queued: libc::c_int = 0;
    // SAFETY: the request writes one `int`, which outlives the call.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut queued) };
    result == 0 && queued > 0
}
