use std::{sync::Arc, time::Instant};

use axum::http::StatusCode;
use muster_docker::show::container_id;
use muster_image::{Image, ImageConfig};
use muster_model::{
    assignment::AssignedTask,
    console::TerminalSize,
    id::{NodeId, ServiceId, TaskId},
    service::{Revision, RevisionNumber},
    spec::{Protocol, ServiceSpec, TaskSpec},
    task::{DesiredState, Exit, PublishedPort, Slot, TaskState, TaskStatus},
};
use muster_runtime::Exec;
use serde_json::json;

use super::{
    container::{Container, Origin, choose},
    exec_table::{ENTRIES_MAX, Entry, Stage},
    *,
};
use crate::filters::Filters;

fn container(bits: u128, service: &str, image: &str, status: TaskStatus) -> Container {
    let (id, image) =
        (TaskId::from_bits(bits << 100), image.parse::<muster_model::image::ImageRef>());
    let mut spec = TaskSpec { image: Some(image.unwrap().into()), ..TaskSpec::default() };
    spec.container.labels.insert("tier".into(), service.into());
    let (owner, number) = (ServiceId::from_bits(1), RevisionNumber(1));
    let port =
        PublishedPort { published: 8080, protocol: Protocol::Tcp, host_ip: None, target: 80 };
    let task = AssignedTask {
        id,
        service: owner,
        slot: Slot::Number(1),
        revision: number,
        desired: DesiredState::Running,
        started: true,
        target: Default::default(),
        uninstalls: false,
        addresses: Vec::new(),
        ports: Vec::from_iter((service == "web").then_some(port)),
    };
    let revision = Arc::new(Revision {
        service: owner,
        number,
        spec: Arc::new(ServiceSpec::new(service.parse().unwrap(), spec.clone())),
        bindings: Default::default(),
        created: Default::default(),
    });
    let (node, networks, volumes) = (NodeId::from_bits(1), Vec::new(), Default::default());
    let origin = Origin { node, task, revision, spec, image: None, networks, volumes };
    Container { id, status, origin: Some(origin) }
}

fn three() -> [Container; 3] {
    let up = TaskStatus { state: TaskState::Running, ready: true, ..TaskStatus::default() };
    let failed =
        TaskStatus { state: TaskState::Failed, exit: Some(Exit::Code(3)), ..TaskStatus::default() };
    [
        container(1, "web", "nginx", TaskStatus { checked: true, ..up.clone() }),
        container(2, "webhook", "team/hook:2", up),
        container(3, "db", "postgres:17", failed),
    ]
}

