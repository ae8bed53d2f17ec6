//! Checks the figures in `docs/limits.md` against the constants that they stand for.
//!
//! Most of those are private to their modules, so they are read from the source.

use std::path::Path;

/// For each row of the page in turn: a module, as `CRATE/PATH`, then its constants, and so on.
/// The root package has no `CRATE`.
const ROWS: &[&str] = &[
    "formats/source FILE_BYTES_MAX",
    "/cli/input SETTINGS_BYTES_MAX",
    "model/limits UNIT_BYTES_MAX MANIFEST_BYTES_MAX SIGNATURE_BYTES_MAX",
    "formats/yaml DEPTH_MAX formats/template/parse DEPTH_MAX",
    "formats/stack/project CHAIN_MAX formats/stack/interpolate DEPTH_MAX",
    "formats/stack/interpolate VALUE_BYTES_MAX",
    "formats/report EXPANSION_BYTES_MAX",
    "formats/template/eval WORK_MAX",
    "formats/report FINDINGS_MAX",
    "model/limits REPLICAS_MAX REPLICAS_IN_CLUSTER_MAX",
    "model/limits OBJECTS_PER_DEPLOY_MAX",
    "model/limits SECRET_BYTES_MAX CONFIG_BYTES_MAX",
    "model/limits SPEC_BYTES_MAX",
    "model/limits LABELS_BYTES_MAX",
    "model/limits LOGIN_BYTES_MAX",
    "model/limits RULES_PER_SERVICE_MAX SPREADS_PER_SERVICE_MAX",
    "model/limits NETWORKS_PER_SERVICE_MAX",
    "model/limits PORTS_PER_SERVICE_MAX PICKED_PORTS_MAX ADDRESSES_PER_PORT_MAX",
    "model/limits SUBNETS_PER_NETWORK_MAX RESERVED_PER_SUBNET_MAX",
    "model/limits USERS_MAX STACKS_PER_USER_MAX",
    "model/signers SIGNERS_BYTES_MAX",
    "model/limits AWAITED_LABELS_BYTES_MAX",
    "model/limits LISTED_MAX",
    "model/limits TASKS_PER_SLOT_MAX",
    "model/limits REVISIONS_MAX",
    "model/limits EVENTS_BASE EVENTS_PER_TASK EVENTS_MAX",
    "model/limits AUDIT_ENTRIES_MAX",
    "dashboard/sessions PER_USER_MAX",
    "api/document BYTES_MAX VALUES_MAX",
    "api/document PATIENCE",
    "api/server HEAD_BYTES_MAX",
    "api/server HEAD_PATIENCE api/access/listener HANDSHAKE_PATIENCE",
    "api/stall STALL_MAX",
    "api/archive STALL_MAX",
    "api/routes/attach LINE_BYTES_MAX",
    "api/routes/logs TASKS_MAX",
    "engine/filters PATTERNS_BYTES_MAX",
    "engine/local/exec_table ENTRIES_MAX",
    "dashboard/serve FORM_BYTES_MAX FORM_PATIENCE",
    "api/view/error MESSAGE_BYTES_MAX",
    "api/server CONNECTIONS_MAX api/access/listener CONNECTIONS_MAX",
    "api/crowd REFUSALS_MAX",
    "api/crowd HELD_BYTES_MAX api/document SMALL_BYTES",
    "api/crowd FOLLOWED_MAX",
    "api/crowd TRANSFERS_MAX",
    "api/crowd WORKERS",
    "runtime/helper/output BYTES_PER_SECOND_MAX",
    "runtime/logs/writer RECORD_BYTES_MAX",
    "net/dns/server QUESTIONS_PER_SECOND_MAX QUESTIONS_AT_ONCE",
    "net/dns/server JOBS_MAX",
    "model/limits STATUS_TEXT_BYTES_MAX",
    "wire/call MESSAGE_BYTES_MAX OPEN_MESSAGE_BYTES_MAX",
    "model/codec DEPTH_MAX",
    "wire/listen NODE_CONNECTIONS_MAX",
    "wire/listen STRANGER_CONNECTIONS_MAX wire/turns ARRIVALS_MAX",
    "wire/listen STRANGER_TIME",
    "wire/tls STREAMS_MAX wire/listen STRANGER_STREAMS_MAX",
    "wire/turns HANDSHAKES_MAX HANDSHAKES_EACH_MAX wire/listen HANDSHAKE_TIMEOUT",
    "wire/pump REPORTS_PER_MESSAGE_MAX",
];

fn read(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).expect(path)
}

fn number(text: &str) -> u64 {
    text.trim().replace(['_', ','], "").parse().expect(text)
}

/// Of a constant that is a product or a shift, perhaps of seconds, or a count of MiB.
fn value(module: &str, name: &str) -> u64 {
    let parent = if module.starts_with('/') { "." } else { "crates/" };
    let source = read(&format!("{parent}{}.rs", module.replacen('/', "/src/", 1)));
    let (_, rest) = source.split_once(&format!("const {name}: ")).expect(name);
    let expression = rest.split(['=', ';']).nth(1).unwrap().trim();
    if let Some(count) = expression.strip_prefix("Bytes::mib(") {
        return number(count.trim_end_matches(')')) << 20;
    }
    let expression = expression.trim_start_matches("Duration::from_secs(").trim_end_matches(')');
    let (product, shift) = expression.split_once("<<").unwrap_or((expression, "0"));
    product.split('*').map(number).product::<u64>() << number(shift)
}

fn figure(text: &str) -> u64 {
    match text.trim().split_once(' ').unwrap_or((text, "")) {
        (count, "KiB") => number(count) << 10,
        (count, "MiB") => number(count) << 20,
        (count, _) => number(count),
    }
}

#[test]
fn the_page_of_limits_has_the_figures_of_the_code() {
    let page = read("docs/limits.md");
    let cells = page.lines().filter_map(|line| Some((line, line.split('|').nth(2)?.trim())));
    let rows: Vec<_> = cells.filter(|(_, cell)| cell.starts_with(char::is_numeric)).collect();
    for ((line, cell), names) in rows.iter().zip(ROWS) {
        let (mut module, mut values) = ("", Vec::new());
        for word in names.split(' ') {
            if word.contains('/') { module = word } else { values.push(value(module, word)) }
        }
        assert_eq!(Vec::from_iter(cell.split(';').map(figure)), values, "{line} is {names}");
    }
    assert_eq!(rows.len(), ROWS.len());
}
