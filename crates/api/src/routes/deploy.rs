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
    refusal::Refusal,
    spec::ImageSpec,
    state, validate,
};
use muster_plan::preview::Effort;

use super::{Answer, Backend, execute, plan, ports};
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
    let manager = node.manager()?;
    // Among many other commands, new services get no plan. It would not name the nodes that the
    // tasks get, and would double the work of a manager that is busy already.
    let known = manager.is_crowded().then(|| manager.watch());
    // New services have no digest or ports to keep, and no rollout to be warned of.
    let known = known.map(|known| known.borrow().clone()).filter(|known| {
        deployment.services.iter().all(|spec| known.service_named(spec.name.as_str()).is_none())
    });
    let is_crowded = known.is_some();
    let state = async {
        match known {
            Some(known) => Ok(known),
            None => node.read().await,
        }
    };
    let (state, warnings) = prepare(&node, state, &mut deployment).await?;
    let (before, caller) = (node.whole(state.clone())?, node.caller.clone());
    // It is worked out while the leader commits.
    let plan = (!is_crowded).then(|| {
        let copy = deployment.clone();
        plan::aside(move || plan::foresee(&before, copy, Effort::BRIEF, &caller))
    });
    let services: Vec<_> = deployment.services.iter().map(|spec| spec.name.clone()).collect();
    let mut outcome = execute(&node, Command::Deploy(Box::new(deployment))).await?;
    ports::await_new(&node, &state, &services).await;
    outcome.warnings.splice(..0, warnings);
    if let Some(plan) = plan
        && let Ok((plan, cautions)) = plan.await
        && came_true(&plan, &outcome)
    {
        outcome.warnings.extend(cautions);
        outcome.plan = Some(view::Plan { warnings: outcome.warnings.clone(), ..plan });
    }
    Ok(outcome)
}

/// All that comes before the leader. Returns the state that it went by, and the warnings.
pub async fn prepare(
    node: &Backend,
    state: impl Future<Output = Result<state::State, Error>>,
    deployment: &mut Deployment,
) -> Result<(state::State, BTreeSet<String>), Error> {
    if let Some(problem) = validate::excess(deployment) {
        return Err(Refusal::Invalid(vec![problem]).into());
    }
    // An admin's Docker client would read it as the spec, and could send it back as that.
    let services = deployment.services.iter().map(|it| &it.wording);
    let mut wordings = services.chain(deployment.networks.iter().map(|it| &it.wording));
    if !node.caller.is_admin() && wordings.any(|it| !it.is_empty()) {
        return Err(ErrorCode::Forbidden.because("only an admin may set `wording`; leave it out"));
    }
    let images = &node.images;
    // Together, so that a lack of quorum is not told only after a slow registry's answer.
    let answers = async { Ok(look_up(images, deployment).await) };
    let (answers, state) = tokio::try_join!(answers, state)?;
    let warnings = pin(deployment, &answers, &state, images)?;
    ports::refuse_taken(node, &state, deployment).await?;
    Ok((state, warnings))
}

/// It does not if another change got in between.
fn came_true(plan: &view::Plan, outcome: &view::Outcome) -> bool {
    let planned: BTreeSet<_> = (plan.changes.iter())
        .map(|it| (it.action.to_string(), it.kind.to_string(), &it.name))
        .collect();
    let is_planned = |it: &view::Change| {
        planned.contains(&(it.action.to_string(), it.kind.to_string(), &it.name))
    };
    outcome.changes.iter().all(is_planned)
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
