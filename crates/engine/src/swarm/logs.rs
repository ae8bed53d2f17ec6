//! The logs of a service or a task.
//!
//! Invariant: a log that cannot be read hides no other, and is told of at the end.

use axum::{Extension, extract, response::Response};
use muster_api::{Tail, view};
use muster_docker::{
    ApiVersion,
    frame::{self, Channel},
};
use muster_model::{id::ServiceId, log::LogQuery};

use super::find;
use crate::{
    Engine,
    error::Error,
    extract::{Name, Query},
    respond,
};

/// Of the faults that are quoted at the end.
const FAULTS_MAX: usize = 16;

/// Whose logs are wanted.
struct Subject {
    id: String,
    service: ServiceId,
    terminal: bool,
}

/// Which lines are sent, and what goes before each.
struct Format {
    stdout: bool,
    stderr: bool,
    timestamps: bool,
    details: bool,
}

pub async fn of_service(
    extract::State(engine): extract::State<Engine>,
    Name(name): Name,
    Extension(version): Extension<ApiVersion>,
    query: Query,
) -> Result<Response, Error> {
    let format = Format::of(&query)?;
    let state = engine.read().await?;
    let service = find::service(&state, &name)?;
    let terminal = service.spec.task.process.tty;
    let subject = Subject { id: service.id.to_string(), service: service.id, terminal };
    stream(&engine, subject, format, version, &query).await
}

pub async fn of_task(
    extract::State(engine): extract::State<Engine>,
    Name(name): Name,
    Extension(version): Extension<ApiVersion>,
    query: Query,
) -> Result<Response, Error> {
    let format = Format::of(&query)?;
    let state = engine.read().await?;
    let task = find::task(&state, &name)?;
    let terminal = state.revision_of(task).is_some_and(|it| it.spec.task.process.tty);
    let subject = Subject { id: task.id.to_string(), service: task.service, terminal };
    stream(&engine, subject, format, version, &query).await
}

async fn stream(
    engine: &Engine,
    subject: Subject,
    format: Format,
    version: ApiVersion,
    query: &Query,
) -> Result<Response, Error> {
    let tail = query.get("tail").filter(|tail| *tail != "all").map(str::parse).transpose();
    let tail =
        tail.map_err(|_| Error::internal("tail value must be a positive integer or \"all\""))?;
    let wanted = LogQuery { follow: query.flag("follow"), tail, since: query.time("since")? };
    let mut lines = muster_api::read_logs(&engine.node, &subject.id, wanted, Tail::OfEach).await?;
    Ok(respond::stream(respond::output_media(version, subject.terminal), |out| async move {
        let pack = |channel, text: String| match subject.terminal {
            true => text.into(),
            false => frame::encode(channel, text.as_bytes()),
        };
        let mut faults = Vec::new();
        while let Some(line) = lines.recv().await {
            match line.map(|record| format.line(&record, subject.service)) {
                Ok(Some((channel, text))) => out.send(pack(channel, text)).await,
                Ok(None) => {}
                Err(fault) => faults.extend((faults.len() < FAULTS_MAX).then_some(fault.message)),
            }
        }
        if !faults.is_empty() {
            let faults = faults.join("; ");
            let text = format!("Error grabbing logs: warning: incomplete log stream. {faults}\n");
            out.send(pack(Channel::Error, text)).await;
        }
    }))
}

impl Format {
    fn of(query: &Query) -> Result<Self, Error> {
        let [stdout, stderr, timestamps, details] =
            ["stdout", "stderr", "timestamps", "details"].map(|key| query.flag(key));
        if !stdout && !stderr {
            return Err(Error::invalid("Bad parameters: you must choose at least one stream"));
        }
        Ok(Self { stdout, stderr, timestamps, details })
    }

    fn line(&self, record: &view::LogRecord, service: ServiceId) -> Option<(Channel, String)> {
        let channel = match record.stream {
            view::Stream::Stdout => self.stdout.then_some(Channel::Stdout)?,
            view::Stream::Stderr => self.stderr.then_some(Channel::Stderr)?,
        };
        let mut text = String::new();
        if self.timestamps {
            text += &format!("{:.9} ", record.time);
        }
        if self.details {
            text += &format!(
                "com.docker.swarm.node.id={},com.docker.swarm.service.id={service},\
                 com.docker.swarm.task.id={} ",
                record.node_id, record.task
            );
        }
        Some((channel, text + &record.log))
    }
}
