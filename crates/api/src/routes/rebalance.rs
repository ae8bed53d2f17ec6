//! Evening out tasks over the nodes.

use axum::{extract::State, response::Response};
use muster_model::{command::Command, placement::RebalanceEnd};

use super::{Answer, Backend, Looking, execute};
use crate::{extract::Document, respond::listing, view};

pub async fn begin(
    State(node): State<Backend>,
    Document(request): Document<view::Rebalancing>,
) -> Answer<view::Outcome> {
    let state = node.read().await?;
    let mut services = Vec::new();
    for name in &request.services {
        let id = state.find_service(name)?.id;
        services.extend((!services.contains(&id)).then_some(id));
    }
    // To the leader, naming none means those of every stack.
    if services.is_empty() && node.caller.is_limited() {
        services.extend(state.services().map(|it| it.id));
        if services.is_empty() {
            return super::done([]);
        }
    }
    execute(&node, Command::Rebalance(services)).await
}

pub async fn list(looking: Looking) -> Result<Response, view::Error> {
    let state = looking.state().await?;
    listing(state.service_count(), move || {
        let rows = state.services().filter_map(|service| {
            let rebalance = state.rebalance(service.id)?;
            Some(view::Rebalance {
                service: service.spec.name.to_string(),
                state: match rebalance.end {
                    None => view::RebalanceState::Moving,
                    Some(RebalanceEnd::Even) => view::RebalanceState::Completed,
                    Some(RebalanceEnd::Failed { .. }) => view::RebalanceState::Failed,
                },
                moved: rebalance.moved,
                started: rebalance.started,
            })
        });
        Ok(Vec::from_iter(rows))
    })
    .await
}
