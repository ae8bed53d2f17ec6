//! openraft's own tests of a log and a state machine, run on ours.

use std::sync::Arc;

use muster_model::id::NodeId;
use muster_pki::SealKey;
use openraft::{
    EntryPayload, StorageError, StorageHelper,
    testing::log::{StoreBuilder, Suite},
    vote::leader_id_adv::LeaderId,
};
use tempfile::TempDir;
use tokio::sync::mpsc;

use crate::{
    Start,
    commits::Feed,
    directory::Directory,
    disk::Disk,
    log::Log,
    log_file::Edit,
    machine::{Image, Machine},
    raft::{Entry, LogId, Member, Types},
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

#[tokio::test]
async fn an_interrupted_install_drops_a_log_that_ends_in_a_later_term() {
    let (dir, me) = (tempfile::tempdir().unwrap(), Member::from(0));
    let id = |term, index| LogId::new(LeaderId { term, node_id: me }, index);
    let open = || {
        let key = SealKey::from_bytes(&[1; 32]).unwrap();
        let directory = Directory::open(dir.path(), me.node, &key, Start::Join).unwrap();
        Disk::open(Arc::new(directory), mpsc::channel(1).0).unwrap()
    };
    // The leader of term 3 committed nothing, and its successor kept the entries of term 2.
    let (disk, _) = open();
    let entries = [id(1, 0), id(3, 1)].map(|log_id| Entry { log_id, payload: EntryPayload::Blank });
    disk.log.write(&[Edit::Append(entries.into(), None)]).unwrap();
    disk.snapshots.save(&Image { applied: Some(id(2, 9)), ..Image::default() }).unwrap();
    drop(disk);

    let (disk, image) = open();
    let (mut log, mut machine) = (Log::start(disk.clone()), Machine::new(disk, image, Feed::new()));
    let state = StorageHelper::new(&mut log, &mut machine).with_id(me).get_initial_state().await;
    assert_eq!(state.unwrap().log_ids.last(), Some(&id(2, 9)));
}
