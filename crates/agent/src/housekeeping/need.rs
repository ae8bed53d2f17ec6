//! What a cluster needs a node's images for, and which of them may go.
//!
//! Invariant: an image that cannot be pulled again goes only if no stored revision names it.

use std::collections::BTreeMap;

use muster_image::{ImageSummary, Origin, Stocked};
use muster_model::{
    id::NodeId,
    image::{Digest, ImageRef, PullPolicy},
    spec::{ImageSpec, MountSource, TaskSpec},
    state::State,
};
use serde::{Deserialize, Serialize};

/// From the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    Unnamed,
    /// By a revision before the previous one.
    Earlier,
    /// By the current or previous revision of a service with no task on the node, ended or not.
    Elsewhere,
    /// The same with such a task, or with a spec that forbids a pull.
    Here,
}

/// By id.
pub type Needs = BTreeMap<Digest, Need>;

/// For each of `images`, which are on `node`.
pub fn needs(state: &State, node: NodeId, images: &[ImageSummary]) -> Needs {
    let mut needs: Needs = images.iter().map(|image| (image.id.clone(), Need::Unnamed)).collect();
    for id in state.services().map(|service| service.id).chain(state.departing_services()) {
        let is_here = state.node_tasks_of(node, id).next().is_some();
        for revision in state.revisions(id) {
            let number = revision.number;
            let is_recent = state.service(id).is_some_and(|service| {
                let previous = service.previous.as_ref().map(|previous| previous.revision);
                service.revision == number || previous == Some(number)
            });
            let is_recent = is_recent || state.slots(id).tally(number).unended > 0;
            for spec in named_images(&revision.spec.task) {
                let need = need(&spec, is_recent, is_here);
                for image in images.iter().filter(|image| names(&spec, image)) {
                    needs.entry(image.id.clone()).and_modify(|most| *most = need.max(*most));
                }
            }
        }
    }
    needs
}

/// Those that the task runs or mounts, as a container or as a pod.
pub fn named_images(task: &TaskSpec) -> impl Iterator<Item = ImageSpec> {
    let mounted = task.mounts.iter().filter_map(|mount| match &mount.source {
        MountSource::Image { reference, .. } => Some(ImageSpec::from(reference.clone())),
        _ => None,
    });
    let of_pod = task.pod.as_deref().map(muster_pod::images).unwrap_or_default();
    mounted.chain(task.image.clone()).chain(of_pod)
}

fn need(spec: &ImageSpec, is_recent: bool, is_here: bool) -> Need {
    let may_pull = matches!(spec.reference, ImageRef::Named(_)) && spec.pull != PullPolicy::Never;
    match (may_pull, is_recent, is_here) {
        (false, ..) | (true, true, true) => Need::Here,
        (true, true, false) => Need::Elsewhere,
        (true, false, _) => Need::Earlier,
    }
}

fn names(spec: &ImageSpec, image: &ImageSummary) -> bool {
    match &spec.reference {
        ImageRef::Id(id) => *id == image.id,
        ImageRef::Named(name) => match name.digest.as_ref().or(spec.pinned.as_ref()) {
            Some(digest) => *digest == image.id || image.digests.contains(digest),
            None => image.names.contains(name),
        },
    }
}

#[derive(Clone, Copy)]
pub(super) enum Urge {
    Budget,
    /// What may go besides, once all else has been tried.
    Shortage,
}

/// In the order in which they should. An image that `needs` leaves out stays.
pub(super) fn may_go<'a>(idle: &'a [Stocked], needs: &Needs, urge: Urge) -> Vec<&'a ImageSummary> {
    let rank = |it: &Stocked| match (urge, it.origin, needs.get(&it.image.id)?) {
        (Urge::Budget, Origin::Pulled, Need::Unnamed) => Some(0),
        (Urge::Budget, Origin::Superseded, Need::Unnamed) => Some(1),
        (Urge::Budget, Origin::Pulled, Need::Earlier) => Some(2),
        (Urge::Shortage, Origin::Pulled, Need::Elsewhere) => Some(3),
        _ => None,
    };
    let mut ranked = Vec::from_iter(idle.iter().filter_map(|it| Some((rank(it)?, &it.image))));
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, image)| image).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(number: usize) -> Digest {
        format!("sha256:{number:064x}").parse().unwrap()
    }

    fn image(number: usize) -> ImageSummary {
        let (names, digests) = (vec!["app:1".parse().unwrap()], vec![digest(99)]);
        ImageSummary { id: digest(number), names, digests, size: Default::default(), created: None }
    }

    #[test]
    fn what_is_least_missed_goes_first_and_an_only_copy_stays() {
        use {Need::*, Origin::*};
        let held = [
            (Pulled, Some(Earlier)),
            (Superseded, Some(Unnamed)),
            (Pulled, Some(Unnamed)),
            (Pulled, Some(Elsewhere)),
            (Pulled, Some(Unnamed)),
            (Pulled, Some(Here)),
            (Pulled, None),
            (Loaded, Some(Unnamed)),
            (Superseded, Some(Earlier)),
            (Superseded, Some(Elsewhere)),
        ];
        let numbered = || held.into_iter().enumerate();
        let idle = numbered().map(|(number, (origin, _))| Stocked { image: image(number), origin });
        let idle = Vec::from_iter(idle);
        let needs =
            numbered().filter_map(|(number, (_, it))| Some((digest(number), it?))).collect();
        let going =
            |urge| Vec::from_iter(may_go(&idle, &needs, urge).iter().map(|it| it.id.clone()));
        assert_eq!(going(Urge::Budget), [2, 4, 1, 0].map(digest));
        assert_eq!(going(Urge::Shortage), [digest(3)]);
    }

    #[test]
    fn a_pod_names_the_images_of_its_docker_launchables() {
        let hex = digest(99).hex().to_owned();
        let source = serde_json::json!({"id": "web", "launchables": {
            "app": {"launchable_type": "docker", "image": {"name": "app", "sha256": hex}},
            "tool": {"launchable_type": "hoist", "location": "/tool.tar.gz"},
        }});
        let spec = muster_formats::pod::read(&source.to_string()).unwrap().into_spec();
        let named = named_images(&spec.task).map(|it| names(&it, &image(1)));
        assert_eq!(Vec::from_iter(named), [true]);
    }

    #[test]
    fn a_pin_wins_over_its_tag_and_a_spec_that_cannot_pull_always_needs_its_image() {
        let spec = |text: &str| ImageSpec::from(text.parse::<ImageRef>().unwrap());
        let pinned = |text, number| ImageSpec { pinned: Some(digest(number)), ..spec(text) };
        let by_id = spec(&digest(1).to_string());
        for (spec, is_named) in [
            (spec("app:1"), true),
            (spec("app:2"), false),
            (pinned("app:2", 99), true),
            (pinned("app:1", 98), false),
            (by_id.clone(), true),
        ] {
            assert_eq!(names(&spec, &image(1)), is_named, "{spec:?}");
        }
        let never = ImageSpec { pull: PullPolicy::Never, ..spec("app:1") };
        assert_eq!([by_id, never].map(|spec| need(&spec, false, false)), [Need::Here; 2]);
        let cases = [(true, true), (true, false), (false, true)];
        let found = cases.map(|(is_recent, is_here)| need(&spec("app:1"), is_recent, is_here));
        assert_eq!(found, [Need::Here, Need::Elsewhere, Need::Earlier]);
    }
}
