//! This node's images.

use std::collections::BTreeSet;

use axum::{Json, body::Body, extract::State};
use muster_agent::housekeeping::{Need, named_images};
use muster_image::{ImageStore, ImageSummary};
use muster_model::{
    image::{Digest, ImageRef},
    name::NodeName,
    service::Revision,
    spec::ImageSpec,
};

use super::{Answer, Backend, done};
use crate::{
    archive::blocking,
    extract::Name,
    image_needs, lookup, relay, spread, translate,
    view::{self, DeliveryResult, Error, ErrorCode},
};

pub async fn list(State(node): State<Backend>) -> Json<Vec<view::Image>> {
    Json(node.images.list().iter().map(translate::image).collect())
}

pub async fn load(State(node): State<Backend>, body: Body) -> Answer<Vec<view::Image>> {
    spread::load(node.images, body).await.map(Json)
}

/// An archive that this node refuses is an error; what becomes of it elsewhere is a result.
pub async fn load_everywhere(
    State(node): State<Backend>,
    body: Body,
) -> Answer<view::Distribution> {
    let state = node.read_or_recall().await?;
    let me = node.member()?;
    let delivery =
        |name: &NodeName, result, reason| view::Delivery { node: name.to_string(), result, reason };
    let mut nodes = vec![delivery(&me.description.name, DeliveryResult::Loaded, None)];
    let (mut names, mut targets) = (Vec::new(), Vec::new());
    for other in state.nodes().filter(|other| other.id != me.id) {
        let name = &other.description.name;
        match (translate::node(other).status, relay::target(other)) {
            (view::NodeStatus::Ready, Ok(target)) => {
                names.push(name);
                targets.push(target);
            }
            (view::NodeStatus::Ready, Err(cause)) => {
                nodes.push(delivery(name, DeliveryResult::Failed, Some(cause)))
            }
            (status, _) => {
                nodes.push(delivery(name, DeliveryResult::Skipped, Some(format!("it is {status}"))))
            }
        }
    }
    let (images, sent) = spread::load_everywhere(node.images, &me.peers, &targets, body).await;
    nodes.extend(names.into_iter().zip(sent).map(|(name, sent)| match sent {
        Ok(()) => delivery(name, DeliveryResult::Loaded, None),
        Err(cause) => delivery(name, DeliveryResult::Failed, Some(cause)),
    }));
    nodes.sort_by(|a, b| a.node.cmp(&b.node));
    Ok(Json(view::Distribution { images: images?, nodes }))
}

/// The images that current revisions need. A worker knows only those of its tasks. This needs no
/// quorum, since it may be what frees the disk for one.
async fn needed(node: &Backend) -> Result<BTreeSet<Digest>, Error> {
    if node.worker().is_some() {
        let revisions = &node.own_tasks().await?.assignment.revisions;
        return Ok(named_by(revisions.values().map(|revision| &**revision), &node.images));
    }
    let state = node.read_or_recall().await?;
    let services = state.services().map(|service| service.id).chain(state.departing_services());
    let is_current = |revision: &Revision| {
        state.service(revision.service).is_some_and(|service| service.revision == revision.number)
    };
    let revisions = services.flat_map(|service| state.revisions(service)).map(|it| &**it);
    Ok(named_by(revisions.filter(|revision| is_current(revision)), &node.images))
}

/// An image that only an earlier revision names may be removed by name.
pub async fn remove(State(node): State<Backend>, Name(name): Name) -> Answer<view::Outcome> {
    let (keep, images) = (needed(&node).await?, node.images);
    let (reference, id) = find(&images.list(), &name)?;
    let change = removal(&id, reference.to_string());
    blocking(move || Ok(images.remove(&reference, &keep)?)).await?;
    done([change])
}

pub async fn prune(State(node): State<Backend>) -> Answer<view::Outcome> {
    let (needs, images) = (image_needs(&node, &node.images.list()).await?, node.images);
    let removed = blocking(move || {
        // One that has arrived since the question stays too.
        let held = images.list().into_iter().map(|image| image.id);
        Ok(images.prune(&held.filter(|id| needs.get(id) != Some(&Need::Unnamed)).collect())?)
    });
    let removed = removed.await?;
    done(removed.images.iter().map(|image| {
        removal(&image.id, image.names.first().map_or(image.id.to_string(), ToString::to_string))
    }))
}

fn removal(id: &Digest, name: String) -> view::Change {
    view::Change { action: view::Action::Remove, kind: view::Kind::Image, id: id.to_string(), name }
}

/// The pinned digests and the ids of the images that `revisions` run or mount.
fn named_by<'a>(
    revisions: impl Iterator<Item = &'a Revision>,
    images: &ImageStore,
) -> BTreeSet<Digest> {
    let specs = revisions.flat_map(|revision| named_images(&revision.spec.task));
    let digests = |spec: ImageSpec| [images.held(&spec).map(|image| image.id.clone()), spec.pinned];
    specs.flat_map(digests).flatten().collect()
}

/// By a tag, a name with a digest, or the start of an id.
pub fn find(images: &[ImageSummary], text: &str) -> Result<(ImageRef, Digest), Error> {
    if let Ok(ImageRef::Named(name)) = text.parse() {
        let has_it = |image: &&ImageSummary| match &name.digest {
            Some(digest) => image.digests.contains(digest),
            None => image.names.contains(&name),
        };
        if let Some(image) = images.iter().find(has_it) {
            return Ok((ImageRef::Named(name), image.id.clone()));
        }
    }
    let start = text.strip_prefix("sha256:").unwrap_or(text);
    let mut matches =
        images.iter().filter(|image| !start.is_empty() && image.id.hex().starts_with(start));
    match (matches.next(), matches.next()) {
        (Some(image), None) => Ok((ImageRef::Id(image.id.clone()), image.id.clone())),
        (Some(_), Some(_)) => Err(ErrorCode::Ambiguous
            .because(format!("{text:?} starts the id of more than one image; give more of it"))),
        (None, _) => {
            let names = images.iter().flat_map(|image| &image.names);
            let names: Vec<_> = names.map(ToString::to_string).collect();
            Err(lookup::not_found("image", text, names.iter().map(String::as_str)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_found_by_its_tag_before_the_start_of_an_id() {
        let image = |id: &str, name: &str| ImageSummary {
            id: format!("sha256:{id:0<64}").parse().unwrap(),
            names: vec![name.parse().unwrap()],
            digests: Vec::new(),
            size: Default::default(),
            created: None,
        };
        let images = [image("db1", "redis:7"), image("db2", "nginx"), image("aa", "db1")];
        for (typed, expected) in [
            ("nginx", Ok("db2")),
            ("db1", Ok("aa0")),
            ("db10", Ok("db1")),
            ("sha256:db2", Ok("db2")),
            ("db", Err(ErrorCode::Ambiguous)),
            ("sha256:", Err(ErrorCode::NotFound)),
        ] {
            let found = find(&images, typed);
            let found = found.as_ref().map(|(_, id)| &id.hex()[..3]).map_err(|error| error.code);
            assert_eq!(found, expected, "{typed}");
        }
        assert!(find(&images, "redis:8").unwrap_err().message.contains("`redis:7`"));
    }
}
