//! Ends what a user has open when the user is removed.
//!
//! Invariant: a route that fails because its request was cut off does not answer. The cause does.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::body::{Body, Bytes, HttpBody};
use futures_util::{StreamExt, stream};
use muster_manager::Manager;
use muster_model::id::UserId;

use crate::{
    backend::manager_stopped,
    view::{Error, ErrorBody, ErrorCode},
};

/// Outlasts an election. A manager that is cut off for longer would not hear of a removal.
const LEADERLESS_SECONDS_MAX: u32 = 10;

/// A body that is whole and this small is as good as sent.
const SMALL_BYTES: u64 = 64 << 10;

/// The time for which an admitted request stays admitted.
#[derive(Clone)]
pub struct Tenure {
    manager: Manager,
    user: UserId,
    needs_leader: bool,
    ending: Arc<OnceLock<Error>>,
}

impl Tenure {
    pub fn new(manager: Manager, user: UserId, needs_leader: bool) -> Self {
        Self { manager, user, needs_leader, ending: Arc::default() }
    }

    /// Why it has ended, if something that was open has been cut for that.
    pub fn ending(&self) -> Option<Error> {
        self.ending.get().cloned()
    }

    pub async fn end(self) -> Error {
        let mut states = self.manager.watch();
        let leaderless = async {
            let mut seconds = 0;
            while seconds < LEADERLESS_SECONDS_MAX {
                tokio::time::sleep(Duration::from_secs(1)).await;
                seconds = if self.manager.leader().is_some() { 0 } else { seconds + 1 };
            }
        };
        let cause = tokio::select! {
            removed = states.wait_for(|state| state.user(self.user).is_none()) => match removed {
                Ok(_) => ErrorCode::Unauthenticated.because("your user has been removed"),
                Err(_) => manager_stopped(),
            },
            () = leaderless, if self.needs_leader => no_quorum(),
        };
        self.ending.get_or_init(|| cause).clone()
    }

    /// The body, which fails once the tenure has ended.
    pub fn bound(&self, body: Body) -> Body {
        self.bound_with(body, |_, cause| Err(axum::Error::new(cause)))
    }

    /// For a stream of the native API, whose last line then says why.
    pub fn bound_lines(&self, body: Body) -> Body {
        self.bound_with(body, |tenure, error| {
            // One who only looks takes a broken stream as the sign to come again.
            if error.code == ErrorCode::Unavailable && !tenure.needs_leader {
                return Err(axum::Error::new(error));
            }
            let line = serde_json::to_string(&ErrorBody { error }).map_err(axum::Error::new)?;
            Ok(format!("{line}\n").into())
        })
    }

    fn bound_with(&self, body: Body, last: fn(&Self, Error) -> Result<Bytes, axum::Error>) -> Body {
        if body.size_hint().exact().is_some_and(|bytes| bytes <= SMALL_BYTES) {
            return body;
        }
        let open = Some((body.into_data_stream(), Box::pin(self.clone().end()), self.clone()));
        Body::from_stream(stream::unfold(open, move |open| async move {
            let (mut chunks, mut end, tenure) = open?;
            let chunk = tokio::select! {
                biased;
                cause = &mut end => return Some((last(&tenure, cause), None)),
                chunk = chunks.next() => chunk?,
            };
            Some(match tenure.ending() {
                Some(cause) => (last(&tenure, cause), None),
                None => (chunk, Some((chunks, end, tenure))),
            })
        }))
    }
}

pub fn no_quorum() -> Error {
    ErrorCode::Unavailable.because(
        "this manager reaches no quorum, so it cannot tell who is still a user; \
         ask another, or use its socket",
    )
}
