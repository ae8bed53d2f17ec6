//! How soon requests stop going to a node that is cut off.
//!
//! Invariant: a figure counts only if requests failed after the cut, and then ceased to.

use std::net::SocketAddr;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use muster_lab::{Caller, Cluster, Image};
use serde_json::json;

use super::system::IMAGE;
use super::timing::REST;
use crate::Result;

const PORT: u16 = 8080;

/// So many that some call while the others wait for the lost node.
const CALLERS: usize = 16;
const WATCHED: Duration = Duration::from_secs(8);

/// The seconds from cutting off a worker until the last request that fails at a manager is sent.
pub fn measure(muster: &Path) -> Result<f64> {
    let cluster = Cluster::start(muster, 3, 2);
    cluster.load(&Image::busybox(IMAGE).file("/www/index.html", 0o644, "served\n"));
    let stack = json!({"services": {"web": {
        "image": IMAGE,
        "pull_policy": "never",
        "command": ["httpd", "-f", "-h", "/www"],
        "stop_signal": "SIGKILL",
        "ports": [format!("{PORT}:80")],
        "deploy": {"mode": "global"},
    }}});
    let (manager, worker) = (&cluster["m1"], &cluster["w2"]);
    manager.host.write("bench/stack.yaml", stack.to_string());
    manager.run(&["deploy", "bench/stack.yaml"]).ok().map_err(|output| output.to_string())?;
    sleep(REST);

    let (pause, connect_limit) = (Duration::from_millis(50), Duration::from_millis(200));
    let callers = [Caller { pause, connect_limit, ..Caller::default() }; CALLERS];
    let client = cluster.outsider("client");
    let load = client.load(&[SocketAddr::from((manager.address(), PORT))], &callers);
    sleep(REST / 3);
    let cut = Instant::now();
    worker.cut();
    sleep(WATCHED);
    let last = load.finish().failures().filter_map(|it| it.sent.checked_duration_since(cut)).max();
    match last.ok_or("no request went to the worker that was cut off")? {
        last if last + REST / 3 > WATCHED => Err(format!("requests fail for {WATCHED:?}").into()),
        last => Ok(last.as_secs_f64()),
    }
}
