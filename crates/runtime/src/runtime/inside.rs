//! Reaches into a running task: further commands in it, and its own streams.

use std::{
    io,
    os::{fd::AsFd, unix::net::UnixStream as StdUnixStream},
    time::Duration,
};

use muster_model::{id::TaskId, spec::Hook, task::Exit};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    time::timeout,
};

use super::{Runtime, asynchronous, read_line};
use crate::{
    console::{self, Console},
    error::{Doing, Result, RuntimeError},
    execution::{self, Exec, Execution},
    helper::{
        client, loan,
        protocol::{self, ExecRequest, Spawn},
    },
    record::{Found, Started},
};

/// What Docker keeps of a health check's output.
const EXEC_OUTPUT_BYTES_MAX: u64 = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExecOutput {
    /// Absent if it ran out of time.
    pub exit: Option<Exit>,
    /// The start of what it wrote to either stream.
    pub output: String,
}

impl Runtime {
    /// Starts a command in the task for someone to attend.
    pub async fn execute(&self, id: TaskId, exec: Exec) -> Result<Execution> {
        let Started { pid, .. } = self.running(id).await?.ok_or(RuntimeError::NotRunning)?;
        let begun = self.blocking(move |shared| {
            execution::begin(pid, exec, |fds| shared.spawn(&Spawn::Attended(id), fds))
        });
        begun.await.and_then(|(control, streams)| execution::attend(control, streams))
    }

    /// Runs a check or a hook in the task. Dropping the future kills it.
    pub async fn exec(&self, id: TaskId, hook: &Hook, time_limit: Duration) -> Result<ExecOutput> {
        let Found::Running(Started { pid, .. }) = self.find(id).await? else {
            return Err(RuntimeError::NotRunning);
        };
        let (control, control_end) = StdUnixStream::pair().doing("make a socket")?;
        let (output, output_end) = io::pipe().doing("make a pipe")?;
        self.blocking(move |shared| {
            shared.spawn(&Spawn::Exec(id), &[control_end.as_fd(), output_end.as_fd()])
        })
        .await?;

        let mut control = asynchronous(control)?;
        let mut output = pipe::Receiver::from_owned_fd(output.into()).doing("watch a pipe")?;
        let request = protocol::line(&ExecRequest { pid, hook: hook.clone(), terminal: None })
            .doing("encode the command")?;
        let mut kept = Vec::new();
        let collect = async {
            let mut start = (&mut output).take(EXEC_OUTPUT_BYTES_MAX);
            while start.read_buf(&mut kept).await.is_ok_and(|length| length > 0) {}
            let _ = tokio::io::copy(&mut output, &mut tokio::io::sink()).await;
            std::future::pending().await
        };
        let run = async {
            control.write_all(&request).await.doing("send the command")?;
            read_line::<Exit>(&mut control).await.ok_or(RuntimeError::NotRunning)
        };
        let exit = tokio::select! {
            exit = timeout(time_limit, run) => exit.ok().transpose()?,
            never = collect => never,
        };
        // What it wrote last may still be in the pipe, which something that it left behind may hold open.
        let mut rest = vec![0; EXEC_OUTPUT_BYTES_MAX as usize - kept.len()];
        let length = rustix::io::read(&output, &mut rest).unwrap_or(0);
        kept.extend(&rest[..length]);
        Ok(ExecOutput { exit, output: String::from_utf8_lossy(&kept).into_owned() })
    }

    /// Takes over the standard streams of a one-off task, which only one caller can.
    pub async fn console(&self, id: TaskId) -> Result<Console> {
        let paths = self.paths(id);
        let streams = self.blocking(move |_| {
            let shim = client::connect(&paths)?.ok_or(RuntimeError::NotRunning)?;
            loan::borrow(shim).doing("hear from the task's shim")?.ok_or(RuntimeError::Attended)
        });
        console::attend(streams.await?, std::future::pending()).doing("watch the task's streams")
    }
}
