//! Ways back from a lost majority or damaged files. All of them block, and need the store closed.
//!
//! Invariant: wherever one is interrupted, the directory is as it was, or is one that
//! takes no part in its old group and can be recovered again.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_model::{id::NodeId, state::State};
use muster_pki::SealKey;
use openraft::{LogIdOptionExt, vote::leader_id_adv::LeaderId};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use tokio::sync::mpsc;

use crate::{
    Start, StoreError,
    directory::{self, Directory},
    disk::Disk,
    log_file::Edit,
    machine::Image,
    piece::PIECE_BYTES,
    raft::{LogId, Membership, Vote},
};

/// Makes `dir`, which must be empty or absent, a store that holds `state` and has `node`
/// as its only member.
pub fn restore(dir: &Path, node: NodeId, key: &SealKey, state: State) -> Result<(), StoreError> {
    let disk = |error| StoreError::disk(dir, error);
    let _lock = directory::lock(dir)?;
    if fs::read_dir(dir).map_err(disk)?.next().is_some() {
        return Err(StoreError::NotEmpty { path: dir.to_owned() });
    }
    let draft = dir.with_added_extension("new");
    discard(&draft)?;
    let build = || {
        let directory = Arc::new(Directory::open(&draft, node, key, Start::Join)?);
        let (files, _) = Disk::open(directory.clone(), mpsc::channel(1).0)?;
        begin_group(&directory, &files, Image { state, ..Image::default() })?;
        fs::rename(&draft, dir).map_err(disk)
    };
    build().inspect_err(|_| drop(discard(&draft)))?;
    directory::sync_parent(dir)
}

/// Moves the files in `dir` to a directory beside it, which it returns, and leaves an
/// empty store that waits for the leader, however it is opened. The leader refills it
/// unasked, and it has no vote until then. That takes a majority without it.
pub fn set_aside(dir: &Path, node: NodeId, key: &SealKey) -> Result<PathBuf, StoreError> {
    let _lock = directory::lock(dir)?;
    let (mut aside, mut number) = (dir.to_owned(), 0);
    while aside.try_exists().map_err(|error| StoreError::disk(&aside, error))? {
        number += 1;
        aside = dir.with_added_extension(format!("aside-{number}"));
    }
    drop(Directory::open(&aside, node, key, Start::Join)?);
    // In one step, because a start that found no store might found a new cluster.
    renameat_with(CWD, dir, CWD, &aside, RenameFlags::EXCHANGE)
        .map_err(|error| StoreError::disk(dir, error.into()))?;
    directory::sync_parent(dir)?;
    Ok(aside)
}

/// Applies the whole log: any entry in it may have been acknowledged by a lost leader.
pub(crate) fn force(directory: &Arc<Directory>) -> Result<(), StoreError> {
    let (disk, mut image) = Disk::open(directory.clone(), mpsc::channel(1).0)?;
    loop {
        let entries = disk.log.entries(image.applied.next_index()..=u64::MAX, PIECE_BYTES)?;
        if entries.is_empty() {
            break;
        }
        for entry in &entries {
            image.apply(entry);
        }
    }
    if image.applied.is_none() {
        return Err(StoreError::NothingToRecover { path: directory.path("") });
    }
    begin_group(directory, &disk, image)
}

/// Replaces the log with a snapshot of `image` in which this store is the only member.
fn begin_group(directory: &Directory, disk: &Disk, mut image: Image) -> Result<(), StoreError> {
    let voted = disk.log.vote()?.map(|vote| vote.leader_id.term);
    let term = voted.max(image.applied.map(|id| id.leader_id.term)).unwrap_or(0) + 1;
    let me = directory.secede()?;
    let last = LogId::new(LeaderId { term, node_id: me }, image.applied.next_index());
    let alone = openraft::Membership::new_with_defaults(vec![[me].into()], []);
    image.applied = Some(last);
    image.membership = Membership::new(image.applied, alone);
    disk.log.write(&[Edit::Vote(Vote::new(term, me))])?;
    disk.snapshots.save(&image)?;
    disk.log.write(&[Edit::Purge(last)]).map(drop)
}

fn discard(draft: &Path) -> Result<(), StoreError> {
    match fs::remove_dir_all(draft) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(StoreError::disk(draft, error))
        }
        _ => Ok(()),
    }
}
