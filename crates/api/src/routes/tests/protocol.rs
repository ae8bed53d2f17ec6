//! What holds for every route: its description, its errors and its bounds.

use std::collections::BTreeSet;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

/// Sends bytes that the client would not, and returns the status and the body.
async fn raw(rig: &Rig, start: &str, body: &str) -> (u16, Value) {
    let mut stream = tokio::net::UnixStream::connect(rig.client.socket().unwrap()).await.unwrap();
    let length = body.len();
    let request =
        format!("{start} HTTP/1.1\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap())
}

#[tokio::test]
async fn the_description_has_every_route_and_the_manual_agrees() {
    let document: Value = Rig::start().await.get(&["openapi.json"]).await.unwrap();
    let paths = document["paths"].as_object().unwrap();
    let routed = backend_routes().into_iter().map(|route| route.path);
    let routed = routed.chain(doctor::routes().into_iter().map(|route| route.path));
    let routed = routed.chain(inside::routes().into_iter().map(|route| route.path));
    let routed: Vec<_> = routed.chain(volume_routes().iter().map(|route| route.path)).collect();
    let mut described = BTreeSet::new();
    for path in &routed {
        for (method, operation) in paths[&format!("{PREFIX}{path}")].as_object().unwrap() {
            assert_ne!(operation["summary"], "", "{method} {path}");
            described.insert(format!("{} {path}", method.to_uppercase()));
        }
    }
    assert_eq!(described.len(), routed.len());

    let rows =
        include_str!("../../../../../docs/api.md").lines().filter(|line| line.starts_with("| `"));
    let quoted = rows.flat_map(|row| row.split('`')).filter(|text| text.contains(" /"));
    assert_eq!(quoted.map(String::from).collect::<BTreeSet<_>>(), described);

    for reference in document.to_string().split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(document["components"]["schemas"][name].is_object(), "{name} is not defined");
    }
}

#[tokio::test]
async fn whatever_is_wrong_comes_back_in_one_shape() {
    let rig = Rig::start().await;
    for (start, body, status, code, says) in [
        ("GET /api/v1/nothing", "", 404, "not-found", "nothing at /api/v1/nothing"),
        ("GET /api/v2/services", "", 404, "not-found", "/api/v1/openapi.json describes"),
        ("GET /metrics", "", 404, "not-found", "nothing at /metrics"),
        ("PUT /api/v1/services", "", 405, "wrong-method", "does not take PUT"),
        ("GET /api/v1/tasks?al=true", "", 400, "invalid", "unknown field `al`"),
        ("GET /api/v1/objects/%ff", "", 400, "invalid", "UTF-8"),
        ("POST /api/v1/scale", "{", 400, "invalid", "line 1"),
        ("POST /api/v1/deploy", r#"{"service": []}"#, 400, "invalid", "unknown field `service`"),
        ("POST /api/v1/secrets", r#"{"name": "a/b", "data": ""}"#, 400, "invalid", "not a valid"),
    ] {
        let (answered, body) = raw(&rig, start, body).await;
        assert_eq!((answered, &body["error"]["code"]), (status, &json!(code)), "{start}");
        assert!(body["error"]["message"].as_str().unwrap().contains(says), "{start}: {body}");
    }
}

#[tokio::test]
async fn a_body_beyond_the_bound_is_refused_while_it_is_sent() {
    let rig = Rig::start().await;
    let endless = rig.client.upload::<Value>(Url::of(&["deploy"]), tokio::io::repeat(b' '));
    assert!(refusal(endless.await, ErrorCode::TooLarge).contains("larger than 64 MiB"));
}

#[tokio::test]
async fn a_body_that_comes_after_its_answer_breaks_no_pipe() {
    let rig = Rig::start().await;
    for start in ["POST /api/v1/nothing", "PUT /api/v1/services", "POST /elsewhere"] {
        let mut stream =
            tokio::net::UnixStream::connect(rig.client.socket().unwrap()).await.unwrap();
        // More than the socket's buffer holds, so that it has to be read.
        let body = vec![b' '; 1 << 20];
        let head = format!("{start} HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len());
        stream.write_all(head.as_bytes()).await.unwrap();
        let mut status = [0; 10];
        stream.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 4", "{start}");
        stream.write_all(&body).await.expect(start);
    }
}

#[tokio::test]
async fn a_name_cannot_steer_the_path() {
    let rig = Rig::start().await;
    let message =
        refusal(rig.get::<Value>(&["objects", "../nodes?x#y"]).await, ErrorCode::NotFound);
    assert!(message.contains("\"../nodes?x#y\""), "{message}");
}

#[tokio::test]
async fn a_socket_is_reached_by_a_path_of_any_length() {
    let rig = Rig::start().await;
    let long = rig.dir.path().join("d".repeat(200));
    std::os::unix::fs::symlink(rig.dir.path(), &long).unwrap();
    let answer =
        Client::new(long.join("muster.sock")).get::<view::Version>(Url::of(&["version"])).await;
    assert_eq!(answer.unwrap().version, env!("CARGO_PKG_VERSION"));
}

#[tokio::test]
async fn shutdown_cuts_a_stream_and_its_reader_can_tell() {
    let dir = tempfile::tempdir().unwrap();
    let client = Client::new(dir.path().join("muster.sock"));
    let endless = async || {
        crate::respond::lines(|out| async move {
            out.send(&1).await;
            std::future::pending().await
        })
    };
    let router = mount(vec![Route::get("/endless", endless)], ());
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let listener = UnixListener::bind(client.socket().unwrap()).unwrap();
    let server = tokio::spawn(crate::server::run(listener, router, async { drop(stopped.await) }));
    let mut stream = client.open(Url::of(&["endless"])).await.unwrap();
    assert_eq!(next(&mut stream).await, Some(1));
    drop(stop);
    tokio::time::timeout(PATIENCE, server).await.unwrap().unwrap();
    assert!(matches!(stream.line::<u32>().await, Err(ClientError::Lost)));
}
