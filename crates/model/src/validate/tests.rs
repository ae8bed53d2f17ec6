//! Each rule, by the field that it blames; and what real files hold, which must pass.

use serde_json::{Value, json};

use super::*;

/// A sound service with `value` at the dotted path `field`.
fn service_with(field: &str, value: &Value) -> ServiceSpec {
    let mut spec = json!({"name": "web", "task": {"image": {"reference": "web"}}});
    *field.split('.').fold(&mut spec, |object, key| &mut object[key]) = value.clone();
    serde_json::from_value(spec).unwrap()
}

fn fields(problems: Vec<Problem>) -> Vec<&'static str> {
    problems.into_iter().map(|problem| problem.field).collect()
}

fn mount(target: &str, source: Value) -> Value {
    json!({"target": target, "source": source})
}

fn file(target: &str) -> Value {
    json!({"source": "key", "target": target, "mode": 0o444})
}

fn attached(mut attachment: Value) -> Value {
    attachment["network"] = json!("net");
    json!({"attached": [attachment]})
}

fn port(published: u16, host_ip: Option<&str>) -> Value {
    json!({"target": 1, "published": {"first": published, "last": published}, "host_ip": host_ip})
}

#[test]
fn a_bad_value_is_one_problem_at_its_field() {
    let tmpfs = || json!({"tmpfs": {}});
    let volume = |volume| json!([mount("/a", json!({"volume": volume}))]);
    for (field, value) in [
        ("mode", json!({"replicated": {"replicas": 1_000_001}})),
        ("mode", json!({"replicated-job": {"completions": 1, "concurrency": 0}})),
        ("labels", json!({"a\n": ""})),
        ("update.max_failure_ratio", json!(1.5)),
        ("rollout.min_healthy", json!(1)),
        ("schedule", json!("* * * * *")),
        ("task.image", Value::Null),
        ("task.process.command", json!(["a\0"])),
        ("task.process.env", json!({"A=B": ""})),
        ("task.process.env", json!({"A": "\0"})),
        ("task.process.user", json!("root\n")),
        ("task.logging.options", json!({"max-size": "big"})),
        ("task.process.working_dir", json!("app")),
        ("task.process.ulimits", json!({"nofile": {"soft": null, "hard": 1}})),
        ("task.process.oom_score_adj", json!(1001)),
        ("task.process.pre_stop", json!([{}])),
        ("task.container.hostname", json!("a\n127.0.0.1")),
        ("task.container.hostname", json!("a".repeat(65))),
        ("task.container.sysctls", json!({"vm.max_map_count": "1"})),
        ("task.container.sysctls", json!({"net/../kernel/core_pattern": "1"})),
        ("task.container.devices", json!([{"source": "/dev/a", "target": "/../a", "access": "r"}])),
        ("task.mounts", json!([mount("data", tmpfs())])),
        ("task.mounts", json!([mount("/./", tmpfs())])),
        ("task.mounts", json!([mount("/a/../../b", tmpfs())])),
        ("task.mounts", json!([mount("/a", tmpfs()), mount("//a/", tmpfs())])),
        ("task.mounts", json!([mount("/a", json!({"bind": {"path": "a"}}))])),
        ("task.mounts", volume(json!({"name": "../{{.Task.Slot}}"}))),
        ("task.mounts", volume(json!({"subpath": "a/../.."}))),
        ("task.secrets", json!([file("../a")])),
        ("task.secrets", json!([file("")])),
        ("task.secrets", json!([file("a"), file("/run/secrets/a")])),
        ("task.configs", json!([file(".")])),
        ("task.network", attached(json!({"aliases": ["a b"]}))),
        ("task.network", attached(json!({"interface": "lo"}))),
        ("task.network", attached(json!({"interface": "a\"b"}))),
        ("task.network", attached(json!({"mac_address": [1, 0, 0, 0, 0, 0]}))),
        ("task.resolver.search", json!(["a\nnameserver"])),
        ("task.resolver.options", json!(["a\nnameserver 192.0.2.1"])),
        ("task.resolver.extra_hosts", json!({"a\nb": ["node"]})),
        ("task.resources.limits.memory", json!(512)),
        ("task.resources.limits.cpuset", json!("3-1")),
        ("task.health.interval", json!("5us")),
        ("task.readiness.probe", json!({"http": {"port": 80, "path": "/\r\nA:b"}})),
        ("endpoint.ports", json!([{"target": 0}])),
        ("endpoint.ports", json!([port(80, None), port(80, Some("127.0.0.1"))])),
    ] {
        assert_eq!(fields(service(&service_with(field, &value))), [field], "{value}");
    }
}

