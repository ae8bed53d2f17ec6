//! Looks into running tasks, on whichever node they are: runs a command in one, or measures them.
//!
//! Invariant: a command's exit code comes after all its output.

use std::collections::{BTreeMap, BTreeSet};

use axum::{body::Body, extract::State, response::Response};
use muster_agent::{Agent, remote_execution};
use muster_model::{
    console::TerminalSize,
    id::NodeId,
    refusal::ObjectKind,
    spec::Hook,
    task::{Task, TaskState},
};
use muster_runtime::{Exec, Execution};
use muster_wire::Target;

use super::{
    Backend,
    attach::{Requests, lost, relay_console},
    usage,
};
use crate::{
    extract::Name,
    lookup::{Found, find},
    openapi::Route,
    own, relay, respond, translate,
    view::{self, ConsoleInput, ConsoleOutput, Error, ErrorCode},
};

pub fn routes() -> Vec<Route<(Backend, Agent)>> {
    vec![
        Route::post("/exec/{name}", exec)
            .about("Run a command in a task, or in one of a service's, and attend it until it ends")
            .takes_lines::<ConsoleInput>()
            .gives_lines::<ConsoleOutput>(),
        Route::get("/usage", usage::now)
            .about("Measure what running tasks use")
            .query::<view::UsageFilter>()
            .gives::<view::Usage>(),
        Route::get("/usage/history", usage::history)
            .about("What a service, a stack, a node or the cluster has used lately")
            .query::<view::UsageFilter>()
            .gives::<view::UsageHistory>(),
    ]
}

/// Running tasks by service and slot, and the way to each of their nodes but this one.
pub struct Running {
    pub tasks: Vec<(Task, view::Task)>,
    pub elsewhere: BTreeMap<NodeId, Result<Target, String>>,
}

impl Running {
    /// It needs no quorum, since a cluster in trouble is what one looks into.
    pub async fn find(
        node: &Backend,
        kinds: &[ObjectKind],
        name: Option<&str>,
    ) -> Result<Self, Error> {
        let runs = |task: &Task| task.status.state == TaskState::Running;
        if let Some(worker) = node.worker() {
            let known = node.own_tasks().await?;
            let mut tasks = match name {
                Some(name) => own::find(&worker, &known, name)?,
                None => own::tasks(&worker, &known, None),
            };
            tasks.retain(|(task, _)| runs(task));
            return Ok(Self { tasks, elsewhere: BTreeMap::new() });
        }
        let (me, state) = (node.member()?.id, node.read_or_recall().await?);
        let tasks: Vec<&Task> = match name.map(|name| find(&state, kinds, name)).transpose()? {
            Some(Found::Task(task)) => vec![task],
            Some(Found::Service(it)) => state.service_tasks(it.id).map(AsRef::as_ref).collect(),
            Some(Found::Stack(stack)) => {
                let services = state.stack_services(stack);
                services.flat_map(|it| state.service_tasks(it.id)).map(AsRef::as_ref).collect()
            }
            _ => state.tasks().map(AsRef::as_ref).collect(),
        };
        let tasks = tasks.into_iter().filter(|task| runs(task));
        let mut tasks: Vec<_> = tasks.map(|it| (it.clone(), translate::task(&state, it))).collect();
        tasks.sort_by_cached_key(|(task, row)| (row.service.clone(), task.slot));
        let nodes: BTreeSet<_> = tasks.iter().filter_map(|(task, _)| task.node).collect();
        let others = nodes.into_iter().filter(|id| *id != me);
        let elsewhere = others.map(|id| (id, relay::way_to(&state, id))).collect();
        Ok(Self { tasks, elsewhere })
    }
}

async fn exec(
    State((node, agent)): State<(Backend, Agent)>,
    Name(name): Name,
    body: Body,
) -> Result<Response, Error> {
    let kinds = [ObjectKind::Service, ObjectKind::Task];
    let Running { tasks, mut elsewhere } = Running::find(&node, &kinds, Some(&name)).await?;
    if tasks.windows(2).any(|pair| pair[0].0.service != pair[1].0.service) {
        return Err(ErrorCode::Ambiguous.because(format!("{name} is a stack; name a service")));
    }
    let chosen = tasks.into_iter().min_by_key(|(task, _)| (!task.is_up(), !task.status.ready));
    let (task, row) = chosen.ok_or_else(|| {
        ErrorCode::Conflict.because(format!("{name} is not running; `muster why {name}` says why"))
    })?;
    let (peers, host) = (node.member()?.peers.clone(), row.node.unwrap_or_default());
    let state = node.manager().ok().map(|manager| manager.watch().borrow().clone());
    let spec = state.and_then(|state| Some(state.revision_of(&task)?.spec.clone()));
    node.enter(spec.as_deref(), format!("run a command in {}", row.name)).await?;
    let mut requests = Requests::new(body);
    let exec = requests.command().await.map(as_exec)??;
    let Execution { console, exit } = match task.node.and_then(|id| elsewhere.remove(&id)) {
        None => agent.execute(task.id, exec).await.map_err(|cause| lost(&host, cause))?,
        Some(target) => {
            let target = target.map_err(|cause| lost(&host, cause))?;
            let begun = remote_execution(&peers, &target, task.id, exec).await;
            begun.map_err(|cause| lost(&host, cause))?
        }
    };
    Ok(respond::lines(|out| async move {
        out.send(&ConsoleOutput::Attached { task: row.id, node: host.clone() }).await;
        relay_console(console, &mut requests, &host, &out).await?;
        let exit = exit.await.map_err(|_| lost(&host, "nobody saw the command end"))?;
        out.send(&ConsoleOutput::Exit(exit.code())).await;
        Ok(())
    }))
}

fn as_exec(sent: view::Exec) -> Result<Exec, Error> {
    let view::Exec { command, env, user, working_dir, stdin, tty, rows, columns } = sent;
    if command.is_empty() {
        return Err(ErrorCode::Invalid.because("the command is empty"));
    }
    Ok(Exec {
        command: Hook { command, env, user, working_dir, privileged: false },
        input: stdin,
        terminal: tty.then_some(TerminalSize { rows, columns }),
        detached: false,
    })
}
