//! Settles the numbers of published ports.
//!
//! Invariant: on one host address and protocol, an ingress port belongs to one
//! service of the cluster and a host-mode port to one slot of the node.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    ops::RangeInclusive,
};

use muster_model::{
    id::{NodeId, ServiceId},
    name::ServiceName,
    reason::Filter,
    refusal::Refusal,
    service::Service,
    spec::{Driver, NetworkMode, PortChoice, PortSpec, Protocol, PublishMode, ServiceSpec},
    state::State,
    task::{PublishedPort, Task, host_ips_overlap},
};

/// Swarm's range, which lies below the kernel's ephemeral ports.
const PICKED: PortChoice = PortChoice { first: 30_000, last: 32_767 };

pub type PortSet = BTreeSet<(Protocol, u16)>;

/// What earlier searches have left of each range. A number that one passed over or took is of no
/// use to the next.
#[derive(Default)]
struct Unsearched(BTreeMap<(Protocol, Option<IpAddr>, u16, u16), RangeInclusive<u16>>);

impl Unsearched {
    fn of(&mut self, port: &PortSpec) -> &mut RangeInclusive<u16> {
        let PortChoice { first, last } = port.published.unwrap_or(PICKED);
        self.0.entry((port.protocol, port.host_ip, first, last)).or_insert(first..=last)
    }
}

/// Whether the service's tasks get addresses of their own.
pub fn is_addressed(spec: &ServiceSpec) -> bool {
    spec.task.driver != Driver::Process && matches!(spec.task.network, NetworkMode::Attached(_))
}

pub fn in_mode(spec: &ServiceSpec, mode: PublishMode) -> impl Iterator<Item = &PortSpec> {
    spec.endpoint.ports.iter().filter(move |port| port.mode == mode)
}

fn fixed_number(port: &PortSpec) -> Option<u16> {
    port.published.filter(|choice| choice.first == choice.last).map(|choice| choice.first)
}

pub fn fixed(spec: &ServiceSpec) -> impl Iterator<Item = (Protocol, u16)> {
    spec.endpoint.ports.iter().filter_map(|port| Some((port.protocol, fixed_number(port)?)))
}

fn settled(port: &PortSpec, published: u16) -> PublishedPort {
    PublishedPort { published, protocol: port.protocol, host_ip: port.host_ip, target: port.target }
}

/// The service's ingress ports. One that was picked stays while it can; picks avoid `reserved`.
pub fn ingress(
    state: &State,
    spec: &ServiceSpec,
    held: &[PublishedPort],
    reserved: &PortSet,
) -> Result<Vec<PublishedPort>, Refusal> {
    let mut used = PortSet::new();
    let mut earlier = BTreeMap::<_, Vec<u16>>::new();
    for port in held {
        earlier.entry((port.protocol, port.target, port.host_ip)).or_default().push(port.published);
    }
    let (mut ports, mut unsearched) = (Vec::new(), Unsearched::default());
    for port in in_mode(spec, PublishMode::Ingress).filter(|_| is_addressed(spec)) {
        let (protocol, PortChoice { first, last }) =
            (port.protocol, port.published.unwrap_or(PICKED));
        let open = |number: &u16| {
            !reserved.contains(&(protocol, *number)) && !used.contains(&(protocol, *number))
        };
        let kept = || {
            let numbers = earlier.get(&(protocol, port.target, port.host_ip))?;
            numbers.iter().copied().filter(open).find(|number| (first..=last).contains(number))
        };
        let free = || {
            unsearched.of(port).find(|number| {
                open(number)
                    && state.port_claims(protocol, *number).next().is_none()
                    && state.host_port_holders(protocol, *number, None).next().is_none()
            })
        };
        let number = fixed_number(port).or_else(kept).or_else(free).ok_or_else(|| {
            Refusal::NoPortLeft { service: spec.name.clone(), protocol, first, last }
        })?;
        used.insert((protocol, number));
        ports.push(settled(port, number));
    }
    Ok(ports)
}

/// Refuses a stored service whose ports another service publishes.
pub fn check(state: &State, service: &Service) -> Result<(), Refusal> {
    let ingress = service.ports.iter().map(|port| (*port, PublishMode::Ingress));
    let host = in_mode(&service.spec, PublishMode::Host)
        .filter_map(|port| Some((settled(port, fixed_number(port)?), PublishMode::Host)));
    for (PublishedPort { published: port, protocol, host_ip, .. }, mode) in ingress.chain(host) {
        let claims = (state.port_claims(protocol, port))
            .filter(|claim| [mode, claim.mode].contains(&PublishMode::Ingress))
            .map(|claim| (claim.service, claim.host_ip));
        let picked = (state.host_port_holders(protocol, port, None))
            .filter(|(task, _)| mode == PublishMode::Ingress && is_staying(state, task))
            .map(|(task, host_ip)| (task.service, host_ip));
        let others = claims.chain(picked).filter(|(holder, _)| *holder != service.id);
        if let Some(holder) = rival(state, others, host_ip) {
            let service = service.spec.name.clone();
            return Err(Refusal::PortTaken { service, port, protocol, holder });
        }
    }
    Ok(())
}

/// False for a task that is on its way out, with its service or its revision.
pub fn is_staying(state: &State, task: &Task) -> bool {
    task.is_wanted() && state.service(task.service).is_some_and(|it| it.revision == task.revision)
}

fn rival(
    state: &State,
    mut holders: impl Iterator<Item = (ServiceId, Option<IpAddr>)>,
    host_ip: Option<IpAddr>,
) -> Option<ServiceName> {
    let (holder, _) = holders.find(|(_, held)| host_ips_overlap(*held, host_ip))?;
    state.service_name(holder).cloned()
}

/// A task's host-mode ports on `node`, where it may have those of the tasks in `yielding`.
pub fn on_node(
    state: &State,
    spec: &ServiceSpec,
    node: NodeId,
    yielding: &[Task],
) -> Result<Vec<PublishedPort>, Filter> {
    let mut used: PortSet = fixed(spec).collect();
    let (mut ports, mut unsearched) = (Vec::new(), Unsearched::default());
    for port in in_mode(spec, PublishMode::Host) {
        let (protocol, fixed) = (port.protocol, fixed_number(port));
        let holder = |number: u16| {
            let tasks = (state.host_port_holders(protocol, number, Some(node)))
                .filter(|(task, _)| yielding.iter().all(|other| other.id != task.id))
                .map(|(task, host_ip)| (task.service, host_ip));
            let claims = (state.port_claims(protocol, number))
                .filter(|claim| claim.mode == PublishMode::Ingress || fixed.is_none())
                .map(|claim| (claim.service, claim.host_ip));
            rival(state, tasks.chain(claims), port.host_ip)
        };
        let first = port.published.unwrap_or(PICKED).first;
        let free = |number: &u16| {
            (fixed.is_some() || !used.contains(&(protocol, *number))) && holder(*number).is_none()
        };
        // From the top of the shared range, away from the ingress ports picked from its bottom.
        let found = match (fixed, port.published) {
            (Some(_), _) => fixed.filter(free),
            (None, Some(_)) => unsearched.of(port).find(free),
            (None, None) => unsearched.of(port).rfind(free),
        };
        let number = found.ok_or_else(|| {
            let holder = holder(first).unwrap_or_else(|| spec.name.clone());
            Filter::HostPort { port: first, protocol, holder }
        })?;
        used.insert((protocol, number));
        ports.push(settled(port, number));
    }
    Ok(ports)
}
