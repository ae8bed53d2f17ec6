//! Chooses a node for a task.
//!
//! Invariant: every filter is judged on the state that the choice is added to.

mod aversion;
mod company;
pub mod displacing;
mod evening;
pub mod filter;
mod ladder;
pub mod pod;
mod ranking;
mod ripples;
pub mod ties;
mod tournament;
mod volumes;

use muster_model::{
    id::NodeId,
    reason::{Filter, Reason},
    service::{Revision, Service},
    spec::ServiceSpec,
    state::{SlotGroup, State},
    task::{PublishedPort, Slot, Task},
};

pub use self::{
    aversion::Aversion, evening::next_move, ladder::is_wide, ranking::Ranking, ripples::Ripples,
};
use self::{
    company::{Company, Member},
    ties::Presence,
    volumes::Holders,
};

pub struct Request<'a> {
    pub revision: &'a Revision,
    pub slot: Slot,
    /// The node that holds a sticky slot's data, or that a rebalance has chosen.
    pub home: Option<NodeId>,
    /// The slot's other tasks.
    pub earlier: &'a [Task],
    pub sharing: Sharing,
    pub aversion: Aversion<'a>,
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
    /// `members` are those of the company that have to fit as well.
    fn seat(
        &self,
        state: &State,
        node: NodeId,
        may_share: bool,
        (company, members): (&Company, &[Member]),
        holders: Option<&Holders>,
    ) -> Result<Seat, Filter> {
        if let Some(holders) = holders.filter(|holders| !holders.nodes.contains(&node)) {
            return Err(holders.filter.clone());
        }
        let is_coming = |partner: &_| company.brings(state, self.revision, partner);
        let fit = |yielding| filter::fit_expecting(state, self.revision, node, yielding, is_coming);
        let (ports, shares_room) = match fit(&[]) {
            Ok(ports) => (ports, false),
            Err(_) if may_share => (fit(self.earlier)?, true),
            Err(filter) => return Err(filter),
        };
        // Where the service is already, so are those that follow it.
        let stays = self.earlier.iter().any(|task| task.is_wanted() && task.node == Some(node));
        company.joins(state, (self.revision, &ports), node, if stays { &[] } else { members })?;
        Ok(Seat { node, ports, shares_room })
    }

    fn pinned(&self) -> Option<NodeId> {
        match self.slot {
            Slot::Node(node) => Some(node),
            Slot::Number(_) => self.home,
        }
    }

    /// A unit stays where it was. One that has been nowhere takes the place of one that it replaces.
    /// A pod stays with its home, however it fares there.
    fn drawn_to(&self, state: &State) -> Vec<NodeId> {
        let spec = &self.revision.spec;
        if spec.is_pod() && self.pinned().is_none() {
            return Vec::from_iter(self.last_node());
        }
        if !spec.is_unit() || self.pinned().is_some() {
            return Vec::new();
        }
        if let Some(last) = self.last_node() {
            let is_sound = self.aversion.to(state, self.revision, last).is_none();
            return Vec::from_iter(is_sound.then_some(last));
        }
        let replaced = displacing::replaced_by(state, spec).into_iter();
        replaced.filter_map(|other| state.unit_task(other.id)?.node).collect()
    }

    fn last_node(&self) -> Option<NodeId> {
        let placed = self.earlier.iter().filter(|task| task.node.is_some());
        placed.max_by_key(|task| task.is_wanted())?.node
    }

    /// The nodes on which a follower has only this task to hope for: the slot's last, and those
    /// where a mutual partner was placed first.
    fn awaited_on<'s>(&'s self, state: &'s State) -> impl Iterator<Item = NodeId> {
        let spec = &self.revision.spec;
        let last =
            self.last_node().filter(|node| self.aversion.to(state, self.revision, *node).is_none());
        let waiting = state.followers(&spec.name).flat_map(|follower| {
            let slots = state.slots(follower.id);
            let views = slots.group(SlotGroup::Accompanied).filter_map(|slot| slots.get(slot));
            views.filter_map(|view| ties::seated(view)?.node)
        });
        let vacating = Some((self.revision.service, self.slot));
        waiting.chain(last).filter(move |node| {
            ties::is_followed(state, spec, *node)
                && ties::presence(state, &spec.name, *node, vacating) < Presence::Placed
        })
    }
}

