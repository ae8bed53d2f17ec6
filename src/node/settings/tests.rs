//! What flags, variables and a file come to.

use clap::{Args, FromArgMatches};

use super::*;

fn settle(
    flags: &str,
    variables: &[(&str, &str)],
    file: impl AsRef<[u8]>,
) -> Result<Settings, Failure> {
    settle_with(flags, variables, ("muster.toml", file))
}

pub fn settle_with(
    flags: &str,
    variables: &[(&str, &str)],
    (name, file): (&str, impl AsRef<[u8]>),
) -> Result<Settings, Failure> {
    let dir = tempfile::tempdir().unwrap();
    let config = dir.path().join(name);
    std::fs::write(&config, file).unwrap();
    let words = ["serve", "--config", config.to_str().unwrap()];
    let matches = ServeArgs::augment_args(clap::Command::new("serve"))
        .get_matches_from(words.into_iter().chain(flags.split_whitespace()));
    let environment = |name: &str| Some(variables.iter().find(|(n, _)| *n == name)?.1.into());
    ServeArgs::from_arg_matches(&matches).unwrap().settle(&environment)
}

#[test]
fn a_flag_wins_over_a_variable_which_wins_over_the_file() {
    let file = "name = 'file'\nlabel = ['from=file']\ndata-dir = '/d'\nlisten = '10.0.0.1:2377'";
    let variables =
        [("MUSTER_NAME", "variable"), ("MUSTER_LABEL", "a=1, b=x=y"), ("MUSTER_DATA_DIR", "")];
    let settings = settle("--name flag --store raft", &variables, file).unwrap();
    let labels = [("a", "1"), ("b", "x=y")].map(|(k, v)| (k.to_owned(), v.to_owned()));
    assert_eq!(settings.name, "flag".parse().ok());
    assert_eq!(settings.labels, Labels::from(labels));
    assert_eq!(settings.data_dir, Path::new("/d"));
    assert_eq!(settings.listen, "10.0.0.1:2377".parse().ok());
}

#[test]
fn managers_come_as_a_list_and_the_token_variable_counts_only_with_them() {
    let both = ["10.0.0.1:2377", "10.0.0.2:7"].map(|address| address.parse().unwrap());
    let token = ("MUSTER_TOKEN", "variable");
    for (flags, variable, file) in [
        ("--join 10.0.0.1,10.0.0.2:7", ("", ""), "token = 'file'"),
        ("", ("MUSTER_JOIN", "10.0.0.1:2377, 10.0.0.2:7"), ""),
        ("", ("", ""), "join = ['10.0.0.1', '10.0.0.2:7']"),
        ("", ("", ""), "join = '10.0.0.1,10.0.0.2:7'"),
    ] {
        let settings = settle(flags, &[variable, token], file).unwrap();
        assert_eq!((&settings.join[..], settings.token), (&both[..], Some(token.1.into())));
    }
    assert_eq!(settle("", &[token], "").unwrap().token, None);
}

#[test]
fn a_file_is_read_however_it_was_saved() {
    let text = "\u{feff}label = ['zone = é']\r\ndisk-reserve = 0\rimage-budget = 1_000\r\n";
    let wide: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [text.as_bytes(), &wide] {
        let Settings { labels, disk, .. } = settle("", &[], file).unwrap();
        assert_eq!(labels, Labels::from([("zone".to_owned(), "é".to_owned())]));
        let sizes = [disk.reserve, disk.image_budget].map(|size| size.unwrap().0);
        assert_eq!(sizes, [0, 1000]);
    }
    let refusal = settle("", &[], b"\n# caf\xe9").err().unwrap().to_string();
    assert!(refusal.contains("muster.toml:2:6: this is not UTF-8"), "{refusal}");
}

#[test]
fn a_password_file_is_read_however_it_was_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let flags = "--store etcd://a:1 --etcd-user me --etcd-password-file";
    for bytes in [&b"\xef\xbb\xbfa \r\n"[..], b"\xff\xfea\0 \0\r\0\n\0"] {
        std::fs::write(&file, bytes).unwrap();
        let settings = settle(&format!("{flags} {}", file.path().display()), &[], "").unwrap();
        assert_eq!(settings.etcd.unwrap().login.unwrap().password, "a ");
    }
}

