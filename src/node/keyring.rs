//! The node's keys and certificate while it runs.
//!
//! Invariant: what is in use is on disk first, and the file is sealed exactly while there is
//! an unlock key.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

use muster_pki::{Certified, Credentials, Identity, SealKey};
use muster_wire::Tls;
use tokio::sync::watch;

use super::{failed, supervise::blocking};
use crate::cli::Failure;

#[derive(Clone, PartialEq)]
pub struct Keys {
    pub identity: Identity,
    /// The cluster's unlock key, on a manager under autolock.
    pub lock: Option<SealKey>,
}

#[derive(Clone)]
pub struct Keyring {
    /// Held while the file is written, so that no change overtakes another.
    path: Arc<Mutex<PathBuf>>,
    held: watch::Sender<(Keys, Certified)>,
    credentials: watch::Sender<Credentials>,
    pub tls: Tls,
}

impl Keyring {
    /// For keys that are in the file at `path`.
    pub fn new(path: PathBuf, keys: Keys) -> Result<Self, Failure> {
        let credentials = &keys.identity.credentials;
        let tls = Tls::new(credentials).map_err(failed)?;
        let certified = credentials.certified().map_err(failed)?;
        let credentials = watch::Sender::new(credentials.clone());
        Ok(Self {
            credentials,
            path: Arc::new(Mutex::new(path)),
            held: watch::Sender::new((keys, certified)),
            tls,
        })
    }

    pub fn keys(&self) -> Keys {
        self.held.borrow().0.clone()
    }

    pub fn certified(&self) -> Certified {
        self.held.borrow().1
    }

    /// Changes once new ones are on disk and in use.
    pub fn credentials(&self) -> watch::Receiver<Credentials> {
        self.credentials.subscribe()
    }

    /// Open calls go on with the certificate that they began with.
    pub async fn update(
        &self,
        edit: impl FnOnce(&mut Keys) + Send + 'static,
    ) -> Result<(), Failure> {
        let this = self.clone();
        let update = move || {
            let path = this.path.lock().unwrap_or_else(PoisonError::into_inner);
            let old = this.keys();
            let mut new = old.clone();
            edit(&mut new);
            if new == old {
                return Ok(());
            }
            let credentials = &new.identity.credentials;
            let certified = credentials.certified().map_err(failed)?;
            new.identity.save(&path, new.lock.as_ref()).map_err(failed)?;
            let renewed = (*credentials != old.identity.credentials).then(|| credentials.clone());
            renewed.iter().try_for_each(|renewed| this.tls.replace(renewed)).map_err(failed)?;
            this.held.send_replace((new, certified));
            drop(renewed.map(|renewed| this.credentials.send_replace(renewed)));
            Ok(())
        };
        blocking(update).await
    }
}