/// `ranking` is made on first use, and serves all tasks of the revision that are placed together.
pub fn choose(
    state: &State,
    ranking: &mut Option<Ranking>,
    request: &Request,
) -> Result<Seat, Reason> {
    let (freely, pinned) = (request.sharing == Sharing::Freely, request.pinned());
    let holders = pinned.is_none().then(|| volumes::holders(state, request)).flatten();
    let alone = (&Company::default(), &[][..]);
    let mut awaited_on = request.awaited_on(state).filter(|_| pinned.is_none());
    let seat_at = |node| request.seat(state, node, freely, alone, holders.as_ref()).ok();
    if let Some(seat) = awaited_on.find_map(seat_at) {
        *ranking = None;
        return Ok(seat);
    }
    let company = Company::of(state, request);
    let seat = |node, may_share, members: &[Member]| {
        request.seat(state, node, may_share, (&company, members), holders.as_ref())
    };
    let mut drawn_to = request.drawn_to(state).into_iter();
    if let Some(seat) = drawn_to.find_map(|node| seat(node, freely, &company.attached).ok()) {
        return Ok(seat);
    }
    let is_by_choice = |node| request.slot != Slot::Node(node) && !request.revision.spec.is_pod();
    let refused = match pinned {
        Some(node) => match seat(node, freely, &[]) {
            Ok(seat) => {
                // It has not counted this task, and would take the node for emptier than it is.
                *ranking = None;
                return Ok(seat);
            }
            Err(filter) => match state.node(node).filter(|_| is_by_choice(node)) {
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
            match search(state, ranking, request, &company, holders.as_ref(), |node, members| {
                seat(node, freely, members)
            }) {
                Ok(seat) => return Ok(seat),
                Err(ruled_out) => Reason::NoNodeFits { ruled_out },
            }
        }
    };
    let in_place = (request.earlier.iter().filter(|task| !task.has_ended()))
        .filter_map(|task| task.node.filter(|node| pinned.is_none_or(|it| it == *node)))
        .find_map(|node| seat(node, true, &[]).ok());
    match (in_place, request.sharing) {
        (Some(_), Sharing::Never) => Err(Reason::NoRoomToStartFirst),
        (Some(seat), _) => Ok(seat),
        (None, _) => Err(refused),
    }
}

/// Tells of any node what [`choose`] would hold against it.
pub fn judge<'a>(state: &'a State, request: &'a Request) -> impl Fn(NodeId) -> Option<Filter> {
    let (may_share, free) = (request.sharing == Sharing::Freely, request.pinned().is_none());
    let holders = free.then(|| volumes::holders(state, request)).flatten();
    let company = Company::of(state, request);
    move |node| {
        let members = if free { &company.attached[..] } else { &[] };
        request.seat(state, node, may_share, (&company, members), holders.as_ref()).err()
    }
}

/// Takes a node that also suits the followers that are waiting, or else one that suits those
/// that have to come along.
fn search(
    state: &State,
    ranking: &mut Ranking,
    request: &Request,
    company: &Company,
    holders: Option<&Holders>,
    seat: impl Fn(NodeId, &[Member]) -> Result<Seat, Filter>,
) -> Result<Seat, Vec<(Filter, u32)>> {
    let aversion = |node| request.aversion.to(state, request.revision, node);
    if !company.hopeful.is_empty() {
        let everyone = [&company.attached[..], &company.hopeful].concat();
        let name = &request.revision.spec.name;
        let vacating = Some((request.revision.service, request.slot));
        let found =
            ranking.take(aversion, |node| match ties::presence(state, name, node, vacating) {
                // A second task there opens no new node to them.
                Presence::Placed | Presence::Prepared => Err(Filter::MaxPerNode(1)),
                _ => seat(node, &everyone),
            });
        ranking.reopen_all();
        if let Some(seat) = found {
            return Ok(seat);
        }
    }
    let found = ranking.take(aversion, |node| seat(node, &company.attached));
    let found = found.ok_or_else(|| ranking.ruled_out(holders));
    // What rules a node out for this task need not do so for the service's next.
    if holders.is_some() || state.followers(&request.revision.spec.name).next().is_some() {
        ranking.reopen_all();
    }
    found
}

/// Whether a slot that runs `spec` waits for its node. The service's newest word counts, so that
/// `sticky: false` lets a slot go at once.
pub fn is_sticky(service: &Service, spec: &ServiceSpec) -> bool {
    service.spec.task.placement.sticky.unwrap_or_else(|| spec.task.has_local_data())
}
