//! The replicated log of changes.
