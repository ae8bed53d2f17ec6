//! Carries out what people ask for.
//!
//! Invariant: a command takes effect whole or leaves no trace, and one that asks
//! for what is so already makes no change.

mod condition;
mod content;
mod dependents;
mod deploy;
pub mod endpoint;
mod network;
mod pod;
mod rebalance;
mod remove;
mod rollout;
mod service;
mod signers;
mod unit;

use std::sync::Arc;

use muster_model::{
    command::{Action, Command, Deployment, Effect, ObjectRef, Outcome},
    id::ServiceId,
    image::ImageRef,
    limits::{LISTED_MAX, REPLICAS_IN_CLUSTER_MAX},
    name::StackName,
    refusal::{ObjectKind, Refusal},
    service::{RevisionNumber, Service},
    spec::ServiceSpec,
    state::{SlotGroup, State},
    validate::Problem,
};

use crate::Pass;

impl Pass<'_> {
    pub fn command(&mut self, command: Command) -> Result<Outcome, Refusal> {
        let mut outcome = Outcome { at: Some(self.now), ..Outcome::default() };
        self.attempt(|pass| match command {
            Command::As { actor, command } => pass.carry_out_as(actor, *command, &mut outcome),
            command => pass.carry_out_whole(command, &mut outcome),
        })?;
        if let left_out @ 1.. = outcome.warnings.len().saturating_sub(LISTED_MAX) {
            outcome.warnings.truncate(LISTED_MAX);
            outcome.warnings.push(format!("{left_out} more warnings are not shown"));
        }
        for Effect { action, object } in &outcome.effects {
            if *action != Action::Unchanged {
                self.room_changed = true;
                if let ObjectRef::Service { id, .. } = object {
                    self.commission(*id);
                }
            }
        }
        Ok(outcome)
    }

    pub(crate) fn carry_out_whole(
        &mut self,
        command: Command,
        out: &mut Outcome,
    ) -> Result<(), Refusal> {
        let before = self.state.clone();
        let brings_specs = signers::brings_specs(&command);
        self.carry_out(command, out)?;
        let slots = self.state.numbered_slots();
        if slots > before.numbered_slots().max(REPLICAS_IN_CLUSTER_MAX) {
            return Err(Refusal::BadSetting(format!(
                "the cluster's services would have {slots} replicas in all, and the limit is \
                 {REPLICAS_IN_CLUSTER_MAX}"
            )));
        }
        self.check_signatures(&before, brings_specs, out)?;
        self.restart_dependents(&before, out)
    }

    fn carry_out(&mut self, command: Command, out: &mut Outcome) -> Result<(), Refusal> {
        match command {
            Command::Deploy(deployment) => self.deploy(*deployment, out),
            Command::Scale(counts) => {
                counts.into_iter().try_for_each(|(id, replicas)| self.scale(id, replicas, out))
            }
            Command::Restart(id) => self.restart(id, out),
            Command::SetTarget { services, target } => {
                services.into_iter().try_for_each(|id| self.set_target(id, target, out))
            }
            Command::RunJob(id) => self.run_job(&*self.lasting_service(id)?, out),
            Command::Rollout { service, action } => self.steer_rollout(service, action, out),
            Command::Rebalance(services) => self.rebalance(&services, out),
            Command::Remove { services, stacks } => self.remove(&services, &stacks, out),
            Command::CreateContent(spec) => self.create_content(spec, out),
            Command::RemoveContent { kind, names } => self.remove_contents(kind, &names, out),
            Command::CreateNetwork(spec) => {
                if let Some(network) = self.state.network_named(spec.name.as_str()) {
                    let taken = &network.spec;
                    return Err(name_taken(ObjectKind::Network, taken.name.as_str(), &taken.stack));
                }
                self.deploy(Deployment { networks: vec![spec], ..Deployment::default() }, out)
            }
            Command::RemoveNetworks(ids) => self.remove_networks(&ids, out),
            Command::Node { node, change } => self.change_node(node, change, out),
            Command::LabelMachines(machines) => self.label_machines(machines, out),
            Command::RotateToken(role) => self.rotate_token(role, out),
            Command::RotateRoot(rotation) => self.begin_rotation(*rotation, out),
            Command::RotateUnlockKey => self.rotate_unlock_key(out),
            Command::RotateNetworkKey => self.rotate_network_key(out),
            Command::Configure(change) => self.configure(change, out),
            Command::Signers(change) => self.change_signers(change, out),
            Command::Respecify { service, spec, logins } => {
                self.replace_spec(service, *spec, &logins, out)
            }
            Command::LabelService { service, set, remove } => {
                self.label_service(service, set, &remove, out)
            }
            Command::RelabelContent { kind, id, stack, labels } => {
                self.relabel_content(kind, id, stack, labels, out)
            }
            Command::AddUser(spec) => self.add_user(*spec),
            Command::RemoveUsers(names) => self.remove_users(&names),
            Command::Note(_) => Ok(()),
            Command::As { .. } => Err(Refusal::Forbidden("a command has one actor".into())),
            Command::Provided { condition, commands } => {
                self.check_condition(&condition)?;
                commands.into_iter().try_for_each(|command| self.carry_out(command, out))
            }
        }
    }

    fn stored_service(&self, id: ServiceId) -> Result<Arc<Service>, Refusal> {
        let missing = || Refusal::not_found(ObjectKind::Service, &id.to_string(), []);
        self.state.service(id).cloned().ok_or_else(missing)
    }

    /// For a command that may give the service a further task, which a one-off must never get.
    fn lasting_service(&self, id: ServiceId) -> Result<Arc<Service>, Refusal> {
        let service = self.stored_service(id)?;
        match service.spec.task.one_off {
            Some(_) => Err(Refusal::OneOff(service.spec.name.clone())),
            None => Ok(service),
        }
    }
}

/// Whether a task of the revision exists or may yet be made.
pub fn is_in_use(state: &State, service: &Service, revision: RevisionNumber) -> bool {
    let slots = state.slots(service.id);
    revision == service.revision
        || slots.tally(revision).unended > 0
        || slots.count(SlotGroup::At(revision)) > 0
}

pub fn registry_of(spec: &ServiceSpec) -> Option<&str> {
    match &spec.task.image.as_ref()?.reference {
        ImageRef::Named(name) => Some(&name.registry),
        ImageRef::Id(_) => None,
    }
}

fn refuse_any(problems: Vec<Problem>) -> Result<(), Refusal> {
    if problems.is_empty() { Ok(()) } else { Err(Refusal::Invalid(problems)) }
}

fn name_taken(kind: ObjectKind, name: &str, stack: &Option<StackName>) -> Refusal {
    Refusal::NameTaken { kind, name: name.to_owned(), stack: stack.clone() }
}

fn service_effect(action: Action, service: &Service) -> Effect {
    Effect {
        action,
        object: ObjectRef::Service { id: service.id, name: service.spec.name.clone() },
    }
}
