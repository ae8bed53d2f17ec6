//! The client, against a server that answers with given bytes.

use std::{fs, sync::Arc, time::Duration};

use muster_docker::{
    client::{Client, Error, Tls},
    frame::{self, Channel},
};
use rustls::{RootCertStore, ServerConfig, pki_types::PrivateKeyDer, server::WebPkiClientVerifier};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, UnixListener},
    task::JoinHandle,
};

/// Gives the request's head.
async fn answer(mut connection: impl AsyncRead + AsyncWrite + Unpin, bytes: &[u8]) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(connection.read_u8().await.unwrap());
    }
    connection.write_all(bytes).await.unwrap();
    connection.shutdown().await.unwrap();
    String::from_utf8(head).unwrap()
}

fn whole(status: &str, body: &[u8]) -> Vec<u8> {
    let head =
        format!("HTTP/1.1 {status}\r\nApi-Version: 1.41\r\nContent-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

/// Answers one connection with each of `answers`.
fn server(answers: Vec<Vec<u8>>) -> (Client, JoinHandle<Vec<String>>, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("docker.sock");
    let listener = UnixListener::bind(&socket).unwrap();
    let heads = tokio::spawn(async move {
        let mut heads = Vec::new();
        for bytes in answers {
            heads.push(answer(listener.accept().await.unwrap().0, &bytes).await);
        }
        heads
    });
    (Client::unix(socket), heads, folder)
}

#[tokio::test]
async fn a_call_has_the_agreed_version_and_an_escaped_query() {
    let (client, heads, _folder) = server(vec![whole("200 OK", b"OK"), whole("200 OK", b"[1]")]);
    let call =
        client.negotiate().await.unwrap().get("/tasks").query("a", "&").filter("label", "x=y");
    assert_eq!(call.read::<Value>().await.unwrap(), json!([1]));
    let line =
        "GET /v1.41/tasks?a=%26&filters=%7B%22label%22%3A%7B%22x%3Dy%22%3Atrue%7D%7D HTTP/1.1";
    assert_eq!(heads.await.unwrap()[1].lines().next(), Some(line));
}

#[tokio::test]
async fn a_refusal_and_an_answer_cut_short_are_errors() {
    let mut short = whole("200 OK", b"[1]   ");
    short.pop();
    let frames = frame::encode(Channel::Stdout, b"whole");
    let (client, _, _folder) = server(vec![
        whole("404 Not Found", br#"{"message":"no such thing"}"#),
        short,
        whole("200 OK", &[&frames, &frames[..10]].concat()),
    ]);
    let refusal = client.get("/a").done().await.unwrap_err();
    assert!(refusal.is_not_found() && refusal.to_string() == "no such thing", "{refusal:?}");
    assert!(matches!(client.get("/b").read::<Value>().await, Err(Error::Lost(_))));
    let mut logs = client.get("/c").stream().await.unwrap();
    assert_eq!(logs.frame().await.unwrap().unwrap().data, "whole");
    assert!(matches!(logs.frame().await, Err(Error::Lost(_))));
}

#[tokio::test]
async fn lines_are_read_one_by_one_and_an_upgrade_gives_the_connection() {
    let upgrade = b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\nraw";
    let (client, _, _folder) = server(vec![whole("200 OK", b"1\n\r\n2"), upgrade.to_vec()]);
    let mut lines = client.get("/events").stream().await.unwrap();
    for expected in [Some(1), Some(2), None] {
        assert_eq!(lines.line::<u8>().await.unwrap(), expected);
    }
    let (mut connection, mut text) =
        (client.post("/attach").upgrade().await.unwrap(), String::new());
    connection.read_to_string(&mut text).await.unwrap();
    assert_eq!(text, "raw");
}

#[tokio::test(start_paused = true)]
async fn a_silent_or_absent_daemon_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("docker.sock");
    let absent = Client::unix(&socket).get("/info").done().await.unwrap_err().to_string();
    assert!(absent.contains(&format!("unix://{}", socket.display())), "{absent}");
    let _silent = UnixListener::bind(&socket).unwrap();
    let silence = Client::unix(&socket).get("/info").done().await;
    assert!(matches!(silence, Err(Error::TimedOut(time)) if time == Duration::from_secs(60)));
}

fn pem(label: &str, der: &[u8]) -> String {
    let text = json!(muster_model::content::Payload::from(der.to_vec()));
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", text.as_str().unwrap())
}

#[tokio::test]
async fn over_tls_each_side_proves_itself() {
    let [daemon, user, stranger] =
        [(); 3].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut users = RootCertStore::empty();
    users.add(user.cert.der().clone()).unwrap();
    let users = WebPkiClientVerifier::builder_with_provider(users.into(), provider.clone());
    let key = PrivateKeyDer::try_from(daemon.signing_key.serialize_der()).unwrap();
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_client_cert_verifier(users.build().unwrap());
    let config = config.with_single_cert(vec![daemon.cert.der().clone()], key).unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let host = format!("tcp://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((plain, _)) = listener.accept().await {
            if let Ok(connection) = acceptor.accept(plain).await {
                answer(connection, &whole("200 OK", b"true")).await;
            }
        }
    });
    let folder = tempfile::tempdir().unwrap();
    let tls = Tls { folder: folder.path().to_owned() };
    let write =
        |name, label, der: &[u8]| fs::write(tls.folder.join(name), pem(label, der)).unwrap();
    let empty = Client::new(&host, Some(&tls)).unwrap_err().to_string();
    assert!(empty.contains("ca.pem") && empty.contains("DOCKER_CERT_PATH"), "{empty}");
    write("cert.pem", "CERTIFICATE", user.cert.der());
    write("key.pem", "PRIVATE KEY", &user.signing_key.serialize_der());
    for (root, is_trusted) in [(&stranger, false), (&daemon, true)] {
        write("ca.pem", "CERTIFICATE", root.cert.der());
        let answer = Client::new(&host, Some(&tls)).unwrap().get("/").read::<bool>().await;
        assert_eq!(answer.is_ok(), is_trusted, "{answer:?}");
    }
}
