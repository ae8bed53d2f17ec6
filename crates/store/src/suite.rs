//! openraft's own tests of a log and a state machine, run on ours.

use std::sync::Arc;

use muster_model::id::NodeId;
use muster_pki::SealKey;
use openraft::{
    StorageError,
    testing::log::{StoreBuilder, Suite},
};
use tempfile::TempDir;
use tokio::sync::mpsc;

use crate::{
    Start,
    commits::Feed,
    directory::Directory,
    disk::Disk,
    log::Log,
    machine::Machine,
    raft::{Member, Types},
};

impl From<u64> for Member {
    fn from(number: u64) -> Self {
        Self { node: NodeId::from_bits(number.into()), incarnation: 0 }
    }
}

struct OnDisk;

impl StoreBuilder<Types, Log, Machine, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let dir = tempfile::tempdir().unwrap();
        let directory =
            Directory::open(dir.path(), NodeId::from_bits(0), &SealKey::generate(), Start::Join)
                .unwrap();
        let (disk, image) = Disk::open(Arc::new(directory), mpsc::channel(1).0).unwrap();
        Ok((dir, Log::start(disk.clone()), Machine::new(disk, image, Feed::new())))
    }
}

#[tokio::test]
async fn the_log_and_the_machine_keep_rafts_contract() {
    Suite::test_all(OnDisk).await.unwrap();
}
