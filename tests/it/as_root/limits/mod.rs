//! What happens past a limit, and that nobody who floods a node keeps others from it.

mod agents;
mod clients;
mod tasks;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Runs `others` while `flood` does. That is to end once what it is given returns true.
fn during(flood: impl FnOnce(&(dyn Fn() -> bool + Sync)) + Send, others: impl FnOnce()) {
    /// So that a test which fails ends its flood too.
    struct End<'a>(&'a AtomicBool);

    impl Drop for End<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| flood(&|| is_over.load(Relaxed)));
        let _end = End(&is_over);
        others();
    });
}
