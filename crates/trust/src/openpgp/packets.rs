//! Reads OpenPGP's packets from a binary file, or from each armored block of a text.

use std::io::Read;

use muster_model::encoding;
use pgp::{
    armor::Dearmor,
    errors::Error,
    packet::{Packet, PacketParser},
};

use crate::brief;

const BEGIN: &str = "-----BEGIN PGP ";

/// Every packet starts with its highest bit set, and a text with a byte order mark is no packet.
pub fn is_binary(file: &[u8]) -> bool {
    let is_marked = matches!(file, [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    file.first().is_some_and(|byte| byte & 0x80 != 0) && !is_marked
}

pub fn read(file: &[u8]) -> Result<Vec<Packet>, String> {
    let mut binary = Vec::new();
    if is_binary(file) {
        binary.extend_from_slice(file);
    } else {
        // A block that was pasted from a page or a YAML file has blanks around its lines.
        let text = encoding::lossy(file);
        let text: String = text.lines().flat_map(|line| [line.trim(), "\n"]).collect();
        for (start, _) in text.match_indices(BEGIN) {
            let block = text.as_bytes().get(start..).unwrap_or_default();
            // The library's own account is a dump of its parser's state.
            Dearmor::new(block).read_to_end(&mut binary).map_err(|_| {
                let line = text.bytes().take(start).filter(|byte| *byte == b'\n').count() + 1;
                format!("the armored block that begins on line {line} is cut off or was edited")
            })?;
        }
    }
    let mut packets = Vec::new();
    for packet in PacketParser::new(binary.as_slice()) {
        match packet {
            // The keyrings that gpg used to keep have a trust packet after most others.
            Ok(Packet::Trust(_) | Packet::Marker(_) | Packet::Padding(_)) => {}
            Ok(packet) => packets.push(packet),
            Err(error) if is_unsupported(&error) => {}
            // Not skipped, since what is cut off may be a revocation.
            Err(error) => return Err(brief(error)),
        }
    }
    Ok(packets)
}

fn is_unsupported(error: &Error) -> bool {
    match error {
        Error::InvalidPacketContent { source, .. } => is_unsupported(source),
        _ => matches!(error, Error::Unsupported { .. }),
    }
}
