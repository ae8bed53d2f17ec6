//! The leader's loop and its agents' sessions.
