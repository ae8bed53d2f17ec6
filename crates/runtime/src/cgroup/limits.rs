//! A task's limits as the files of either version of cgroups take them.

use muster_model::{
    quantity::NanoCpus,
    spec::{DeviceIoLimits, Resources, Swap},
};

use super::Version;

/// The kernel's default, in microseconds.
const CPU_PERIOD: u64 = 100_000;

/// The least that the kernel takes, in microseconds.
const CPU_QUOTA_MIN: u64 = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Setting {
    pub file: &'static str,
    pub value: String,
    /// A kernel without the file does not stop the task.
    pub optional: bool,
    /// A file and value that do the same for other disks. One of the two has to take.
    pub twin: Option<(&'static str, String)>,
}

impl Setting {
    pub fn controller(&self) -> &'static str {
        controller_of(self.file)
    }
}

pub(super) fn controller_of(file: &str) -> &str {
    file.split('.').next().unwrap_or_default()
}

/// In the order to write them. `disks` pairs each limited device's `major:minor` with its limits.
pub(crate) fn settings(
    version: Version,
    resources: &Resources,
    disks: &[(String, &DeviceIoLimits)],
) -> Vec<Setting> {
    let limits = &resources.limits;
    let v1 = version == Version::V1;
    let by_version = |in_v1, in_v2| if v1 { in_v1 } else { in_v2 };
    let mut all = Vec::new();
    let mut add = |file: &'static str, value: String, optional: bool| {
        all.push(Setting { file, value, optional, twin: None })
    };

    if let Some(cpus) = limits.cpus.filter(|cpus| cpus.0 > 0) {
        let period = limits.cpu_period.unwrap_or(CPU_PERIOD);
        let quota = (cpus.0.saturating_mul(period) / NanoCpus::ONE_CORE.0).max(CPU_QUOTA_MIN);
        if v1 {
            add("cpu.cfs_period_us", period.to_string(), false);
            add("cpu.cfs_quota_us", quota.to_string(), false);
        } else {
            add("cpu.max", format!("{quota} {period}"), false);
        }
    }
    if let Some(shares) = limits.cpu_shares.filter(|shares| *shares > 0) {
        // Each version's default stands for the other's: 1024 shares, a weight of 100.
        let value = if v1 { shares } else { (shares.saturating_mul(100) / 1024).clamp(1, 10_000) };
        add(by_version("cpu.shares", "cpu.weight"), value.to_string(), false);
    }
    if let Some(cores) = &limits.cpuset {
        add("cpuset.cpus", cores.clone(), false);
    }

    if let Some(memory) = limits.memory.filter(|memory| memory.0 > 0) {
        add(by_version("memory.limit_in_bytes", "memory.max"), memory.0.to_string(), false);
        if let Swap::UpTo(swap) = limits.swap.unwrap_or(Swap::UpTo(memory)) {
            let value = if v1 { memory.0.saturating_add(swap.0) } else { swap.0 };
            add(
                by_version("memory.memsw.limit_in_bytes", "memory.swap.max"),
                value.to_string(),
                limits.swap.is_none() || (!v1 && swap.0 == 0),
            );
        }
    }
    if resources.reservations.memory.0 > 0 {
        add(
            by_version("memory.soft_limit_in_bytes", "memory.low"),
            resources.reservations.memory.0.to_string(),
            true,
        );
    }
    // Version 2 has neither of these two. Like Docker, it runs the task without them.
    if let Some(swappiness) = limits.swappiness.filter(|_| v1) {
        add("memory.swappiness", swappiness.to_string(), false);
    }
    if limits.oom_kill_disable && v1 {
        add("memory.oom_control", "1".to_owned(), false);
    }
    if let Some(pids) = limits.pids.filter(|pids| *pids > 0) {
        add("pids.max", pids.to_string(), false);
    }

    for (disk, limits) in disks {
        for (v1_file, v2_key, rate) in [
            ("blkio.throttle.read_bps_device", "rbps", limits.read_bps.map(|rate| rate.0)),
            ("blkio.throttle.write_bps_device", "wbps", limits.write_bps.map(|rate| rate.0)),
            ("blkio.throttle.read_iops_device", "riops", limits.read_iops),
            ("blkio.throttle.write_iops_device", "wiops", limits.write_iops),
        ] {
            // Zero is no limit to Docker and to version 1, and an error to version 2.
            match rate.filter(|rate| *rate > 0) {
                Some(rate) if v1 => add(v1_file, format!("{disk} {rate}"), false),
                Some(rate) => add("io.max", format!("{disk} {v2_key}={rate}"), false),
                None => {}
            }
        }
    }
    let of_disks = disks.iter().map(|(disk, limits)| (Some(disk.as_str()), limits.weight));
    let weights = [(None, limits.io.weight)].into_iter().chain(of_disks);
    all.extend(weights.filter_map(|(disk, weight)| {
        Some(io_weight(version, disk, weight.filter(|weight| *weight > 0)?))
    }));
    all
}

/// A disk is weighed either by its BFQ scheduler, from 1 to 1000, or on version 2 by the kernel's
/// cost model, from 1 to 10,000. Neither reads the other's file.
fn io_weight(version: Version, disk: Option<&str>, weight: u16) -> Setting {
    let line = |weight: u32| disk.map_or(weight.to_string(), |disk| format!("{disk} {weight}"));
    let by_cost = line(1 + u32::from(weight.saturating_sub(10)) * 9999 / 990);
    let (file, twin) = match (version, disk) {
        (Version::V1, None) => ("blkio.bfq.weight", None),
        (Version::V1, Some(_)) => ("blkio.bfq.weight_device", None),
        (Version::V2, _) => ("io.bfq.weight", Some(("io.weight", by_cost))),
    };
    Setting { file, value: line(weight.into()), optional: false, twin }
}

#[cfg(test)]
mod tests {
    use muster_model::{quantity::Bytes, spec::Limits};

    use super::*;

    fn lines(version: Version) -> Vec<String> {
        let limits = Limits {
            cpus: Some("0.5".parse().unwrap()),
            cpu_shares: Some(512),
            memory: Some(Bytes(1000)),
            pids: Some(7),
            ..Limits::default()
        };
        let disk = DeviceIoLimits { read_bps: Some(Bytes(9)), ..DeviceIoLimits::default() };
        let settings = settings(
            version,
            &Resources { limits, ..Resources::default() },
            &[("8:0".to_owned(), &disk)],
        );
        settings.iter().map(|setting| format!("{} {}", setting.file, setting.value)).collect()
    }

    #[test]
    fn both_versions_get_the_same_limits() {
        assert_eq!(
            lines(Version::V1),
            [
                "cpu.cfs_period_us 100000",
                "cpu.cfs_quota_us 50000",
                "cpu.shares 512",
                "memory.limit_in_bytes 1000",
                "memory.memsw.limit_in_bytes 2000",
                "pids.max 7",
                "blkio.throttle.read_bps_device 8:0 9",
            ]
        );
        assert_eq!(
            lines(Version::V2),
            [
                "cpu.max 50000 100000",
                "cpu.weight 50",
                "memory.max 1000",
                "memory.swap.max 1000",
                "pids.max 7",
                "io.max 8:0 rbps=9"
            ]
        );
    }

    #[test]
    fn a_task_without_limits_sets_nothing() {
        assert_eq!(settings(Version::V2, &Resources::default(), &[]), []);
    }
}
