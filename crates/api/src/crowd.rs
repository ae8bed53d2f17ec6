//! Divides what a listener has among its clients.
//!
//! Invariant: each client has a share of the connections, memory, transfers and followed objects,
//! and takes turns with the others at long work. No client can use up any of them, and one
//! listener's clients use none of another's.

use std::{
    cell::Cell,
    collections::BTreeMap,
    net::IpAddr,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use muster_model::shares::{Share, Shares, machine_at};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::view::{Error, ErrorCode};

/// Clients that are being told that there is no room. Further ones are hung up on.
const REFUSALS_MAX: usize = 256;

/// Of large requests and answers: two of the largest for a client that is alone.
const HELD_BYTES_MAX: usize = 256 << 20;

/// Tasks' logs and services' progress. Each costs a look at every change, or ten a second.
const FOLLOWED_MAX: usize = 16_384;

/// Archives on their way in or out. Each holds one of the 512 threads that may block.
const TRANSFERS_MAX: usize = 64;

/// Threads for long work.
const WORKERS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Client {
    /// On a socket. All processes that the node cannot see count as one.
    Process(Option<i32>),
    Address(IpAddr),
}

impl Client {
    pub fn at(address: IpAddr) -> Self {
        Self::Address(machine_at(address))
    }
}

pub struct Crowd {
    seats: Shares<Client>,
    refusals: Shares<Client>,
    bytes: Shares<Client>,
    followed: Shares<Client>,
    transfers: Shares<Client>,
    workers: Arc<Semaphore>,
    /// A client's work queues here first, so that only one piece of it waits for a worker.
    queues: Mutex<BTreeMap<Client, Weak<Semaphore>>>,
}

/// How a new connection fares.
pub enum Entry {
    Seated(Arc<Seat>),
    Refused(Share<Client>),
}

pub struct Seat {
    crowd: Arc<Crowd>,
    client: Client,
    _place: Share<Client>,
    /// Each claim for an answer on this connection has a clone.
    unread: Arc<()>,
}

/// One request, until its route answers.
struct Visit {
    seat: Arc<Seat>,
    kept: Cell<Option<Claim>>,
}

tokio::task_local! {
    /// Not among the request's extensions, which would cost each request an allocation.
    static VISIT: Visit;
}

impl Crowd {
    pub fn new(connections_max: usize) -> Arc<Self> {
        Arc::new(Self {
            seats: Shares::new(connections_max),
            refusals: Shares::new(REFUSALS_MAX),
            bytes: Shares::new(HELD_BYTES_MAX),
            followed: Shares::new(FOLLOWED_MAX),
            transfers: Shares::new(TRANSFERS_MAX),
            workers: Arc::new(Semaphore::new(WORKERS)),
            queues: Mutex::default(),
        })
    }

    pub fn admit(self: &Arc<Self>, client: Client) -> Option<Entry> {
        let seat = |_place| {
            Entry::Seated(Arc::new(Seat {
                crowd: self.clone(),
                client,
                _place,
                unread: Arc::default(),
            }))
        };
        let refusal = || self.refusals.take(client, 1).map(Entry::Refused);
        self.seats.take(client, 1).map(seat).or_else(refusal)
    }
}

impl Seat {
    /// Has all that `route` claims count against this client.
    pub fn visit<F: Future>(self: Arc<Self>, route: F) -> impl Future<Output = F::Output> {
        VISIT.scope(Visit { seat: self, kept: Cell::new(None) }, route)
    }

    pub fn unread(&self) -> Weak<()> {
        Arc::downgrade(&self.unread)
    }

    async fn turn(&self) -> Option<[OwnedSemaphorePermit; 2]> {
        let own = self.queue().acquire_owned().await.ok()?;
        Some([own, self.crowd.workers.clone().acquire_owned().await.ok()?])
    }

    fn queue(&self) -> Arc<Semaphore> {
        let mut queues = self.crowd.queues.lock().unwrap_or_else(PoisonError::into_inner);
        queues.get(&self.client).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::new(Semaphore::new(1));
            queues.retain(|_, queue| queue.strong_count() > 0);
            queues.insert(self.client, Arc::downgrade(&queue));
            queue
        })
    }
}

/// A part of the present client's share. Outside a request there is no client, and no bound.
pub struct Claim {
    share: Option<Share<Client>>,
    what: &'static str,
    _unread: Option<Arc<()>>,
}

impl Claim {
    pub fn of_bytes(amount: usize) -> Result<Self, Error> {
        Self::new(|crowd| &crowd.bytes, amount, "large requests and answers under way")
    }

    /// While it is held, the connection ends if the client stops reading.
    pub fn of_answer(bytes: usize) -> Result<Self, Error> {
        let _unread = VISIT.try_with(|visit| visit.seat.unread.clone()).ok();
        Ok(Self { _unread, ..Self::of_bytes(bytes)? })
    }

