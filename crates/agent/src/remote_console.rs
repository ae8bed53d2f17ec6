//! The standard streams of a task, or of a further command in it, attended from another node.
//!
//! Invariant: only a manager is answered, and output that is cut short ends with an error.

use std::{io, time::Duration};

use muster_model::{
    console::{Input, Output},
    id::TaskId,
    task::Exit,
};
use muster_runtime::{Console, ConsoleEnd, Exec, Execution};
use muster_wire::{Access, Call, Client, Lane, Receiver, Route, Sender, Server, Target, WireError};
use serde::{Deserialize, Serialize};
use tokio::{sync::oneshot, time::timeout};

use crate::{Agent, AgentError};

const ANSWER_PATIENCE: Duration = Duration::from_secs(15);

pub(crate) struct Attach;

impl Call for Attach {
    const NAME: &'static str = "agent.attach";
    const ACCESS: Access = Access::Managers;
    const LANE: Lane = Lane::Bulk;
    type Request = Request;
    type Reply = Reply;
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    /// The first is this or `Exec`, and no other is.
    Task(TaskId),
    Exec(TaskId, Exec),
    Input(Input),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reply {
    /// The first.
    Taken,
    Output(Output),
    /// The last, for a command.
    Exit(Exit),
}

impl Agent {
    /// Answers [`remote_console`] and [`remote_execution`] for as long as the route is kept.
    pub fn serve_consoles(&self, server: &Server) -> Route {
        let agent = self.clone();
        server.stream::<Attach, _>(move |_, mut requests, replies| {
            let agent = agent.clone();
            async move {
                let failed = |cause: AgentError| WireError::Failed(cause.to_string());
                match requests.one().await? {
                    Request::Task(task) => {
                        serve(agent.console(task).await.map_err(failed)?, requests, &replies).await
                    }
                    Request::Exec(task, exec) => {
                        let Execution { console, exit } =
                            agent.execute(task, exec).await.map_err(failed)?;
                        serve(console, requests, &replies).await?;
                        let Ok(exit) = exit.await else { return Ok(()) };
                        replies.send(&Reply::Exit(exit)).await
                    }
                    Request::Input(_) => {
                        Err(WireError::Failed("the call names no task".to_owned()))
                    }
                }
            }
        })
    }
}

async fn serve(
    Console { input, mut output }: Console,
    mut requests: Receiver<Request>,
    replies: &Sender<Reply>,
) -> Result<(), WireError> {
    let inward = async {
        while let Some(Request::Input(typed)) = requests.next().await? {
            _ = input.send(typed).await;
        }
        Err(WireError::Failed("the attendant has left".to_owned()))
    };
    let outward = async {
        replies.send(&Reply::Taken).await?;
        while let Some(chunk) = output.recv().await {
            replies
                .send(&Reply::Output(chunk.map_err(|it| WireError::Failed(it.to_string()))?))
                .await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = outward => ended,
        ended = inward => ended,
    }
}

/// What [`Agent::console`] gives on `node`.
pub async fn remote_console(
    client: &Client,
    node: &Target,
    task: TaskId,
) -> Result<Console, WireError> {
    Ok(attend(client, node, Request::Task(task)).await?.console)
}

/// What [`Agent::execute`] gives on `node`.
pub async fn remote_execution(
    client: &Client,
    node: &Target,
    task: TaskId,
    exec: Exec,
) -> Result<Execution, WireError> {
    attend(client, node, Request::Exec(task, exec)).await
}

async fn attend(client: &Client, node: &Target, first: Request) -> Result<Execution, WireError> {
    let open = timeout(ANSWER_PATIENCE, async {
        let (requests, mut replies) = client.open::<Attach>(node).await?;
        // If this fails, the reply says why.
        _ = requests.send(&first).await;
        replies.one().await.map(|_| (requests, replies))
    });
    let (requests, mut replies) =
        open.await.map_err(|_| WireError::TimedOut(ANSWER_PATIENCE))??;
    let (console, ConsoleEnd { mut input, output }) = Console::pair();
    let (tell, exit) = oneshot::channel();
    tokio::spawn(async move {
        let inward = async {
            while let Some(typed) = input.recv().await {
                _ = requests.send(&Request::Input(typed)).await;
            }
            output.closed().await;
        };
        let outward = async {
            loop {
                match replies.next().await? {
                    Some(Reply::Output(chunk)) => _ = output.send(Ok(chunk)).await,
                    Some(Reply::Exit(exit)) => {
                        _ = tell.send(exit);
                        break;
                    }
                    Some(Reply::Taken) | None => break,
                }
            }
            Ok::<_, WireError>(())
        };
        tokio::select! {
            () = inward => {}
            () = output.closed() => {}
            relayed = outward => if let Err(cause) = relayed {
                _ = output.send(Err(io::Error::other(cause))).await;
            },
        }
    });
    Ok(Execution { console, exit })
}
