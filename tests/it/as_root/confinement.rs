//! What a container may do, as seen from inside it.

use muster_lab::{Host, can_run, find_program};
use rustix::fs::XattrFlags;

use super::machine::{IMAGE, Machine, test_image};

/// Shell functions for the scripts: `can NAME COMMAND...` prints whether the command works, and
/// `status KEY` prints a line of the kernel's account of the process.
const LIBRARY: &str = r#"
can() { name=$1; shift; if ("$@") >/dev/null 2>&1; then echo "$name: yes"; else echo "$name: no"; fi; }
status() { grep "^$1:" /proc/self/status | tr -s '\t ' ' ' | sed 's/ $//'; }
put() { echo "$1" >"$2"; }
"#;

/// Runs `script` in a container with `settings`, which are YAML, and checks the lines that it prints.
#[track_caller]
fn check(machine: &Machine, name: &str, settings: &str, script: &str, expected: &[&str]) {
    machine.host.write(
        &format!("app/{name}.sh"),
        format!("{LIBRARY}{script}\necho end; exec sleep 3600\n"),
    );
    let service = format!("{{<<: *idle, command: [sh, /script], configs: [script], {settings}}}");
    let stack = format!(
        "services: {{{name}: {service}}}\nconfigs: {{script: {{file: {name}.sh, name: {name}}}}}"
    );
    machine.deploy(&stack);
    let log = machine.wait_for_log(&format!("app_{name}"), "end\n");
    assert_eq!(log.lines().collect::<Vec<_>>(), [expected, &["end"]].concat(), "{name}");
}

const DEFAULTS: &str = "
    status Seccomp; status CapEff; status CapBnd; status CapInh; status NoNewPrivs; status SigIgn
    echo pid $$
    echo files $(ls /proc/self/fd)
    can user-namespace unshare -U true
    can mount mount -t tmpfs none /tmp
    can sysrq put h /proc/sysrq-trigger
    can sysctl put 1 /proc/sys/net/ipv4/ip_forward
    can sysfs put 1500 /sys/class/net/lo/mtu
    can cgroup mkdir /sys/fs/cgroup/pids/mine
    echo masked $(cat /proc/timer_list /proc/keys 2>/dev/null | wc -c) $(ls /sys/firmware | wc -l)
    mknod /tmp/loop-control c 10 237
    can device sh -c 'true </tmp/loop-control'
    can null put x /dev/null
    can random head -c 1 /dev/urandom";

const DEFAULTS_SEEN: &[&str] = &[
    "Seccomp: 2",
    "CapEff: 00000000a80425fb",
    "CapBnd: 00000000a80425fb",
    "CapInh: 0000000000000000",
    "NoNewPrivs: 0",
    "SigIgn: 0000000000000000",
    "pid 1",
    "files 0 1 2 3",
    "user-namespace: no",
    "mount: no",
    "sysrq: no",
    "sysctl: no",
    "sysfs: no",
    "cgroup: no",
    "masked 0 0",
    "device: no",
    "null: yes",
    "random: yes",
];

#[test]
fn a_container_is_confined_as_dockers_is() {
    let Some(machine) = Machine::start() else { return };
    check(&machine, "plain", "", DEFAULTS, DEFAULTS_SEEN);
}

#[test]
fn the_same_holds_on_cgroup_v2() {
    if !can_run(&[]) {
        return;
    }
    let mut machine = Machine::start_in(&Host::with_cgroup_v2("one"));
    check(&machine, "plain", "", DEFAULTS, DEFAULTS_SEEN);
    let script =
        "mknod /tmp/it c 10 237; can read sh -c 'true </tmp/it'; can write sh -c 'true >/tmp/it'";
    check(
        &machine,
        "ruled",
        "device_cgroup_rules: ['c 10:237 r']",
        script,
        &["read: yes", "write: no"],
    );
    machine.down_leaves_nothing();
}

