//! The rows that read a file or a request.

use std::{fs, time::Duration};

use muster_docker::{ApiVersion, json, read};
use muster_formats::{pod, stack, template, unit};
use muster_model::{content::ContentKind, state::State};

use super::Row;
use crate::{Result, planner::meter::timed};

const WEB: &str = "services:\n  web:\n    image: web\n";

pub const ROWS: &[Row] = &[
    ("stack-services", 200, |size| {
        let service =
            |n| format!("  s{n}: {{image: web, ports: ['{}:80'], labels: [a=b]}}\n", n + 1);
        stack("services:\n", size, service)
    }),
    ("stack-aliases", 200, |size| {
        let top = "x-base: &base {image: web, environment: [A=1, B=2]}\nservices:\n";
        stack(top, size, |n| format!("  s{n}: {{<<: *base}}\n"))
    }),
    ("stack-extends", 200, |size| stack(WEB, size, |n| format!("  s{n}: {{extends: web}}\n"))),
    ("stack-dependencies", 200, |size| {
        let service = |n| format!("  s{n}: {{image: web, depends_on: [s{}]}}\n", n + 1);
        stack(&format!("services:\n  s{size}: {{image: web}}\n"), size, service)
    }),
    ("stack-variables", 1000, |size| {
        stack(&format!("{WEB}    environment:\n"), size, |n| format!("      V{n}: ${{U{n}:-a}}\n"))
    }),
    ("stack-mounts", 200, |size| {
        stack(&format!("{WEB}    volumes:\n"), size, |n| format!("      - /from{n}:/to{n}\n"))
    }),
    ("stack-ports", 1000, |size| {
        stack(&format!("{WEB}    ports: ['1-{size}:1-{size}']\n"), 0, |_| String::new())
    }),
    ("stack-includes", 50, |size| {
        let names = lines(size, |n| format!("  - {n}.yaml\n"));
        let part = |n| (format!("{n}.yaml"), format!("services: {{s{n}: {{image: web}}}}\n"));
        load_stack(&format!("include:\n{names}"), (0..size).map(part))
    }),
    ("stack-env-file", 1000, |size| {
        let variables = ("web.env".to_owned(), lines(size, |n| format!("V{n}=value\n")));
        load_stack(&format!("{WEB}    env_file: web.env\n"), [variables])
    }),
    ("unit-options", 1000, |size| {
        let text = format!("[Service]\n{}", lines(size, |n| format!("Environment=V{n}=a\n")));
        time(|| Ok(unit::parse(&text)?))
    }),
    ("manifest-config", 1000, |size| {
        let text = format!("id: web\nconfig:\n{}", lines(size, |n| format!("  key{n}: a\n")));
        time(|| Ok(pod::read(&text)?))
    }),
    ("template-actions", 1000, |size| {
        let text = lines(size, |n| format!("key{n} = {{{{.Service.Name}}}}\n"));
        let context = template::Context::example(&"web".parse()?, &Default::default());
        let (kind, grants) = (ContentKind::Config, template::Grants::default());
        time(|| Ok(template::expand_content(kind, "web", text.as_bytes(), &context, &grants)?))
    }),
    ("docker-variables", 1000, |size| {
        let env = Vec::from_iter((0..size).map(|n| format!("V{n}=a")));
        docker(&serde_json::json!({"Image": "web", "Env": env}))
    }),
    ("docker-mounts", 200, |size| {
        let mount =
            |n| serde_json::json!({"Type": "bind", "Source": "/a", "Target": format!("/{n}")});
        docker(&serde_json::json!({"Image": "web", "Mounts": Vec::from_iter((0..size).map(mount))}))
    }),
];

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(line).collect()
}

fn time<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let mut time = Duration::ZERO;
    timed(&mut time, work).map(|_| time)
}

fn stack(top: &str, count: usize, line: impl Fn(usize) -> String) -> Result<Duration> {
    load_stack(&format!("{top}{}", lines(count, line)), [])
}

fn load_stack(text: &str, others: impl IntoIterator<Item = (String, String)>) -> Result<Duration> {
    let dir = tempfile::tempdir()?;
    let files = [dir.path().join("stack.yaml")];
    fs::write(&files[0], text)?;
    others.into_iter().try_for_each(|(name, text)| fs::write(dir.path().join(name), text))?;
    let (name, purpose) = (Some("app".to_owned()), stack::Purpose::Deploy);
    let options = stack::LoadOptions { name, purpose, ..Default::default() };
    time(|| Ok(stack::load(&files, &options)?))
}

fn docker(container: &serde_json::Value) -> Result<Duration> {
    let spec = serde_json::json!({"Name": "web", "TaskTemplate": {"ContainerSpec": container}});
    let (body, api) = (spec.to_string(), "1.45".parse::<ApiVersion>()?);
    time(|| Ok(read::service(json::decode(body.as_bytes())?, None, &State::default(), api)?))
}
