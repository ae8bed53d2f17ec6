//! Tells a node what the cluster needs its images for. A worker is sent only its tasks' revisions.

use std::time::Duration;

use muster_agent::housekeeping::{Needs, needs};
use muster_image::ImageSummary;
use muster_wire::{Access, Call, Expect, Route, Server, Target};

use crate::{
    Backend,
    view::{Error, ErrorCode},
};

/// For each manager.
const PATIENCE: Duration = Duration::from_secs(5);

/// The images of one call, each of which a manager compares with every revision.
const IMAGES_MAX: usize = 256;

pub(crate) struct ImageNeeds;

impl Call for ImageNeeds {
    const NAME: &'static str = "images.needs";
    const ACCESS: Access = Access::Nodes;
    type Request = Vec<ImageSummary>;
    type Reply = Result<Needs, String>;
}

/// Answers [`image_needs`] for as long as the route is kept.
pub fn serve_image_needs(server: &Server, node: Backend) -> Route {
    server.handle::<ImageNeeds, _>(move |peer, mut images| {
        let node = node.clone();
        images.truncate(IMAGES_MAX);
        async move {
            let state = node.read().await.map_err(|error| error.message)?;
            Ok(needs(&state, peer.node, &images))
        }
    })
}

/// A manager needs no quorum for it, since this may be what frees the disk for one.
pub async fn image_needs(node: &Backend, images: &[ImageSummary]) -> Result<Needs, Error> {
    let Some(worker) = node.worker() else {
        return Ok(needs(&node.read_or_recall().await?, node.member()?.id, images));
    };
    let mut cause = "none is known".to_owned();
    'managers: for manager in &worker.managers {
        let (manager, mut all) = (Target::new(manager, Expect::AnyManager), Needs::new());
        for some in images.chunks(IMAGES_MAX) {
            let answer = worker.peers.call::<ImageNeeds>(&manager, &some.to_vec(), PATIENCE).await;
            match answer.map_err(|error| error.to_string()).flatten() {
                Ok(needs) => all.extend(needs),
                Err(error) => {
                    cause = error;
                    continue 'managers;
                }
            }
        }
        return Ok(all);
    }
    Err(ErrorCode::Unavailable.because(format!(
        "no manager says which images a rollback needs: {cause}; `muster image rm` removes one by name"
    )))
}
