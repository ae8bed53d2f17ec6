//! What holds of each reader on any input.
//!
//! Each panics if a property fails, and returns whether its reader accepted the input.
//!
//! Invariant: no input makes a reader open a file of the machine's.

mod files;
mod interpolation;
mod manifest;
mod stack;
mod template;
mod terms;
mod token;
mod unit;
mod yaml;

pub use self::{
    interpolation::interpolation,
    manifest::manifest,
    stack::stack,
    template::template,
    terms::{constraint, selector},
    token::token,
    unit::unit,
};
