//! Waits for a change to the cluster itself, by looking again and again.
//!
//! Invariant: an election, or a restart of the node that is asked, does not end the wait.

use std::{ops::ControlFlow, time::Duration};

use muster_api::client::{Client, Url};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use super::{
    failure::Failure,
    output,
    wait::{Absence, Deadline},
};

const PAUSE: Duration = Duration::from_millis(100);

/// What is waited for is told at most this often, and not at all if it is quick.
const NOTE_PAUSE: Duration = Duration::from_secs(1);

/// `judge` ends the wait, with the cause if it has failed, or says what it waits for.
pub async fn until<T: DeserializeOwned>(
    client: &Client,
    url: Url,
    deadline: Deadline,
    mut judge: impl FnMut(&T) -> ControlFlow<Result<(), String>, String>,
) -> Result<(), Failure> {
    let mut awaited = "no manager has answered".to_owned();
    let look = async {
        let (mut absence, mut told, mut told_at) = (Absence::default(), None, Instant::now());
        loop {
            match client.get(url.clone()).await.map(|answer| judge(&answer)) {
                Ok(ControlFlow::Break(result)) => return result.map_err(Failure::Failed),
                Ok(ControlFlow::Continue(what)) => awaited = what,
                Err(error) => {
                    absence.endure(error, output::note).await?;
                    continue;
                }
            }
            absence.end(output::note);
            if told.as_ref() != Some(&awaited) && told_at.elapsed() >= NOTE_PAUSE {
                output::note(&awaited);
                (told, told_at) = (Some(awaited.clone()), Instant::now());
            }
            sleep(PAUSE).await;
        }
    };
    let result = deadline.within(look).await;
    result.unwrap_or_else(|| {
        Err(Failure::Failed(format!(
            "timed out after {deadline}: {awaited}\nThe change is stored and goes on."
        )))
    })
}
