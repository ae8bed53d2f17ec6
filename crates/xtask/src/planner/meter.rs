//! This process's CPU time and memory.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::Result;

/// The kernel's work for it, such as page faults, included.
fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

/// Adds the CPU time of `work` to `total`.
pub fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = cpu_time();
    let result = work();
    *total += cpu_time().saturating_sub(start);
    result
}

/// The most that it has had resident, in MiB.
pub fn peak_memory() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib = line.ok_or("/proc/self/status has no VmHWM")?.trim_end_matches("kB").trim();
    Ok(kib.parse::<f64>()? / 1024.0)
}
