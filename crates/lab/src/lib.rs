//! Test hosts that run real Muster nodes.
