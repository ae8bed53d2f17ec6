//! A state cut into pieces of bounded size, for snapshots, backups and the network.
//!
//! Invariant: a piece is at most one object over [`PIECE_BYTES`], and only the last is empty.

use std::{iter, path::Path};

use muster_model::{content::Payload, state::State};
use serde::{Deserialize, Serialize};

use crate::{StoreError, record};

/// Small enough that handling one does not hold up a heartbeat.
pub(crate) const PIECE_BYTES: usize = 512 * 1024;

/// Encoded values.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Piece(pub Vec<Payload>);

impl Piece {
    /// Takes values until the piece is full.
    pub fn fill(
        values: impl Iterator<Item = Result<Payload, StoreError>>,
    ) -> Result<Self, StoreError> {
        let (mut piece, mut bytes) = (Self::default(), 0);
        for value in values {
            let encoded = value?;
            bytes += encoded.as_bytes().len();
            piece.0.push(encoded);
            if bytes >= PIECE_BYTES {
                break;
            }
        }
        Ok(piece)
    }

    /// `origin` names where the piece came from.
    pub fn apply(&self, state: &mut State, origin: &Path) -> Result<(), StoreError> {
        self.0.iter().try_for_each(|object| {
            record::decode(object.as_bytes(), origin).map(|change| state.apply(&change))
        })
    }
}

pub(crate) fn split(state: &State) -> impl Iterator<Item = Result<Piece, StoreError>> {
    let mut objects = state.snapshot().map(|it| Ok(record::encode(&it)?.into())).peekable();
    iter::from_fn(move || objects.peek().is_some().then(|| Piece::fill(&mut objects)))
        .chain([Ok(Piece::default())])
}

pub(crate) fn join(
    mut next: impl FnMut() -> Result<Piece, StoreError>,
    origin: &Path,
) -> Result<State, StoreError> {
    let mut state = State::default();
    loop {
        let piece = next()?;
        if piece.0.is_empty() {
            return Ok(state);
        }
        piece.apply(&mut state, origin)?;
    }
}
