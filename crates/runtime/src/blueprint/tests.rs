use std::{path::Path, sync::Arc};

use muster_image::{Image, ImageConfig};
use muster_model::{
    id::TaskId,
    spec::{BindSource, Mount, MountSource, TaskSpec, VolumeSource},
};

use super::*;
use crate::cgroup::Version;

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

fn draw(change: impl FnOnce(&mut TaskSpec)) -> Result<Blueprint> {
    let config = ImageConfig {
        entrypoint: words("entry"),
        command: words("default"),
        env: vec![("FROM".into(), "image".into()), ("PATH".into(), "/opt".into())],
        volumes: words("/data /cache"),
        ..ImageConfig::default()
    };
    let image = Image {
        id: format!("sha256:{}", "0".repeat(64)).parse().unwrap(),
        layers: vec!["/layer".into()],
        config,
    };
    let mut spec = TaskSpec::default();
    change(&mut spec);
    let launch = Launch {
        id: TaskId::from_bits(1),
        spec,
        image: Some(Arc::new(image)),
        mounted_images: BTreeMap::new(),
        files: Vec::new(),
        hostname: "box".into(),
        hosts: String::new(),
        resolv_conf: String::new(),
        within: Vec::new(),
        refuses_links: false,
    };
    let node = Surroundings {
        layout: &Layout::new("/node".into()),
        docker_socket: Path::new("/node/muster.sock"),
        capabilities: CapabilitySet::from_bits_retain((1 << 41) - 1) - CapabilitySet::SYS_RESOURCE,
        kernel: KernelVersion(6, 1),
        devices: Vec::new(),
        cgroup: TaskCgroup { version: Version::V2, own: Vec::new(), shared: Vec::new(), depth: 0 },
    };
    Blueprint::draw(&launch, node)
}

#[test]
fn a_tasks_layers_count_as_mounted_while_it_has_a_blueprint() {
    let dir = tempfile::tempdir().unwrap();
    let paths = Layout::new(dir.path().into()).task(TaskId::from_bits(1));
    let mut blueprint = draw(|_| {}).unwrap();
    let source = Source::Layers { layers: vec!["/other".into()], subpath: None };
    blueprint.mounts.push(Attach { target: "/mnt".into(), read_only: true, source });
    fs::create_dir_all(&paths.live).unwrap();
    assert!(mounted_layers(dir.path()).unwrap().is_empty());
    blueprint.save(&paths).unwrap();
    let expected = ["/layer", "/node/run/skeleton", "/other"].map(PathBuf::from);
    assert_eq!(mounted_layers(dir.path()).unwrap(), expected);
}

#[test]
fn an_entrypoint_drops_the_images_command_and_a_command_keeps_its_entrypoint() {
    for (entrypoint, command, args) in [
        (None, None, "entry default"),
        (None, Some("own"), "entry own"),
        (None, Some(""), "entry"),
        (Some(words("other")), None, "other"),
        (Some(vec![]), Some("own"), "own"),
        (Some(vec![String::new()]), Some("own"), "own"),
    ] {
        let blueprint = draw(|spec| {
            (spec.process.entrypoint, spec.process.command) = (entrypoint, command.map(words))
        });
        assert_eq!(blueprint.unwrap().process.args, words(args));
    }
    assert!(matches!(
        draw(|spec| spec.process.entrypoint = Some(vec![])),
        Err(RuntimeError::NoCommand)
    ));
}

#[test]
fn the_specs_variables_override_the_images_which_override_the_defaults() {
    let env = draw(|spec| drop(spec.process.env.insert("FROM".into(), "spec".into())))
        .unwrap()
        .process
        .env;
    let env: Vec<_> = env.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(env, ["FROM=spec", "HOSTNAME=box", "PATH=/opt"]);
}

#[test]
fn a_named_capability_outranks_all_and_adding_outranks_dropping() {
    let capabilities = |add: &str, drop: &str| {
        let set = |names: &str| words(names).iter().map(|name| name.parse().unwrap()).collect();
        let blueprint =
            draw(|spec| (spec.container.cap_add, spec.container.cap_drop) = (set(add), set(drop)));
        blueprint.map(|blueprint| blueprint.process.confinement.unwrap().capabilities)
    };
    for (add, drop, bits) in [
        ("", "", 0xa804_25fb),
        ("NET_ADMIN", "CHOWN", 0xa804_35fa),
        ("KILL", "ALL", 0x20),
        ("KILL", "KILL", 0xa804_25fb),
        ("ALL", "CHOWN", 0x1ff_feff_fffe),
    ] {
        assert_eq!(capabilities(add, drop).unwrap(), bits, "add {add}, drop {drop}");
    }
    let error = capabilities("SYS_RESOURCE", "").unwrap_err();
    assert_eq!(error.to_string(), "cannot add CAP_SYS_RESOURCE: the node itself does not hold it");
}

#[test]
fn parents_are_mounted_first_and_the_spec_displaces_the_images_volumes() {
    let bind =
        |path: &str| MountSource::Bind(BindSource { path: path.into(), ..BindSource::default() });
    let mount = |target: &str, source| Mount { target: target.into(), read_only: false, source };
    let blueprint = draw(|spec| {
        spec.mounts = vec![
            mount("/data/deep/docker.sock", bind("/var/run/docker.sock")),
            mount("/data/", bind("/srv")),
        ]
    });
    let mounts: Vec<_> = blueprint
        .unwrap()
        .mounts
        .into_iter()
        .map(|mount| match mount.source {
            Source::Bind(bind) => format!("{} from {}", mount.target.display(), bind.path),
            _ => mount.target.display().to_string(),
        })
        .collect();
    assert_eq!(
        mounts,
        [
            "/data/ from /srv",
            "/cache",
            "/etc/hostname",
            "/etc/hosts",
            "/etc/resolv.conf",
            "/data/deep/docker.sock from /node/muster.sock"
        ]
    );
}

#[test]
fn a_volume_driver_that_is_absent_is_not_replaced() {
    let volume = VolumeSource {
        name: Some("db".into()),
        driver: Some("rexray".into()),
        ..VolumeSource::default()
    };
    let drawn = draw(|spec| {
        spec.mounts = vec![Mount {
            target: "/db".into(),
            read_only: false,
            source: MountSource::Volume(volume),
        }]
    });
    assert!(matches!(drawn, Err(RuntimeError::NoVolumeDriver(driver)) if driver == "rexray"));
}
