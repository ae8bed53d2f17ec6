//! Deploys, after asking registries what the images' tags point to.
//!
//! Invariant: the manager hears of a deployment only once every registry has
//! answered or been given up on, so a slow one never holds up the leader.

use std::collections::{BTreeMap, BTreeSet};

use axum::extract::State;
use futures_util::{StreamExt, stream};
use muster_image::{ErrorKind, ImageError, ImageStore};
use muster_model::{
    command::{Command, Deployment},
    image::{Digest, ImageName, ImageRef, PullPolicy},
    spec::{Driver, ImageSpec, NetworkMode, PublishMode, ServiceSpec},
    state,
    task::PublishedPort,
};

use super::{Answer, Backend, execute};
use crate::{
    extract::Document,
    view::{self, Error, ErrorCode},
};

/// Enough for a large stack at once, and few enough for a registry's rate limit.
const LOOKUPS_AT_ONCE_MAX: usize = 32;

pub async fn deploy(
    State(node): State<Backend>,
    Document(view::Deployment(mut deployment)): Document<view::Deployment>,
) -> Answer<view::Outcome> {
    let images = &node.images;
<<<<<<< 0946b71c90b1f04c3bd92758e28ac123c982b18e
    // Together, so that a lack of quorum is not told only after a slow registry's answer.
    let answers = async { Ok(look_up(images, &deployment).await) };
    let (answers, state) = tokio::try_join!(answers, node.read())?;
    let warnings = pin(&mut deployment, &answers, &state, images)?;
    let mut outcome = execute(&node, Command::Deploy(Box::new(deployment))).await?;
=======
    let answers = look_up(images, &deployment).await;
    let warnings = pin(&mut deployment, &answers, &node.manager.read().await?, images)?;
    refuse_taken_ports(&node, &deployment).await?;
    let mut outcome = execute(&node.manager, Command::Deploy(Box::new(deployment))).await?;
>>>>>>> a22f43cf47abf0ccf281fada14ac0bbddd49d4a0
    outcome.warnings.splice(..0, warnings);
    Ok(outcome)
}

/// A new port replaces no task, so no failed start would tell that another program has it.
async fn refuse_taken_ports(node: &Backend, deployment: &Deployment) -> Result<(), Error> {
    let state = node.manager.read().await?;
    for spec in &deployment.services {
        let (ports, check) = (added_ports(&state, spec), node.check_ports.clone());
        if ports.is_empty() {
            continue;
        }
        let checked = tokio::task::spawn_blocking(move || check(&ports)).await;
        checked.map_err(|error| ErrorCode::Internal.because(error))?.map_err(|error| {
            ErrorCode::Conflict
                .because(format!("service {}: {error}\nNothing was changed.", spec.name))
        })?;
    }
    Ok(())
}

/// The fixed ports that `spec` adds to a deployed service, unless its own tasks may be what listens.
fn added_ports(state: &state::State, spec: &ServiceSpec) -> Vec<PublishedPort> {
    let deployed = state.service_named(spec.name.as_str()).filter(|service| {
        let task = &service.spec.task;
        task.driver != Driver::Process && task.network != NetworkMode::Host
    });
    let Some(deployed) = deployed else { return Vec::new() };
    let added = (spec.endpoint.ports.iter()).filter(|port| {
        port.mode == PublishMode::Ingress && !deployed.spec.endpoint.ports.contains(port)
    });
    let fixed = added.filter_map(|port| {
        let published = port.published.filter(|choice| choice.first == choice.last)?.first;
        let (protocol, host_ip, target) = (port.protocol, port.host_ip, port.target);
        Some(PublishedPort { published, protocol, host_ip, target })
    });
    fixed.collect()
}

type Answers = BTreeMap<ImageName, Result<Digest, ImageError>>;

/// The tag that a deploy pins, if `image` has one.
fn open_tag(image: &ImageSpec) -> Option<&ImageName> {
    let pins = matches!(image.pull, PullPolicy::Pin | PullPolicy::Always) && image.pinned.is_none();
    match &image.reference {
        ImageRef::Named(name) if pins && name.digest.is_none() => Some(name),
        _ => None,
    }
}

async fn look_up(images: &ImageStore, deployment: &Deployment) -> Answers {
    let specs = deployment.services.iter().filter_map(|service| service.task.image.as_ref());
    let names: BTreeSet<ImageName> = specs.filter_map(open_tag).cloned().collect();
    let lookups = stream::iter(names).map(|name| async move {
        let answer = images.resolve(&name, deployment.logins.get(&name.registry)).await;
        (name, answer)
    });
    lookups.buffer_unordered(LOOKUPS_AT_ONCE_MAX).collect().await
}

/// Returns the warnings, or every image that stops the deploy.
fn pin(
    deployment: &mut Deployment,
    answers: &Answers,
    state: &state::State,
    images: &ImageStore,
) -> Result<BTreeSet<String>, Error> {
    let (mut warnings, mut refusals, mut code) =
        (BTreeSet::new(), Vec::new(), ErrorCode::Unavailable);
    for service in &mut deployment.services {
        let Some(image) = &mut service.task.image else { continue };
        let error = match open_tag(image).and_then(|name| answers.get(name)) {
            None => continue,
            Some(Ok(digest)) => {
                image.pinned = Some(digest.clone());
                continue;
            }
            Some(Err(error)) => error,
        };
        let deployed = state.service_named(service.name.as_str());
        let earlier = deployed.and_then(|service| service.spec.task.image.as_ref());
        let unchanged = earlier.filter(|earlier| earlier.reference == image.reference);
        let held_under_tag = images.held(image).is_some();
        image.pinned = unchanged.and_then(|earlier| earlier.pinned.clone());
        let held = held_under_tag || images.held(image).is_some();
        let denied = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unauthorised);
        if image.pull == PullPolicy::Always || (denied && !held) {
            refusals.push(format!("service {}: {error}", service.name));
            code = if denied { ErrorCode::NotFound } else { code };
            continue;
        }
        let instead = match (&image.pinned, held) {
            (Some(_), _) => "keeps the digest that it has",
            (None, true) => "runs from the copy that this node holds",
            (None, false) => "is not pinned, and its tasks will try to pull it",
        };
        // What follows the cause is advice, which those who have the image do not need.
        let said = error.to_string();
        let said = said.split_once("; ").filter(|_| held).map_or(&*said, |(cause, _)| cause);
        warnings.insert(format!("{} {instead}: {said}", image.reference));
    }
    if refusals.is_empty() {
        return Ok(warnings);
    }
    Err(code.because(format!("{}\nNothing was changed.", refusals.join("\n"))))
}
