//! Reads the node's keys, waiting for the unlock key if they are sealed.
//!
//! Invariant: a locked node has no certificate, so it calls nobody and answers nobody.

use std::path::Path;

use muster_api::{Standing, Unlock};
use muster_pki::{Identity, IdentityError};
use tokio::sync::{mpsc, oneshot, watch};

use super::{failed, keyring::Keys};
use crate::cli::Failure;

/// To be told once the node has its place in the cluster again.
pub type Unlocker = oneshot::Sender<Result<(), String>>;

/// Says on `standing` that the node is locked, and returns the keys that are then offered.
pub fn lock(standing: &watch::Sender<Standing>) -> mpsc::Receiver<Unlock> {
    tracing::warn!("this manager is locked, and its tasks keep running: run `muster unlock`");
    let (offer, offers) = mpsc::channel(1);
    standing.send_replace(Standing::Locked(offer));
    offers
}

/// Waits for a key that opens `path`.
pub async fn await_key(
    path: &Path,
    mut offers: mpsc::Receiver<Unlock>,
) -> Result<(Keys, Unlocker), Failure> {
    while let Some(Unlock { key, answer }) = offers.recv().await {
        match Identity::load(path, Some(&key)) {
            Ok(Some(identity)) => return Ok((Keys { identity, lock: Some(key) }, answer)),
            Ok(None) => break,
            Err(wrong @ IdentityError::WrongKey) => drop(answer.send(Err(wrong.to_string()))),
            Err(error) => return Err(failed(error)),
        }
    }
    Err(failed(format!("{} is gone: restore it", path.display())))
}
