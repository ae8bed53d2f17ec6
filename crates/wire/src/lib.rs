//! What passes between nodes: typed calls over HTTP/2 and mutual TLS, and an agent's
//! session with its manager, within a process or across the network.
//!
//! The crate that owns a job defines a [`Call`], answers it on the node's [`Server`]
//! and makes it through a [`Client`]. Both take their credentials from one [`Tls`].

mod call;
mod client;
mod crowd;
mod difference;
mod listen;
mod packed;
mod pump;
mod server;
mod session;
mod stream;
mod tls;
mod turns;

pub use call::{
    Access, Call, Census, Lane, MESSAGE_BYTES_MAX, Message, OPEN_MESSAGE_BYTES_MAX, Peer, Refusal,
    WireError,
};
pub use client::{Client, Connected, Expect, Target};
pub use difference::Edit;
pub use pump::{Down, Notes, Up, pump_to_agent, pump_to_manager};
pub use server::{Route, Server};
pub use session::{AgentEnd, Delivery, ManagerEnd, Reporter, SessionClosed, session};
pub use stream::{Receiver, Sender};
pub use tls::{BadCredentials, Tls};

pub fn list_calls(census: &mut impl Census) {
    census.call::<server::Roots>();
}
