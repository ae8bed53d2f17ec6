//! A reader's place in one task's log.
//!
//! Invariant: across a reopening from [`Bookmark::rewind`], each record is new exactly once.

use muster_model::time::Timestamp;

#[derive(Clone, Copy, Debug, Default)]
pub struct Bookmark {
    time: Option<Timestamp>,
    /// The lines of one write share their time.
    seen_at_time: u64,
    /// While the log is read again: how many records at `time` have yet to go by.
    repeats: Option<u64>,
}

impl Bookmark {
    /// Of the last record that was new.
    pub fn time(&self) -> Option<Timestamp> {
        self.time
    }

    /// Prepares for the log to be opened again, from the time returned or earlier.
    pub fn rewind(&mut self) -> Option<Timestamp> {
        self.repeats = Some(self.seen_at_time);
        self.time
    }

    /// Moves past a record, and says whether it is new.
    pub fn pass(&mut self, time: Timestamp) -> bool {
        let time = Some(time);
        match &mut self.repeats {
            Some(_) if time < self.time => return false,
            Some(left @ 1..) if time == self.time => {
                *left -= 1;
                return false;
            }
            _ => self.repeats = None,
        }
        self.seen_at_time = if time == self.time { self.seen_at_time + 1 } else { 1 };
        self.time = time;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wherever_a_log_is_cut_each_record_is_new_once() {
        let log = [1, 2, 2, 2, 3, 3].map(Timestamp::from_unix_nanos);
        for cut in 0..=log.len() {
            let mut bookmark = Bookmark::default();
            assert!(log[..cut].iter().all(|time| bookmark.pass(*time)));
            bookmark.rewind();
            let new: Vec<_> = (0..log.len()).filter(|at| bookmark.pass(log[*at])).collect();
            assert_eq!(new, Vec::from_iter(cut..log.len()));
        }
    }
}
