//! Changes to the state.