#[test]
fn what_swarm_accepts_passes() {
    for (field, value) in [
        ("task.container.hostname", json!("replica-{{ index .Service.Labels \"a/b\" }}.my_db")),
        (
            "task.container.sysctls",
            json!({"net.ipv4.ip_local_port_range": "1 2", "kernel.sem": "1"}),
        ),
        ("task.process.env", json!({"a.b-c": "two\nlines"})),
        (
            "task.mounts",
            json!([mount("/a b/", json!({"bind": {"path": "/srv/../{{.Task.Slot}}"}}))]),
        ),
        ("task.mounts", json!([mount("/a", json!({"volume": {"name": "{{.Service.Name}}-x"}}))])),
        ("task.secrets", json!([file("tls/a..b"), file("/etc/key")])),
        ("task.network", attached(json!({"aliases": ["my_db.internal"]}))),
        ("endpoint.ports", json!([port(80, Some("127.0.0.1")), port(80, Some("::1"))])),
    ] {
        assert_eq!(service(&service_with(field, &value)), [], "{value}");
    }
}

#[test]
fn subnets_must_be_usable() {
    for subnets in [
        json!([{"cidr": "169.254.1.0/24"}]),
        json!([{"cidr": "192.0.2.1/24"}]),
        json!([{"cidr": "192.0.2.0/31"}]),
        json!([{"cidr": "192.0.2.0/24", "gateway": "192.0.2.255"}]),
        json!([{"cidr": "192.0.2.0/25", "range": "192.0.2.0/24"}]),
        json!([{"cidr": "192.0.2.0/24"}, {"cidr": "192.0.2.0/25"}]),
    ] {
        let spec = serde_json::from_value(json!({"name": "net", "subnets": subnets})).unwrap();
        assert_eq!(fields(network(&spec)), ["subnets"], "{subnets}");
    }
}

#[test]
fn problems_between_objects_come_together_and_name_both() {
    let service = |name, other: &str| {
        let (task, ports) = (json!({"image": {"reference": "web"}}), [port(80, None)]);
        json!({"name": name, "task": task, "endpoint": {"ports": ports}, "depends_on": {other: {}}})
    };
    let network = |name| json!({"name": name, "subnets": [{"cidr": "192.0.2.0/24"}]});
    let all = json!({
        "services": [service("a", "b"), service("b", "a")],
        "networks": [network("net"), network("NET")],
        "prune": true,
    });
    let problems = deployment(&serde_json::from_value(all).unwrap());
    assert_eq!(
        problems.iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "network NET: net is the same name, as case is ignored",
            "stack (none): only a stack can be pruned; give the deployment a stack",
            "network NET: subnet 192.0.2.0/24 overlaps 192.0.2.0/24 of network net; choose another",
            "service b: service a publishes port 80/tcp too; choose another port",
            "service a: these wait for each other: a -> b -> a; drop one depends_on",
        ]
    );
}

#[test]
fn placement_rules_that_cannot_hold_are_refused() {
    let refused = |placement, change: fn(&mut ServiceSpec)| {
        let mut spec = service_with("task.placement", &placement);
        change(&mut spec);
        fields(service(&spec))
    };
    let changes: [fn(&mut ServiceSpec); 3] = [
        |spec| spec.update.order = crate::spec::UpdateOrder::StartFirst,
        |spec| spec.rollback.order = crate::spec::UpdateOrder::StartFirst,
        |spec| spec.task.driver = crate::spec::Driver::Docker,
    ];
    for change in changes {
        assert_eq!(refused(json!({"exclusive": true}), change), ["task.placement.exclusive"]);
    }
    assert!(
        refused(json!({"exclusive": true, "with": ["db"], "apart": ["x*"]}), |_| ()).is_empty()
    );
    assert_eq!(refused(json!({"with": ["db"], "apart": ["d*"]}), |_| ()), ["task.placement.with"]);
    let itself = |spec: &mut ServiceSpec| spec.task.placement.with = vec![spec.name.clone()];
    assert_eq!(refused(json!({}), itself), ["task.placement.with"]);
}

#[test]
fn no_secret_is_a_variable_on_the_docker_driver() {
    let mut spec = service_with("task.process.secret_env", &json!({"PASSWORD": "password"}));
    assert!(service(&spec).is_empty());
    spec.task.driver = crate::spec::Driver::Docker;
    assert_eq!(fields(service(&spec)), ["task.process.secret_env"]);
}

