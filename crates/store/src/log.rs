//! The log as Raft uses it: appends return at once, and one writer makes them durable.
//!
//! Invariant: edits reach the disk in the order given, and those that wait together
//! share a commit. An entry is readable from the moment that it is appended: it
//! leaves the tail in memory only once it is in the file.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    io,
    ops::{Bound, RangeBounds, RangeInclusive},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use openraft::{
    LogIdOptionExt, LogState, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
    type_config::TypeConfigExt,
};
use tokio::sync::mpsc;

use crate::{
    StoreError,
    disk::Disk,
    log_file::Edit,
    piece::PIECE_BYTES,
    raft::{Entry, LogId, Types, Vote},
};

/// Edits that may wait for the writer. Beyond that, Raft waits.
const EDITS_WAITING_MAX: usize = 64;

/// Entries kept in memory behind the latest write. Applying them then needs no
/// decoding, and the state shares its objects with the one that they were planned on.
const TAIL_WRITTEN: u64 = 8;

/// How much is decoded at a time when a long log is replayed.
const REPLAY_STEP_BYTES: usize = 64 * 1024;

#[derive(Clone, Default)]
struct Tail(Arc<Mutex<BTreeMap<u64, Entry>>>);

impl Tail {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone)]
pub(crate) struct Log {
    disk: Arc<Disk>,
    tail: Tail,
    committed: Option<LogId>,
    writer: mpsc::Sender<(Edit, IOFlushed<Types>)>,
}

impl Log {
    pub fn start(disk: Arc<Disk>) -> Self {
        let (writer, edits) = mpsc::channel(EDITS_WAITING_MAX);
        let tail = Tail::default();
        tokio::spawn(write(disk.clone(), tail.clone(), edits));
        Self { disk, tail, committed: None, writer }
    }

    async fn submit(&self, edit: Edit, done: IOFlushed<Types>) -> io::Result<()> {
        self.writer.send((edit, done)).await.map_err(|_| io::Error::other(StoreError::Closed))
    }

    async fn complete(&self, edit: Edit) -> io::Result<()> {
        let (done, result) = Types::oneshot();
        self.submit(edit, IOFlushed::signal(done)).await?;
        result.await.map_err(|_| io::Error::other(StoreError::Closed))?
    }

    /// Ends early once it has read `bytes_max` from the file.
    async fn entries(
        &self,
        range: RangeInclusive<u64>,
        bytes_max: usize,
    ) -> io::Result<Vec<Entry>> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let recent: Vec<_> =
            self.tail.lock().range(range.clone()).map(|(_, e)| e.clone()).collect();
        let older = match recent.first().map(|entry| entry.log_id.index) {
            Some(first) if first == *range.start() => return Ok(recent),
            Some(first) => *range.start()..=first - 1,
            None => range,
        };
        let mut entries = self.disk.run(move |disk| disk.log.entries(older, bytes_max)).await?;
        let next = entries.last().map(|entry| entry.log_id.index + 1);
        if next.is_none() || next == recent.first().map(|entry| entry.log_id.index) {
            entries.extend(recent);
        }
        Ok(entries)
    }
}

/// Ends at the first failure, because a later edit must not land without an earlier one.
async fn write(disk: Arc<Disk>, tail: Tail, mut queue: mpsc::Receiver<(Edit, IOFlushed<Types>)>) {
    let mut waiting = Vec::new();
    while queue.recv_many(&mut waiting, EDITS_WAITING_MAX).await > 0 {
        let (edits, callbacks): (Vec<_>, Vec<_>) = waiting.drain(..).unzip();
        let first = edits.iter().find_map(|edit| match edit {
            Edit::Append(entries, _) => entries.first().map(|entry| entry.log_id.index),
            Edit::Vote(_) | Edit::Truncate(_) | Edit::Purge(_) => None,
        });
        let written = disk.run(move |disk| disk.log.write(&edits)).await;
        // Before the callbacks: once a truncation is done, lower indexes are appended again.
        if let Some(first) = first.filter(|_| written.is_ok()) {
            tail.lock().retain(|index, _| index + TAIL_WRITTEN >= first);
        }
        for callback in callbacks {
            let result = written.as_ref().map(drop);
            callback.io_completed(result.map_err(|error| io::Error::other(error.to_string())));
        }
        let Ok(appended) = written else { return };
        disk.growth.send_modify(|growth| *growth += appended);
    }
}

fn inclusive(range: &impl RangeBounds<u64>) -> RangeInclusive<u64> {
    let start = match range.start_bound() {
        Bound::Included(start) => *start,
        Bound::Excluded(before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    match range.end_bound() {
        Bound::Included(end) => start..=*end,
        Bound::Excluded(0) => RangeInclusive::new(1, 0),
        Bound::Excluded(after) => start..=after - 1,
        Bound::Unbounded => start..=u64::MAX,
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.entries(inclusive(&range), usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.entries(inclusive(&(start..end)), PIECE_BYTES).await
    }

    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let (start, end) = inclusive(&range).into_inner();
        let steps = stream::try_unfold((start, &*self), move |(start, log)| async move {
            let entries = log.entries(start..=end, REPLAY_STEP_BYTES).await?;
            let next = entries.last().map(|entry| (entry.log_id.index + 1, log));
            io::Result::Ok(next.map(|next| (stream::iter(entries).map(Ok), next)))
        });
        steps.try_flatten()
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        self.disk.run(|disk| disk.log.vote()).await
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let recent = self.tail.lock().last_key_value().map(|(_, entry)| entry.log_id);
        let mut bounds = self.disk.run(|disk| disk.log.bounds()).await?;
        bounds.last_log_id = recent.or(bounds.last_log_id);
        Ok(bounds)
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.complete(Edit::Vote(*vote)).await
    }

    /// With it, a member that starts without a leader has nearly the state that it had.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.committed = committed;
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.committed.or(self.disk.run(|disk| disk.log.committed()).await?))
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let entries: Vec<_> = entries.into_iter().collect();
        self.tail.lock().extend(entries.iter().map(|entry| (entry.log_id.index, entry.clone())));
        self.submit(Edit::Append(entries, self.committed), flushed).await
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.next_index();
        self.complete(Edit::Truncate(from)).await?;
        self.tail.lock().retain(|index, _| *index < from);
        Ok(())
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.complete(Edit::Purge(last)).await?;
        self.tail.lock().retain(|index, _| *index > last.index);
        Ok(())
    }
}
