//! The one request of an HTTP readiness check.
//!
//! Invariant: only the status line is read, and a user's text cannot add a header.

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::machine::Outcome;

/// Room for a status line, after any interim answers.
const HEAD_BYTES_MAX: u64 = 16 * 1024;

/// Passes on a status from 200 to 399. A failure continues "its readiness check …".
pub async fn get(stream: impl AsyncRead + AsyncWrite + Unpin, host: &str, path: &str) -> Outcome {
    let slash = if path.starts_with('/') { "" } else { "/" };
    let request = format!(
        "GET {slash}{} HTTP/1.1\r\nHost: {}\r\nUser-Agent: muster\r\nAccept: */*\r\n\
         Connection: close\r\n\r\n",
        escaped(path),
        escaped(host)
    );
    let broken = |cause| format!("got no answer to GET {path}: {cause}");
    let mut head = BufReader::with_capacity(1024, stream).take(HEAD_BYTES_MAX);
    head.get_mut().write_all(request.as_bytes()).await.map_err(broken)?;
    let mut lines = head.split(b'\n');
    let mut in_interim = false;
    while let Some(line) = lines.next_segment().await.map_err(broken)? {
        if in_interim {
            in_interim = !line.trim_ascii().is_empty();
            continue;
        }
        match status(&line) {
            Some(100..200) => in_interim = true,
            Some(200..400) => return Ok(()),
            Some(status) => return Err(format!("got status {status} for GET {path}")),
            None => break,
        }
    }
    Err(format!("got no HTTP answer to GET {path}"))
}

fn status(line: &[u8]) -> Option<u16> {
    let line = String::from_utf8_lossy(line);
    line.strip_prefix("HTTP/")?.split_whitespace().nth(1)?.parse().ok()
}

fn escaped(text: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_graphic() {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn exchange(path: &str, answer: &str) -> (Outcome, String) {
        let mut request = Vec::new();
        let outcome = get(tokio::io::join(answer.as_bytes(), &mut request), "web", path).await;
        (outcome, String::from_utf8(request).unwrap())
    }

    #[tokio::test]
    async fn only_a_status_from_200_to_399_passes() {
        for (answer, failure) in [
            ("HTTP/1.1 200 OK\r\n", None),
            ("HTTP/1.0 302\r\n", None),
            ("HTTP/1.1 103 Early Hints\r\nLink: a\r\n\r\nHTTP/1.1 204 No Content\r\n", None),
            ("HTTP/1.1 503 Busy\r\n", Some("got status 503 for GET /up")),
            ("-ERR 200\r\n", Some("got no HTTP answer to GET /up")),
            ("", Some("got no HTTP answer to GET /up")),
        ] {
            assert_eq!(exchange("/up", answer).await.0.err().as_deref(), failure, "{answer}");
        }
    }

    #[tokio::test]
    async fn a_path_stays_on_its_line() {
        let (_, request) = exchange("a b\r\nX: é", "").await;
        assert!(request.starts_with("GET /a%20b%0D%0AX:%20%C3%A9 HTTP/1.1\r\nHost: web\r\n"));
    }
}
