//! `docker exec`: a further command in a container.
//!
//! Invariant: its exit code is on record before its stream ends, since a client asks for it next.
//! When the client leaves, a terminal hangs up, and a command without one runs on.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use axum::{
    Extension, Json,
    extract::{FromRequest, Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use hyper::upgrade::OnUpgrade;
use muster_docker::{
    ApiVersion,
    frame::{self, Channel},
    show::container_id,
};
use muster_model::{
    console::{Input, Output, TerminalSize},
    log::Stream,
    spec::Hook,
    task::Exit,
};
use muster_runtime::{Console, Exec, Execution};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::mpsc,
    time::timeout,
};

use super::{
    container,
    exec_table::{Entry, Stage},
    hijack::{self, Reader, Writer},
};
use crate::{
    Engine,
    error::Error,
    extract::{Document, Name, Query},
    respond::{self, output_media},
};

const CHUNK_BYTES: usize = 32 * 1024;

/// A client that has ended its input can be told from one that has left only by writing to it.
const PROBE_PERIOD: Duration = Duration::from_secs(1);

/// A new size waits behind the input that the command has not read.
const RESIZE_PATIENCE: Duration = Duration::from_secs(5);

/// Closing with input unread would show the client a reset instead of the output's end.
const LINGER: Duration = Duration::from_secs(2);

