//! Turns samples into a table or JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::{Map, Value, json};

use super::{Kind, Row, chart::Leads, targets::Target, word};
use crate::three_digits;

pub struct Report {
    tasks: u32,
    machine: String,
    pub rows: Vec<Figures>,
}

/// What a row compares: systems, or ways from one container to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Column {
    System(Kind),
    /// To the task's own address.
    Direct,
    /// To its service's address.
    Service,
    /// To its service's address on an encrypted network.
    Encrypted,
}

impl Column {
    /// What its ratio is to.
    fn base(self) -> Self {
        if let Self::System(_) = self { Self::System(Kind::Muster) } else { Self::Direct }
    }

    fn key(self) -> String {
        self.to_string().to_lowercase()
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::System(kind) => write!(f, "{kind:?}"),
            way => write!(f, "{way:?}"),
        }
    }
}

/// One row's samples, by column. No list of samples is empty.
pub struct Figures {
    row: Row,
    samples: BTreeMap<Column, Vec<f64>>,
}

struct Summary {
    median: f64,
    min: f64,
    max: f64,
}

impl Summary {
    fn of(samples: &[f64]) -> Self {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
        Self { median, min: sorted[0], max: sorted[last] }
    }
}

impl Figures {
    pub fn new(row: Row) -> Self {
        Self { row, samples: BTreeMap::new() }
    }

    pub fn add(&mut self, column: Column, sample: f64) {
        self.samples.entry(column).or_default().push(sample);
    }

    fn median(&self, column: Column) -> Option<f64> {
        Some(Summary::of(self.samples.get(&column)?).median)
    }

    /// For a peer, how many times as good Muster is. For a way, its median over the direct one's.
    fn ratio(&self, column: Column) -> Option<f64> {
        let ratio = self.median(column)? / self.median(column.base())?;
        // Muster's count of something may be zero.
        let counts = column != column.base() && ratio.is_finite();
        counts.then(|| if self.row.is_rate() { ratio.recip() } else { ratio })
    }

    /// Those that the measured columns can judge, and whether each is met.
    fn targets(&self) -> impl Iterator<Item = (Target, bool)> {
        Target::of(self.row).iter().filter_map(|&target| {
            let own = self.median(Column::System(Kind::Muster))?;
            Some((target, target.is_met(own, |peer| self.ratio(Column::System(peer)))?))
        })
    }

    fn cell(&self, column: Column) -> String {
        let Some(samples) = self.samples.get(&column) else { return String::new() };
        let Summary { median, min, max } = Summary::of(samples);
        let [median, min, max] = [median, min, max].map(three_digits);
        let ratio = self.ratio(column).map(|ratio| format!(", **{}×**", three_digits(ratio)));
        format!("{median} {} ({min}–{max}){}", self.row.unit(), ratio.unwrap_or_default())
    }

    fn verdict(&self) -> String {
        let say = |(target, met)| format!("{target}: {}", if met { "met" } else { "MISSED" });
        self.targets().map(say).collect::<Vec<_>>().join("; ")
    }
}

impl Report {
    pub fn new(tasks: u32) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        Self { tasks, machine: format!("{cores} cores, Linux {}", kernel.trim()), rows: Vec::new() }
    }

    /// Of the rows that have a target and a peer.
    pub fn leads(&self) -> Vec<Leads> {
        let rows = self.rows.iter().filter(|it| !Target::of(it.row).is_empty()).map(|figures| {
            let lead = |peer| Some((peer, figures.ratio(Column::System(peer))?));
            let over = [Kind::Swarm, Kind::Nomad].into_iter().filter_map(lead).collect();
            Leads { title: figures.row.title(self.tasks), over }
        });
        rows.filter(|it| !it.over.is_empty()).collect()
    }

    pub fn to_json(&self) -> Value {
        let rows = self.rows.iter().map(|figures| {
            let systems = figures.samples.iter().map(|(column, samples)| {
                let Summary { median, min, max } = Summary::of(samples);
                (
                    column.key(),
                    json!({"median": median, "min": min, "max": max, "samples": samples}),
                )
            });
            let columns = figures.samples.keys();
            let ratios = columns.filter_map(|&it| Some((it.key(), json!(figures.ratio(it)?))));
            let targets = figures.targets().map(|(it, met)| (it.to_string(), json!(met)));
            json!({
                "row": word(&figures.row),
                "title": figures.row.title(self.tasks),
                "unit": figures.row.unit(),
                "systems": systems.collect::<Map<_, _>>(),
                "ratios": ratios.collect::<Map<_, _>>(),
                "targets": targets.collect::<Map<_, _>>(),
            })
        });
        json!({"machine": self.machine, "tasks": self.tasks, "rows": rows.collect::<Vec<_>>()})
    }
}

/// A Markdown table for the systems, and one for the ways of traffic.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for rows in self.rows.chunk_by(|a, b| a.row.is_traffic() == b.row.is_traffic()) {
            let columns: BTreeSet<_> = rows.iter().flat_map(|it| it.samples.keys()).collect();
            let headings: Vec<_> = columns.iter().map(ToString::to_string).collect();
            writeln!(f, "| Work | {} | Target |", headings.join(" | "))?;
            writeln!(f, "| --- |{} --- |", " --- |".repeat(columns.len()))?;
            for figures in rows {
                let cells: Vec<_> = columns.iter().map(|column| figures.cell(**column)).collect();
                let (title, verdict) = (figures.row.title(self.tasks), figures.verdict());
                writeln!(f, "| {title} | {} | {verdict} |", cells.join(" | "))?;
            }
            writeln!(f)?;
        }
        writeln!(f, "Medians, with the lowest and highest sample, on {}.", self.machine)?;
        write!(
            f,
            "In bold: how many times as good Muster is, or a way's figure over the direct one."
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figures(row: Row, samples: &[(Kind, &[f64])]) -> Figures {
        let samples = samples.iter().map(|(kind, all)| (Column::System(*kind), all.to_vec()));
        Figures { row, samples: samples.collect() }
    }

    #[test]
    fn a_row_shows_medians_spread_how_far_muster_is_ahead_and_whether_that_is_enough() {
        let (own, peer) = ([2.0, 0.5, 1.0, 9.0], [16.0, 130.0, 12.0, 14.0]);
        let rows = vec![
            figures(
                Row::Scale,
                &[(Kind::Muster, &own), (Kind::Swarm, &peer), (Kind::Bare, &[0.9])],
            ),
            figures(Row::Writes, &[(Kind::Muster, &[4000.0]), (Kind::Swarm, &[1000.0])]),
        ];
        let report = Report { tasks: 100, machine: "a machine".to_owned(), rows };
        assert_eq!(
            report.to_string().lines().take(4).collect::<Vec<_>>(),
            [
                "| Work | Muster | Swarm | Bare | Target |",
                "| --- | --- | --- | --- | --- |",
                "| 0 to 100 containers | 1.50 s (0.500–9.00) | 15.0 s (12.0–130), **10.0×** \
                 | 0.900 s (0.900–0.900), **0.600×** | 8× Swarm: met; within 1.5× of Bare: MISSED |",
                "| Creates, 16 clients, 1 manager | 4000 a second (4000–4000) \
                 | 1000 a second (1000–1000), **4.00×** |  | 3× Swarm: met |",
            ]
        );
        assert_eq!(report.to_json()["rows"][1]["ratios"], json!({"swarm": 4.0}));
        assert_eq!(report.to_json()["rows"][1]["targets"], json!({"3× Swarm": true}));
        assert_eq!(Summary::of(&[3.0, 1.0, 8.0]).median, 3.0);
    }
}
