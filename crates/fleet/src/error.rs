//! fleet's one shape of an error.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use muster_api::view::{self, ErrorCode};

use crate::shapes::{ErrorBody, Fault};

#[derive(Debug, PartialEq)]
pub struct Error {
    status: StatusCode,
    message: String,
}

impl Error {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: view::error_text(message) }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn conflict(message: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }
}

impl From<view::Error> for Error {
    fn from(view::Error { code, message }: view::Error) -> Self {
        let status = match code {
            ErrorCode::Invalid => StatusCode::BAD_REQUEST,
            // A 404 would say that the unit is missing, and not a secret that it names.
            ErrorCode::NotFound | ErrorCode::Ambiguous | ErrorCode::Conflict => {
                StatusCode::CONFLICT
            }
            ErrorCode::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            ErrorCode::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorCode::Forbidden => StatusCode::FORBIDDEN,
            ErrorCode::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorCode::NotManager | ErrorCode::Locked | ErrorCode::Unavailable => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            ErrorCode::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { status, message }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let error = Fault { code: self.status.as_u16(), message: self.message };
        (self.status, Json(ErrorBody { error })).into_response()
    }
}
