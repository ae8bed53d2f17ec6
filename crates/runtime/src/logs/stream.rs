//! Feeds a task's log to a reader at the reader's pace. A stalled one holds no thread and delays no task.

use std::{io, time::Duration};

use muster_model::log::{LogQuery, LogRecord};
use tokio::{
    sync::{Semaphore, mpsc},
    task::spawn_blocking,
};

use super::reader::LogReader;
use crate::{layout::TaskPaths, record};

/// Records read at a time, and held for the reader.
const BATCH: usize = 128;

/// How often a follower looks for more. inotify would be prompter, but a machine allows only 128 instances.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

/// Readers beyond these wait, since the store and the agent need blocking threads too.
static READING: Semaphore = Semaphore::const_new(16);

pub(crate) fn stream(paths: TaskPaths, query: LogQuery) -> mpsc::Receiver<io::Result<LogRecord>> {
    let (sender, receiver) = mpsc::channel(BATCH);
    tokio::spawn(async move {
        if let Err(error) = feed(paths, query, &sender).await {
            let _ = sender.send(Err(error)).await;
        }
    });
    receiver
}

async fn feed(
    paths: TaskPaths,
    query: LogQuery,
    sender: &mpsc::Sender<io::Result<LogRecord>>,
) -> io::Result<()> {
    let dir = paths.kept.clone();
    let mut reader = in_turn(sender, move || LogReader::open(dir, query)).await?;
    loop {
        // Looked at before reading, so that the last lines are not missed.
        let may_grow = query.follow && paths.live.exists() && record::read_ended(&paths).is_none();
        let records;
        (reader, records) =
            in_turn(sender, move || reader.read(BATCH).map(|records| (reader, records))).await?;
        match records {
            Some(records) => {
                for record in records {
                    let _ = sender.send(Ok(record)).await;
                }
            }
            None if may_grow => tokio::time::sleep(FOLLOW_INTERVAL).await,
            None => return Ok(()),
        }
    }
}

/// Fails without reading once the receiver has gone.
async fn in_turn<T: Send + 'static>(
    sender: &mpsc::Sender<io::Result<LogRecord>>,
    read: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let _turn = tokio::select! {
        biased;
        () = sender.closed() => return Err(io::ErrorKind::BrokenPipe.into()),
        turn = READING.acquire() => turn.map_err(io::Error::other)?,
    };
    spawn_blocking(read).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_reader_that_has_left_gets_no_turn() {
        let (sender, receiver) = mpsc::channel(1);
        in_turn(&sender, || Ok(())).await.unwrap();
        drop(receiver);
        let refusal = in_turn(&sender, || Ok(())).await.unwrap_err();
        assert_eq!(refusal.kind(), io::ErrorKind::BrokenPipe);
    }
}
