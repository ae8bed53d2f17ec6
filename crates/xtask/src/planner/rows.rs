//! What is measured. Each row checks in the state that its work was done.

use std::time::Duration;

use muster_model::{
    command::{Command, Deployment},
    node::NodeStatus,
    reason::Reason,
    state::State,
};
use muster_plan::assignment::Assignments;
use muster_workload::{Shape, single};

use super::{
    leader::{Leader, Request},
    meter::{peak_memory, timed},
};
use crate::Result;

const TASKS_PER_NODE: u32 = 30;
const CHANGES: u32 = 1000;
const CREATES: u32 = 10_000;

#[derive(Clone, Copy)]
pub enum Row {
    /// Planning alone, until every task has a node.
    Place {
        shape: Shape,
        nodes: u32,
        tasks: u32,
    },
    /// From nodes joining, through the deploy, to the loss of a tenth of them.
    Cluster {
        shape: Shape,
        nodes: u32,
    },
    Unplaceable {
        nodes: u32,
        tasks: u32,
    },
    Create,
}

pub const ROWS: [Row; 10] = [
    Row::Place { shape: Shape::Large, nodes: 1000, tasks: 100_000 },
    Row::Place { shape: Shape::Large, nodes: 10_000, tasks: 1_000_000 },
    Row::Place { shape: Shape::Stacks, nodes: 10_000, tasks: 1_000_000 },
    Row::Cluster { shape: Shape::Large, nodes: 500 },
    Row::Cluster { shape: Shape::Large, nodes: 5000 },
    Row::Cluster { shape: Shape::Stacks, nodes: 500 },
    Row::Cluster { shape: Shape::Stacks, nodes: 5000 },
    Row::Unplaceable { nodes: 1, tasks: 10_000 },
    Row::Unplaceable { nodes: 5000, tasks: 10_000 },
    Row::Create,
];

/// What it is, its value and its unit.
pub type Figure = (&'static str, f64, &'static str);

impl Row {
    pub fn name(self) -> String {
        match self {
            Self::Place { shape, nodes, .. } => format!("place-{shape}-{nodes}"),
            Self::Cluster { shape, nodes } => format!("cluster-{shape}-{nodes}"),
            Self::Unplaceable { nodes, .. } => format!("unplaceable-{nodes}"),
            Self::Create => "create".to_owned(),
        }
    }

    pub fn run(self) -> Result<Vec<Figure>> {
        match self {
            Self::Place { shape, nodes, tasks } => place(shape, nodes, tasks),
            Self::Cluster { shape, nodes } => cluster(shape, nodes),
            Self::Unplaceable { nodes, tasks } => unplaceable(nodes, tasks),
            Self::Create => create(),
        }
    }
}

fn place(shape: Shape, nodes: u32, tasks: u32) -> Result<Vec<Figure>> {
    let mut leader = Leader::alone();
    leader.join(nodes)?;
    let spent = leader.serve(shape.deployments(tasks).map(deploy))?;
    expect(tasks, "placed", leader.state.tasks().filter(|task| task.node.is_some()).count())?;
    let figures = vec![seconds("planning", spent.planning), ("peak memory", peak_memory()?, "MiB")];
    // The process ends here, and the kernel frees it sooner.
    std::mem::forget(leader);
    Ok(figures)
}

