//! Keeps a node's parts running.
//!
//! Invariant: one run of a part at a time. Only a stop, or a fault that no restart can
//! cure, ends a part for good.

use std::{future::pending, time::Duration};

use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::backoff::Backoff;
use crate::cli::Failure;

const PAUSE_FIRST: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(10);

/// A part that has run for this long is restarted promptly again.
const STEADY_AFTER: Duration = Duration::from_secs(60);

/// Between probes, and for each to be answered.
const PROBE_PERIOD: Duration = Duration::from_secs(10);

/// More than one, because a process that was frozen finds its first probe overdue.
const PROBES_MISSED_MAX: u32 = 3;

const STEP_DEADLINE: Duration = Duration::from_secs(90);

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The part is started again.
    #[error("{0}")]
    Passing(String),
    /// The node exits.
    #[error(transparent)]
    Fatal(#[from] Failure),
}

impl Fault {
    pub fn passing(cause: impl ToString) -> Self {
        Self::Passing(cause.to_string())
    }
}

/// Tells parts to end.
#[derive(Clone, Default)]
pub struct Stop(watch::Sender<bool>);

impl Stop {
    pub fn now(&self) {
        self.0.send_replace(true);
    }

    pub fn is_set(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn wait(self) {
        // It cannot be closed while this sender lives.
        let _ = self.0.subscribe().wait_for(|stop| *stop).await;
    }

    /// Drops `work` at the stop.
    pub async fn cuts(self, work: impl Future<Output = Result<(), Fault>>) -> Result<(), Fault> {
        tokio::select! {
            biased;
            () = self.wait() => Ok(()),
            outcome = work => outcome,
        }
    }
}

/// Runs a part until it returns well, which it is to do at `stop`.
pub async fn supervise<F>(name: &str, stop: Stop, mut run: impl FnMut() -> F) -> Result<(), Failure>
where
    F: Future<Output = Result<(), Fault>> + Send + 'static,
{
    let mut backoff = Backoff::new(PAUSE_FIRST, PAUSE_MAX);
    loop {
        // A task of its own contains a panic, and the set ends it if this future is dropped.
        let (began, mut task) = (Instant::now(), JoinSet::new());
        task.spawn(run());
        let cause = match task.join_next().await {
            None | Some(Ok(Ok(()))) => return Ok(()),
            Some(Ok(Err(Fault::Fatal(failure)))) => return Err(failure),
            Some(Ok(Err(Fault::Passing(cause)))) => cause,
            Some(Err(panic)) => format!("{panic}, which is a bug"),
        };
        if began.elapsed() >= STEADY_AFTER {
            backoff.reset();
        }
        backoff.complain(format!("the {name} has failed, and is started again: {cause}"));
        if timeout(backoff.pause(), stop.clone().wait()).await.is_ok() {
            return Ok(());
        }
    }
}

/// Gives `work` up as hung when `probe` keeps coming back false, or not at all.
pub async fn probed<T, P: Future<Output = bool>>(
    work: impl Future<Output = Result<T, Fault>>,
    probe: impl Fn() -> P,
) -> Result<T, Fault> {
    let hung = async {
        let mut missed = 0;
        while missed < PROBES_MISSED_MAX {
            sleep(PROBE_PERIOD).await;
            missed = if timeout(PROBE_PERIOD, probe()).await == Ok(true) { 0 } else { missed + 1 };
        }
    };
    tokio::select! {
        outcome = work => outcome,
        () = hung => Err(Fault::passing("it has stopped answering")),
    }
}

/// Gives up as hung a step that has outlasted every deadline of its own.
pub async fn in_time<T>(step: impl Future<Output = T>) -> Result<T, Fault> {
    timeout(STEP_DEADLINE, step).await.map_err(|_| Fault::passing("it has hung"))
}

/// Runs work on the disk off the async threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(super::failed)?
}

/// The next change of `watched`. A sender that is gone has none.
pub async fn changed<T>(watched: &mut watch::Receiver<T>) {
    if watched.changed().await.is_err() {
        pending().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_part_that_fails_panics_or_hangs_is_restarted_and_a_fatal_fault_ends_it() {
        let mut runs = 0;
        let ended = supervise("part", Stop::default(), || {
            runs += 1;
            async move {
                match runs {
                    1 => Err(Fault::passing("the disk is full")),
                    2 => panic!("a planted bug"),
                    3 => probed(pending(), pending).await,
                    _ => Err(Failure::Failed("it was removed".into()).into()),
                }
            }
        });
        assert_eq!(ended.await.unwrap_err().to_string(), "it was removed");
        assert_eq!(runs, 4);
    }

    #[tokio::test(start_paused = true)]
    async fn a_part_that_answers_is_left_alone_and_a_stopped_one_is_not_restarted() {
        let (stop, mut runs) = (Stop::default(), 0);
        let ended = supervise("part", stop.clone(), || {
            runs += 1;
            let stop = stop.clone();
            let work = async move {
                sleep(Duration::from_secs(3600)).await;
                stop.now();
                Err(Fault::passing("it was cut short"))
            };
            probed(work, || async { true })
        });
        ended.await.unwrap();
        assert!(runs == 1 && stop.is_set());
    }
}
