//! Certificates, join tokens, sealing and a node's identity on disk.

mod seal;

pub use seal::{InvalidSealKey, OpenReader, SealError, SealKey, SealWriter};
