//! What the cluster runs: a stack, units and a pod, in numbered releases.
//!
//! Invariant: every process of theirs has its service's name in its environment, so that it can be
//! found on a host without asking Muster.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use muster_lab::{Output, shell};

pub const IMAGE: &str = "localhost:5000/busybox:1";
pub const STACK: &str = "app";

/// Replicas on a network, behind [`PORT`]. Each takes a seat, and answers with its task's id.
pub const WEB: &str = "app_web";
pub const EXCLUSIVE: &str = "app_one";
/// Has a volume.
pub const STICKY: &str = "app_data";
/// Runs on one worker, and alone has the secret.
pub const PRIVATE: &str = "app_private";
/// On every node. No release changes them, and they wait an hour for a silent node.
pub const STEADY: [&str; 2] = ["app_steady", "steady.service"];
/// Never on one node together.
pub const UNITS: [&str; 2] = ["side@1.service", "side@2.service"];
pub const POD: &str = "pod";

pub const PORT: u16 = 8080;
pub const SEATS_PER_NODE: usize = 2;
/// How the secret's value starts.
pub const SECRET: &str = "marker-7c1e0b5d93f4";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Stack,
    Units,
    Pod,
}

pub const PARTS: [Part; 3] = [Part::Stack, Part::Units, Part::Pod];

pub fn web_replicas(release: u64) -> usize {
    3 + (release % 3) as usize
}

/// How many tasks each service has, with the stack at `release`.
pub fn task_counts(release: u64, nodes: usize) -> BTreeMap<&'static str, usize> {
    let single = [EXCLUSIVE, STICKY, PRIVATE, UNITS[0], UNITS[1]].map(|name| (name, 1));
    let steady = STEADY.map(|name| (name, nodes));
    single.into_iter().chain(steady).chain([(WEB, web_replicas(release)), (POD, 2)]).collect()
}

/// Writes releases below a folder that the nodes see too.
pub struct Releases(pub PathBuf);

impl Releases {
    /// The arguments of `muster` that deploy `part` at `release`.
    pub fn deploy(&self, part: Part, release: u64) -> Vec<String> {
        let write = |name: &str, text: String| self.write(release, name, &text);
        let files = match part {
            Part::Stack => {
                write("secret", format!("{SECRET} {release}"));
                vec![write("stack.yaml", stack(release))]
            }
            Part::Units => {
                let sides = UNITS.map(|name| write(name, side_unit(release)));
                [&sides[..], &[write(STEADY[1], STEADY_UNIT.to_owned())]].concat()
            }
            Part::Pod => {
                let launch = write("pod/bin/launch", "#!/bin/sh\nexec sleep 100000\n".to_owned());
                let archive = self.dir(release).join(format!("app_{release}.tar.gz"));
                pack(&self.dir(release).join("pod"), &launch, &archive);
                vec![write("pod.yaml", manifest(release, &archive)), "--replicas=2".to_owned()]
            }
        };
        [vec!["deploy".to_owned()], files].concat()
    }

    /// The same for a stack of this `name`, with a network, a port, a secret and a config.
    pub fn deploy_visitor(&self, name: &str, release: u64) -> Vec<String> {
        self.write(release, "note", name);
        let file = self.write(release, "visitor.yaml", &format!("name: {name}\n{BASE}{VISITOR}"));
        vec!["deploy".to_owned(), file]
    }

    fn dir(&self, release: u64) -> PathBuf {
        self.0.join(format!("release-{release}"))
    }

    fn write(&self, release: u64, name: &str, text: &str) -> String {
        let path = self.dir(release).join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path.display().to_string()
    }
}

fn pack(tree: &Path, program: &str, archive: &Path) {
    let mut command: Command = shell(r#"chmod 755 "$2"; tar -czf "$3" -C "$1" ."#);
    command.arg("pack").arg(tree).arg(program).arg(archive);
    Output::of(command).success();
}

const BASE: &str = r#"
x-base: &base
  image: localhost:5000/busybox:1
  pull_policy: never
  command: [sh, -c, "echo started; exec sleep 100000"]
  stop_signal: SIGKILL
x-marks: &marks
  CHAOS_SERVICE: "{{.Service.Name}}"
  CHAOS_TASK: "{{.Task.ID}}"
"#;

const VISITOR: &str = r#"
services:
  guest:
    <<: *base
    environment: *marks
    ports: ["9090:80"]
    secrets: [note]
    configs: [note]
    healthcheck: {test: [CMD, "true"], interval: 1s}
    deploy: {replicas: 3}
secrets: {note: {file: note}}
configs: {note: {file: note}}
"#;

fn stack(release: u64) -> String {
    let replicas = web_replicas(release);
    format!(
        r#"name: {STACK}
{BASE}
x-release: &release
  <<: *base
  environment: {{<<: *marks, CHAOS_RELEASE: "{release}"}}
x-deploy: &deploy
  labels: {{release: "{release}"}}
  restart_policy: {{delay: 0s}}
services:
  web:
    <<: *release
    command: [sh, -c, "printf $$CHAOS_TASK >/tmp/index.html && exec httpd -f -p 0.0.0.0:80 -h /tmp"]
    ports: ["{PORT}:80"]
    x-muster: {{readiness: {{tcp: 80}}}}
    deploy:
      <<: *deploy
      replicas: {replicas}
      update_config: {{order: start-first, parallelism: 2}}
      resources:
        reservations:
          generic_resources: [{{discrete_resource_spec: {{kind: seat, value: 1}}}}]
  one:
    <<: *release
    x-muster: {{exclusive: true, lost_after: 6s}}
    deploy: *deploy
  data:
    <<: *release
    volumes: [data:/data]
    deploy: *deploy
  private:
    <<: *release
    secrets: [key]
    x-muster: {{lost_after: 4s}}
    deploy: {{<<: *deploy, placement: {{constraints: [node.role==worker]}}}}
  steady:
    <<: *base
    environment: *marks
    x-muster: {{lost_after: 1h}}
    deploy: {{<<: *deploy, mode: global}}
volumes: {{data: {{}}}}
secrets: {{key: {{file: secret}}}}
"#
    )
}

const STEADY_UNIT: &str = "[Service]
Environment=CHAOS_SERVICE=%n
ExecStart=/bin/sleep 100000
Restart=always
[X-Fleet]
Global=true
[X-Muster]
LostAfter=1h
";

/// Without `Slice=`, systemd would make a slice for the template, and keep it.
fn side_unit(release: u64) -> String {
    format!(
        "[Service]
Environment=CHAOS_SERVICE=%n CHAOS_RELEASE={release}
Slice=system.slice
ExecStart=/bin/sleep 100000
Restart=always
[X-Fleet]
Conflicts=side@*.service
[X-Muster]
RolloutMonitor=500ms
LostAfter=5s
"
    )
}

fn manifest(release: u64, archive: &Path) -> String {
    format!(
        "id: {POD}
run_as: nobody
launchables:
  app:
    launchable_type: hoist
    location: {}
    env: {{CHAOS_SERVICE: {POD}, CHAOS_RELEASE: '{release}'}}
",
        archive.display()
    )
}