#[test]
fn each_filter_lets_through_what_dockers_does() {
    let all = three();
    let relative = |key| format!(r#""{key}":["{}"]"#, all[1].name());
    for (filter, expected) in [
        (r#""name":["web"]"#, Ok("web webhook")),
        (r#""name":["^/web\\.1\\.", "^db"]"#, Ok("web db")),
        (r#""label":["com.docker.swarm.service.name=db","tier"]"#, Ok("db")),
        (r#""status":["exited"]"#, Ok("db")),
        (r#""exited":["0"]"#, Ok("")),
        (r#""exited":["3"]"#, Ok("db")),
        (r#""health":["healthy"]"#, Ok("web")),
        (r#""health":["none"]"#, Ok("webhook db")),
        (r#""ancestor":["docker.io/library/nginx:latest","team/hook"]"#, Ok("web")),
        (r#""publish":["8000-8100"]"#, Ok("web")),
        (r#""publish":["80"]"#, Ok("")),
        (r#""expose":["80/udp","8080"]"#, Ok("")),
        (r#""expose":["80"],"publish":["1"]"#, Ok("web")),
        (r#""is-task":["false"]"#, Ok("")),
        (&relative("before"), Ok("db")),
        (&relative("since"), Ok("web")),
        (r#""since":["nobody"]"#, Err(404)),
        (r#""status":["asleep"]"#, Err(400)),
        (r#""exited":["x"]"#, Err(400)),
        (r#""name":["("]"#, Ok("")),
    ] {
        let chosen = listing::select(&all, &Filters::parse(&format!("{{{filter}}}")).unwrap());
        let names = |chosen: Vec<&Container>| {
            chosen.iter().map(|it| it.labels()["tier"].clone()).collect::<Vec<_>>().join(" ")
        };
        let found = chosen.map(names).map_err(|error| error.status.as_u16());
        assert_eq!(found, expected.map(str::to_owned), "{filter}");
    }
}

#[test]
fn a_container_is_found_by_its_name_or_id_and_never_by_its_tasks_or_services() {
    let all = three();
    let find = |text: &str| choose(all.iter().map(|it| (it.id, it.name())), text).unwrap();
    let (id, name) = (all[1].id, all[1].name());
    for text in [format!("/{name}"), name, container_id(id)] {
        assert_eq!(find(&text), Some(id), "{text}");
    }
    assert_eq!([find(""), find("webhook"), find("webhook.1"), find(&id.to_string())], [None; 4]);

    let twins = [(id, "a".to_owned()), (id, "b".to_owned())];
    let ambiguous = choose(twins.into_iter(), &container_id(id)[..20]).unwrap_err();
    assert_eq!(ambiguous.status, StatusCode::BAD_REQUEST);
}

#[test]
fn an_images_ports_are_shown_beside_those_that_are_published() {
    let mut all = three();
    let exposed_ports = [(80, Protocol::Tcp), (53, Protocol::Udp)].into();
    all[0].origin.as_mut().unwrap().image = Some(Arc::new(Image {
        id: format!("sha256:{}", "0".repeat(64)).parse().unwrap(),
        layers: Vec::new(),
        config: ImageConfig { exposed_ports, ..ImageConfig::default() },
    }));
    let published = json!({"IP": "0.0.0.0", "PrivatePort": 80, "PublicPort": 8080, "Type": "tcp"});
    let row = describe::row(&all[0], Timestamp::default());
    assert_eq!(row["Ports"], json!([published, {"PrivatePort": 53, "Type": "udp"}]));
    let full = describe::in_full(&all[0]);
    assert_eq!(full["Config"]["ExposedPorts"], json!({"53/udp": {}, "80/tcp": {}}));
    let bound = json!([{"HostIp": "0.0.0.0", "HostPort": "8080"}]);
    assert_eq!(full["NetworkSettings"]["Ports"], json!({"53/udp": null, "80/tcp": bound}));
    let filters = Filters::parse(r#"{"expose":["53/udp"]}"#).unwrap();
    assert_eq!(listing::select(&all, &filters).unwrap().len(), 1);
}

#[test]
fn a_status_reads_as_in_docker_ps() {
    let now = Timestamp::from_unix_nanos(90_000_000_000);
    let lines = three().map(|container| describe::row(&container, now)["Status"].clone());
    let ago = "Exited (3) About a minute ago";
    assert_eq!(lines, ["Up About a minute (healthy)", "Up About a minute", ago]);
    let spans = [0, 59, 3599, 5399, 5400, 86_400 * 2, 86_400 * 59, 86_400 * 800];
    let words =
        "Less than a second,59 seconds,59 minutes,About an hour,2 hours,2 days,8 weeks,2 years";
    assert_eq!(spans.map(describe::in_words).join(","), words);
}

#[test]
fn a_command_starts_once_and_only_idle_ones_make_room() {
    let size = |rows| TerminalSize { rows, columns: 80 };
    let entry = || Entry {
        task: TaskId::from_bits(1),
        exec: Exec { terminal: Some(size(0)), ..Exec::default() },
        stdout: true,
        stderr: true,
        stage: Stage::Described,
        since: Instant::now(),
    };
    let table = ExecTable::default();
    let first = table.add(entry()).unwrap();
    assert!(table.resize(&first, size(24)).unwrap().is_none());
    assert_eq!(table.claim(&first, None).unwrap().exec.terminal, Some(size(24)));
    assert_eq!(table.claim(&first, None).err().unwrap().status, StatusCode::CONFLICT);

    for _ in 1..ENTRIES_MAX {
        table.claim(&table.add(entry()).unwrap(), None).unwrap();
    }
    assert_eq!(table.add(entry()).unwrap_err().status, StatusCode::TOO_MANY_REQUESTS);
    table.advance(&first, Stage::Ended(0));
    table.add(entry()).unwrap();
    assert_eq!(table.get(&first).err().unwrap().status, StatusCode::NOT_FOUND);
}

#[test]
fn a_pull_names_one_version_of_one_image() {
    let digest = format!("sha256:{}", "a".repeat(64));
    for (query, expected) in [
        ("fromImage=docker.io/library/nginx&tag=1".to_owned(), Ok("nginx:1".to_owned())),
        ("fromImage=host:5000/app:2".into(), Ok("host:5000/app:2".into())),
        (format!("fromImage=app:2&tag={digest}"), Ok(format!("app@{digest}"))),
        ("fromImage=host:5000/app".into(), Err(501)),
        ("fromSrc=-".into(), Err(501)),
        ("fromImage=App&tag=1".into(), Err(400)),
    ] {
        let name = pull::wanted(&Query::parse(&query).unwrap());
        let name = name.map(|name| name.to_string()).map_err(|error| error.status.as_u16());
        assert_eq!(name, expected, "{query}");
    }
}

#[test]
fn a_wildcard_in_a_reference_stops_at_a_slash() {
    let matches = |glob, name| images::glob(glob).unwrap().is_match(name);
    assert!(matches("ng*:1.[0-9]", "nginx:1.7") && matches("*/app", "host:5000/app"));
    assert!(!matches("*app", "team/app") && !matches("a.c", "abc"));
}
