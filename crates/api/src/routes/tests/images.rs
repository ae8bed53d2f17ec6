//! Pinning tags against a registry on loopback, and the node's own images.

use axum::{http::StatusCode, response::IntoResponse};
use sha2::{Digest as _, Sha256};

use super::*;
use crate::view::Action;

fn digest(bytes: &[u8]) -> String {
    let hex: String = Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect();
    format!("sha256:{hex}")
}

fn manifest(version: u32) -> String {
    let media = "application/vnd.oci.image.index.v1+json";
    json!({"schemaVersion": 2, "mediaType": media, "manifests": [], "annotations": {"v": version.to_string()}})
        .to_string()
}

/// Answers every request with a version of a manifest, or with a status.
struct Registry {
    image: String,
    answer: watch::Sender<Result<u32, StatusCode>>,
}

impl Registry {
    async fn start(answer: Result<u32, StatusCode>) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let image = format!("{}/web:1", listener.local_addr().unwrap());
        let (answer, current) = watch::channel(answer);
        let respond = move || {
            let found = |body: String| ([("docker-content-digest", digest(body.as_bytes()))], body);
            std::future::ready(current.borrow().map(manifest).map(found).into_response())
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(respond)).into_future());
        Self { image, answer }
    }
}

impl Rig {
    async fn deploy_image(&self, image: &str, pull: &str) -> Result<Outcome, ClientError> {
        let task = json!({"image": {"reference": image, "pull": pull}});
        self.post("deploy", json!({"services": [{"name": "web", "task": task}]})).await
    }

    async fn pinned(&self) -> Option<String> {
        let state = self.manager.read().await.unwrap();
        let image = state.service_named("web")?.spec.task.image.clone();
        image?.pinned.map(|digest| digest.to_string())
    }

    async fn load(&self, name: &str) -> view::Image {
        self.client.upload::<Vec<_>>(Url::of(&["images"]), archive(name)).await.unwrap().remove(0)
    }
}

/// Of an image with one empty layer, whose id depends on its `name`.
fn archive(name: &str) -> io::Cursor<Vec<u8>> {
    let layer = vec![0; 1024];
    let config = json!({
        "os": "linux",
        "architecture": Platform::native().architecture,
        "config": {"Cmd": [name]},
        "rootfs": {"type": "layers", "diff_ids": [digest(&layer)]},
    });
    let list = json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
    let mut archive = tar::Builder::new(Vec::new());
    for (path, bytes) in [
        ("layer.tar", layer),
        ("config.json", config.to_string().into()),
        ("manifest.json", list.to_string().into()),
    ] {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, path, &bytes[..]).unwrap();
    }
    io::Cursor::new(archive.into_inner().unwrap())
}

#[tokio::test]
async fn a_tag_that_has_moved_is_a_change_and_a_silent_registry_is_not() {
    let (rig, registry) = (Rig::start().await, Registry::start(Ok(1)).await);
    for (answer, action, version) in [
        (Ok(1), Action::Create, 1),
        (Ok(1), Action::Unchanged, 1),
        (Ok(2), Action::Roll, 2),
        (Err(StatusCode::BAD_GATEWAY), Action::Unchanged, 2),
    ] {
        registry.answer.send_modify(|current| *current = answer);
        let outcome = rig.deploy_image(&registry.image, "pin").await.unwrap();
        assert_eq!(outcome.changes[0].action, action, "{answer:?}");
        assert_eq!(outcome.warnings.len(), usize::from(answer.is_err()), "{:?}", outcome.warnings);
        assert_eq!(rig.pinned().await, Some(digest(manifest(version).as_bytes())));
    }
    refusal(rig.deploy_image(&registry.image, "always").await, ErrorCode::Unavailable);
}

#[tokio::test]
async fn an_image_that_the_registry_denies_stops_the_deploy_unless_the_node_holds_it() {
    for status in [StatusCode::NOT_FOUND, StatusCode::UNAUTHORIZED] {
        let (rig, registry) = (Rig::start().await, Registry::start(Err(status)).await);
        let message = refusal(rig.deploy_image(&registry.image, "pin").await, ErrorCode::NotFound);
        assert!(message.contains(&registry.image), "{message}");
        assert_eq!(rig.get::<Vec<view::Service>>(&["services"]).await.unwrap(), []);

        rig.load(&registry.image).await;
        let warnings = rig.deploy_image(&registry.image, "pin").await.unwrap().warnings;
        assert!(warnings[0].contains("this node holds"), "{warnings:?}");
        assert_eq!(rig.pinned().await, None);
    }
}

#[tokio::test]
async fn some_policies_ask_no_registry() {
    let (rig, registry) = (Rig::start().await, Registry::start(Err(StatusCode::NOT_FOUND)).await);
    for pull in ["missing", "never"] {
        assert!(
            rig.deploy_image(&registry.image, pull).await.unwrap().warnings.is_empty(),
            "{pull}"
        );
    }
}

#[tokio::test]
async fn pruning_keeps_the_images_of_every_stored_revision() {
    let rig = Rig::start().await;
    for name in ["local/old:1", "local/new:1", "local/unused:1"] {
        assert_eq!(rig.load(name).await.names, [name]);
    }
    for name in ["local/old:1", "local/new:1"] {
        rig.deploy_image(name, "never").await.unwrap();
    }
    let pruned: Outcome =
        rig.client.act(Method::POST, Url::of(&["prune", "images"])).await.unwrap();
    assert_eq!(
        pruned.changes.iter().map(|change| &change.name).collect::<Vec<_>>(),
        ["local/unused:1"]
    );
    refusal(rig.delete("images", "local/new:1").await, ErrorCode::Conflict);
    rig.delete("images", "local/old:1").await.unwrap();
    assert_eq!(rig.get::<Vec<view::Image>>(&["images"]).await.unwrap().len(), 1);
}

#[tokio::test]
async fn what_is_no_archive_is_refused() {
    let rig = Rig::start().await;
    let upload = rig.client.upload::<Value>(Url::of(&["images"]), tokio::io::repeat(b'x'));
    assert!(refusal(upload.await, ErrorCode::Invalid).contains("cannot load the archive"));
}

#[tokio::test]
async fn an_archive_reaches_every_node_that_answers() {
    use view::DeliveryResult::{Failed, Loaded};
    let rig = Rig::start().await;
    let (deaf, worker) = (rig.add_worker("n2").await, rig.add_worker("n3").await);
    deaf.answer_calls(false);
    let url = || Url::of(&["cluster", "images"]);
    let sent: view::Distribution = rig.client.upload(url(), archive("web:1")).await.unwrap();
    let results = Vec::from_iter(sent.nodes.iter().map(|it| (&*it.node, it.result)));
    assert_eq!(results, [("n1", Loaded), ("n2", Failed), ("n3", Loaded)]);
    assert_eq!(worker.get::<Vec<view::Image>>(&["images"]).await.unwrap(), sent.images);

    let junk = io::Cursor::new(vec![7; 4 << 20]);
    refusal(rig.client.upload::<Value>(url(), junk).await, ErrorCode::Invalid);
    refusal(worker.client.upload::<Value>(url(), archive("a")).await, ErrorCode::NotManager);
}
