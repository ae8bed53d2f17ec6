//! Waits for a condition.
//!
//! Invariant: every wait ends, and one that fails says what it last saw.

use std::fmt::Display;
use std::time::{Duration, Instant};

/// Long enough that only a fault reaches it, even on a machine busy with other tests.
pub const PATIENCE: Duration = Duration::from_secs(90);

const PAUSE_FIRST: Duration = Duration::from_millis(5);
const PAUSE_MAX: Duration = Duration::from_millis(200);

/// What one look at a condition found: a `bool`, an `Option`, or a `Result` whose error describes
/// what was seen instead.
pub trait Outcome {
    type Value;
    fn into_result(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();
    fn into_result(self) -> Result<(), String> {
        self.then_some(()).into_result()
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;
    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(|| "it never happened".to_owned())
    }
}

impl<T, E: Display> Outcome for Result<T, E> {
    type Value = T;
    fn into_result(self) -> Result<T, String> {
        self.map_err(|error| format!("last seen: {error}"))
    }
}

/// Calls `look` until it succeeds, and panics after [`PATIENCE`].
#[track_caller]
pub fn wait_for<O: Outcome>(what: &str, look: impl FnMut() -> O) -> O::Value {
    wait_within(PATIENCE, what, look)
}

/// Calls `look` until it succeeds, and panics after `limit`.
#[track_caller]
pub fn wait_within<O: Outcome>(
    limit: Duration,
    what: &str,
    mut look: impl FnMut() -> O,
) -> O::Value {
    let start = Instant::now();
    let mut pause = PAUSE_FIRST;
    loop {
        match look().into_result() {
            Ok(value) => return value,
            Err(seen) => assert!(start.elapsed() < limit, "waited {limit:?} for {what}; {seen}"),
        }
        std::thread::sleep(pause);
        pause = PAUSE_MAX.min(pause * 2);
    }
}