#[test]
fn a_setting_with_no_effect_is_a_warning() {
    let warned = |services, networks| {
        fields(warnings(&Deployment { services, networks, ..Deployment::default() }))
    };
    for (field, value) in
        [("task.logging.driver", json!("splunk")), ("task.placement.spread", json!(["zone"]))]
    {
        assert_eq!(warned(vec![service_with(field, &value)], Vec::new()), [field]);
    }
    let confined = json!({"driver": "process", "container": {"read_only": true}});
    assert_eq!(warned(vec![service_with("task", &confined)], Vec::new()), ["task.container"]);
    let on_docker = json!({"driver": "docker", "logging": {"driver": "gelf"}});
    assert!(warned(vec![service_with("task", &on_docker)], Vec::new()).is_empty());
    let plain = service_with("task.logging.driver", &json!("local"));
    let options = json!({"encrypted": "", "com.docker.network.driver.mtu": "1400", "other": ""});
    let network = serde_json::from_value(json!({"name": "net", "options": options}));
    assert_eq!(warned(vec![plain], vec![network.unwrap()]), ["options"]);
}

#[test]
fn a_spec_passes_at_each_limit_and_is_one_problem_past_it() {
    use crate::limits::*;

    let on_addresses = |count: usize| -> Value {
        let ip = |n| std::net::Ipv4Addr::from_bits(0x0a00_0001 + n as u32).to_string();
        (0..count).map(|n| port(80, Some(&ip(n)))).collect()
    };
    let cases: [(_, _, &dyn Fn(usize) -> Value); 5] = [
        ("labels", LABELS_BYTES_MAX, &|bytes| json!({"k": "v".repeat(bytes - 1)})),
        ("task.placement.spread", SPREADS_PER_SERVICE_MAX, &|count| json!(vec!["node.id"; count])),
        ("task.placement.apart", RULES_PER_SERVICE_MAX, &|count| json!(vec!["db"; count])),
        ("endpoint.ports", PICKED_PORTS_MAX, &|count| json!(vec![json!({"target": 1}); count])),
        ("endpoint.ports", ADDRESSES_PER_PORT_MAX, &on_addresses),
    ];
    for (field, limit, value) in cases {
        assert_eq!(service(&service_with(field, &value(limit))), [], "{field}");
        let problems = service(&service_with(field, &value(limit + 1)));
        assert!(
            matches!(&problems[..], [it] if it.message.contains(&limit.to_string())),
            "{field}"
        );
    }

    let with_variable =
        |bytes| service(&service_with("task.process.env", &json!({"A": "a".repeat(bytes)})));
    assert_eq!(with_variable(SPEC_BYTES_MAX - 1000), []);
    assert!(with_variable(SPEC_BYTES_MAX)[0].message.contains("over 8 MiB"));

    let with_subnets = |count: usize, reserved: usize| {
        let subnet = |n: usize| {
            let start = format!("10.{}.{}", n / 256, n % 256);
            json!({"cidr": format!("{start}.0/24"), "reserved": vec![format!("{start}.9"); reserved]})
        };
        let subnets: Value = (0..count).map(subnet).collect();
        network(&serde_json::from_value(json!({"name": "net", "subnets": subnets})).unwrap()).len()
    };
    let (subnets, reserved) = (SUBNETS_PER_NETWORK_MAX, RESERVED_PER_SUBNET_MAX);
    assert_eq!([with_subnets(subnets, 0), with_subnets(subnets + 1, 0)], [0, 1]);
    assert_eq!([with_subnets(1, reserved), with_subnets(1, reserved + 1)], [0, 1]);

    let login = crate::image::RegistryLogin::RegistryToken(vec![0; LOGIN_BYTES_MAX].into());
    let logins = [("example.test".to_owned(), login)].into();
    let problems = deployment(&Deployment { logins, ..Deployment::default() });
    assert!(problems[0].message.contains("login, and the limit is 65536"));

    let alike = |count| {
        let services = vec![service_with("name", &json!("web")); count];
        let problems = deployment(&Deployment { services, ..Deployment::default() });
        crate::refusal::Refusal::Invalid(problems).to_string()
    };
    assert!(alike(OBJECTS_PER_DEPLOY_MAX).ends_with("\nand 9499 more"));
    assert!(alike(OBJECTS_PER_DEPLOY_MAX + 1).ends_with("and the limit is 10000"));
}

#[test]
fn subnets_of_two_networks_overlap_whichever_holds_the_other() {
    for (cidrs, overlaps) in [
        (["10.0.0.0/16", "10.1.0.0/24", "10.0.7.0/24"], 1),
        (["10.0.7.0/24", "10.1.0.0/24", "10.0.0.0/16"], 1),
        (["10.0.0.0/24", "10.0.2.0/24", "10.0.1.0/24"], 0),
    ] {
        let spec = |(n, cidr)| json!({"name": format!("n{n}"), "subnets": [{"cidr": cidr}]});
        let networks: Value = cidrs.into_iter().enumerate().map(spec).collect();
        let problems = deployment(&serde_json::from_value(json!({"networks": networks})).unwrap());
        assert_eq!(problems.len(), overlaps, "{cidrs:?}");
    }
}
