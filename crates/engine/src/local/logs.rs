//! `docker logs`: what one container wrote.

use axum::{Extension, extract::State, response::Response};
use muster_docker::{
    ApiVersion,
    frame::{self, Channel},
};
use muster_model::log::{LogQuery, LogRecord, Stream};

use super::{container, now};
use crate::{
    Engine,
    error::Error,
    extract::{Name, Query},
    respond::{self, output_media},
};

pub async fn logs(
    State(engine): State<Engine>,
    Name(name): Name,
    Extension(version): Extension<ApiVersion>,
    query: Query,
) -> Result<Response, Error> {
    let (stdout, stderr) = (query.flag("stdout"), query.flag("stderr"));
    if !stdout && !stderr {
        return Err(Error::invalid("Bad parameters: you must choose at least one stream"));
    }
    let (since, until) = (query.time("since")?, query.time("until")?);
    let container = container::find(&engine, &name).await?;
    let terminal = container.origin.as_ref().is_some_and(|origin| origin.spec.process.tty);
    // Whatever is not a count means all.
    let tail = query.get("tail").and_then(|count| count.parse().ok());
    let time_left = until.map(|until| until.since(now()).duration());
    let follow = query.flag("follow") && time_left.is_none_or(|left| !left.is_zero());
    let timestamps = query.flag("timestamps");

    let mut records = engine.agent.logs(container.id, LogQuery { follow, tail, since });
    Ok(respond::stream(output_media(version, terminal), |out| async move {
        let send = async |channel, text: String| match terminal {
            true => out.send(text).await,
            false => out.send(frame::encode(channel, text.as_bytes())).await,
        };
        let deadline = time_left.filter(|_| follow).map(|left| tokio::time::Instant::now() + left);
        loop {
            // A record that is ready is taken even after the deadline.
            let next = match deadline {
                Some(at) => tokio::time::timeout_at(at, records.recv()).await.ok().flatten(),
                None => records.recv().await,
            };
            let LogRecord { log, stream, time } = match next {
                Some(Ok(record)) if until.is_none_or(|until| record.time <= until) => record,
                Some(Err(cause)) => {
                    return send(Channel::Error, format!("cannot read the log: {cause}\n")).await;
                }
                Some(Ok(_)) | None => return,
            };
            let text = if timestamps { format!("{time:.9} {log}") } else { log };
            match stream {
                Stream::Stdout if stdout => send(Channel::Stdout, text).await,
                Stream::Stderr if stderr => send(Channel::Stderr, text).await,
                Stream::Stdout | Stream::Stderr => {}
            }
        }
    }))
}
