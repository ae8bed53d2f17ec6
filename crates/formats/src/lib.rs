//! Reads the files that people write into specs.