    pub fn to_follow(objects: usize) -> Result<Self, Error> {
        Self::new(|crowd| &crowd.followed, objects, "logs and watched services open")
    }

    pub fn to_transfer() -> Result<Self, Error> {
        Self::new(|crowd| &crowd.transfers, 1, "archives under way")
    }

    fn new(
        shares: fn(&Crowd) -> &Shares<Client>,
        amount: usize,
        what: &'static str,
    ) -> Result<Self, Error> {
        let share = VISIT.try_with(|it| shares(&it.seat.crowd).take(it.seat.client, 0));
        let mut claim = Self { share: share.ok().flatten(), what, _unread: None };
        claim.grow_to(amount).map(|()| claim)
    }

    pub fn grow_to(&mut self, amount: usize) -> Result<(), Error> {
        let has_grown = self.share.as_mut().is_none_or(|share| share.grow_to(amount));
        if has_grown { Ok(()) } else { Err(no_room(self.what)) }
    }

    /// Until the route has answered.
    pub fn keep(self) {
        let _ = VISIT.try_with(|visit| visit.kept.set(Some(self)));
    }
}

pub fn no_room(what: &str) -> Error {
    ErrorCode::Unavailable.because(format!(
        "this node has too many {what} to take more from this client; try again when some have ended"
    ))
}

/// For work that grows with the request or the cluster. On the threads that serve requests it would
/// hold up every other client, and Raft's heartbeats.
pub async fn in_turn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let turn = match VISIT.try_with(|visit| visit.seat.clone()) {
        Ok(seat) => seat.turn().await,
        Err(_) => None,
    };
    let work = tokio::task::spawn_blocking(move || {
        // The work goes on if the client leaves, and so must its turn.
        let _turn = turn;
        work()
    });
    work.await.map_err(|error| ErrorCode::Internal.because(error))
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn seat(crowd: &Arc<Crowd>, process: i32) -> Arc<Seat> {
        match crowd.admit(Client::Process(Some(process))) {
            Some(Entry::Seated(seat)) => seat,
            _ => panic!("there is room"),
        }
    }

    #[tokio::test]
    async fn a_clients_backlog_of_long_work_is_not_waited_for_by_another() {
        let crowd = Crowd::new(100);
        let (busy, other) = (seat(&crowd, 1), seat(&crowd, 2));
        let _working = busy.turn().await;
        let mut backlog: Vec<_> = (0..10).map(|_| Box::pin(busy.turn())).collect();
        assert!(backlog.iter_mut().all(|turn| turn.now_or_never().is_none()));
        assert_eq!(other.visit(in_turn(|| 7)).await, Ok(7));
    }

    #[tokio::test]
    async fn a_claim_counts_against_its_client_alone_and_a_kept_one_ends_with_the_request() {
        let crowd = Crowd::new(100);
        let (greedy, other) = (seat(&crowd, 1), seat(&crowd, 2));
        let one_more = || async { Claim::to_follow(1).map(drop).map_err(|error| error.code) };
        let request = async {
            Claim::to_follow(FOLLOWED_MAX / 2).unwrap().keep();
            assert_eq!(one_more().await, Err(ErrorCode::Unavailable));
            assert_eq!(other.visit(one_more()).await, Ok(()));
        };
        greedy.clone().visit(request).await;
        assert_eq!(greedy.visit(one_more()).await, Ok(()));
    }

    #[tokio::test]
    async fn a_large_answer_counts_until_it_has_been_read() {
        let list = || crate::listing(usize::MAX, || Ok::<_, Error>("x".repeat(70_000)));
        let seat = seat(&Crowd::new(100), 1);
        let holders = seat.unread();
        let requests = async {
            let _nearly_all = Claim::of_bytes(HELD_BYTES_MAX / 2 - 100_000).unwrap();
            let unread = list().await.unwrap();
            assert_eq!(list().await.unwrap_err().code, ErrorCode::Unavailable);
            assert_eq!(holders.strong_count(), 2);
            drop(unread);
            assert_eq!(holders.strong_count(), 1);
            list().await.unwrap();
        };
        seat.visit(requests).await;
    }

    #[test]
    fn a_machine_is_one_client_whichever_of_its_addresses_it_uses() {
        let at = |address: &str| Client::at(address.parse().unwrap());
        assert_eq!(at("2001:db8::1"), at("2001:db8::2:3"));
        assert_ne!(at("2001:db8::1"), at("2001:db8:0:1::1"));
        assert_eq!(at("::ffff:192.0.2.1"), at("192.0.2.1"));
        assert_ne!(at("::ffff:192.0.2.1"), at("::ffff:192.0.2.2"));
    }
}
