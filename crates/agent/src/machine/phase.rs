//! Where a task is on its way. Only `Resting` leads back, to `New`.

use super::{clock::Tick, end::End, run::Run};

#[derive(Debug)]
pub(super) enum Phase {
    New,
    Preparing,
    Prepared {
        /// For how long it may be held; `None` once that has passed.
        patient_until: Option<Tick>,
    },
    Starting,
    Running(Run),
    /// Leaving balancing.
    Draining {
        patient_until: Option<Tick>,
    },
    /// Out of its service's name, which clients may still remember.
    Fading {
        until: Tick,
    },
    PreStop {
        kill_at: Tick,
    },
    Signalled {
        retry_at: Tick,
    },
    /// Its process died while the node had no manager, and is to be started again in place.
    Resting {
        end: End,
        until: Tick,
        released: bool,
    },
    /// Its end is being saved.
    Ending,
    Releasing {
        quiet_until: Option<Tick>,
    },
    Done,
}

impl Phase {
    /// Whether its process is on its way out, and not known to have ended.
    pub fn is_stopping(&self) -> bool {
        matches!(
            self,
            Self::Draining { .. }
                | Self::Fading { .. }
                | Self::PreStop { .. }
                | Self::Signalled { .. }
        )
    }
}
