//! Reads a request's JSON body, for every API.
//!
//! Invariant: a body is bounded in bytes, values and time, a large one counts against its client
//! until it is answered, and no error quotes a value, which may be secret.

use std::{fmt::Display, time::Duration};

use axum::body::{Body, HttpBody};
use futures_util::StreamExt;
use muster_model::quantity::Bytes;
use serde::de::DeserializeOwned;

use crate::{
    crowd::{Claim, in_turn},
    view::{Error, ErrorCode},
};

/// Room for a stack with dozens of configs of the largest size.
pub const BYTES_MAX: usize = 64 << 20;

/// A value of two bytes can take hundreds once it is read.
const VALUES_MAX: usize = 1_000_000;

/// What a value counts as, so that the most values count as about the most bytes.
const VALUE_BYTES: usize = 64;

/// A document up to this size takes less than a millisecond, and is not worth counting.
pub const SMALL_BYTES: usize = 64 << 10;

/// A client has its whole document before it starts to send it.
const PATIENCE: Duration = Duration::from_secs(60);

/// What `decode` makes of the body.
pub async fn read_document<T: Send + 'static>(
    body: Body,
    decode: fn(&[u8]) -> T,
) -> Result<T, Error> {
    let received = tokio::time::timeout(PATIENCE, receive(body)).await;
    let (bytes, claim) = received.map_err(|_| invalid_body("it did not arrive in time"))??;
    let Some(mut claim) = claim else { return Ok(decode(&bytes)) };
    let decoded = in_turn(move || {
        let values = count_values(&bytes);
        if values > VALUES_MAX {
            return Err(too_large(format!("{VALUES_MAX} JSON values")));
        }
        claim.grow_to(values * VALUE_BYTES)?;
        Ok((decode(&bytes), claim))
    });
    let (decoded, claim) = decoded.await??;
    claim.keep();
    Ok(decoded)
}

async fn receive(body: Body) -> Result<(Vec<u8>, Option<Claim>), Error> {
    let mut claim: Option<Claim> = None;
    let mut make_room = |length: usize| match &mut claim {
        _ if length <= SMALL_BYTES => Ok(()),
        _ if length > BYTES_MAX => Err(too_large(Bytes(BYTES_MAX as u64))),
        Some(claim) => claim.grow_to(length),
        none => Claim::of_bytes(length).map(|new| *none = Some(new)),
    };
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    make_room(announced)?;
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::with_capacity(announced));
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(invalid_body)?;
        make_room(bytes.len() + chunk.len())?;
        bytes.extend_from_slice(&chunk);
    }
    Ok((bytes, claim))
}

/// Each value but the outermost follows a comma or an opening bracket.
fn count_values(json: &[u8]) -> usize {
    let (mut values, mut in_string, mut bytes) = (1, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b',' | b'[' | b'{' if !in_string => values += 1,
            _ => {}
        }
    }
    values
}

/// By the native API's rules. The error gives a line and a column in place of the value there.
pub fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    serde_json::from_slice(json).map_err(|error| {
        let said = error.to_string();
        let quoting = ["invalid type: ", "invalid value: ", "unknown variant "];
        let quotes = quoting.iter().any(|start| said.starts_with(start));
        let parts = said.rsplit_once(", expected ").filter(|_| quotes);
        let Some((found, expected)) = parts else { return said };
        let kind = found.split(['`', '"']).next().unwrap_or_default().trim_end();
        format!("{kind}, expected {expected}")
    })
}

pub fn invalid_body(cause: impl Display) -> Error {
    ErrorCode::Invalid.because(format!("the request's body is invalid: {cause}"))
}

fn too_large(limit: impl Display) -> Error {
    ErrorCode::TooLarge.because(format!(
        "the request is larger than {limit}; split the stack, or move data into an image"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::{Deployment, NewContent};

    #[test]
    fn punctuation_in_a_string_is_no_value() {
        assert_eq!(count_values(br#"{"a,[": ["\\", "\",{", 3], "b": null}"#), 6);
    }

    #[test]
    fn an_error_gives_the_place_of_a_value_and_not_the_value() {
        let secret = |data| decode::<NewContent>(format!(r#"{{"data": {data}}}"#).as_bytes());
        let login =
            |login| decode::<Deployment>(format!(r#"{{"logins": {{"r": {login}}}}}"#).as_bytes());
        for error in [
            secret("271828").unwrap_err(),
            secret("-271828.5").unwrap_err(),
            login(r#""me:271828, expected 271828""#).unwrap_err(),
        ] {
            assert!(error.contains(", expected ") && error.contains("line 1"), "{error}");
            assert!(!error.contains("2718"), "{error}");
        }
    }
}
