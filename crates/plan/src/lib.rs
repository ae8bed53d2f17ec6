//! Decides what should change, and says why.
