//! A task's log, as dockerd keeps it.
//!
//! Invariant: a follower is served until the task has ended, across a restart of dockerd too.

use std::{io, sync::Arc};

use muster_docker::{client::Body, frame};
use muster_model::{
    log::{LogQuery, LogRecord, Stream},
    time::{Span, Timestamp},
};
use tokio::{sync::mpsc, time::sleep};

use super::{
    custody::Custody,
    ledger::{Fate, Task},
    link::RETRY_PAUSE,
    now,
};
use crate::{driver::Records, machine::Outcome, text};

const RECORDS_AHEAD_MAX: usize = 128;

/// dockerd's own limit for a record, and room for its time.
const LINE_BYTES_MAX: usize = 16 * 1024 + 64;

pub fn stream(custody: Arc<Custody>, task: Option<Arc<Task>>, query: LogQuery) -> Records {
    let (sender, records) = mpsc::channel(RECORDS_AHEAD_MAX);
    let Some(task) = task else { return records };
    tokio::spawn(async move {
        let mut feed = Feed { query, sender: sender.clone() };
        tokio::select! {
            () = sender.closed() => {}
            fed = feed.all(&custody, &task) => if let Err(cause) = fed {
                _ = sender.send(Err(io::Error::other(cause))).await;
            },
        }
    });
    records
}

struct Feed {
    /// What is still to be sent.
    query: LogQuery,
    sender: mpsc::Sender<io::Result<LogRecord>>,
}

impl Feed {
    async fn all(&mut self, custody: &Custody, task: &Task) -> Outcome {
        if self.query.tail == Some(0) {
            self.query.since = self.query.since.max(Some(now()));
            self.query.tail = None;
        }
        loop {
            // Looked at before reading, so that the last lines are not missed.
            let entry = task.entry();
            let may_grow = self.query.follow && entry.fate == Fate::Held && entry.ended.is_none();
            match self.once(custody, task).await {
                Ok(Kept::Elsewhere) => return Ok(()),
                // All that comes from now on is new.
                Ok(Kept::Here) if may_grow => self.query.tail = None,
                Err(_) if may_grow => {}
                read => return read.map(drop),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn once(&mut self, custody: &Custody, task: &Task) -> Outcome<Kept> {
        let entry = task.entry();
        let Some(id) = entry.main.id.filter(|_| entry.fate < Fate::Cleared) else {
            return Ok(Kept::Here);
        };
        let engine = custody.link.engine()?;
        let LogQuery { follow, tail, since } = self.query;
        let since = since.map_or(0, Timestamp::unix_nanos).max(0);
        let call = (engine.client.get(format!("/containers/{id}/logs")))
            .query("stdout", "1")
            .query("stderr", "1")
            .query("timestamps", "1")
            .query("follow", follow)
            .query("tail", tail.map_or("all".to_owned(), |count| count.to_string()))
            .query("since", format!("{}.{:09}", since / 1_000_000_000, since % 1_000_000_000));
        let body = match call.stream().await {
            // The container is gone, or its log driver keeps nothing to be read.
            Err(error) if matches!(error.status(), Some(404 | 501)) => return Ok(Kept::Elsewhere),
            body => body.map_err(text)?,
        };
        if entry.has_terminal { self.lines(body).await } else { self.frames(body).await }?;
        Ok(Kept::Here)
    }

    async fn frames(&mut self, mut body: Body) -> Outcome {
        while let Some(frame) = body.frame().await.map_err(text)? {
            match frame.channel {
                frame::Channel::Error => return Err(String::from_utf8_lossy(&frame.data).into()),
                frame::Channel::Stderr => self.send(Stream::Stderr, &frame.data).await,
                _ => self.send(Stream::Stdout, &frame.data).await,
            }
        }
        Ok(())
    }

    /// A terminal's output comes without frames.
    async fn lines(&mut self, mut body: Body) -> Outcome {
        let mut line = Vec::new();
        while let Some(chunk) = body.chunk().await.map_err(text)? {
            for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                line.extend(piece);
                if line.ends_with(b"\n") || line.len() >= LINE_BYTES_MAX {
                    self.send(Stream::Stdout, &std::mem::take(&mut line)).await;
                }
            }
        }
        if !line.is_empty() {
            self.send(Stream::Stdout, &line).await;
        }
        Ok(())
    }

    async fn send(&mut self, stream: Stream, line: &[u8]) {
        let line = String::from_utf8_lossy(line);
        let stamped = line.split_once(' ').and_then(|(time, log)| Some((time.parse().ok()?, log)));
        let (time, log) = stamped.unwrap_or((self.query.since.unwrap_or_else(now), &line));
        self.query.since = self.query.since.max(Some(time + Span::from_nanos(1)));
        self.query.tail = None;
        _ = self.sender.send(Ok(LogRecord { log: log.to_owned(), stream, time })).await;
    }
}

enum Kept {
    Here,
    Elsewhere,
}
