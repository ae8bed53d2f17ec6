//! Who may ask for what.
//!
//! Invariant: a request from afar reaches a route only through the [`Gate`], by the route's
//! [`Rule`]. The route is then one that was built for that [`Caller`], so what it reads is
//! narrowed and what it writes is judged by the leader, with nothing for it to remember.

mod caller;
mod certificates;
mod gate;
mod line;
mod listener;
mod revocation;
mod rules;

pub(crate) use self::gate::{note_deeds, refuse};
pub use self::{
    caller::Caller,
    certificates::{BadCertificate, CertificateSource, Certificates},
    gate::Gate,
    listener::serve_remote,
    rules::{Rule, rules},
};
