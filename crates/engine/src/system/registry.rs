//! Asks a registry on a client's behalf: what a tag points to, and whether a login is good.

use axum::{Json, extract::State, http::StatusCode};
use muster_image::{ErrorKind, ImageError, credentials::Credentials};
use muster_model::image::{ImageName, ImageRef};
use serde_json::{Value, json};

use crate::{
    Engine,
    error::Error,
    extract::{Document, Name},
    login::Offered,
};

pub async fn describe(
    State(engine): State<Engine>,
    Name(rest): Name,
    offered: Offered,
) -> Result<Json<Value>, Error> {
    let text = rest.strip_suffix("/json").ok_or_else(|| Error::not_found("page not found"))?;
    let name = match text.parse().map_err(Error::invalid)? {
        ImageRef::Named(name) => name,
        ImageRef::Id(_) => return Err(Error::invalid("no manifest found for full image ID")),
    };
    let found = engine.node.images.describe(&name, offered.login()).await.map_err(failure)?;
    let platforms = found.platforms.iter().map(|it| {
        let mut platform =
            json!({"architecture": it.architecture.as_deref().unwrap_or_default(), "os": it.os});
        if let Some(variant) = &it.variant {
            platform["variant"] = variant.as_str().into();
        }
        platform
    });
    Ok(Json(json!({
        "Descriptor": {"mediaType": found.media_type, "digest": found.digest, "size": found.size},
        "Platforms": platforms.collect::<Vec<_>>(),
    })))
}

/// The client keeps the login, and the node does not.
pub async fn log_in(
    State(engine): State<Engine>,
    Document(sent): Document<Credentials>,
) -> Result<Json<Value>, Error> {
    let login = sent.login().ok_or_else(|| Error::invalid("give a username and a password"))?;
    let registry = sent.registry();
    let valid = format!("{registry}/any/any").parse::<ImageName>().is_ok();
    if !valid {
        return Err(Error::invalid(format!("{registry:?} is not the address of a registry")));
    }
    engine.node.images.check_login(registry, &login).await.map_err(failure)?;
    Ok(Json(json!({"IdentityToken": "", "Status": "Login Succeeded"})))
}

fn failure(error: ImageError) -> Error {
    match error.kind() {
        ErrorKind::NotFound => Error::not_found(error),
        ErrorKind::Unauthorised => Error::new(StatusCode::UNAUTHORIZED, error),
        _ => Error::internal(error),
    }
}
