//! The filter on a container's system calls.
//!
//! Profiles are compiled here and not by libseccomp, which would be a C library
//! to install and would take longer than all the rest of a container's start.

mod compile;
mod profile;
mod standard;
#[cfg(test)]
mod tests;

pub(crate) use self::{compile::compile, profile::Profile};
