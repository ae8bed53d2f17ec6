//! Tests that need a test host.

mod disk;
mod etcd_faults;
mod etcd_keys;
mod power;
mod tap;
