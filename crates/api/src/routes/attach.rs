//! Attends the task of a one-off service, on whichever node it runs.
//!
//! Invariant: the exit code comes after all output, and only if none of it was lost.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, BodyDataStream},
    extract,
    response::Response,
};
use bytes::BytesMut;
use futures_util::StreamExt;
use muster_agent::remote_console;
use muster_model::{
    console::{Input, Output, TerminalSize},
    id::{NodeId, ServiceId, TaskId},
    log::Stream,
    state::State,
    task::Task,
};
use muster_plan::progress::task_reason;
use muster_runtime::Console;
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};

use super::Backend;
use crate::{
    backend::manager_stopped,
    extract::Name,
    relay,
    respond::{self, Lines},
    view::{self, ConsoleInput, ConsoleOutput, Error, ErrorCode},
};

/// For a node with room. Someone is waiting, so it is short.
const PLACEMENT_PATIENCE: Duration = Duration::from_secs(10);

/// For an image to be pulled.
const START_PATIENCE: Duration = Duration::from_secs(3600);

/// A client has its command before it connects.
const COMMAND_PATIENCE: Duration = Duration::from_secs(60);

const LINE_BYTES_MAX: usize = 1 << 20;

pub async fn attach(
    extract::State(node): extract::State<Backend>,
    Name(name): Name,
    body: Body,
) -> Result<Response, Error> {
    let service = node.read().await?.find_service(&name)?.clone();
    if service.spec.task.one_off.is_none() {
        return Err(ErrorCode::Conflict.because(format!(
            "{} was not begun by `muster run`; `muster logs -f` follows its output",
            service.spec.name
        )));
    }
    node.enter(Some(&service.spec), format!("attach to {}", service.spec.name)).await?;
    let mut states = node.manager()?.watch();
    Ok(respond::lines(|out| async move {
        let (task, host) = started(service.id, &mut states, &out).await?;
        let state = states.borrow().clone();
        let console = open(&node, &state, host, task).await?;
        let name = state.node_name(host);
        drop(state);
        out.send(&ConsoleOutput::Attached { task: task.to_string(), node: name.clone() }).await;
        let mut requests = Requests::new(body);
        let code = {
            let mut ending = std::pin::pin!(exit_code(task, states));
            let mut relay = std::pin::pin!(relay_console(console, &mut requests, &name, &out));
            // The state is watched throughout, since a removed task's end is in it only for a moment.
            tokio::select! {
                relayed = &mut relay => { relayed?; ending.await? }
                code = &mut ending => { let code = code?; relay.await?; code }
            }
        };
        out.send(&ConsoleOutput::Exit(code)).await;
        Ok(())
    }))
}

pub(super) fn lost(node: &str, cause: impl std::fmt::Display) -> Error {
    ErrorCode::Unavailable.because(format!("cannot attend the task on node {node}: {cause}"))
}

fn removed() -> Error {
    ErrorCode::Conflict.because("the task was removed before it had ended")
}

async fn changed(states: &mut watch::Receiver<State>) -> Result<(), Error> {
    states.changed().await.map_err(|_| manager_stopped())
}

/// Waits until the service's task runs, and tells what it waits for.
async fn started(
    service: ServiceId,
    states: &mut watch::Receiver<State>,
    out: &Lines,
) -> Result<(TaskId, NodeId), Error> {
    let (began, mut told) = (Instant::now(), None);
    loop {
        let (task, reason): (Option<Arc<Task>>, _) = {
            let state = states.borrow_and_update();
            state.service(service).ok_or_else(removed)?;
            let task = state.service_tasks(service).last().cloned();
            let reason = task.as_ref().and_then(|task| task_reason(&state, task));
            (task, reason)
        };
        let host = task.as_ref().and_then(|task| task.node);
        match task.zip(host) {
            Some((task, _)) if task.has_ended() => {
                return Err(
                    ErrorCode::Conflict.because(format!("the task {}", task.status.ending()))
                );
            }
            Some((task, host)) if task.has_run() => return Ok((task.id, host)),
            _ => {}
        }
        if let Some(reason) = reason.filter(|reason| told.as_ref() != Some(reason)) {
            out.send(&ConsoleOutput::Waiting(reason.clone())).await;
            told = Some(reason);
        }
        let patience = if host.is_some() { START_PATIENCE } else { PLACEMENT_PATIENCE };
        timeout_at(began + patience, changed(states)).await.map_err(|_| {
            let reason = told.as_deref().unwrap_or("its node does not say why");
            ErrorCode::Conflict.because(format!("the task did not start: {reason}"))
        })??;
    }
}

