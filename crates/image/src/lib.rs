//! Pulls, loads and unpacks images.
