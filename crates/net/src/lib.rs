//! A node's network: links, rules and names.
