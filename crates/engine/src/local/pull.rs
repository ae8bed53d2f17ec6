//! `docker pull`, into this node's own store.
//!
//! Invariant: a tag is always looked up anew, and a registry that does not answer is an error.

use axum::{extract::State, response::Response};
use muster_image::{ErrorKind, ImageError, Progress};
use muster_model::{
    image::{ImageName, ImageRef, PullPolicy},
    spec::ImageSpec,
    time::Span,
};
use serde_json::json;
use tokio::sync::watch;

use crate::{
    Engine,
    error::Error,
    extract::Query,
    login::Offered,
    respond::{self, JSON_MEDIA},
};

pub async fn pull(
    State(engine): State<Engine>,
    offered: Offered,
    query: Query,
) -> Result<Response, Error> {
    let name = wanted(&query)?;
    let platform = query.get("platform").map(str::parse).transpose().map_err(Error::invalid)?;
    let (store, login) = (engine.node.images.clone(), offered.login().cloned());
    let digest = store.resolve(&name, login.as_ref()).await.map_err(refusal)?;
    let spec = ImageSpec {
        platform,
        pull: PullPolicy::Every(Span::ZERO),
        ..ImageRef::Named(name.clone()).into()
    };
    let before = store.held(&spec).map(|image| image.id.clone());

    Ok(respond::stream(JSON_MEDIA, |out| async move {
        let version = name.tag.clone().unwrap_or_else(|| digest.to_string());
        let from = format!("Pulling from {}", name.repository);
        out.document(&json!({"status": from, "id": version})).await;

        let (tell, mut progress) = watch::channel(Progress::default());
        let pull = store.ensure(&spec, login.as_ref(), move |now| _ = tell.send(now));
        let report = async {
            while progress.changed().await.is_ok() {
                let Progress { bytes, bytes_done, .. } = *progress.borrow_and_update();
                let detail = json!({"current": bytes_done, "total": bytes});
                let status = if bytes_done < bytes { "Downloading" } else { "Download complete" };
                let id = digest.hex().get(..12);
                out.document(&json!({"status": status, "id": id, "progressDetail": detail})).await;
            }
            std::future::pending().await
        };
        let pulled = tokio::select! {
            pulled = pull => pulled,
            never = report => never,
        };
        let news = match pulled {
            Ok(image) if Some(&image.id) == before.as_ref() => "Image is up to date",
            Ok(_) => "Downloaded newer image",
            Err(cause) => {
                let text = cause.to_string();
                return out
                    .document(&json!({"errorDetail": {"message": text}, "error": text}))
                    .await;
            }
        };
        out.document(&json!({"status": format!("Digest: {digest}")})).await;
        out.document(&json!({"status": format!("Status: {news} for {name}")})).await;
    }))
}

/// The parameter `tag`, which may be a digest, replaces any that the name has.
pub fn wanted(query: &Query) -> Result<ImageName, Error> {
    let text = query.get("fromImage").ok_or_else(|| {
        Error::unsupported(
            "Muster does not import file systems; use `docker load` or `docker pull`",
        )
    })?;
    let name: ImageName = text.parse().map_err(Error::invalid)?;
    let bare = super::images::repository(&name);
    let is_versioned = text.rsplit('/').next().is_some_and(|last| last.contains(':'));
    match query.get("tag") {
        Some(digest) if digest.contains(':') => format!("{bare}@{digest}").parse(),
        Some(tag) => format!("{bare}:{tag}").parse(),
        None if is_versioned => Ok(name),
        None => return Err(Error::unsupported("Muster pulls one tag at a time; name one")),
    }
    .map_err(Error::invalid)
}

fn refusal(error: ImageError) -> Error {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::Unauthorised => Error::not_found(error),
        _ => Error::internal(error),
    }
}
