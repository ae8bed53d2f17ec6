//! Finds objects by what people type: a whole id, then a name in any case, then the start of an id.

use std::{collections::BTreeSet, fmt::Display, str::FromStr, sync::Arc};

use imbl::OrdMap;

use super::{
    State,
    index::{lower_case, name_key, shared_key},
};
use crate::{
    content::{Content, ContentKind},
    id::{NodeId, ServiceId},
    name::{ServiceName, StackName},
    network::Network,
    node::Node,
    refusal::{ObjectKind, Refusal},
    service::Service,
    task::{Slot, Task},
};

impl State {
    pub fn service_named(&self, name: &str) -> Option<&Arc<Service>> {
        self.service(*self.index.service_names.get(&*lower_case(name))?)
    }

    pub fn network_named(&self, name: &str) -> Option<&Arc<Network>> {
        self.network(*self.index.network_names.get(&*lower_case(name))?)
    }

    /// The newest version.
    pub fn content_named(&self, kind: ContentKind, name: &str) -> Option<&Arc<Content>> {
        self.content_versions(kind, name).last()
    }

    /// Oldest first.
    pub fn content_versions<'a>(
        &'a self,
        kind: ContentKind,
        name: &str,
    ) -> impl Iterator<Item = &'a Arc<Content>> + use<'a> {
        let key = shared_key(name);
        let all = (kind, key.clone(), 0)..=(kind, key, u32::MAX);
        self.index.content_names.range(all).filter_map(|(_, id)| self.content(*id))
    }

    /// The newest version of each, in the order of their names.
    pub fn contents(&self, kind: ContentKind) -> impl Iterator<Item = &Arc<Content>> {
        let versions = self.index.content_names.values().filter_map(|id| self.content(*id));
        versions.filter(move |content| {
            let newest = self.content_named(kind, content.spec.name.as_str());
            newest.is_some_and(|newest| newest.id == content.id)
        })
    }

    /// Also of a removed service whose tasks are not all gone.
    pub fn service_name(&self, id: ServiceId) -> Option<&ServiceName> {
        self.newest_revision(id).map(|revision| &revision.spec.name)
    }

    /// `web.3`, or `web.` and the node's name for a global service. A unit's only slot has no number.
    pub fn slot_name(&self, service: ServiceId, slot: Slot) -> String {
        let is_unit = self.revisions(service).next_back().is_some_and(|it| it.spec.is_unit());
        let service = self.service_name(service).map_or(service.short(), ToString::to_string);
        match slot {
            Slot::Number(_) if is_unit => service,
            Slot::Number(number) => format!("{service}.{number}"),
            Slot::Node(node) => format!("{service}.{}", self.node_name(node)),
        }
    }

    /// The start of its id, if the node has left.
    pub fn node_name(&self, id: NodeId) -> String {
        self.node(id).map_or(id.short(), |node| node.description.name.to_string())
    }

    /// Every stack that owns a service, network, secret or config.
    pub fn stacks(&self) -> BTreeSet<&StackName> {
        let contents = self.contents(ContentKind::Secret).chain(self.contents(ContentKind::Config));
        (self.services().map(|service| &service.spec.stack))
            .chain(self.networks().map(|network| &network.spec.stack))
            .chain(contents.map(|content| &content.spec.stack))
            .flatten()
            .collect()
    }

    /// In the order of their names.
    pub fn stack_services(&self, stack: &StackName) -> impl Iterator<Item = &Arc<Service>> {
        let entries = self.index.stacked.range((stack.clone(), ServiceId::from_bits(0))..);
        let own = entries.take_while(|(other, _)| other == stack);
        let mut services: Vec<_> = own.filter_map(|(_, id)| self.service(*id)).collect();
        services.sort_by_cached_key(|service| name_key(service.spec.name.as_str()));
        services.into_iter()
    }

    /// Finds only one that has a service, and by its exact name, but looks at no other.
    pub fn stack_named(&self, name: &str) -> Option<&StackName> {
        let (found, _) =
            self.index.stacked.get_next(&(name.parse().ok()?, ServiceId::from_bits(0)))?;
        (found.as_str() == name).then_some(found)
    }

    pub fn find_stack(&self, text: &str) -> Result<&StackName, Refusal> {
        if let Some(stack) = self.stack_named(text) {
            return Ok(stack);
        }
        let stacks = self.stacks();
        let alike = || stacks.iter().find(|stack| stack.as_str().eq_ignore_ascii_case(text));
        let exact = stacks.iter().find(|stack| stack.as_str() == text);
        exact.or_else(alike).copied().ok_or_else(|| {
            Refusal::not_found(ObjectKind::Stack, text, stacks.iter().map(|name| name.as_str()))
        })
    }

    pub fn find_service(&self, text: &str) -> Result<&Arc<Service>, Refusal> {
        let names = self.services().map(|service| service.spec.name.as_str());
        find(ObjectKind::Service, text, &self.services, self.service_named(text), |_| true, names)
    }

    pub fn find_node(&self, text: &str) -> Result<&Arc<Node>, Refusal> {
        let names = self.nodes().map(|node| node.description.name.as_str());
        find(ObjectKind::Node, text, &self.nodes.by_id, self.node_named(text), |_| true, names)
    }

    pub fn find_network(&self, text: &str) -> Result<&Arc<Network>, Refusal> {
        let names = self.networks().map(|network| network.spec.name.as_str());
        let listed = |it: &Network| !it.egress_only && !self.retired_networks.contains(&it.id);
        find(ObjectKind::Network, text, &self.networks, self.network_named(text), listed, names)
    }

    pub fn find_content(&self, kind: ContentKind, text: &str) -> Result<&Arc<Content>, Refusal> {
        let names = self.contents(kind).map(|content| content.spec.name.as_str());
        let listed = |it: &Content| it.spec.kind == kind && !self.retired_contents.contains(&it.id);
        find(kind.into(), text, &self.contents, self.content_named(kind, text), listed, names)
    }

    /// A slot's name, such as `web.3`, finds the slot's newest task.
    pub fn find_task(&self, text: &str) -> Result<&Arc<Task>, Refusal> {
        let named = text.rmatch_indices('.').find_map(|(dot, _)| {
            let (service, slot) = (self.service_named(&text[..dot])?, &text[dot + 1..]);
            // A node's name may be a number.
            let numbered = slot.parse().ok().map(Slot::Number);
            let on_node = self.node_named(slot).map(|node| Slot::Node(node.id));
            let slots = self.slots(service.id);
            numbered.into_iter().chain(on_node).find_map(|slot| slots.get(slot)?.tasks.last())
        });
        find(ObjectKind::Task, text, &self.tasks, named, |_| true, [])
    }
}

fn find<'a, K: Ord + Clone + Display + FromStr, V>(
    kind: ObjectKind,
    text: &str,
    objects: &'a OrdMap<K, Arc<V>>,
    named: Option<&'a Arc<V>>,
    listed: impl Fn(&V) -> bool,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<&'a Arc<V>, Refusal> {
    let by_id = text.parse::<K>().ok().and_then(|id| objects.get(&id)).filter(|it| listed(it));
    if let Some(object) = by_id.or(named) {
        return Ok(object);
    }
    // Ids have one length and sort as their text does, so those with a prefix lie together.
    let lowest = format!("{text:0<25}").parse::<K>().ok().filter(|_| !text.is_empty());
    let mut matches = (lowest.into_iter().flat_map(|lowest| objects.range(lowest..)))
        .take_while(|(id, _)| id.to_string().starts_with(text))
        .filter(|(_, object)| listed(object));
    match (matches.next(), matches.next()) {
        (Some((_, object)), None) => Ok(object),
        (Some(_), Some(_)) => Err(Refusal::Ambiguous { kind, prefix: text.to_owned() }),
        (None, _) => Err(Refusal::not_found(kind, text, names)),
    }
}
