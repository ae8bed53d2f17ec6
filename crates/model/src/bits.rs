//! The members of a set that is held in one word.

/// The places of the ones, lowest first.
pub struct Bits(pub u64);

impl Bits {
    fn take_out(&mut self, place: u32) -> u32 {
        self.0 ^= 1 << place;
        place
    }
}

impl Iterator for Bits {
    type Item = u32;

    fn next(&mut self) -> Option<u32> {
        (self.0 != 0).then(|| self.take_out(self.0.trailing_zeros()))
    }
}

impl DoubleEndedIterator for Bits {
    fn next_back(&mut self) -> Option<u32> {
        Some(self.take_out(self.0.checked_ilog2()?))
    }
}
