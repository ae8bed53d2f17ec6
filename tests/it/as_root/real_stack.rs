//! Real servers from a real registry, as one stack.

use muster_lab::{Host, Image, Registry, can_run, postgres_program, wait_for};

use super::machine::Machine;

const STACK: &str = r#"
    x-quick: &quick {interval: 200ms, timeout: 30s, start_period: 5m, start_interval: 200ms}
    services:
      proxy:
        image: localhost:5000/nginx:1
        ports: ["8080:80"]
        configs: [{source: nginx, target: /etc/nginx/nginx.conf}]
        networks: [front]
        labels: &release {release: "$RELEASE"}
        environment: *release
      site:
        image: localhost:5000/site:1
        command: httpd -f -p 80 -h /www
        init: true
        secrets: [password]
        networks: [front, back]
        deploy: {replicas: 2}
        environment: *release
      cache:
        image: localhost:5000/redis:1
        command: redis-server --appendonly yes --protected-mode no
        volumes: [cache:/data]
        networks: [back]
        healthcheck: {<<: *quick, test: [CMD, redis-cli, ping]}
        environment: *release
      db:
        image: localhost:5000/postgres:1
        environment: {<<: *release, PASSWORD_FILE: /run/secrets/password}
        secrets: [password]
        volumes: [db:/data]
        networks: {back: {aliases: [postgres]}}
        healthcheck: {<<: *quick, test: pg_isready -h 127.0.0.1}
    networks:
      front:
      back: {internal: true}
    volumes: {cache: , db: }
    secrets:
      password: {file: password.txt}
    configs:
      nginx: {file: nginx.conf}
"#;

const NGINX: &str = "
    events {}
    http {
        resolver 127.0.0.11 valid=1s;
        server {
            listen 80;
            location / { set $site site; proxy_pass http://$site; }
        }
    }
";

/// Counts a visit in both stores when asked for `?visit`, and prints the two counts.
const PAGE: &str = r#"#!/bin/sh -e
export PGPASSWORD=$(cat /run/secrets/password)
sql() { psql -qAt -h postgres -U app -d postgres -c "$1"; }
sql 'create table if not exists visits (at timestamp)'
if [ "$QUERY_STRING" = visit ]; then
    sql 'insert into visits values (now())'
    redis-cli -e -h cache incr visits >/dev/null
fi
rows=$(sql 'select count(*) from visits')
count=$(redis-cli -e -h cache incrby visits 0)
printf 'Content-Type: text/plain\r\n\r\npostgres %s, redis %s' "$rows" "$count"
"#;

#[test]
fn nginx_redis_and_postgres_find_each_other_and_keep_their_data() {
    let psql = postgres_program("psql").display().to_string();
    if !can_run(&[Registry::PROGRAMS, &Image::REDIS_PROGRAMS, &["nginx", &psql]].concat()) {
        return;
    }
    let host = Host::new("one");
    let registry = Registry::start(&host);
    let site = Image::busybox("site:1").layer().program("redis-cli").program(&psql);
    let site = site.link("/bin/psql", &psql).file("/www/cgi-bin/index.cgi", 0o755, PAGE);
    registry.push(&site, "site:1");
    registry.push(&Image::nginx("nginx:1"), "nginx:1");
    registry.push(&Image::redis("redis:1"), "redis:1");
    let zstd = ["--format=oci", "--dest-compress-format=zstd"];
    registry.push_with(&Image::postgres("postgres:1"), "postgres:1", &zstd);
    registry.log_in(&host, Registry::ADDRESS);

    let mut machine = Machine::start_in(&host);
    machine.write("app/nginx.conf", NGINX);
    machine.write("app/password.txt", "correct horse");
    let deploy = |release: u32| {
        machine.write("app/.env", &format!("RELEASE={release}"));
        machine.deploy(STACK);
        wait_for("the site", || host.http_get("127.0.0.1:8080", "/"))
    };
    let visit = || host.http_get("127.0.0.1:8080", "/?visit").unwrap();

    assert_eq!(deploy(1), "postgres 0, redis 0");
    assert_eq!(visit(), "postgres 1, redis 1");
    assert_eq!(visit(), "postgres 2, redis 2");
    machine.wait_for_log("app_proxy", "GET /?visit");

    let first = machine.tasks("app");
    assert_eq!(deploy(2), "postgres 2, redis 2");
    machine.wait_for_ready("app", 5, &first.iter().collect::<Vec<_>>());
    assert_eq!(visit(), "postgres 3, redis 3");

    machine.run(&["rm", "app"]).success();
    assert_eq!(deploy(3), "postgres 3, redis 3");
    machine.down_leaves_nothing();
}
