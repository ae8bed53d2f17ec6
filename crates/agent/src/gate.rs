//! Bounds how many jobs of one kind work at once.
//!
//! Invariant: jobs enter in the order that they came, and one that hangs (on a dead NFS
//! server, in a check that sleeps) gives up its place, so it holds up no other task.

use std::time::Duration;

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

/// A job that takes longer is waiting for something other than a processor.
const PLACE_HELD_MAX: Duration = Duration::from_secs(1);

pub struct Gate(Semaphore);

pub struct Place<'a>(Option<SemaphorePermit<'a>>);

impl Gate {
    pub fn per_core(places: usize) -> Self {
        Self(Semaphore::new(places * std::thread::available_parallelism().map_or(1, usize::from)))
    }

    /// Safe to cancel.
    pub async fn enter(&self) -> Place<'_> {
        Place(self.0.acquire().await.ok())
    }

    pub async fn pass<F: Future>(&self, job: impl FnOnce() -> F) -> F::Output {
        self.enter().await.run(job).await
    }
}

impl Place<'_> {
    /// The job is boxed here, so that those in the queue take little memory.
    pub async fn run<F: Future>(self, job: impl FnOnce() -> F) -> F::Output {
        let mut job = Box::pin(job());
        if let Ok(output) = timeout(PLACE_HELD_MAX, &mut job).await {
            return output;
        }
        drop(self.0);
        job.await
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_job_waits_for_the_one_before_it_unless_that_hangs() {
        for (first_takes, second_waits) in [(100, 100), (60_000, 1000)] {
            let (gate, began) = (Gate(Semaphore::new(1)), Instant::now());
            let first = gate.enter().await.run(|| sleep(Duration::from_millis(first_takes)));
            let second = gate.pass(async || began.elapsed());
            assert_eq!(tokio::join!(first, second).1, Duration::from_millis(second_waits));
        }
    }
}