/// Docker's codes for a command that could not be started, and for one that it lost sight of.
const CANNOT_RUN: i32 = 126;
const LOST: i32 = 255;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Description {
    attach_stdin: bool,
    attach_stdout: bool,
    attach_stderr: bool,
    tty: bool,
    console_size: Option<Vec<u16>>,
    env: Vec<String>,
    cmd: Vec<String>,
    privileged: bool,
    user: String,
    working_dir: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Start {
    detach: bool,
    /// Whether the client expects bare bytes instead of frames.
    tty: bool,
    console_size: Option<Vec<u16>>,
}

fn size(sent: Option<&[u16]>) -> Option<TerminalSize> {
    sent?.first_chunk().map(|&[rows, columns]| TerminalSize { rows, columns })
}

pub async fn create(
    State(engine): State<Engine>,
    Name(name): Name,
    Document(sent): Document<Description>,
) -> Result<(StatusCode, Json<Value>), Error> {
    if sent.cmd.is_empty() {
        return Err(Error::invalid("No exec command specified"));
    }
    if !sent.working_dir.is_empty() && !sent.working_dir.starts_with('/') {
        return Err(Error::invalid("the working directory must be an absolute path"));
    }
    if sent.privileged && !engine.node.caller.is_admin() {
        return Err(Error::forbidden("only an admin may run a privileged command"));
    }
    let container = container::find(&engine, &name).await?.running()?;
    container.enter(&engine, "run a command in").await?;
    let task = container.id;
    let set = |text: String| Some(text).filter(|text| !text.is_empty());
    let env = sent.env.iter().filter_map(|entry| entry.split_once('='));
    let command = Hook {
        env: env.map(|(key, value)| (key.to_owned(), value.to_owned())).collect(),
        command: sent.cmd,
        user: set(sent.user),
        privileged: sent.privileged,
        working_dir: set(sent.working_dir),
    };
    let unknown = TerminalSize { rows: 0, columns: 0 };
    let terminal = sent.tty.then(|| size(sent.console_size.as_deref()).unwrap_or(unknown));
    let id = engine.execs.add(Entry {
        task,
        exec: Exec { command, input: sent.attach_stdin, terminal, detached: false },
        stdout: sent.attach_stdout,
        stderr: sent.attach_stderr,
        stage: Stage::Described,
        since: Instant::now(),
    })?;
    Ok((StatusCode::CREATED, Json(json!({"Id": id}))))
}

pub async fn start(
    State(engine): State<Engine>,
    Name(id): Name,
    Extension(version): Extension<ApiVersion>,
    mut request: Request,
) -> Result<Response, Error> {
    let upgrade = request.extensions_mut().remove::<OnUpgrade>();
    let Document::<Start>(sent) = Document::from_request(request, &()).await?;
    container::find(&engine, &container_id(engine.execs.get(&id)?.task)).await?.running()?;
    let mut entry = engine.execs.claim(&id, size(sent.console_size.as_deref()))?;
    entry.exec.detached = sent.detach;
    entry.exec.input &= upgrade.is_some();
    let run = Run { engine, id, entry, is_framed: !sent.tty };
    let media = output_media(version, sent.tty);

    // Each is spawned, so that the table hears of the end whatever becomes of this request.
    if sent.detach {
        let (tell, begun) = tokio::sync::oneshot::channel();
        tokio::spawn(async move {
            let begun = run.begin().await;
            _ = tell.send(begun.as_ref().map(drop).map_err(Error::internal));
            if let Ok(execution) = begun {
                run.end(execution.exit.await.map_or(LOST, Exit::code));
            }
        });
        return begun.await.map_err(Error::internal)?.map(IntoResponse::into_response);
    }
    let Some(upgrade) = upgrade else {
        let (writer, mut written) = tokio::io::duplex(CHUNK_BYTES);
        tokio::spawn(run.attend(Box::pin(tokio::io::empty()), Box::pin(writer)));
        return Ok(respond::stream(media, |out| async move {
            while let Some(chunk) = read_chunk(&mut written).await {
                out.send(chunk).await;
            }
        }));
    };
    tokio::spawn(async move {
        match hijack::take(upgrade).await {
            Ok((reader, writer)) => run.attend(reader, writer).await,
            Err(_) => run.end(CANNOT_RUN),
        }
    });
    let headers =
        [(header::CONTENT_TYPE, media), (header::CONNECTION, "Upgrade"), (header::UPGRADE, "tcp")];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

pub async fn resize(
    State(engine): State<Engine>,
    Name(id): Name,
    query: Query,
) -> Result<(), Error> {
    let number = |key| {
        let text = query.get(key).unwrap_or_default();
        text.parse().map_err(|_| Error::invalid(format!("invalid value for {key}: {text:?}")))
    };
    let size = TerminalSize { rows: number("h")?, columns: number("w")? };
    if let Some(input) = engine.execs.resize(&id, size)? {
        _ = input.send_timeout(Input::Resize(size), RESIZE_PATIENCE).await;
    }
    Ok(())
}

pub async fn inspect(State(engine): State<Engine>, Name(id): Name) -> Result<Json<Value>, Error> {
    let Entry { task, exec, stdout, stderr, stage, .. } = engine.execs.get(&id)?;
    let Hook { command, user, privileged, .. } = &exec.command;
    Ok(Json(json!({
        "ID": id,
        "ContainerID": container_id(task),
        "Running": stage.is_under_way(),
        "ExitCode": if let Stage::Ended(code) = stage { Some(code) } else { None },
        "OpenStdin": exec.input,
        "OpenStdout": stdout,
        "OpenStderr": stderr,
        "Pid": 0,
        "ProcessConfig": {
            "tty": exec.terminal.is_some(),
            "entrypoint": command.first(),
            "arguments": command.get(1..),
            "privileged": privileged,
            "user": user.as_deref().unwrap_or(""),
        },
    })))
}

/// A command that has been claimed.
struct Run {
    engine: Engine,
    id: String,
    entry: Entry,
    is_framed: bool,
}

impl Run {
    async fn begin(&self) -> Result<Execution, String> {
        let begun = self.engine.agent.execute(self.entry.task, self.entry.exec.clone()).await;
        let execution =
            begun.map_err(|cause| cause.to_string()).inspect_err(|_| self.end(CANNOT_RUN))?;
        let input = &execution.console.input;
        let size = self.engine.execs.advance(&self.id, Stage::Running(input.downgrade()));
        if let Some(size) = size.filter(|size| Some(*size) != self.entry.exec.terminal) {
            _ = input.send(Input::Resize(size)).await;
        }
        Ok(execution)
    }

    fn end(&self, code: i32) {
        self.engine.execs.advance(&self.id, Stage::Ended(code));
    }

    async fn attend(self, mut reader: Reader, mut writer: Writer) {
        self.relay(&mut reader, &mut writer).await;
        _ = writer.shutdown().await;
        _ = timeout(LINGER, tokio::io::copy(&mut reader, &mut tokio::io::sink())).await;
    }

    async fn relay(self, reader: &mut Reader, writer: &mut Writer) {
        let Execution { console: Console { input, mut output }, exit } = match self.begin().await {
            Ok(execution) => execution,
            Err(cause) => {
                let complaint = self.dress(Channel::Stderr, format!("{cause}\n").as_bytes());
                return drop(writer.write_all(&complaint).await);
            }
        };
        let has_left = AtomicBool::new(false);
        let typing = async {
            forward(reader, &input).await;
            // Behind `ssh` this is the only sign of it, and dockerd too takes it for one.
            let Exec { terminal, input: is_typed_at, .. } = self.entry.exec;
            has_left.store(terminal.is_some() && is_typed_at, Ordering::Relaxed);
            std::future::pending().await
        };
        let relay = async {
            loop {
                let written = match timeout(PROBE_PERIOD, output.recv()).await {
                    Err(_) if has_left.load(Ordering::Relaxed) => return,
                    Err(_) => writer.write(&[]).await.map(drop),
                    Ok(Some(Ok(chunk))) => writer.write_all(&self.wanted(&chunk)).await,
                    Ok(Some(Err(_)) | None) => return,
                };
                // TLS holds back what the socket did not take at once, and passes on no empty write.
                if written.and(writer.flush().await).is_err() {
                    return;
                }
            }
        };
        tokio::select! {
            () = relay => {}
            () = typing => {}
        }
        drop(input);
        while self.entry.exec.terminal.is_none() && output.recv().await.is_some() {}
        drop(output);
        self.end(exit.await.map_or(LOST, Exit::code));
    }

    fn wanted(&self, Output { stream, bytes }: &Output) -> Vec<u8> {
        match stream {
            Stream::Stdout if self.entry.stdout => self.dress(Channel::Stdout, bytes.as_bytes()),
            Stream::Stderr if self.entry.stderr => self.dress(Channel::Stderr, bytes.as_bytes()),
            Stream::Stdout | Stream::Stderr => Vec::new(),
        }
    }

    fn dress(&self, channel: Channel, bytes: &[u8]) -> Vec<u8> {
        if self.is_framed { frame::encode(channel, bytes).into() } else { bytes.to_vec() }
    }
}

async fn forward(reader: &mut Reader, input: &mpsc::Sender<Input>) {
    while let Some(chunk) = read_chunk(reader).await {
        _ = input.send(Input::Bytes(chunk.into())).await;
    }
    _ = input.send(Input::End).await;
}

async fn read_chunk(from: &mut (impl AsyncReadExt + Unpin)) -> Option<Vec<u8>> {
    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
    from.read_buf(&mut chunk).await.is_ok_and(|length| length > 0).then_some(chunk)
}
