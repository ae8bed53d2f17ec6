//! Runs a command in a task's container for someone who attends it.
//!
//! Invariant: bytes pass unchanged and in order, at the pace of the slower side.

use std::{convert::Infallible, io};

use bytes::BytesMut;
use muster_docker::frame;
use muster_model::{
    console::{Input, Output, TerminalSize},
    log::Stream,
};
use muster_runtime::{Console, ConsoleEnd, Exec, Execution};
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::{mpsc, oneshot},
};

use super::{exec::Command, link::Link};
use crate::{machine::Outcome, text};

const CHUNK_BYTES: usize = 32 * 1024;

pub async fn execute(link: &Link, container: String, exec: Exec) -> Outcome<Execution> {
    let Exec { command, input, terminal, detached } = exec;
    let terminal = terminal.filter(|_| !detached);
    let streams = json!({
        "AttachStdin": input && !detached,
        "AttachStdout": !detached,
        "AttachStderr": !detached,
        "Tty": terminal.is_some(),
    });
    let command = Command::create(link, container, &command, streams).await?;
    let start = json!({"Detach": detached, "Tty": terminal.is_some()});
    let start = command.engine.client.post(command.path("start")).json(&start);
    let connection = match detached {
        true => start.done().await.map(|()| None),
        false => start.upgrade().await.map(Some),
    };
    let connection = connection.map_err(text)?;

    let (console, ConsoleEnd { input, output }) = Console::pair();
    let (mut tell, exit) = oneshot::channel();
    tokio::spawn(async move {
        if let Some((from, to)) = connection.map(tokio::io::split) {
            tokio::select! {
                relayed = read(from, terminal.is_none(), &output) => if let Err(cause) = relayed {
                    _ = output.send(Err(cause)).await;
                },
                () = output.closed() => {}
                never = write(input, to, &command, terminal) => match never {},
            }
        }
        drop(output);
        let ended = tokio::select! {
            ended = command.wait() => ended.ok(),
            () = tell.closed() => None,
        };
        _ = ended.map(|exit| tell.send(exit));
    });
    Ok(Execution { console, exit })
}

/// A terminal's output comes without frames.
async fn read(
    mut from: impl AsyncRead + Unpin,
    is_framed: bool,
    to: &mpsc::Sender<io::Result<Output>>,
) -> io::Result<()> {
    let send = async |stream, bytes: &[u8]| {
        _ = to.send(Ok(Output { stream, bytes: bytes.to_vec().into() })).await;
    };
    let mut unread = BytesMut::new();
    loop {
        unread.reserve(CHUNK_BYTES);
        match from.read_buf(&mut unread).await {
            Ok(0) => return Ok(()),
            // dockerd has closed the connection with input unread.
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionReset => return Ok(()),
            length => length?,
        };
        if !is_framed {
            send(Stream::Stdout, &unread.split()).await;
        }
        while let Some(frame) = frame::decode(&mut unread).map_err(io::Error::other)? {
            let is_stdout = frame.channel == frame::Channel::Stdout;
            send(if is_stdout { Stream::Stdout } else { Stream::Stderr }, &frame.data).await;
        }
    }
}

/// What a command no longer reads is dropped, so that its attendant is not held up.
async fn write(
    mut typed: mpsc::Receiver<Input>,
    mut to: impl AsyncWrite + Unpin,
    command: &Command,
    terminal: Option<TerminalSize>,
) -> Infallible {
    let resize = async |TerminalSize { rows, columns }| {
        let call = command.engine.client.post(command.path("resize"));
        _ = call.query("h", rows).query("w", columns).done().await;
    };
    if let Some(size) = terminal {
        resize(size).await;
    }
    while let Some(input) = typed.recv().await {
        match input {
            Input::Bytes(bytes) => _ = to.write_all(bytes.as_bytes()).await,
            // dockerd would hang up a terminal's output too.
            Input::End if terminal.is_some() => {}
            Input::End => _ = to.shutdown().await,
            Input::Resize(size) => resize(size).await,
        }
    }
    if terminal.is_none() {
        _ = to.shutdown().await;
    }
    std::future::pending().await
}
