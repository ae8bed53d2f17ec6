//! The figures of the scale benchmark, as a table and as JSON.

use std::{collections::BTreeMap, fmt};

use muster_workload::Shape;
use serde_json::{Map, Value, json};

macro_rules! figures {
    ($($figure:ident = $key:literal, $title:literal, $unit:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Figure { $($figure),* }

        impl Figure {
            const ALL: &[Self] = &[$(Self::$figure),*];

            /// Its key in JSON, its title and its unit.
            fn words(self) -> [&'static str; 3] {
                match self { $(Self::$figure => [$key, $title, $unit]),* }
            }
        }
    };
}

figures! {
    Join = "join_s", "All nodes join", "s";
    Deploy = "deploy_s", "Submitted, to all reported running", "s";
    DeployLeader = "deploy_leader_cpu_s", "  CPU time of the leader", "s";
    DeployFollower = "deploy_follower_cpu_s", "  of each follower", "s";
    DeployAgents = "deploy_agents_cpu_s", "  of all simulated nodes", "s";
    Told = "told_s", "Submitted, to every node having all news", "s";
    SmallAssigned = "small_assigned_s", "Slowest small deploy meanwhile, to assigned", "s";
    SmallRunning = "small_running_s", "  to running", "s";
    IdleLeader = "idle_leader_cpu_percent", "Idle leader, of one core", "%";
    IdleMemory = "idle_leader_mib", "  its memory", "MiB";
    Change = "change_ms", "Scale one service by one", "ms";
    ChangeLeader = "change_leader_cpu_ms", "  CPU time of the leader", "ms";
    Elections = "elections", "Elections without a fault", "";
    SessionsLost = "sessions_lost", "Sessions lost without a fault", "";
    Return = "return_s", "Leader killed, to every node back", "s";
    ReturnManagers = "return_managers_cpu_s", "  CPU time of the two managers", "s";
    ReturnAgents = "return_agents_cpu_s", "  of all simulated nodes", "s";
    Moved = "tasks_moved", "  tasks moved", "";
    Repair = "repair_s", "A tenth of the nodes lost, to all running", "s";
    PeakMemory = "peak_manager_mib", "Most memory of any manager", "MiB";
}

impl Figure {
    fn show(self, value: f64) -> String {
        let [.., unit] = self.words();
        let decimals = match value {
            _ if unit.is_empty() || value >= 100.0 => 0,
            10.0.. => 1,
            _ => 2,
        };
        format!("{value:.decimals$} {unit}").trim_end().to_owned()
    }
}

/// Of one cluster.
pub struct Figures {
    pub shape: Shape,
    pub nodes: u32,
    pub tasks: u32,
    values: BTreeMap<Figure, f64>,
}

impl Figures {
    pub fn new(shape: Shape, nodes: u32, tasks: u32) -> Self {
        Self { shape, nodes, tasks, values: BTreeMap::new() }
    }

    /// Also tells of it on standard error.
    pub fn add(&mut self, figure: Figure, value: impl Into<f64>) {
        let (value, [key, ..]) = (value.into(), figure.words());
        eprintln!("{}, {} nodes: {key} {value:.3}", self.shape, self.nodes);
        self.values.insert(figure, value);
    }
}

#[derive(Default)]
pub struct Report(pub Vec<Figures>);

impl Report {
    /// For each shape that has two sizes, its largest cluster's figures over its smallest's.
    fn growth(&self) -> impl Iterator<Item = (Shape, BTreeMap<Figure, f64>)> {
        Shape::ALL.into_iter().filter_map(|shape| {
            let runs = || self.0.iter().filter(|run| run.shape == shape);
            let (small, large) =
                (runs().min_by_key(|it| it.nodes)?, runs().max_by_key(|it| it.nodes)?);
            let ratios = large.values.iter().filter_map(|(figure, value)| {
                Some((*figure, value / small.values.get(figure).filter(|base| **base > 0.0)?))
            });
            (small.nodes < large.nodes).then(|| (shape, ratios.collect()))
        })
    }

    pub fn to_json(&self) -> Value {
        let object = |values: &BTreeMap<Figure, f64>| -> Map<_, _> {
            values.iter().map(|(figure, value)| (figure.words()[0].into(), json!(value))).collect()
        };
        let runs = self.0.iter().map(|Figures { shape, nodes, tasks, values }| {
            let (shape, figures) = (shape.to_string(), object(values));
            json!({"shape": shape, "nodes": nodes, "tasks": tasks, "figures": figures})
        });
        let growth =
            self.growth().map(|(shape, ratios)| (shape.to_string(), json!(object(&ratios))));
        json!({"runs": runs.collect::<Value>(), "growth": growth.collect::<Map<_, _>>()})
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let growth: Vec<_> = self.growth().collect();
        write!(f, "{:44}", "Shape and nodes")?;
        self.0
            .iter()
            .try_for_each(|run| write!(f, "{:>15}", format!("{} {}", run.shape, run.nodes)))?;
        growth.iter().try_for_each(|(shape, _)| write!(f, "{:>15}", format!("{shape} growth")))?;
        let is_taken = |figure: &&Figure| self.0.iter().any(|run| run.values.contains_key(figure));
        for figure in Figure::ALL.iter().filter(is_taken) {
            let values = self.0.iter().map(|run| run.values.get(figure).map(|it| figure.show(*it)));
            let ratios =
                growth.iter().map(|(_, all)| all.get(figure).map(|it| format!("{it:.1}x")));
            write!(f, "\n{:44}", figure.words()[1])?;
            values
                .chain(ratios)
                .try_for_each(|cell| write!(f, "{:>15}", cell.as_deref().unwrap_or("-")))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_is_the_largest_run_over_the_smallest_of_one_shape() {
        let run = |shape, nodes, seconds: f64| {
            let mut figures = Figures::new(shape, nodes, 30 * nodes);
            figures.add(Figure::Deploy, seconds);
            figures.add(Figure::Moved, 0);
            figures
        };
        let runs =
            [(Shape::Large, 5000, 21.0), (Shape::Large, 500, 2.0), (Shape::Stacks, 500, 3.0)];
        let report = Report(runs.map(|(shape, nodes, seconds)| run(shape, nodes, seconds)).into());
        assert_eq!(report.to_json()["growth"], json!({"large": {"deploy_s": 10.5}}));
        let table = report.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(
            table.ends_with("running 21.0 s 2.00 s 3.00 s 10.5x tasks moved 0 0 0 -"),
            "{table}"
        );
    }
}