async fn open(node: &Backend, state: &State, host: NodeId, task: TaskId) -> Result<Console, Error> {
    let (member, name) = (node.member()?, state.node_name(host));
    if host == member.id {
        return (node.console)(task).await.map_err(|cause| lost(&name, cause));
    }
    let target = state.node(host).map(|node| relay::target(node)).ok_or_else(removed)?;
    let target = target.map_err(|cause| lost(&name, cause))?;
    remote_console(&member.peers, &target, task).await.map_err(|cause| lost(&name, cause))
}

/// Returns when the output has ended. `host` names the task's node.
pub(super) async fn relay_console(
    Console { input, mut output }: Console,
    requests: &mut Requests,
    host: &str,
    out: &Lines,
) -> Result<(), Error> {
    let relay = async {
        while let Some(chunk) = output.recv().await {
            let Output { stream, bytes } = chunk.map_err(|cause| lost(host, cause))?;
            let line = match stream {
                Stream::Stdout => ConsoleOutput::Stdout(bytes),
                Stream::Stderr => ConsoleOutput::Stderr(bytes),
            };
            out.send(&line).await;
        }
        Ok(())
    };
    let typing = async {
        while let Some(line) = requests.next().await? {
            _ = input.send(typed(line)?).await;
        }
        _ = input.send(Input::End).await;
        std::future::pending().await
    };
    tokio::select! {
        relayed = relay => relayed,
        refused = typing => refused,
    }
}

/// The lines of a request. The body's end is the end of the task's input.
pub(super) struct Requests {
    body: BodyDataStream,
    unread: BytesMut,
}

impl Requests {
    pub fn new(body: Body) -> Self {
        Self { body: body.into_data_stream(), unread: BytesMut::new() }
    }

    pub async fn command(&mut self) -> Result<view::Exec, Error> {
        match timeout(COMMAND_PATIENCE, self.next()).await.unwrap_or(Ok(None))? {
            Some(ConsoleInput::Exec(exec)) => Ok(exec),
            _ => Err(invalid("the first must be `exec`")),
        }
    }

    async fn next(&mut self) -> Result<Option<ConsoleInput>, Error> {
        let mut searched = 0;
        loop {
            let end = self.unread[searched..].iter().position(|byte| *byte == b'\n');
            searched = end.map_or(self.unread.len(), |at| searched + at + 1);
            if searched > LINE_BYTES_MAX {
                return Err(invalid("it is longer than 1 MiB"));
            }
            if end.is_some() {
                return crate::document::decode(&self.unread.split_to(searched))
                    .map(Some)
                    .map_err(invalid);
            }
            match self.body.next().await {
                Some(chunk) => self.unread.extend_from_slice(&chunk.map_err(invalid)?),
                None if self.unread.is_empty() => return Ok(None),
                None => return Err(invalid("it has no end")),
            }
        }
    }
}

fn invalid(cause: impl std::fmt::Display) -> Error {
    ErrorCode::Invalid.because(format!("a line of the request is invalid: {cause}"))
}

fn typed(line: ConsoleInput) -> Result<Input, Error> {
    Ok(match line {
        ConsoleInput::Stdin(bytes) if bytes.as_bytes().is_empty() => Input::End,
        ConsoleInput::Stdin(bytes) => Input::Bytes(bytes),
        ConsoleInput::Resize { rows, columns } => Input::Resize(TerminalSize { rows, columns }),
        ConsoleInput::Exec(_) => return Err(invalid("`exec` has no place here")),
    })
}

/// Waits for as long as the task runs.
async fn exit_code(id: TaskId, mut states: watch::Receiver<State>) -> Result<i32, Error> {
    loop {
        let task = states.borrow_and_update().task(id).cloned().ok_or_else(removed)?;
        if let Some(exit) = task.status.exit.filter(|_| task.has_ended()) {
            return Ok(exit.code());
        }
        if task.has_ended() {
            let ending = format!("the task {}", task.status.ending());
            return Err(ErrorCode::Unavailable.because(ending));
        }
        changed(&mut states).await?;
    }
}
