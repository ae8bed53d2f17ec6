//! `docker images`, `image inspect` and `load`, on this node's own store.

use std::collections::BTreeSet;

use axum::{
    Extension, Json,
    body::Body,
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use muster_api::view::ErrorCode;
use muster_docker::ApiVersion;
use muster_image::{ImageStore, ImageSummary};
use muster_model::{
    Labels,
    image::{Digest, ImageName, ImageRef},
};
use serde_json::{Value, json};

use super::{container, unix_seconds};
use crate::{
    Engine,
    error::Error,
    extract::{Name, Query},
    filters::moment,
    respond::JSON_MEDIA,
};

const FILTERS: [&str; 6] = ["before", "dangling", "label", "reference", "since", "until"];

pub async fn list(
    State(engine): State<Engine>,
    Extension(version): Extension<ApiVersion>,
    query: Query,
) -> Result<Response, Error> {
    let (store, filters) = (&engine.node.images, query.filters(&FILTERS)?);
    let dangling = filters.flag("dangling")?;
    let globs = filters.values("reference").iter().map(String::as_str);
    let globs = globs.chain(query.get("filter").filter(|_| version < ApiVersion::new(1, 41)));
    let globs = globs.map(glob).collect::<Result<Vec<_>, _>>()?;
    let age = |key| filters.values(key).last().map(|name| find(store, name)).transpose();
    let (before, since) = (age("before")?, age("since")?);
    let until = filters.values("until").iter().map(|text| moment(text));
    let until = until.collect::<Result<Vec<_>, _>>()?;
    let containers = container::list(&engine, false).await.unwrap_or_default();
    let (store, images) = (store.clone(), store.list());
    muster_api::listing(images.len(), move || {
        let in_use =
            containers.iter().filter_map(|it| Some(&it.origin.as_ref()?.image.as_ref()?.id));

        let row = |mut image: ImageSummary| {
            let labels = labels(&store, &image.id);
            let passes = dangling.is_none_or(|dangling| dangling == image.names.is_empty())
                && filters.labels("label", &labels)
                && before.as_ref().is_none_or(|other| image.created < other.created)
                && until.iter().all(|until| image.created.is_none_or(|created| created < *until))
                && since.as_ref().is_none_or(|other| image.created > other.created);
            if !globs.is_empty() {
                let forms = |name: &ImageName| [name.to_string(), repository(name)];
                image.names.retain(|name| {
                    forms(name).iter().any(|form| globs.iter().any(|glob| glob.is_match(form)))
                });
            }
            (passes && (globs.is_empty() || !image.names.is_empty())).then(|| {
                let (mut tags, mut digests) = (json!(image.names), json!(repo_digests(&image)));
                if image.names.is_empty() && version < ApiVersion::new(1, 43) {
                    (tags, digests) = (json!(["<none>:<none>"]), json!(["<none>@<none>"]));
                }
                json!({
                    "Id": image.id,
                    "ParentId": "",
                    "RepoTags": tags,
                    "RepoDigests": digests,
                    "Created": image.created.map_or(0, unix_seconds),
                    "Size": image.size.0,
                    "VirtualSize": image.size.0,
                    "SharedSize": -1,
                    "Labels": labels,
                    "Containers": in_use.clone().filter(|id| **id == image.id).count(),
                })
            })
        };
        Ok(Vec::from_iter(images.into_iter().filter_map(row)))
    })
    .await
}

/// A name may hold slashes, so this is given all that follows `/images/`.
pub async fn inspect(State(engine): State<Engine>, Name(path): Name) -> Result<Json<Value>, Error> {
    let name = path.strip_suffix("/json").ok_or_else(|| {
        Error::unsupported("Muster lists, inspects, loads and pulls images, and no more")
    })?;
    let store = &engine.node.images;
    let image = find(store, name)?;
    let file = store.configuration(&image.id).ok_or_else(|| absent(name))?;
    let file: Value = serde_json::from_slice(&file).map_err(Error::internal)?;
    let text = |key| file.get(key).and_then(Value::as_str).unwrap_or("");
    let config = file.get("config").filter(|config| config.is_object());
    Ok(Json(json!({
        "Id": image.id,
        "RepoTags": image.names,
        "RepoDigests": repo_digests(&image),
        "Parent": "",
        "Comment": text("comment"),
        "Created": text("created"),
        "Author": text("author"),
        "Config": config.unwrap_or(&json!({})),
        "Architecture": text("architecture"),
        "Variant": text("variant"),
        "Os": text("os"),
        "Size": image.size.0,
        "VirtualSize": image.size.0,
        "RootFS": {"Type": "layers", "Layers": file.pointer("/rootfs/diff_ids")},
    })))
}

pub async fn load(State(engine): State<Engine>, archive: Body) -> Result<Response, Error> {
    let mut lines = String::new();
    for image in muster_api::load_images(engine.node.images.clone(), archive).await? {
        let named = image.names.iter().map(|name| format!("Loaded image: {name}\n"));
        let unnamed = image.names.is_empty().then(|| format!("Loaded image ID: {}\n", image.id));
        lines.extend(named.chain(unnamed).map(|text| format!("{}\r\n", json!({"stream": text}))));
    }
    Ok(([(header::CONTENT_TYPE, JSON_MEDIA)], lines).into_response())
}

fn find(store: &ImageStore, name: &str) -> Result<ImageSummary, Error> {
    let images = store.list();
    let (_, id) = muster_api::find_image(&images, name).map_err(|error| match error.code {
        ErrorCode::NotFound => absent(name),
        _ => error.into(),
    })?;
    images.into_iter().find(|image| image.id == id).ok_or_else(|| absent(name))
}

fn absent(name: &str) -> Error {
    let name = name.parse::<ImageRef>().map_or(name.to_owned(), |name| name.to_string());
    Error::not_found(format!("No such image: {name}"))
}

fn labels(store: &ImageStore, id: &Digest) -> Labels {
    let image = store.held(&ImageRef::Id(id.clone()).into());
    image.map(|image| image.config.labels.clone()).unwrap_or_default()
}

pub fn repository(name: &ImageName) -> String {
    ImageName { tag: None, digest: None, ..name.clone() }.to_string()
}

/// A digest means the same in every repository, so the store does not note where it came from.
fn repo_digests(image: &ImageSummary) -> BTreeSet<String> {
    let of = |name| image.digests.iter().map(move |it| format!("{}@{it}", repository(name)));
    image.names.iter().flat_map(of).collect()
}

/// A shell's pattern, in which no wildcard stands for a slash.
pub fn glob(text: &str) -> Result<regex_lite::Regex, Error> {
    let translated = text.chars().map(|character| match character {
        '*' => "[^/]*".to_owned(),
        '?' => "[^/]".to_owned(),
        '[' | ']' | '^' | '-' => character.to_string(),
        other => regex_lite::escape(&other.to_string()),
    });
    regex_lite::Regex::new(&format!("^{}$", translated.collect::<String>()))
        .map_err(|_| Error::invalid(format!("invalid filter 'reference={text}'")))
}
