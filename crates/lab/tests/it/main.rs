//! The lab's own promises: isolation, and nothing left behind.

#[cfg(test)]
mod as_root;
