//! The planner, driven as the leader drives it. Every pass of every test is checked
//! against the invariants.

#![cfg(test)]

mod access;
mod addresses;
mod assignments;
mod canaries;
mod clock;
mod cluster;
mod commands;
mod conditions;
mod events;
mod explanations;
mod fairness;
mod handover;
mod indexes;
mod invariants;
mod jobs;
mod loss;
mod machines;
mod membership;
mod namesakes;
mod network_key;
mod one_off;
mod placement;
mod pods;
mod prediction;
mod previews;
mod random;
mod ranking;
mod restarts;
mod rollouts;
mod schedules;
mod size;
mod steering;
mod units;
