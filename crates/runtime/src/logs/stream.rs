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
    let mut reader = in_turn(move || LogReader::open(dir, query)).await?;
    while !sender.is_closed() {
        // Looked at before reading, so that the last lines are not missed.
        let may_grow = query.follow && paths.live.exists() && record::read_ended(&paths).is_none();
        let records;
        (reader, records) =
            in_turn(move || reader.read(BATCH).map(|records| (reader, records))).await?;
        match records.is_empty() {
            true if may_grow => tokio::time::sleep(FOLLOW_INTERVAL).await,
            true => break,
            false => {}
        }
        for record in records {
            let _ = sender.send(Ok(record)).await;
        }
    }
    Ok(())
}

async fn in_turn<T: Send + 'static>(
    read: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let _turn = READING.acquire().await.map_err(io::Error::other)?;
    spawn_blocking(read).await?
}
