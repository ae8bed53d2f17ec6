//! Reads the files that people write into specs.

pub mod diagnostic;
mod pasted;
pub mod pod;
mod probe;
mod report;
pub mod signing;
mod source;
pub mod stack;
pub mod template;
mod tree;
pub mod unit;
mod yaml;

pub use self::source::Sandbox;
