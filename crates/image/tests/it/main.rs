//! The image store against mock registries on loopback, archives, overlayfs and a real registry.

#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod as_root;
mod credentials;
mod faults;
mod fixture;
mod layers;
mod load;
mod mock;
mod pull;
mod routes;
mod store;
