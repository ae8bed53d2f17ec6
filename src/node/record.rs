//! `node.toml`: whose a data directory is, and the addresses that the node remembers.
//!
//! Invariant: the file is replaced whole, and has an id only once the node's identity is
//! on disk. One of another format is refused and left as it is.

use std::{
    collections::BTreeMap,
    fs, io,
    net::{IpAddr, SocketAddr},
    path::Path,
};

use muster_disk::Syntax;
use muster_manager::Contact;
use muster_model::id::NodeId;
use serde::{Deserialize, Serialize};

use super::failed;
use crate::cli::Failure;

/// Rises when a release lays the directory out, or writes any file in it that has no version of
/// its own, in a way that an earlier one would misread.
const FORMAT: u32 = 2;

pub const FILE: &str = "node.toml";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// A locked node knows it from here.
    pub id: Option<NodeId>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub removed: bool,
    /// It was told to leave its cluster. While it still has an id, it has not finished.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub left: bool,
    /// `--force-new-cluster` has been carried out, and given at every start since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub forced: bool,
    /// Absent on a node that listens on loopback because it was not told otherwise.
    pub listen: Option<SocketAddr>,
    /// Only if it was given.
    pub advertise: Option<SocketAddr>,
    /// From `docker swarm init` or `join`. The flags of these names win.
    pub overlay_addr: Option<IpAddr>,
    pub overlay_port: Option<u16>,
    /// The managers other than this node.
    pub managers: BTreeMap<NodeId, SocketAddr>,
}

impl Record {
    pub fn read(dir: &Path) -> Result<Option<Self>, Failure> {
        /// All that another format is sure to share with this one.
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let path = dir.join(FILE);
        let failure = |problem: String| failed(format!("{} {problem}", path.display()));
        let damaged = |error: toml::de::Error| {
            failure(format!("is damaged: {}\nRestore it from a backup.", error.message()))
        };
        let text = match fs::read_to_string(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(|cause| failure(format!("cannot be read: {cause}")))?,
        };
        let Header { format } = toml::from_str(&text).map_err(damaged)?;
        if format != FORMAT {
            let age = if format > FORMAT { "a newer" } else { "an older" };
            return Err(failure(format!(
                "is from {age} release of Muster (format {format}; this one reads {FORMAT})\n\
                 Run that release, or give another --data-dir."
            )));
        }
        Syntax::Toml.check(text.as_bytes()).map_err(|cause| {
            failure(format!(
                "is damaged: {cause}\nRestore it from a backup, or mend it and remove its first line."
            ))
        })?;
        toml::from_str(&text).map(Some).map_err(damaged)
    }

    pub fn write(&self, dir: &Path) -> Result<(), Failure> {
        let text = toml::to_string(self).map_err(failed)?;
        let text = Syntax::Toml.stamp(&format!("format = {FORMAT}\n{text}"));
        replace_file(&dir.join(FILE), text.as_bytes())
    }

    /// A flag replaces what is remembered. An address that was advertised for another
    /// listening address no longer holds.
    pub fn follow_flags(&mut self, listen: Option<SocketAddr>, advertise: Option<SocketAddr>) {
        let moved = listen.is_some_and(|listen| Some(listen) != self.listen);
        self.advertise = advertise.or(self.advertise.filter(|_| !moved));
        self.listen = listen.or(self.listen);
    }

    /// Whether `--force-new-cluster` was left in place after it had worked. Obeying it again would
    /// split this node from the managers that have joined it since.
    pub fn force_is_left_over(&self) -> bool {
        self.forced && !self.managers.is_empty()
    }

    pub fn follow_managers(&mut self, own: NodeId, managers: &[Contact]) {
        let others = managers.iter().filter(|manager| manager.node != own);
        self.managers = others.filter_map(|it| Some((it.node, it.address?))).collect();
    }
}

/// Durably and in one step, for its owner alone.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<(), Failure> {
    muster_disk::replace(path, bytes).map_err(|cause| Failure::unwritable(path, cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forcing_again_is_a_slip_only_once_other_managers_have_joined() {
        let other = (NodeId::from_bits(2), "10.0.0.2:1".parse().unwrap());
        for (forced, others, left_over) in [(false, 1, false), (true, 0, false), (true, 1, true)] {
            let managers = [other].into_iter().take(others).collect();
            let record = Record { forced, managers, ..Record::default() };
            assert_eq!(record.force_is_left_over(), left_over);
        }
    }

    #[test]
    fn no_flipped_bit_and_no_cut_makes_another_record() {
        let (dir, address) = (tempfile::tempdir().unwrap(), "10.0.0.1:2377".parse().unwrap());
        let managers = [(NodeId::from_bits(2), address)].into();
        let record = Record { listen: Some(address), managers, ..Record::default() };
        record.write(dir.path()).unwrap();
        let whole = fs::read(dir.path().join(FILE)).unwrap();
        for bit in 0..whole.len() * 8 {
            let mut flipped = whole.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            for bytes in [&flipped, &whole[..bit / 8]] {
                fs::write(dir.path().join(FILE), bytes).unwrap();
                match Record::read(dir.path()) {
                    Ok(read) => assert_eq!(read.as_ref(), Some(&record), "bit {bit}"),
                    Err(failure) => assert!(failure.to_string().contains(FILE), "{failure}"),
                }
            }
        }
    }

    #[test]
    fn addresses_follow_the_flags_and_the_cluster_and_are_kept() {
        let at = |text: &str| text.parse::<SocketAddr>().ok();
        let (old, new, public) = (at("10.0.0.1:1"), at("10.0.0.2:1"), at("10.9.9.9:1"));
        let [own, other, silent] = [1, 2, 3].map(NodeId::from_bits);
        let dir = tempfile::tempdir().unwrap();
        for (flags, kept) in [
            ((None, None), (old, public)),
            ((old, None), (old, public)),
            ((new, None), (new, None)),
            ((None, new), (old, new)),
        ] {
            let mut record =
                Record { id: Some(own), listen: old, advertise: public, ..Record::default() };
            record.follow_flags(flags.0, flags.1);
            let managers = [(own, old), (other, new), (silent, None)];
            record.follow_managers(own, &managers.map(|(node, address)| Contact { node, address }));
            record.write(dir.path()).unwrap();
            let read = Record::read(dir.path()).unwrap().unwrap();
            assert_eq!((read.id, (read.listen, read.advertise)), (Some(own), kept));
            assert_eq!(read.managers, [(other, new.unwrap())].into());
        }
    }
}
