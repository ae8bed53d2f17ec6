//! Docker's `config.json` and its credential helpers.

use std::{env, fs, os::unix::fs::PermissionsExt};

use muster_image::{ErrorKind, ImageError, credentials};
use muster_model::image::RegistryLogin;
use serde_json::{Value, json};

use crate::fixture::*;

fn find(registry: &str, config: &Value) -> Result<Option<RegistryLogin>, ImageError> {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("config.json"), config.to_string()).unwrap();
    credentials::find(registry, Some(dir.path()))
}

#[test]
fn a_file_saved_on_windows_gives_the_same_login() {
    let text = "\u{feff}{\"auths\": {\"a.test\": {\"auth\": \"YW5uOnA6dw==\"}}}\r\n";
    for bytes in [text.into(), Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))] {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("config.json"), bytes).unwrap();
        let login = credentials::find("a.test", Some(dir.path())).unwrap();
        assert_eq!(login, Some(password("ann", "p:w")));
    }
}

#[test]
fn a_stored_login_is_found_for_its_own_host_alone() {
    let config = json!({"auths": {
        "https://index.docker.io/v1/": {"auth": "YW5uOnA6dw=="},
        "http://a.test:5000/v2/": {"username": "bob", "password": "pw"},
        "b.test": {"auth": "YW5uOg==", "identitytoken": "id"},
        "c.test": {"registrytoken": "id"},
        "d.test": {},
        "e.test": {"auth": "!"},
    }});
    for (registry, expected) in [
        ("docker.io", Some(password("ann", "p:w"))),
        ("a.test:5000", Some(password("bob", "pw"))),
        ("a.test", None),
        ("b.test", Some(RegistryLogin::IdentityToken(b"id".to_vec().into()))),
        ("c.test", Some(RegistryLogin::RegistryToken(b"id".to_vec().into()))),
        ("d.test", None),
    ] {
        assert_eq!(find(registry, &config), Ok(expected), "{registry}");
    }
    assert_fails(find("e.test", &config), ErrorKind::Settings, &["config.json", "base64"]);
    let malformed = find("a.test", &json!({"auths": {"a.test": "hunter2"}})).unwrap_err();
    assert!(!malformed.to_string().contains("hunter2"));
    assert_eq!(credentials::find("a.test", Some(tempfile::tempdir().unwrap().path())), Ok(None));
}

const HELPER: &str = r#"#!/bin/sh
read -r server
case "$1 $server" in
"get token.test") echo '{"Username": "<token>", "Secret": "id"}' ;;
"get absent.test") echo 'credentials not found in native keychain'; exit 1 ;;
"get locked.test") echo 'the keyring is locked'; exit 1 ;;
*) echo "{\"Username\": \"${0##*-}\", \"Secret\": \"$server\"}" ;;
esac
"#;

#[test]
fn helpers_are_asked_as_docker_asks_them() {
    let config = json!({
        "credsStore": "store",
        "credHelpers": {"own.test": "own", "gone.test": "gone", "path.test": "a/../own"},
        "auths": {"absent.test": {"auth": "YW5uOnB3"}},
    });
    if env::var_os("INNER").is_none() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("config.json"), config.to_string()).unwrap();
        for name in ["docker-credential-store", "docker-credential-own"] {
            fs::write(dir.path().join(name), HELPER).unwrap();
            fs::set_permissions(dir.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
        }
        let dir = dir.path().to_str().unwrap();
        return rerun_with(&[("PATH", dir), ("DOCKER_CONFIG", dir)]);
    }
    for (registry, expected) in [
        ("docker.io", password("store", "https://index.docker.io/v1/")),
        ("own.test", password("own", "own.test")),
        ("token.test", RegistryLogin::IdentityToken(b"id".to_vec().into())),
        ("absent.test", password("ann", "pw")),
    ] {
        assert_eq!(credentials::find(registry, None), Ok(Some(expected)));
    }
    for (registry, says) in [
        ("locked.test", "the keyring is locked"),
        ("gone.test", "docker-credential-gone: it cannot be started"),
        ("path.test", "not the name of a program"),
    ] {
        assert_fails(credentials::find(registry, None), ErrorKind::Settings, &[says]);
    }
}
