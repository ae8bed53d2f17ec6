//! The least loaded of a fixed row of entrants, kept up as their loads change.

/// Tasks of this service, then tasks of all services.
pub type Load = (i32, i32);

/// An entrant that is out of the running.
const ABSENT: u128 = u128::MAX;

/// Flipping it orders signed numbers as unsigned ones.
const SIGN: u32 = 1 << 31;

/// A binary tree in an array. The second half holds each entrant's load and place as one number,
/// and every other entry the lesser of its two children.
pub struct Tournament(Vec<u128>);

impl Tournament {
    /// None of them is in the running yet.
    pub fn new(entrants: usize) -> Self {
        Self(vec![ABSENT; 2 * entrants])
    }

    pub fn set(&mut self, place: u32, load: Option<Load>) {
        let rank = |part: i32| u128::from(part.cast_unsigned() ^ SIGN);
        let mut entry =
            load.map_or(ABSENT, |(own, all)| rank(own) << 64 | rank(all) << 32 | u128::from(place));
        let mut at = self.0.len() / 2 + place as usize;
        while std::mem::replace(&mut self.0[at], entry) != entry && at > 1 {
            entry = entry.min(self.0[at ^ 1]);
            at /= 2;
        }
    }

    /// Its place. Of equals, the first.
    pub fn winner(&self) -> Option<u32> {
        self.0.get(1).filter(|entry| **entry != ABSENT).map(|entry| *entry as u32)
    }
}
