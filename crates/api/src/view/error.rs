//! The one shape of an error.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::words;

/// A message may quote a name, which may be as long as the request.
const MESSAGE_BYTES_MAX: usize = 128 << 10;

/// The body of every answer with a status of 400 or more, and a line of a stream that met a fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    pub error: Error,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: ErrorCode,
    /// What failed and what to do, for people. Its wording may change.
    pub message: String,
}

words! {
    /// What a program can branch on.
    ErrorCode {
        Invalid, NotFound, WrongMethod, Ambiguous, Conflict, TooLarge, NotManager, Locked,
        Unavailable, Internal, Unauthenticated, Forbidden,
    }
}

impl ErrorCode {
    pub fn because(self, message: impl ToString) -> Error {
        Error { code: self, message: error_text(message) }
    }
}

/// The message of any API's error, cut to a bound.
pub fn error_text(message: impl ToString) -> String {
    let text = message.to_string();
    match text.floor_char_boundary(MESSAGE_BYTES_MAX) {
        end if end < text.len() => format!("{}…", &text[..end]),
        _ => text,
    }
}
