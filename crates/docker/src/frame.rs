//! The frames in which Docker sends several streams of output over one connection.

use bytes::{Buf, BufMut, Bytes, BytesMut};

/// The stream's number, three zeros, and the length in big-endian order.
const HEAD_BYTES: usize = 8;

/// dockerd writes 32 KiB at most, so a head that claims more than this is no head.
const FRAME_BYTES_MAX: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Stdin,
    Stdout,
    Stderr,
    /// The daemon's own word on why the output ends.
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub channel: Channel,
    pub data: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the output is not in Docker's frames")]
pub struct Unframed;

/// Much data takes several frames, and none takes none.
pub fn encode(channel: Channel, data: &[u8]) -> Bytes {
    let mut frames = BytesMut::with_capacity(HEAD_BYTES + data.len());
    for part in data.chunks(FRAME_BYTES_MAX) {
        frames.put_slice(&[channel as u8, 0, 0, 0]);
        frames.put_u32(part.len() as u32);
        frames.put_slice(part);
    }
    frames.freeze()
}

/// Takes the first frame from `buffer`, if all of it is there.
pub fn decode(buffer: &mut BytesMut) -> Result<Option<Frame>, Unframed> {
    let Some(&[number, 0, 0, 0, a, b, c, d]) = buffer.first_chunk::<HEAD_BYTES>() else {
        return if buffer.len() < HEAD_BYTES { Ok(None) } else { Err(Unframed) };
    };
    let channels = [Channel::Stdin, Channel::Stdout, Channel::Stderr, Channel::Error];
    let length = u32::from_be_bytes([a, b, c, d]) as usize;
    let channel = channels.get(usize::from(number)).filter(|_| length <= FRAME_BYTES_MAX);
    let channel = *channel.ok_or(Unframed)?;
    if buffer.len() < HEAD_BYTES + length {
        return Ok(None);
    }
    buffer.advance(HEAD_BYTES);
    Ok(Some(Frame { channel, data: buffer.split_to(length).freeze() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_taken_only_when_it_is_whole() {
        let bytes = encode(Channel::Stderr, b"hi\n");
        assert_eq!(bytes, b"\x02\0\0\0\0\0\0\x03hi\n"[..]);
        let mut buffer = BytesMut::new();
        for byte in &bytes {
            assert_eq!(decode(&mut buffer), Ok(None));
            buffer.put_u8(*byte);
        }
        let frame = Frame { channel: Channel::Stderr, data: "hi\n".into() };
        assert_eq!((decode(&mut buffer), buffer.len()), (Ok(Some(frame)), 0));
    }

    #[test]
    fn plain_text_and_an_absurd_length_are_no_frames() {
        for bytes in [&b"plain text"[..], b"\x04\0\0\0\0\0\0\0", b"\x01\0\0\0\xff\0\0\0"] {
            assert_eq!(decode(&mut bytes.into()), Err(Unframed));
        }
    }
}
