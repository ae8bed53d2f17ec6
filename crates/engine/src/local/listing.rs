//! `docker ps`: which containers a request's filters let through.

use std::ops::RangeInclusive;

use axum::{extract::State, response::Response};
use muster_docker::show::container_id;
use muster_model::{
    image::{ImageName, ImageRef},
    spec::{MountSource, Protocol},
};

use super::{
    container::{self, Container, Origin, Phase},
    describe, now,
};
use crate::{Engine, error::Error, extract::Query, filters::Filters};

const FILTERS: [&str; 15] = [
    "ancestor",
    "before",
    "exited",
    "expose",
    "health",
    "id",
    "is-task",
    "isolation",
    "label",
    "name",
    "network",
    "publish",
    "since",
    "status",
    "volume",
];
const STATUSES: [&str; 7] =
    ["created", "restarting", "running", "removing", "paused", "exited", "dead"];
const HEALTHS: [&str; 4] = ["starting", "healthy", "unhealthy", "none"];

pub async fn list(State(engine): State<Engine>, query: Query) -> Result<Response, Error> {
    let filters = query.filters(&FILTERS)?;
    let limit = query.get("limit").map(str::parse::<i64>).transpose();
    let limit = limit.map_err(|cause| Error::invalid(format!("invalid limit: {cause}")))?;
    let limit = limit.and_then(|limit| usize::try_from(limit).ok()).filter(|limit| *limit > 0);
    let all = query.flag("all") || limit.is_some() || !filters.values("status").is_empty();
    let is_relative = ["before", "since"].iter().any(|key| !filters.values(key).is_empty());

    let containers = container::list(&engine, all || is_relative).await?;
    muster_api::listing(containers.len(), move || {
        let chosen = select(&containers, &filters)?.into_iter();
        let chosen = chosen.filter(|container| all || container.phase() == Phase::Running);
        let now = now();
        Ok(Vec::from_iter(
            chosen.take(limit.unwrap_or(usize::MAX)).map(|it| describe::row(it, now)),
        ))
    })
    .await
}

/// `containers` are newest first.
pub fn select<'a>(
    containers: &'a [Container],
    filters: &Filters,
) -> Result<Vec<&'a Container>, Error> {
    let valid = |key: &str, test: &dyn Fn(&str) -> bool| {
        let wrong = filters.values(key).iter().find(|value| !test(value));
        wrong.map_or(Ok(()), |value| Err(Error::invalid(format!("invalid filter '{key}={value}'"))))
    };
    valid("status", &|value| STATUSES.contains(&value))?;
    valid("health", &|value| HEALTHS.contains(&value))?;
    valid("exited", &|value| value.parse::<i32>().is_ok())?;
    valid("publish", &|value| ports(value).is_some())?;
    valid("expose", &|value| ports(value).is_some())?;
    let (name, id) = (filters.pattern("name")?, filters.pattern("id")?);
    let are_tasks_wanted = filters.flag("is-task")?.unwrap_or(true);

    let position = |text: &String| {
        let found = container::choose(containers.iter().map(|it| (it.id, it.name())), text)?;
        let position = containers.iter().position(|container| Some(container.id) == found);
        position.ok_or_else(|| Error::not_found(format!("No such container: {text}")))
    };
    let first = filters.values("before").last().map(position).transpose()?.map_or(0, |at| at + 1);
    let end = filters.values("since").last().map(position).transpose()?.unwrap_or(containers.len());

    let passes = |container: &&Container| {
        let has = |key, test: fn(&Origin, &str) -> bool| {
            filters.allows(key, |value| container.origin.as_ref().is_some_and(|it| test(it, value)))
        };
        are_tasks_wanted
            && (name(&container.name()) || name(&format!("/{}", container.name())))
            && id(&container_id(container.id))
            && filters.is("status", container.phase().word())
            && filters.is("health", container.health().unwrap_or("none"))
            && filters.allows("exited", |code| {
                container.phase() == Phase::Exited && code.parse() == Ok(container.exit_code())
            })
            && filters.labels("label", &container.labels())
            && has_port(container, filters)
            && has("ancestor", runs_image)
            && has("network", is_on_network)
            && has("volume", mounts)
    };
    Ok(containers.get(first..end).unwrap_or_default().iter().filter(passes).collect())
}

/// As in dockerd, a match for either of the two filters is enough.
fn has_port(container: &Container, filters: &Filters) -> bool {
    let asks = |key, (port, protocol): (u16, Protocol)| {
        let mut wanted = filters.values(key).iter().filter_map(|value| ports(value));
        wanted.any(|(range, name)| range.contains(&port) && name == protocol.to_string())
    };
    ["publish", "expose"].iter().all(|key| filters.values(key).is_empty())
        || describe::unpublished_ports(container).into_iter().any(|port| asks("expose", port))
        || describe::live_ports(container).iter().any(|port| {
            asks("publish", (port.published, port.protocol))
                || asks("expose", (port.target, port.protocol))
        })
}

/// `80`, `80/udp` or `8000-8080/tcp`.
fn ports(text: &str) -> Option<(RangeInclusive<u16>, &str)> {
    let (range, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    Some((first.parse().ok()?..=last.parse().ok()?, protocol))
}

fn runs_image(origin: &Origin, text: &str) -> bool {
    let start = text.strip_prefix("sha256:").unwrap_or(text);
    let by_id = origin.image.iter().any(|it| !start.is_empty() && it.id.hex().starts_with(start));
    by_id
        || origin.spec.image.as_ref().zip(text.parse::<ImageName>().ok()).is_some_and(
            |(image, wanted)| {
                let ImageRef::Named(name) = &image.reference else { return false };
                let same_version = match &wanted.digest {
                    Some(digest) => name.digest.as_ref().or(image.pinned.as_ref()) == Some(digest),
                    None => name.tag == wanted.tag,
                };
                same_version
                    && (&name.registry, &name.repository) == (&wanted.registry, &wanted.repository)
            },
        )
}

fn is_on_network(origin: &Origin, text: &str) -> bool {
    let mut networks = origin.networks.iter();
    text == describe::network_mode(Some(origin))
        || networks.any(|it| it.spec.name.as_str() == text || it.id.to_string().starts_with(text))
}

fn mounts(origin: &Origin, text: &str) -> bool {
    origin.spec.mounts.iter().any(|mount| {
        mount.target == text
            || matches!(&mount.source, MountSource::Volume(it) if it.name.as_deref() == Some(text))
            || matches!(&mount.source, MountSource::Bind(it) if it.path == text)
    })
}
