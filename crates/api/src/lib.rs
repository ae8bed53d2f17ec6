//! The HTTP API on a node's socket.
