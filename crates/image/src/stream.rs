//! Reads a tar stream, compressed or not, one member at a time.
//!
//! The `tar` crate parses each header, but its own reader is not used: it splits
//! extended headers at newlines, which loses any file capability that holds the byte
//! 10, and it reads them into memory without a bound.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io::{self, BufReader, Read},
    os::unix::ffi::OsStringExt,
    path::{Component, Path, PathBuf},
};

use rustix::fs::Timespec;
use tar::{EntryType, Header};

const BLOCK: u64 = 512;

/// For one member's long names and extended attributes together.
const EXTENSION_BYTES_MAX: u64 = 1 << 20;

pub fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}

/// Goes by the first bytes, because media types and file names are often wrong.
pub fn decompress<'a>(mut input: impl Read + 'a) -> io::Result<impl Read + 'a> {
    const BUFFER: usize = 128 << 10;
    let mut magic = Vec::new();
    input.by_ref().take(10).read_to_end(&mut magic)?;
    let whole = BufReader::with_capacity(BUFFER, io::Cursor::new(magic.clone()).chain(input));
    let plain: Box<dyn Read> = match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(whole)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(whole)?)
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
            return Err(invalid("it is compressed with xz or bzip2, not with gzip or zstd"));
        }
        _ => Box::new(whole),
    };
    Ok(BufReader::with_capacity(BUFFER, plain))
}

/// A member's name as a plain path below the archive's root, which is the empty path.
pub fn confine(name: &Path) -> io::Result<PathBuf> {
    let mut path = PathBuf::new();
    for component in name.components() {
        match component {
            Component::Normal(part) => path.push(part),
            Component::ParentDir if !path.pop() => {
                return Err(invalid(format!("{} leads out of the root", name.display())));
            }
            _ => {}
        }
    }
    Ok(path)
}

pub struct Member {
    pub kind: EntryType,
    pub name: PathBuf,
    pub link: PathBuf,
    pub device: (u32, u32),
    pub attributes: Attributes,
}

pub struct Attributes {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub modified: Timespec,
    pub extended: Vec<(Vec<u8>, Vec<u8>)>,
}

type Extensions = BTreeMap<Vec<u8>, Vec<u8>>;

/// Reading from it gives the content of the member that `next_member` last returned.
pub struct TarReader<R> {
    input: R,
    unread: u64,
    padding: u64,
}

impl<R: Read> TarReader<R> {
    pub fn new(input: R) -> Self {
        Self { input, unread: 0, padding: 0 }
    }

    pub fn next_member(&mut self) -> io::Result<Option<Member>> {
        let mut extensions = Extensions::new();
        let mut allowance = EXTENSION_BYTES_MAX;
        while let Some(header) = self.next_header()? {
            let kind = header.entry_type();
            if !matches!(kind.as_byte(), b'x' | b'g' | b'L' | b'K') {
                let (member, size) = describe(&header, &extensions)?;
                self.expect(size);
                return Ok(Some(member));
            }
            self.expect(header.entry_size()?);
            allowance = (allowance.checked_sub(self.unread.saturating_add(BLOCK)))
                .ok_or_else(|| invalid("a member's extended header is over 1 MiB"))?;
            let mut data = Vec::new();
            self.read_to_end(&mut data)?;
            let text = || data.split(|byte| *byte == 0).next().unwrap_or_default().to_vec();
            match kind {
                EntryType::GNULongName => extensions.extend([(b"path".to_vec(), text())]),
                EntryType::GNULongLink => extensions.extend([(b"linkpath".to_vec(), text())]),
                EntryType::XHeader => extensions.extend(
                    records(&data).ok_or_else(|| invalid("an extended header is malformed"))?,
                ),
                // A global header describes no file.
                _ => {}
            }
        }
        // What follows the end mark counts towards digests and checksums.
        io::copy(&mut self.input, &mut io::sink())?;
        Ok(None)
    }

    fn expect(&mut self, size: u64) {
        (self.unread, self.padding) = (size, size.wrapping_neg() % BLOCK);
    }

