//! A task's logs, read from another node.
//!
//! Invariant: only a manager is answered, and a stream that is cut short ends with an error.

use std::{io, time::Duration};

use muster_model::{
    id::TaskId,
    log::{LogQuery, LogRecord},
};
use muster_wire::{Access, Call, Client, Lane, Route, Sender, Server, Target, WireError};
use serde::{Deserialize, Serialize};
use tokio::{sync::mpsc, time::timeout};

use crate::{Agent, driver::Records};

/// For a node to take the call. It leaves time to tell a user which node did not.
const ANSWER_PATIENCE: Duration = Duration::from_secs(3);

const RECORDS_PER_MESSAGE_MAX: usize = 64;

pub(crate) struct Logs;

impl Call for Logs {
    const NAME: &'static str = "agent.logs";
    const ACCESS: Access = Access::Managers;
    const LANE: Lane = Lane::Bulk;
    type Request = Request;
    /// The first is empty, and says that the call is taken.
    type Reply = Vec<LogRecord>;
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    task: TaskId,
    query: LogQuery,
}

impl Agent {
    /// Answers [`remote_logs`] for as long as the route is kept.
    pub fn serve_logs(&self, server: &Server) -> Route {
        let agent = self.clone();
        server.stream::<Logs, _>(move |_, mut requests, replies| {
            let agent = agent.clone();
            async move {
                let Request { task, query } = requests.one().await?;
                send(agent.logs(task, query), replies).await
            }
        })
    }
}

/// What [`Agent::logs`] gives on `node`. Dropping the receiver ends the call.
pub async fn remote_logs(
    client: &Client,
    node: &Target,
    task: TaskId,
    query: LogQuery,
) -> Result<Records, WireError> {
    let open = timeout(ANSWER_PATIENCE, async {
        let mut replies = client.watch::<Logs>(node, &Request { task, query }).await?;
        replies.one().await.map(|_| replies)
    });
    let mut replies = open.await.map_err(|_| WireError::TimedOut(ANSWER_PATIENCE))??;
    let (reader, records) = mpsc::channel(RECORDS_PER_MESSAGE_MAX);
    tokio::spawn(async move {
        let relay = async {
            while let Some(batch) = replies.next().await? {
                for record in batch {
                    _ = reader.send(Ok(record)).await;
                }
            }
            Ok::<_, WireError>(())
        };
        tokio::select! {
            () = reader.closed() => {}
            relayed = relay => if let Err(cause) = relayed {
                _ = reader.send(Err(io::Error::other(cause))).await;
            },
        }
    });
    Ok(records)
}

async fn send(mut records: Records, replies: Sender<Vec<LogRecord>>) -> Result<(), WireError> {
    replies.send(&Vec::new()).await?;
    let mut read = Vec::new();
    while records.recv_many(&mut read, RECORDS_PER_MESSAGE_MAX).await > 0 {
        let mut fault = None;
        let sound = read.drain(..).map_while(|record| record.map_err(|e| fault = Some(e)).ok());
        let batch = sound.collect();
        replies.send(&batch).await?;
        fault.map_or(Ok(()), |cause| Err(WireError::Failed(cause.to_string())))?;
    }
    Ok(())
}
