//! The framing of the edge's append-only files, the journal and the spool.
//!
//! A file is 8 bytes of signature, a 4-byte version, then frames. A frame is its length (4 bytes), a checksum of that
//! length (4), a checksum of the content (8), and the content. Numbers are little-endian; checksums are xxh3.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

pub const HEADER_BYTES: u64 = 12;
const FRAME_HEADER_BYTES: usize = 16;

pub struct Format {
    pub name: &'static str,
    pub magic: [u8; 8],
    pub version: u32,
}

impl Format {
    pub fn header(&self) -> Vec<u8> {
        [&self.magic[..], &self.version.to_le_bytes()].concat()
    }

    /// Fails with `Unsupported` for a newer version, and with `InvalidData` for anything else.
    pub fn check(&self, file: &File) -> io::Result<()> {
        let mut header = [0; HEADER_BYTES as usize];
        let complete = file.read_exact_at(&mut header, 0).is_ok();
        let version = u32::from_le_bytes([header[8], header[9], header[10], header[11]]);
        if !complete || header[..8] != self.magic {
            Err(io::Error::new(io::ErrorKind::InvalidData, format!("not a Carom {}", self.name)))
        } else if version > self.version {
            let cause = format!(
                "the {} has format version {version}, and this Carom reads up to {}: upgrade Carom",
                self.name, self.version
            );
            Err(io::Error::new(io::ErrorKind::Unsupported, cause))
        } else {
            Ok(())
        }
    }
}

pub fn frame(content: &[u8]) -> Vec<u8> {
    let length = (content.len() as u32).to_le_bytes();
    [&length[..], &(xxh3_64(&length) as u32).to_le_bytes(), &xxh3_64(content).to_le_bytes(), content].concat()
}

/// Reads the frame at `offset` and moves past it. Returns `None` at the end of the file, or at a last frame that a
/// crash cut short. Fails with `InvalidData` if a frame's checksum is wrong.
pub fn read(file: &File, offset: &mut u64) -> io::Result<Option<Vec<u8>>> {
    let read_at = |buffer: &mut [u8], at: u64| match file.read_exact_at(buffer, at) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        other => other.map(|()| true),
    };
    let damaged = |at: u64| io::Error::new(io::ErrorKind::InvalidData, format!("checksum mismatch at byte {at}"));
    let mut header = [0; FRAME_HEADER_BYTES];
    if !read_at(&mut header, *offset)? {
        return Ok(None);
    }
    let length = [header[0], header[1], header[2], header[3]];
    if header[4..8] != (xxh3_64(&length) as u32).to_le_bytes() {
        return Err(damaged(*offset));
    }
    let (size_bytes, start) = (u32::from_le_bytes(length), *offset + FRAME_HEADER_BYTES as u64);
    // The length may be up to 4 GiB, so no room is made for more than the file has.
    if start + u64::from(size_bytes) > file.metadata()?.len() {
        return Ok(None);
    }
    let mut content = vec![0; size_bytes as usize];
    if !read_at(&mut content, start)? {
        return Ok(None);
    } else if header[8..] != xxh3_64(&content).to_le_bytes() {
        return Err(damaged(*offset));
    }
    *offset += (FRAME_HEADER_BYTES + content.len()) as u64;
    Ok(Some(content))
}

/// Replaces the file at `path` so that a crash leaves either the old one or the whole new one.
/// Only its owner may read it, as a journal has private keys.
pub fn replace_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<File> {
    let draft = path.with_extension("new");
    let written =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft).and_then(|mut file| {
            write(&mut file)?;
            file.sync_all()?;
            rename_durably(&draft, path)?;
            Ok(file)
        });
    written.inspect_err(|_| _ = std::fs::remove_file(&draft))
}

pub fn rename_durably(from: &Path, to: &Path) -> io::Result<()> {
    std::fs::rename(from, to)?;
    File::open(to.parent().unwrap_or(Path::new(".")))?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: Format = Format { name: "test file", magic: *b"CAROMTST", version: 1 };

    fn read_all(bytes: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        FORMAT.check(&file)?;
        let mut offset = HEADER_BYTES;
        std::iter::from_fn(|| read(&file, &mut offset).transpose()).collect()
    }

    #[test]
    fn a_length_beyond_the_end_of_the_file_takes_no_memory() {
        let peak_kib = || {
            let status = std::fs::read_to_string("/proc/self/status").unwrap();
            status.split("VmPeak:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap()
        };
        let (length, before) = (u32::MAX.to_le_bytes(), peak_kib());
        let bytes = [&FORMAT.header()[..], &length, &(xxh3_64(&length) as u32).to_le_bytes(), &[0; 20]].concat();
        assert!(read_all(&bytes).unwrap().is_empty());
        assert!(peak_kib() - before < 2 << 20);
    }

    #[test]
    fn a_cut_tail_ends_the_file_and_a_flipped_bit_is_an_error() {
        let bytes = [FORMAT.header(), frame(b"one"), frame(b"two")].concat();
        assert_eq!(read_all(&bytes).unwrap(), [b"one", b"two"]);
        for cut in 1..=19 {
            assert_eq!(read_all(&bytes[..bytes.len() - cut]).unwrap(), [b"one"]);
        }
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= 0x10;
            let expected = if (8..12).contains(&at) { io::ErrorKind::Unsupported } else { io::ErrorKind::InvalidData };
            assert_eq!(read_all(&damaged).unwrap_err().kind(), expected, "byte {at}");
        }
    }
}
