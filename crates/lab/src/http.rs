//! Makes single HTTP requests, with no program started.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use crate::{Host, PATIENCE};

/// Also how long it takes to learn that packets are dropped.
const CONNECT_LIMIT: Duration = Duration::from_secs(3);
const ANSWER_BYTES_MAX: u64 = 64 << 20;

impl Host {
    /// The body that `address` (`IP:PORT`) gives this host for `path`. Any status but 2xx is an error.
    pub fn http_get(&self, address: &str, path: &str) -> io::Result<String> {
        let peer: SocketAddr = address.parse().map_err(io::Error::other)?;
        let stream = self.in_network(|| TcpStream::connect_timeout(&peer, CONNECT_LIMIT))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        succeeded(path, exchange(stream, &format!("GET {path}"), b"")?)
    }
}

/// Sends `request` (such as `POST /swarm/init`) to the API on a Unix socket, and returns the body of
/// its answer. Any status but 2xx is an error.
pub fn call_api(socket: &Path, request: &str, body: impl AsRef<[u8]>) -> io::Result<String> {
    succeeded(request, ask_api(socket, request, body)?)
}

/// As [`call_api`], with the status, whichever it is.
pub fn ask_api(socket: &Path, request: &str, body: impl AsRef<[u8]>) -> io::Result<(u16, String)> {
    ask_api_within(PATIENCE, socket, request, body)
}

/// As [`ask_api`], for a client that gives up after a silence of `limit`.
pub fn ask_api_within(
    limit: Duration,
    socket: &Path,
    request: &str,
    body: impl AsRef<[u8]>,
) -> io::Result<(u16, String)> {
    let stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(limit))?;
    exchange(stream, request, body.as_ref())
}

/// HTTP/1.0, so that the answer is never in chunks and ends with the connection.
fn exchange(
    mut stream: impl Read + Write,
    request: &str,
    body: &[u8],
) -> io::Result<(u16, String)> {
    let mut head = format!("{request} HTTP/1.0\r\nHost: localhost\r\n");
    if !body.is_empty() {
        head += &format!("Content-Type: application/json\r\nContent-Length: {}\r\n", body.len());
    }
    stream.write_all(&[head.as_bytes(), b"\r\n", body].concat())?;
    let mut answer = Vec::new();
    stream.take(ANSWER_BYTES_MAX).read_to_end(&mut answer)?;
    let answer = String::from_utf8_lossy(&answer);
    let parts = answer
        .split_once("\r\n\r\n")
        .and_then(|(head, body)| Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned())));
    parts.ok_or_else(|| io::Error::other(format!("{request} was answered with {answer:?}")))
}

fn succeeded(request: &str, (status, body): (u16, String)) -> io::Result<String> {
    match status {
        200..300 => Ok(body),
        _ => Err(io::Error::other(format!("{request} was answered with {status}: {body}"))),
    }
}
