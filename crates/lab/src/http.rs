//! Makes one HTTP request from a test host, with no program started.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use crate::Host;

/// Also how long it takes to learn that packets are dropped.
const CONNECT_LIMIT: Duration = Duration::from_secs(3);
const ANSWER_LIMIT: Duration = Duration::from_secs(20);
const ANSWER_BYTES_MAX: u64 = 64 << 20;

impl Host {
    /// The body that `address` (`IP:PORT`) gives for `path`. Any status but 200 is an error.
    pub fn http_get(&self, address: &str, path: &str) -> io::Result<String> {
        let peer: SocketAddr = address.parse().map_err(io::Error::other)?;
        let mut stream = self.in_network(|| TcpStream::connect_timeout(&peer, CONNECT_LIMIT))?;
        stream.set_read_timeout(Some(ANSWER_LIMIT))?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
        let mut answer = String::new();
        stream.take(ANSWER_BYTES_MAX).read_to_string(&mut answer)?;
        match answer.split_once("\r\n\r\n") {
            Some((head, body)) if head.split(' ').nth(1) == Some("200") => Ok(body.to_owned()),
            _ => Err(io::Error::other(format!("{address}{path} answered {answer:?}"))),
        }
    }
}