#[test]
fn a_faulty_line_with_a_secret_is_not_shown() {
    for line in ["token = 4711x", "etcd-password = 4711", "etcd_password = '4711'"] {
        let refusal = settle("", &[], format!("\n{line}")).err().unwrap().to_string();
        let (_, said) = refusal.split_once("muster.toml:2: write this").unwrap();
        assert!(!said.contains("4711"), "{refusal}");
    }
}

#[test]
fn a_switch_is_on_only_if_it_says_so() {
    for (text, is_on) in [("1", true), ("Yes", true), ("False", false), ("0\r", false)] {
        let settings = settle("", &[("MUSTER_FORCE_NEW_CLUSTER", text)], "").unwrap();
        assert_eq!(settings.force_new_cluster, is_on, "{text}");
    }
}

#[test]
fn what_cannot_be_carried_out_is_wrong_usage_and_is_named() {
    let none = ("", "");
    for (flags, variable, file, says) in [
        ("--join 10.0.0.1:0 --token t", none, "", "--join"),
        ("", ("MUSTER_JOIN", "manager-1"), "", "not an address"),
        ("--generic-resource gpu=1 --generic-resource gpu=2", none, "", "gpu twice"),
        ("", ("MUSTER_GENERIC_RESOURCE", "gpu=-1"), "", "NAME=COUNT"),
        ("", none, "generic-resource = ['gpu=first']", "NAME=COUNT"),
        ("--store etcd:a:1", none, "", "--store"),
        ("", none, "store = 'etcd://a:1'\netcd-usr = 'me'", "line 2"),
        ("--store etcd://a:1", ("MUSTER_ETCD_LEASE", "0"), "etcd-lease = 5", "--etcd-lease"),
        ("--dockerd tcp://10.0.0.1:2375", none, "", "--dockerd"),
        ("", ("MUSTER_DISK_RESERVE", "5%"), "", "not a size"),
        ("", none, "image-budget = '-1g'", "not a size"),
        ("--overlay-port 65535", none, "", "--overlay-port"),
        ("--overlay-addr 0.0.0.0", none, "", "--overlay-addr"),
        ("--deploy-policy p.yaml", none, "", "needs --keyring"),
        ("", none, "signed-pods-only = true", "needs --keyring"),
        ("", ("MUSTER_ARTIFACT_KEYRING", "k"), "", "needs --artifact-check"),
        ("", ("MUSTER_ARTIFACT_CHECK", "both"), "", "none, build, manifest or either"),
        ("--artifact-registry /srv", none, "", "--artifact-registry"),
        ("--pod-root /var/lib", none, "", "holds the node's data"),
        ("--status-certs /nonexistent", none, "", "--status-certs needs a folder"),
        ("", none, "hooks-dir = 'muster.toml'", "--hooks-dir needs a folder"),
        ("", ("MUSTER_HOOK_TIMEOUT", "0s"), "", "more than 0"),
        ("", none, "required-hook = ['/hooks/a']", "name of a file"),
        ("--advertise 0.0.0.0:1", none, "", "--advertise"),
        ("", ("MUSTER_API", "2376"), "", "--api needs IP:PORT"),
        ("--api 0.0.0.0:1 --api-name a/b", none, "", "--api-name"),
        ("--api-name a", none, "", "need --api"),
        ("", ("MUSTER_LABEL", "bare"), "", "MUSTER_LABEL"),
        ("", none, "api = '0.0.0.0:1'\napi-cert = 'c'", "--api-key"),
        ("", ("MUSTER_NO_INIT", "nope"), "", "neither true nor false"),
        ("", none, "name =\u{a0}'a'", "no-break spaces"),
        ("", none, "disk-reserve = 1.5", "a size"),
        ("", none, "\nnmae = 'a'", "line 2"),
        ("", none, "name = 'a b'", "not a valid node name"),
    ] {
        let failure = settle(flags, &[variable], file).err().unwrap();
        assert!(failure.to_string().contains(says), "{failure}");
        assert_eq!(failure.exit_code(), 2);
    }
}
