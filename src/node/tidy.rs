//! Gives the kernel the memory that a spell of work has freed. The allocator does so only in the
//! course of later work, of which a quiet node has none.

use std::{convert::Infallible, time::Duration};

use rustix::time::{ClockId, clock_gettime};
use tokio::time::sleep;

const PERIOD: Duration = Duration::from_millis(500);

/// Processor time in a period, beyond which the memory is likely to be needed again at once.
const BUSY: Duration = Duration::from_millis(10);

pub async fn when_quiet() -> Infallible {
    let spent = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    let (mut looked, mut tidied) = (Duration::ZERO, Duration::ZERO);
    loop {
        sleep(PERIOD).await;
        let now = spent();
        if now.saturating_sub(looked) < BUSY && now.saturating_sub(tidied) >= BUSY {
            muster_heap::release();
            tidied = spent();
        }
        looked = now;
    }
}
