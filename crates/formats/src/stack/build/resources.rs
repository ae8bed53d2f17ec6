//! A service's limits and reservations, from `deploy.resources` and Compose's own keys.
//!
//! Invariant: as in Docker, a limit of zero is no limit.

use muster_model::{
    quantity::{Bytes, NanoCpus},
    spec::{IoLimits, Limits, Reservations, Resources, Swap},
};

use super::Builder;
use crate::tree::Node;

/// The kernel's, in microseconds.
const CPU_PERIOD_DEFAULT: u64 = 100_000;

impl<'a> Builder<'a> {
    pub(super) fn resources(&self, node: &'a Node) -> Resources {
        let report = self.report;
        let memory = self.either(node, "deploy.resources.limits.memory", "mem_limit");
        let memory = report.parse(memory).filter(|bytes| *bytes != Bytes(0));
        let cpu_period = self.limit(node.at("cpu_period"));
        let limits = Limits {
            cpus: self.cpus(node, cpu_period),
            cpu_period,
            cpu_shares: self.limit(node.at("cpu_shares")),
            cpuset: node.string("cpuset"),
            memory,
            swap: self.swap(node, memory),
            swappiness: report
                .number(node.at("mem_swappiness").filter(|it| it.int("") != Some(-1))),
            oom_kill_disable: node.flag("oom_kill_disable"),
            pids: self.limit(self.either(node, "deploy.resources.limits.pids", "pids_limit")),
            io: node.get("blkio_config").map(|config| self.io(config)).unwrap_or_default(),
        };
        let generic = node.items("deploy.resources.reservations.generic_resources");
        let generic = generic.filter_map(|resource| {
            let resource = resource.get("discrete_resource_spec")?;
            Some((resource.string("kind")?, report.number(resource.at("value"))?))
        });
        let memory = self.either(node, "deploy.resources.reservations.memory", "mem_reservation");
        let reservations = Reservations {
            cpus: report.parse(node.at("deploy.resources.reservations.cpus")).unwrap_or_default(),
            memory: report.parse(memory).unwrap_or_default(),
            generic: generic.collect(),
        };
        Resources { limits, reservations }
    }

    /// A count where 0 and -1 both mean no limit.
    pub(super) fn limit<T: TryFrom<i64>>(&self, node: Option<&Node>) -> Option<T> {
        self.report.number(node.filter(|node| !matches!(node.int(""), Some(0 | -1))))
    }

    fn cpus(&self, node: &'a Node, period: Option<u64>) -> Option<NanoCpus> {
        let cpus = self.report.parse(self.either(node, "deploy.resources.limits.cpus", "cpus"));
        if let Some(cpus) = cpus.filter(|cpus| *cpus != NanoCpus(0)) {
            self.none_has_effect(node, &["cpu_quota"], "`cpus` sets the quota");
            return Some(cpus);
        }
        let quota: u64 = self.limit(node.at("cpu_quota"))?;
        let nanos = quota.saturating_mul(NanoCpus::ONE_CORE.0);
        Some(NanoCpus(nanos / period.unwrap_or(CPU_PERIOD_DEFAULT)))
    }

    /// `memswap_limit` counts memory and swap together.
    fn swap(&self, service: &Node, memory: Option<Bytes>) -> Option<Swap> {
        let (node, text) = service.filled("memswap_limit")?;
        if text.trim() == "-1" {
            return Some(Swap::Unlimited);
        }
        let total = self.report.parse::<Bytes>(Some(node)).filter(|total| total.0 != 0)?;
        let swap = memory.and_then(|memory| total.0.checked_sub(memory.0));
        if swap.is_none() {
            let message = "`memswap_limit` includes memory, so it needs a memory limit no larger";
            self.report.defer(&node.place, message);
        }
        swap.map(|swap| Swap::UpTo(Bytes(swap)))
    }

    fn io(&self, config: &Node) -> IoLimits {
        let mut io = IoLimits { weight: self.limit(config.at("weight")), ..IoLimits::default() };
        for (key, list) in config.entries("").filter(|(key, _)| !key.starts_with("x-")) {
            for item in list.items("") {
                let device = io.devices.entry(item.string("path").unwrap_or_default()).or_default();
                let rate = self.report.parse::<Bytes>(item.at("rate"));
                match key {
                    "device_read_bps" => device.read_bps = rate,
                    "device_write_bps" => device.write_bps = rate,
                    "device_read_iops" => device.read_iops = rate.map(|rate| rate.0),
                    "device_write_iops" => device.write_iops = rate.map(|rate| rate.0),
                    _ => device.weight = self.limit(item.at("weight")),
                }
            }
        }
        io
    }
}