    fn next_header(&mut self) -> io::Result<Option<Header>> {
        io::copy(self, &mut io::sink())?;
        // Some builders leave out the last padding and the end mark.
        io::copy(&mut self.input.by_ref().take(self.padding), &mut io::sink())?;
        let mut block = Vec::with_capacity(BLOCK as usize);
        self.input.by_ref().take(BLOCK).read_to_end(&mut block)?;
        if block.iter().all(|byte| *byte == 0) {
            return Ok(None);
        }
        if block.len() as u64 == BLOCK {
            let mut header = Header::from_byte_slice(&block).clone();
            let stated = header.cksum().ok();
            header.set_cksum();
            if stated == header.cksum().ok() {
                return Ok(Some(header));
            }
        }
        Err(invalid("it is not a tar archive, or it is damaged"))
    }
}

impl<R: Read> Read for TarReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.by_ref().take(self.unread).read(buffer)?;
        if count == 0 && self.unread > 0 && !buffer.is_empty() {
            return Err(invalid("the archive ends in the middle of a file"));
        }
        self.unread -= count as u64;
        Ok(count)
    }
}

/// Each record is `LENGTH KEY=VALUE\n`, where the length counts all of it.
fn records(mut data: &[u8]) -> Option<Extensions> {
    let mut found = Extensions::new();
    while !data.is_empty() {
        let space = data.iter().position(|byte| *byte == b' ')?;
        let (record, rest) = data.split_at_checked(number(&data[..space])?)?;
        let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
        let equals = pair.iter().position(|byte| *byte == b'=')?;
        found.insert(pair[..equals].to_vec(), pair[equals + 1..].to_vec());
        data = rest;
    }
    Some(found)
}

fn number<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn time(text: &[u8]) -> Option<Timespec> {
    let text = str::from_utf8(text).ok()?;
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanos: u32 = format!("{fraction:0<9.9}").parse().ok()?;
    Some(Timespec { tv_sec: seconds.parse().ok()?, tv_nsec: nanos as _ })
}

/// The member and the length of its content. A blank number in a header means zero.
fn describe(header: &Header, extensions: &Extensions) -> io::Result<(Member, u64)> {
    let extension = |key: &str| extensions.get(key.as_bytes()).filter(|value| !value.is_empty());
    let path = |key, plain: &[u8]| {
        PathBuf::from(OsString::from_vec(extension(key).map_or(plain, |long| long).to_vec()))
    };
    let name = path("path", &header.path_bytes());
    let bad = |what: &str| invalid(format!("{} has an invalid {what}", name.display()));
    let numeric = |key, plain: io::Result<u64>| match extension(key) {
        Some(digits) => number(digits).ok_or_else(|| bad(key)),
        None => Ok(plain.unwrap_or(0)),
    };
    // To `chown`, the highest id means "leave as it is".
    let id = |key, plain| {
        let id = u32::try_from(numeric(key, plain)?).ok();
        id.filter(|id| *id != u32::MAX).ok_or_else(|| bad(key))
    };
    let kind = match header.entry_type() {
        _ if extensions.keys().any(|key| key.starts_with(b"GNU.sparse.")) => EntryType::GNUSparse,
        EntryType::Regular if name.as_os_str().as_encoded_bytes().ends_with(b"/") => {
            EntryType::Directory
        }
        EntryType::Continuous => EntryType::Regular,
        kind => kind,
    };
    // Links, devices, directories and FIFOs have no content, whatever size they state.
    let size = match kind.as_byte() {
        b'1'..=b'6' => 0,
        _ => numeric("size", header.entry_size())?,
    };
    let modified = match extension("mtime") {
        Some(text) => time(text).ok_or_else(|| bad("mtime"))?,
        None => Timespec { tv_sec: header.mtime().unwrap_or(0).cast_signed(), tv_nsec: 0 },
    };
    let extended = extensions.iter().filter_map(|(key, value)| {
        Some((key.strip_prefix(b"SCHILY.xattr.")?.to_vec(), value.clone()))
    });
    let attributes = Attributes {
        mode: header.mode().unwrap_or(0) & 0o7777,
        uid: id("uid", header.uid())?,
        gid: id("gid", header.gid())?,
        modified,
        extended: extended.collect(),
    };
    let device = |number: io::Result<Option<u32>>| number.ok().flatten().unwrap_or(0);
    let device = (device(header.device_major()), device(header.device_minor()));
    let link = path("linkpath", &header.link_name_bytes().unwrap_or_default());
    Ok((Member { kind, name, link, device, attributes }, size))
}
