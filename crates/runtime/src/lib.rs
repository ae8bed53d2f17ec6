//! Runs tasks: the shim and the drivers.