#[test]
fn seccomp_and_capabilities_change_only_as_asked() {
    let Some(machine) = Machine::start() else { return };
    let script = "status Seccomp; can user-namespace unshare -U true; can mkdir mkdir /made";
    let unconfined = ["Seccomp: 0", "user-namespace: yes", "mkdir: yes"];
    check(&machine, "open", "security_opt: ['seccomp=unconfined']", script, &unconfined);

    let rule = r#"{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}"#;
    machine.write(
        "app/profile.json",
        &format!(r#"{{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{rule}]}}"#),
    );
    let own = ["Seccomp: 2", "user-namespace: yes", "mkdir: no"];
    check(&machine, "own", "security_opt: ['seccomp=./profile.json']", script, &own);

    let script = "status CapEff; status NoNewPrivs; can chown chown 5 /tmp; can mount mount -t tmpfs none /tmp";
    let settings = "cap_drop: [ALL], cap_add: [SYS_ADMIN], security_opt: [no-new-privileges]";
    check(
        &machine,
        "caps",
        settings,
        script,
        &["CapEff: 0000000000200000", "NoNewPrivs: 1", "chown: no", "mount: yes"],
    );
}

#[test]
fn a_user_has_its_groups_and_no_capabilities_and_so_has_its_health_check() {
    let Some(machine) = Machine::start() else { return };
    let accounts = test_image()
        .layer()
        .file(
            "/etc/passwd",
            0o644,
            "root:x:0:0::/root:/bin/sh\napp:x:1000:100::/home/app:/bin/sh\n",
        )
        .file("/etc/group", 0o644, "users:x:100:\naudio:x:29:app\nvideo:x:44:\n");
    machine.load(&accounts);
    let script = "
        status Uid; status Groups; status CapEff; status Seccomp; echo $HOME $PWD
        echo reopened >/dev/stdout
        can root-file put x /etc/passwd
        can low-port httpd -p 80
        until [ -s /dev/shm/checked ]; do sleep 0.05; done; cat /dev/shm/checked";
    let health = "grep -E '^(Uid|CapBnd|Seccomp):' /proc/self/status | xargs >/dev/shm/new && mv /dev/shm/new /dev/shm/checked";
    let settings = format!(
        "user: app, group_add: [video], working_dir: /made/here, healthcheck: {{test: \"{health}\"}}"
    );
    let seen = [
        "Uid: 1000 1000 1000 1000",
        "Groups: 29 44 100",
        "CapEff: 0000000000000000",
        "Seccomp: 2",
        "/home/app /made/here",
        "reopened",
        "root-file: no",
        "low-port: yes",
        "Uid: 1000 1000 1000 1000 CapBnd: 00000000a80425fb Seccomp: 2",
    ];
    check(&machine, "user", &settings, script, &seen);
    machine
        .deploy_with("services: {ghost: {<<: *idle, user: ghost}}", &[])
        .exits(1)
        .says(&["no user \"ghost\""]);
}

#[test]
fn limits_hold() {
    let Some(machine) = Machine::start() else { return };
    let limits = "deploy: {resources: {limits: {cpus: '0.2', memory: 32m, pids: 8}}}";
    let script = r#"
        can small dd if=/dev/zero of=/dev/null bs=8M count=1
        ulimit -Sn; ulimit -Hn
        can shm dd if=/dev/zero of=/dev/shm/big bs=1M count=2
        can tmpfs dd if=/dev/zero of=/scratch/big bs=1M count=2
        stat=$(ls /sys/fs/cgroup/cpu.stat /sys/fs/cgroup/cpu/cpu.stat 2>/dev/null)
        until grep -q '^nr_throttled [1-9]' $stat; do :; done; echo throttled
        can few sh -c 'true & true & wait'
        can many sh -c 'for n in 1 2 3 4 5 6 7 8; do sleep 1 & done'"#;
    let settings = format!(
        "{limits}, ulimits: {{nofile: {{soft: 100, hard: 200}}}}, shm_size: 1m, tmpfs: ['/scratch:size=1m']"
    );
    // The last check leaves the task at its limit of processes, so the script only prints after it.
    let seen =
        ["small: yes", "100", "200", "shm: no", "tmpfs: no", "throttled", "few: yes", "many: no"];
    check(&machine, "limited", &settings, script, &seen);

    let greedy = "command: [dd, if=/dev/zero, of=/dev/null, bs=200M, count=1]";
    let stack = format!("services: {{greedy: {{<<: *idle, {greedy}, restart: 'no', {limits}}}}}");
    machine.deploy_with(&stack, &[]).exits(1).says(&["ran out of memory"]);
}

#[test]
fn a_containers_surroundings_are_as_its_file_says() {
    let Some(machine) = Machine::start() else { return };
    machine.write("app/given/file", "from the host");
    let settings = format!(
        "hostname: box, domainname: example, read_only: true, tmpfs: [/tmp], init: true, oom_score_adj: 100, \
         sysctls: {{net.core.somaxconn: 777}}, \
         volumes: ['./given:/given:ro', {{type: image, source: '{IMAGE}', target: /other, image: {{subpath: www}}}}]"
    );
    let script = r#"
        cat /proc/sys/kernel/hostname /proc/sys/kernel/domainname /proc/sys/net/core/somaxconn /proc/self/oom_score_adj
        can root put x /new; can tmp put x /tmp/new; can bind put x /given/new
        cat /given/file; ls /other
        cat /proc/1/comm; grep -c '^Seccomp:.2' /proc/1/status; grep -c '^THP_enabled:.0' /proc/self/status
        orphan=$(sh -c 'true & echo $!'); while [ -e /proc/$orphan ]; do sleep 0.05; done; echo reaped"#;
    let seen = [
        "box",
        "example",
        "777",
        "100",
        "root: no",
        "tmp: yes",
        "bind: no",
        "from the host",
        "cgi-bin",
        "init",
        "1",
        // Muster's own processes are forbidden huge pages.
        "0",
        "reaped",
    ];
    check(&machine, "set", &settings, script, &seen);

    machine.deploy("services: {tty: {<<: *idle, tty: true, command: [sh, -c, 'tty; exec cat']}}");
    assert_eq!(machine.wait_for_log("app_tty", "\n"), "/dev/pts/0\r\n");
}

#[test]
fn a_link_in_an_image_leads_no_mount_outside_the_container() {
    let Some(machine) = Machine::start() else { return };
    let outside = machine.host.write("outside/private", "the host's");
    let outside = outside.parent().unwrap().to_str().unwrap();
    let image = test_image()
        .layer()
        .folder(outside, 0o755)
        .link("/data", &format!("../../..{outside}"))
        .link("/etc/hosts", "/etc/passwd");
    machine.load(&image);
    let script = "put x /data/written; ls /data/; grep -c localhost /etc/passwd";
    check(&machine, "linked", "volumes: [/data]", script, &["written", "0"]);
    assert_eq!(machine.host.sh("ls outside"), "private\n");
}

#[test]
fn an_images_volume_neither_copies_the_kernels_files_nor_covers_the_root() {
    let Some(machine) = Machine::start() else { return };
    machine.load(&test_image().layer().link("/all", "/"));
    check(&machine, "kernel", "volumes: [/sys/fs/cgroup]", "ls /sys/fs/cgroup", &[]);
    let stack = "services: {root: {<<: *idle, volumes: [/all]}}";
    machine.deploy_with(stack, &[]).exits(1).says(&["/all", "a link to `/`"]);
}

#[test]
fn a_task_logs_through_its_init_which_holds_no_more_than_it_does() {
    let Some(machine) = Machine::start() else { return };
    let script = "
        echo through >/proc/1/fd/1; echo $(ls /proc/1/fd)
        awk '/^CapPrm/ {print $2}' /proc/1/status; awk '/open files/ {print $5}' /proc/1/limits";
    for (name, user, held) in [("root", 0, "00000000a80425fb"), ("user", 1000, "0000000000000000")]
    {
        let settings = format!("init: true, user: '{user}', ulimits: {{nofile: 99}}");
        check(&machine, name, &settings, script, &["through", "0 1 2", held, "99"]);
    }
    let script = "can log put x /proc/1/fd/1";
    check(&machine, "admin", "init: true, cap_add: [SYS_ADMIN]", script, &["log: no"]);
}

#[test]
fn a_files_capabilities_count_under_no_new_privileges() {
    /// Revision 2 of the attribute: `CAP_NET_RAW`, permitted and effective.
    const NET_RAW: [u32; 5] = [0x0200_0001, 1 << 13, 0, 0, 0];
    let Some(machine) = Machine::start() else { return };
    let program = machine.host.write("app/grep", "");
    std::fs::copy(find_program("busybox").unwrap(), &program).unwrap();
    let attribute = NET_RAW.map(u32::to_le_bytes).concat();
    rustix::fs::setxattr(&program, "security.capability", &attribute, XattrFlags::empty()).unwrap();
    machine.deploy(
        "
        services:
          ping:
            <<: *idle
            user: '1000'
            security_opt: [no-new-privileges]
            volumes: [./grep:/opt/grep]
            command: [/opt/grep, CapEff, /proc/self/status]
            restart: 'no'
        ",
    );
    assert_eq!(machine.wait_for_log("app_ping", "\n"), "CapEff:\t0000000000002000\n");
}
