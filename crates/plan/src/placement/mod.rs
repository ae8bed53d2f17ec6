//! Chooses a node for a task.
//!
//! Invariant: every filter is judged on the state that the choice is added to.

pub mod filter;
mod ranking;

use muster_model::{
    id::NodeId,
    reason::{Filter, Reason},
    service::Revision,
    spec::{MountSource, ServiceSpec, VolumeSource},
    state::State,
    task::{PublishedPort, Slot, Task},
};

pub use self::ranking::Ranking;

pub struct Request<'a> {
    pub revision: &'a Revision,
    pub slot: Slot,
    /// The node that holds a sticky slot's data.
    pub home: Option<NodeId>,
    /// The slot's other tasks.
    pub earlier: &'a [Task],
    pub sharing: Sharing,
    /// A node on which the slot keeps failing, to be taken only if no other will do.
    pub shunned: Option<NodeId>,
}

/// Whether a task may count on the room and ports of the earlier tasks of its slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    Freely,
    AsLastResort,
    Never,
}

pub struct Seat {
    pub node: NodeId,
    pub ports: Vec<PublishedPort>,
    pub shares_room: bool,
}

impl Request<'_> {
    fn seat(&self, state: &State, node: NodeId, may_share: bool) -> Result<Seat, Filter> {
        let fit = |yielding| filter::fit(state, self.revision, node, yielding);
        let (ports, shares_room) = match fit(&[]) {
            Ok(ports) => (ports, false),
            Err(_) if may_share => (fit(self.earlier)?, true),
            Err(filter) => return Err(filter),
        };
        Ok(Seat { node, ports, shares_room })
    }

    fn pinned(&self) -> Option<NodeId> {
        match self.slot {
            Slot::Node(node) => Some(node),
            Slot::Number(_) => self.home,
        }
    }
}

/// `ranking` is made on first use, and serves all tasks of the revision that are placed together.
pub fn choose(
    state: &State,
    ranking: &mut Option<Ranking>,
    request: &Request,
) -> Result<Seat, Reason> {
    let freely = request.sharing == Sharing::Freely;
    let refused = match request.pinned() {
        Some(node) => match request.seat(state, node, freely) {
            Ok(seat) => return Ok(seat),
            Err(filter) => match state.node(node).filter(|_| request.slot != Slot::Node(node)) {
                Some(home) => Reason::HomeUnfit { node: home.description.name.clone(), filter },
                None => Reason::NoNodeFits { ruled_out: vec![(filter, 1)] },
            },
        },
        None => {
            let ranking = ranking.get_or_insert_with(|| Ranking::new(state, request.revision));
            let others = request.earlier.iter().filter(|task| !task.has_ended());
            for (task, node) in others.filter_map(|task| Some((task, task.node?))) {
                let counted = state.task(task.id).is_some_and(|stored| stored.is_wanted());
                ranking.reopen(node, counted);
            }
            match ranking.take(request.shunned, |node| request.seat(state, node, freely)) {
                Some(seat) => return Ok(seat),
                None => Reason::NoNodeFits { ruled_out: ranking.ruled_out() },
            }
        }
    };
    let in_place = (request.earlier.iter().filter(|task| !task.has_ended()))
        .filter_map(|task| task.node.filter(|node| request.pinned().is_none_or(|it| it == *node)))
        .find_map(|node| request.seat(state, node, true).ok());
    match (in_place, request.sharing) {
        (Some(_), Sharing::Never) => Err(Reason::NoRoomToStartFirst),
        (Some(seat), _) => Ok(seat),
        (None, _) => Err(refused),
    }
}

/// Whether the tasks write to a named volume on their node's own disk.
pub fn has_local_data(spec: &ServiceSpec) -> bool {
    spec.task.mounts.iter().any(|mount| match &mount.source {
        MountSource::Volume(volume) => {
            !mount.read_only && volume.name.is_some() && is_local(volume)
        }
        MountSource::Bind(_) | MountSource::Tmpfs(_) | MountSource::Image { .. } => false,
    })
}

fn is_local(volume: &VolumeSource) -> bool {
    /// File systems whose data is on another machine, or nowhere.
    const ELSEWHERE: [&str; 8] =
        ["nfs", "nfs4", "cifs", "smb3", "ceph", "glusterfs", "9p", "tmpfs"];
    volume.driver() == VolumeSource::LOCAL_DRIVER
        && volume.driver_opts.get("type").is_none_or(|kind| !ELSEWHERE.contains(&kind.as_str()))
}
