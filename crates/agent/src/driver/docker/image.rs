//! Has dockerd pull what a task's policy asks for.
//!
//! Invariant: a login goes only to the registry of the service's own image.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use base64::{Engine as _, prelude::BASE64_URL_SAFE};
use muster_docker::{client::Call, show};
use muster_image::{ImageConfig, credentials::DOCKER_HUB};
use muster_model::{
    content::Payload,
    image::{DEFAULT_REGISTRY, ImageName, ImageRef, PullPolicy, RegistryLogin},
    spec::ImageSpec,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::{container::absent_is_none, link::Link};
use crate::{lock, machine::Outcome, text};

/// dockerd reports progress all the time, but not while it waits for another pull's turn.
const STALL_MAX: Duration = Duration::from_secs(30 * 60);

const PROGRESS_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Images {
    /// When each tag that is refreshed by its age was last asked for.
    refreshed: Mutex<HashMap<String, Instant>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Inspected {
    /// Read by the rules for an image's own file.
    config: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Progress {
    status: String,
    /// The field `error`, which says the same, is deprecated since API 1.48.
    error_detail: Option<Failure>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Failure {
    message: String,
}

/// What dockerd knows the image by.
pub fn reference(image: &ImageSpec) -> String {
    show::image(image).to_string()
}

fn named(image: &ImageSpec) -> Option<ImageName> {
    let ImageRef::Named(name) = show::image(image) else { return None };
    Some(name)
}

impl Images {
    pub async fn ensure(
        &self,
        link: &Link,
        image: &ImageSpec,
        login: Option<&RegistryLogin>,
        say: &(dyn Fn(String) + Sync),
    ) -> Outcome<ImageConfig> {
        let reference = reference(image);
        let held = inspect(link, &reference).await?;
        let Some(name) = named(image).filter(|_| image.pull != PullPolicy::Never) else {
            return held.ok_or_else(|| {
                format!("this node's dockerd lacks image {reference}, which is not to be pulled")
            });
        };
        let age_max = match image.pull {
            PullPolicy::Every(age) if name.digest.is_none() => Some(age.duration()),
            _ => None,
        };
        let last = lock(&self.refreshed).get(&reference).copied();
        let is_stale = age_max.is_some_and(|age| last.is_none_or(|at| at.elapsed() > age));
        if let Some(config) = held.as_ref().filter(|_| !is_stale) {
            return Ok(config.clone());
        }
        let say = |status| say(format!("pulling {}: {status}", image.reference));
        match (pull(link, &name, image, login, &say).await, held) {
            (Ok(()), _) if is_stale => {
                lock(&self.refreshed).insert(reference.clone(), Instant::now());
            }
            (Ok(()), _) => {}
            (Err(cause), Some(_)) => tracing::warn!("dockerd's {reference} is used: {cause}"),
            (Err(cause), None) => return Err(format!("cannot pull {reference}: {cause}")),
        }
        inspect(link, &reference).await?.ok_or_else(|| format!("dockerd has lost {reference}"))
    }
}

async fn inspect(link: &Link, reference: &str) -> Outcome<Option<ImageConfig>> {
    let path = &format!("/images/{reference}/json");
    let held = link.patiently(|engine| async move {
        absent_is_none(engine.client.get(path).read::<Inspected>().await)
    });
    let Some(Inspected { config }) = held.await? else { return Ok(None) };
    let config = serde_json::from_value::<Option<ImageConfig>>(config);
    Ok(Some(config.map_err(|it| format!("cannot read {reference}: {it}"))?.unwrap_or_default()))
}

async fn pull(
    link: &Link,
    name: &ImageName,
    image: &ImageSpec,
    login: Option<&RegistryLogin>,
    say: &(dyn Fn(String) + Sync),
) -> Outcome {
    let client = link.engine()?.client.clone();
    let repository = format!("{}/{}", name.registry, name.repository);
    let version = name.digest.as_ref().map(ToString::to_string).or(name.tag.clone());
    let mut call = client.post("/images/create").timeout(Some(STALL_MAX));
    call = call.query("fromImage", &repository).query("tag", version.unwrap_or_default());
    if let Some(platform) = &image.platform {
        call = call.query("platform", platform);
    }
    if let Some(login) = login {
        call = call.header("X-Registry-Auth", authorization(&name.registry, login));
    }
    follow(call, say).await?;

    // The tag must lead somewhere on the day that a deploy cannot reach the registry.
    if let (Some(tag), Some(_)) = (&name.tag, &image.pinned)
        && inspect(link, &format!("{repository}:{tag}")).await?.is_none()
    {
        let call = client.post(format!("/images/{name}/tag"));
        call.query("repo", &repository).query("tag", tag).done().await.map_err(text)?;
    }
    Ok(())
}

/// Reads a pull or an import to its end. A failure may come after a good status.
pub async fn follow(call: Call, say: &(dyn Fn(String) + Sync)) -> Outcome {
    let (mut body, mut said) = (call.stream().await.map_err(text)?, None::<Instant>);
    loop {
        let line = timeout(STALL_MAX, body.line()).await.map_err(|_| "dockerd has stalled")?;
        match line.map_err(text)? {
            None => return Ok(()),
            Some(Progress { error_detail: Some(cause), .. }) => return Err(cause.message),
            Some(_) if said.is_some_and(|at| at.elapsed() < PROGRESS_PERIOD) => {}
            Some(Progress { status, .. }) => {
                said = Some(Instant::now());
                say(status.to_lowercase());
            }
        }
    }
}

fn authorization(registry: &str, login: &RegistryLogin) -> String {
    let secret = |payload: &Payload| String::from_utf8_lossy(payload.as_bytes()).into_owned();
    let mut fields = match login {
        RegistryLogin::Password { username, password } => {
            json!({"username": username, "password": secret(password)})
        }
        RegistryLogin::IdentityToken(token) => json!({"identitytoken": secret(token)}),
        RegistryLogin::RegistryToken(token) => json!({"registrytoken": secret(token)}),
    };
    let hub = (registry == DEFAULT_REGISTRY).then_some(DOCKER_HUB);
    fields["serveraddress"] = hub.unwrap_or(registry).into();
    BASE64_URL_SAFE.encode(fields.to_string())
}

#[cfg(test)]
mod tests {
    use muster_docker::client::Client;
    use tokio::{
        io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
        net::UnixListener,
    };

    use super::*;

    #[tokio::test]
    async fn a_pull_that_fails_after_a_good_status_gives_its_cause() {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("docker.sock");
        let listener = UnixListener::bind(&socket).unwrap();
        let dockerd = async {
            let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
            while !lines.next_line().await.unwrap().unwrap().is_empty() {}
            let failure = json!({"errorDetail": {"message": "no space left"}});
            let answer = format!("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{failure}\r\n");
            lines.get_mut().write_all(answer.as_bytes()).await.unwrap();
        };
        let call = Client::unix(&socket).post("/images/create");
        let (pulled, ()) = tokio::join!(follow(call, &drop), dockerd);
        assert_eq!(pulled, Err("no space left".to_owned()));
    }
}
