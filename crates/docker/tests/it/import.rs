//! The files that an import writes give the services that it read.

use std::{collections::BTreeMap, fs, path::Path};

use muster_docker::{
    IMAGE_LABEL,
    import::{self, STACK_FILE, Stack, Survey},
    show,
};
use muster_model::{
    command::Deployment,
    content::ContentKind,
    spec::{MountSource, NetworkMode, ServiceSpec},
};
use proptest::prelude::*;
use serde_json::json;

use crate::fixture::{Cluster, load, shape, web};

/// With the cluster standing in for a Swarm.
fn survey(cluster: &Cluster) -> Survey {
    let (state, api) = (&cluster.state, cluster.api);
    let contents = |kind| state.contents(kind).map(|it| show::content(it)).collect();
    let networks = state.networks().map(|it| show::network(it, api));
    Survey {
        services: state.services().map(|it| show::service(state, it, api, false)).collect(),
        networks: networks.chain(show::built_in_networks(state, api)).collect(),
        secrets: contents(ContentKind::Secret),
        configs: contents(ContentKind::Config),
        nodes: state.nodes().map(|it| show::node(it)).collect(),
        tasks: state.tasks().filter_map(|it| show::task(state, it)).collect(),
        cluster: show::swarm(state).unwrap(),
    }
}

fn stacks(survey: &Survey) -> BTreeMap<String, Stack> {
    import::stacks(survey).into_iter().map(|(name, stack)| (name.to_string(), stack)).collect()
}

#[track_caller]
fn read_back(stack: &Stack) -> Deployment {
    let folder = tempfile::tempdir().unwrap();
    for (path, bytes) in &stack.files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    load(&folder.path().join(STACK_FILE))
}

/// Less what only tells how it was written.
fn meaning(spec: &ServiceSpec) -> ServiceSpec {
    let mut spec = ServiceSpec { wording: Default::default(), ..spec.clone() };
    let image = spec.task.image.as_mut().unwrap();
    if let Some(digest) = image.pinned.take() {
        image.reference = format!("{}@{digest}", image.reference).parse().unwrap();
    }
    spec.labels.remove(IMAGE_LABEL);
    for mount in &mut spec.task.mounts {
        if let MountSource::Tmpfs(tmpfs) = &mut mount.source {
            tmpfs.compose_only = false;
        }
    }
    spec
}

#[test]
fn every_field_is_written_and_reads_back_the_same() {
    let mut cluster = Cluster::new();
    cluster.send(cluster.full_spec());
    let stacks = stacks(&survey(&cluster));
    assert_eq!(Vec::from_iter(stacks.keys()), ["shop"]);
    let (stack, file) = (&stacks["shop"], read_back(&stacks["shop"]));
    assert_eq!(meaning(&file.services[0]), meaning(&cluster.service("shop_web").spec));
    assert_eq!(stack.warnings, [""; 0]);
    assert_eq!(stack.secrets, [("token".to_owned(), None)].into());
    assert_eq!(
        (file.contents[0].name.as_str(), file.contents[0].data.as_bytes()),
        ("page", &b"y"[..])
    );
    assert_eq!((file.networks[0].name.as_str(), file.networks[0].subnets.len()), ("inner", 0));
}

