//! A state that is far larger than any one message.

use std::fmt::Write;

use super::fixture::*;

const CONFIG_BYTES: usize = 1_000_000;
const MOUNTED: usize = 10;

#[test]
fn a_large_state_is_listed_whole_and_reaches_new_managers_and_tasks() {
    let Some(mut site) = Site::start() else { return };
    let (configs, services) = (scaled(12, 64), scaled(200, 2000));
    for number in 0..configs {
        let value = format!("{number:010}").repeat(CONFIG_BYTES / 10);
        site.create(MANAGERS[number % 3], "config", &format!("c{number}"), value).success();
    }
    let oversized = site.create("m1", "config", "oversized", vec![b'x'; 2 * CONFIG_BYTES]);
    oversized.exits(2).says(&["1000"]);

    let mounted: Vec<_> = (0..MOUNTED).map(|number| format!("c{number}")).collect();
    let mut stack = format!(
        "configs: {{{}: {{external: true}}}}\nservices:\n  \
         reader: {{<<: *idle, configs: [{}], deploy: {{placement: {{constraints: [node.hostname == w1]}}}}}}\n",
        mounted.join(": {external: true}, "),
        mounted.join(", "),
    );
    for number in 1..services {
        writeln!(stack, "  s{number}: {{<<: *idle, deploy: {{replicas: 0}}}}").unwrap();
    }
    let reader = site.deploy(&stack).remove(0);
    let bytes = site.at("w1").inside(&reader, "cat /c[0-9] | wc -c").success();
    assert_eq!(bytes.trim().parse(), Ok(MOUNTED * CONFIG_BYTES));

    site.join("m4", "manager");
    site.wait_until_whole();
    for name in ["m1", "m2", "m3", "m4"] {
        assert_eq!(site.at(name).names(&["ls"]).len(), services);
        assert_eq!(site.at(name).names(&["config", "ls"]).len(), configs);
    }
}
