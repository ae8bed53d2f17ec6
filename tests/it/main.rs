//! Muster as its users meet it: every test goes through the `muster` command.

#![cfg(test)]

mod as_root;
mod compatibility;
mod limits;
mod routes;
mod without_a_node;

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// Takes away the indentation that a file has from standing in Rust source.
fn dedent(text: &str) -> String {
    let lines = text.trim_end().lines().skip_while(|line| line.is_empty());
    let margin = lines.clone().next().map_or(0, |first| first.len() - first.trim_start().len());
    lines.map(|line| format!("{}\n", line.get(margin..).unwrap_or(""))).collect()
}