#[test]
fn a_loose_service_gets_a_stack_and_another_stacks_objects_stay_that_ones() {
    let mut cluster = Cluster::new();
    let labels = json!({"com.docker.stack.namespace": "web"});
    let ipam = json!({"Config": [{"Subnet": "10.5.0.0/24"}]});
    cluster.create_network(json!({"Name": "web_front", "Labels": labels, "IPAM": ipam}));
    cluster.create_content(
        ContentKind::Secret,
        json!({"Name": "web_key", "Labels": labels, "Data": "eA=="}),
    );
    let front = ("/T/Networks", json!([{"Target": "web_front"}]));
    cluster.send(web(&[("/Name", json!("web_proxy")), ("/Labels", labels), front.clone()]));
    let node = cluster.state.nodes().next().unwrap().id;
    cluster.send(web(&[front, ("/T/Placement/Constraints", json!([format!("node.id=={node}")]))]));
    cluster.send(web(&[("/Name", json!("alone"))]));
    cluster.send(web(&[("/Name", json!("probe")), ("/T/Networks", json!([{"Target": "host"}]))]));
    let survey = survey(&cluster);
    let stacks = stacks(&survey);
    assert_eq!(Vec::from_iter(stacks.keys()), ["alone", "probe", "spare-configs", "web", "web2"]);
    let task = |stack: &str| read_back(&stacks[stack]).services.remove(0).task;
    assert_eq!(
        (task("alone").network, task("probe").network),
        (NetworkMode::default(), NetworkMode::Host)
    );
    assert_eq!(task("web2").network.attachments()[0].aliases, ["web"]);
    assert_eq!(task("web2").placement.constraints[0].to_string(), "node.hostname==one");
    assert_eq!((stacks["web2"].needs.len(), read_back(&stacks["web2"]).networks.len()), (1, 0));
    assert_eq!(read_back(&stacks["web"]).networks[0].subnets[0].cidr.to_string(), "10.5.0.0/24");
    assert_eq!(stacks["web"].secrets["web_key"].as_deref(), Some(Path::new("secrets/web_key")));
    assert_eq!(read_back(&stacks["spare-configs"]).contents[0].name.as_str(), "page");
    assert!(survey.unused_networks().any(|network| network.name == "inner"));
}

#[test]
fn a_setting_that_no_file_can_hold_is_warned_of() {
    let spec = web(&[("/C/Isolation", json!("hyperv")), ("/T/Networks", json!([{"Target": "1"}]))]);
    let (from, ipam) = (json!({"Network": "own"}), json!({"Driver": "dhcp"}));
    let network = json!({"Id": "1", "Name": "lan", "ConfigFrom": from, "IPAM": ipam});
    let survey = Survey {
        services: vec![shape(json!({"Spec": spec}))],
        networks: vec![shape(network)],
        ..Default::default()
    };
    let warnings = stacks(&survey)["web"].warnings.join("\n");
    for part in ["its isolation", "network lan takes from own", "IPAM driver of network lan"] {
        assert!(warnings.contains(part), "{warnings}");
    }
}

#[test]
fn a_name_cannot_lead_out_of_the_folder() {
    let labels = json!({"com.docker.stack.namespace": "../up"});
    let config = json!({"ID": "1", "Spec": {"Name": "../../x", "Labels": labels, "Data": "eA=="}});
    let service = json!({"Spec": web(&[("/Name", json!("/etc/..")), ("/Labels", labels)])});
    let survey = Survey {
        services: vec![shape(service)],
        configs: vec![shape(config)],
        ..Default::default()
    };
    let paths = stacks(&survey).into_iter().flat_map(|(name, stack)| {
        stack.files.into_keys().map(move |path| format!("{name}/{}", path.display()))
    });
    assert_eq!(
        Vec::from_iter(paths),
        ["etc/stack.yml", "spare-configs/configs/x", "spare-configs/stack.yml"]
    );
}

/// Pieces that mean something to YAML or to Compose, among any others.
fn text() -> impl Strategy<Value = String> {
    let pieces = [
        "$", "${A}", "$$", "\"", "'", "\\", "#", ": ", "- ", "\n", "\r", "\t", " ", "no", "null",
        "~", "0440", "22:22", "1e3", "*a", "&a", "!x", "<<", "%", "|", "\u{85}", "\u{2028}",
        "\u{feff}", "x-", "./", "é",
    ];
    let piece = prop_oneof![3 => proptest::sample::select(pieces.to_vec()).prop_map(String::from), 1 => "[^\0{]"];
    proptest::collection::vec(piece, 0..5).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn text_stays_text(value in text(), key in text(), long: bool) {
        let key = key.replace(char::is_control, "") + &"k".repeat(if long { 2000 } else { key.len() % 2 });
        prop_assume!(!key.is_empty());
        let spec = web(&[
            ("/Labels", json!({&key: value})),
            ("/C/Args", json!([value])),
            ("/C/Env", json!([format!("A={value}")])),
        ]);
        let survey = Survey { services: vec![shape(json!({"Spec": spec}))], ..Default::default() };
        let spec = read_back(&stacks(&survey)["web"]).services.remove(0);
        prop_assert_eq!(spec.labels.get(&key), Some(&value));
        prop_assert_eq!(&spec.task.process.env["A"], &value);
        prop_assert_eq!(spec.task.process.command, Some(vec![value]));
    }
}
