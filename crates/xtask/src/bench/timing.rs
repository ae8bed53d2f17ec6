//! Clocks and waits for the benchmarks.
//!
//! Invariant: a clock starts only once the machine is quiet, or with a warning that it is not.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::Result;

/// Room for a thousand containers under Swarm.
const POLL_LIMIT: Duration = Duration::from_secs(900);

/// Lets a daemon finish what it does after reporting, and give back what it no longer needs.
pub const REST: Duration = Duration::from_secs(3);

/// The seconds that `work` takes, once the machine is quiet.
pub fn timed(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    wait_for_quiet()?;
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64())
}

/// Asks ever less often, so that the answer is at most 2% or 2 ms late and asking takes no core.
pub fn poll(what: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !is_done()? {
        if start.elapsed() > POLL_LIMIT {
            return Err(format!("waited {POLL_LIMIT:?} for {what}").into());
        }
        sleep(Duration::from_millis(2).max(start.elapsed() / 50));
    }
    Ok(())
}

/// The kernel goes on dismantling the previous host for a while after its processes have gone.
fn wait_for_quiet() -> Result<()> {
    let idle_and_total = || -> Result<(u64, u64)> {
        let stat = fs::read_to_string("/proc/stat")?;
        let ticks = stat.split_whitespace().skip(1).take(8).map(str::parse);
        let ticks = ticks.collect::<std::result::Result<Vec<u64>, _>>()?;
        Ok((ticks.get(3).copied().unwrap_or_default(), ticks.iter().sum()))
    };
    for _ in 0..20 {
        let before = idle_and_total()?;
        sleep(Duration::from_millis(250));
        let after = idle_and_total()?;
        if after.0.saturating_sub(before.0) * 10 >= after.1.saturating_sub(before.1) * 9 {
            return Ok(());
        }
    }
    eprintln!("warning: the machine is busy, so the next time is too long");
    Ok(())
}
