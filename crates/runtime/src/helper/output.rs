//! Copies a task's output streams into its log.
//!
//! Invariant: a task that writes faster than the limit waits on its pipe, and loses nothing.

use std::{
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::{Duration, Instant},
};

use muster_model::log::Stream;
use rustix::io::Errno;

use crate::{
    logs::{LineBuffer, LogWriter},
    record,
};

/// Small, since every shim has one, and large enough that reading is not the cost.
const READ_BYTES: usize = 8 * 1024;

/// Empties a pipe of the largest size that a task can give it, and bounds the wait on one that
/// something outside the task keeps writing to.
const FINAL_READS_MAX: usize = (4 << 20) / READ_BYTES;

/// Of records. The shim is outside the task's cgroup, so no limit of the task's holds it back from
/// a whole core, or from the disk that the store needs.
const BYTES_PER_SECOND_MAX: u32 = 16 << 20;

/// How far a task may get ahead of that rate.
const BURST: Duration = Duration::from_secs(1);

pub(super) struct Output {
    open: Vec<(Stream, OwnedFd, LineBuffer)>,
    log: LogWriter,
    /// When all that was written is paid for at the rate.
    paid: Instant,
}

impl Output {
    pub fn new(streams: Vec<(Stream, OwnedFd)>, log: LogWriter) -> Self {
        let open =
            streams.into_iter().filter(|(_, fd)| rustix::io::ioctl_fionbio(fd, true).is_ok());
        let open = open.map(|(stream, fd)| (stream, fd, LineBuffer::default())).collect();
        Self { open, log, paid: Instant::now() }
    }

    /// For how long nothing is to be copied.
    pub fn pause(&self, now: Instant) -> Option<Duration> {
        self.paid.checked_duration_since(now + BURST)
    }

    pub fn descriptors(&self) -> impl Iterator<Item = (Stream, BorrowedFd<'_>)> {
        self.open.iter().map(|(stream, fd, _)| (*stream, fd.as_fd()))
    }

    /// Reads once from each stream, so that a flood on one starves nothing. Returns whether there was anything.
    pub fn copy_some(&mut self) -> bool {
        let mut buffer = [MaybeUninit::uninit(); READ_BYTES];
        let (log, now) = (&mut self.log, record::now());
        let (mut copied, mut written) = (false, 0);
        self.open.retain_mut(|(stream, fd, lines)| match rustix::io::read(&*fd, &mut buffer) {
            Ok((bytes, _)) if !bytes.is_empty() => {
                lines.push(bytes, |line| written += log.record(*stream, line, now));
                copied = true;
                true
            }
            Err(Errno::AGAIN | Errno::INTR) => true,
            _ => {
                lines.finish().inspect(|rest| _ = log.record(*stream, rest, now));
                false
            }
        });
        log.flush();
        let cost = Duration::from_secs(written as u64) / BYTES_PER_SECOND_MAX;
        self.paid = self.paid.max(Instant::now()) + cost;
        copied
    }

    /// For when the task's processes have gone.
    pub fn copy_rest(&mut self) {
        for _ in 0..FINAL_READS_MAX {
            if !self.copy_some() {
                break;
            }
        }
        for (stream, _, lines) in &mut self.open {
            lines.finish().inspect(|rest| _ = self.log.record(*stream, rest, record::now()));
        }
        self.log.flush();
    }
}

#[cfg(test)]
mod tests {
    use muster_model::spec::TaskSpec;

    use super::*;
    use crate::logs::LogSettings;

    #[test]
    fn what_is_written_is_paid_for_in_time_by_the_size_of_its_records() {
        let (dir, (reader, writer)) = (tempfile::tempdir().unwrap(), rustix::pipe::pipe().unwrap());
        let settings = LogSettings::of(&TaskSpec::default()).unwrap();
        let log = LogWriter::new(dir.path().to_owned(), settings);
        let mut output = Output::new(vec![(Stream::Stdout, reader)], log);
        // It has used up its burst, by a clock that this test cannot catch up with.
        let now = Instant::now() + Duration::from_secs(3600);
        output.paid = now + BURST;
        assert_eq!(output.pause(now + Duration::from_nanos(1)), None);

        rustix::io::write(&writer, &b"y\n".repeat(2000)).unwrap();
        assert!(output.copy_some());
        let written = std::fs::metadata(dir.path().join("1-json.log")).unwrap().len();
        assert!(written > 100_000);
        assert_eq!(output.pause(now), Some(Duration::from_secs(written) / BYTES_PER_SECOND_MAX));
    }
}