fn cluster(shape: Shape, nodes: u32) -> Result<Vec<Figure>> {
    let (mut leader, tasks) = (Leader::with_agents(), nodes * TASKS_PER_NODE);
    let joined = leader.join(nodes)?;
    let deployed = leader.serve(shape.deployments(tasks).map(deploy))?;
    expect(tasks, "serving", serving(&leader.state))?;
    let mut figures = vec![
        seconds("nodes join", joined.total()),
        seconds("deploy, to all running", deployed.total()),
        seconds("  planning and reports", deployed.planning),
        seconds("  applying", deployed.applying),
        seconds("  assignments", deployed.assigning),
        seconds("  differences", deployed.differences),
        ("  entries sent", leader.edits as f64 / 1e6, "million"),
        ("peak memory", peak_memory()?, "MiB"),
    ];

    leader.serve([deploy(match shape {
        Shape::Large => single("probe_web", 9),
        Shape::Stacks => muster_workload::stack("probe", false),
    })])?;
    let (probe, tasks) = (leader.state.find_service("probe_web")?.id, serving(&leader.state));
    let mut changing = Duration::ZERO;
    for replicas in 0..CHANGES {
        let scale = Command::Scale([(probe, 10 - replicas % 2)].into());
        changing += leader.serve([Ok(Request::Command(scale))])?.total();
    }
    expect(tasks as u32, "serving after the changes", serving(&leader.state))?;
    figures.push(micros("scale one service by one", changing / CHANGES));

    let lost: Vec<_> = leader.state.nodes().step_by(10).map(|node| node.id).collect();
    let mut repairing = Duration::ZERO;
    for status in [NodeStatus::Suspect, NodeStatus::Down] {
        repairing += leader.serve([Ok(Request::Status(lost.clone(), status))])?.total();
    }
    expect(tasks as u32, "serving after the loss", serving(&leader.state))?;
    figures.push(seconds("a tenth of the nodes lost", repairing));

    let mut resuming = leader.take_over()?;
    let _assignments = timed(&mut resuming, || Assignments::new(&leader.state));
    figures.push(seconds("a new leader starts", resuming));
    Ok(figures)
}

fn unplaceable(nodes: u32, tasks: u32) -> Result<Vec<Figure>> {
    let mut leader = Leader::with_agents();
    leader.join(nodes)?;
    let (mut deployment, before) = (single("nowhere", tasks)?, peak_memory()?);
    for spec in &mut deployment.services {
        spec.task.placement.constraints.push("node.labels.disk==tape".parse()?);
    }
    let spent = leader.serve([deploy(Ok(deployment))])?;
    let judged = leader.state.tasks().filter(|task| match &task.reason {
        Reason::NoNodeFits { ruled_out } => ruled_out.iter().map(|it| it.1).sum::<u32>() == nodes,
        _ => false,
    });
    expect(tasks, "given a reason", judged.count())?;
    Ok(vec![
        seconds("to a verdict on all", spent.total()),
        ("memory added", peak_memory()? - before, "MiB"),
    ])
}

/// Sixteen clients, on one node.
fn create() -> Result<Vec<Figure>> {
    let (mut leader, mut planning) = (Leader::alone(), Duration::ZERO);
    leader.join(1)?;
    for first in (0..CREATES).step_by(16) {
        let batch = (first..first + 16).map(|number| deploy(single(&format!("s{number}"), 1)));
        planning += leader.serve(batch)?.planning;
    }
    expect(CREATES, "placed", leader.state.tasks().filter(|task| task.node.is_some()).count())?;
    Ok(vec![micros("planning, for each", planning / CREATES)])
}

fn deploy(deployment: serde_json::Result<Deployment>) -> Result<Request> {
    Ok(Request::Command(Command::Deploy(Box::new(deployment?))))
}

/// On nodes that are ready.
fn serving(state: &State) -> usize {
    let ready = state.nodes().filter(|node| node.status == NodeStatus::Ready);
    ready.flat_map(|node| state.node_tasks(node.id)).filter(|task| task.is_serving()).count()
}

fn expect(wanted: u32, what: &str, found: usize) -> Result<()> {
    match found == wanted as usize {
        true => Ok(()),
        false => Err(format!("{found} tasks are {what}, and {wanted} should be").into()),
    }
}

fn seconds(what: &'static str, time: Duration) -> Figure {
    (what, time.as_secs_f64(), "s")
}

fn micros(what: &'static str, time: Duration) -> Figure {
    (what, time.as_secs_f64() * 1e6, "µs")
}
