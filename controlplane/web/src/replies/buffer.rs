//! Holds large replies while their readers take them: in memory up to a limit that all share, and beyond it on disk.
//!
//! A reply is whole before its first byte is sent. So it has a `Content-Length`, a failure is an ordinary error, and a
//! slow reader holds nothing of a database. The files have no names, and vanish with their replies or the process.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use futures_util::stream;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use crate::problem::{Problem, Result};

/// What a connection is given at a time. A reply that is no longer than this needs no buffer.
pub const CHUNK_BYTES: usize = 32 << 10;

/// What is gathered of a reply before room is found for it.
const PIECE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
struct Limits {
    memory_bytes: u64,
    disk_bytes: u64,
    /// In memory and on disk together, so that one owner's slow readers leave room for the others.
    owner_bytes: u64,
    /// The disk is not used when it has less than this free, since the store needs it more.
    disk_reserve_bytes: u64,
}

const LIMITS: Limits =
    Limits { memory_bytes: 32 << 20, disk_bytes: 8 << 30, owner_bytes: 2 << 30, disk_reserve_bytes: 256 << 20 };

/// The room that all replies share.
pub struct ReplyRoom {
    directory: PathBuf,
    limits: Limits,
    used: Mutex<Used>,
}

#[derive(Default)]
struct Used {
    memory_bytes: u64,
    disk_bytes: u64,
    by_owner: HashMap<String, u64>,
}

/// What becomes of a reply for which there is no room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenFull {
    /// It is an error, and the request can be repeated.
    Refuse,
    /// It is kept all the same, since it reports a change that has been made. See [`ReplyRoom::check`].
    Keep,
}

impl ReplyRoom {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), limits: LIMITS, used: Mutex::default() }
    }

    /// Fails while a limit has been passed. A change with a large reply asks this before it begins.
    pub fn check(&self, owner: &str) -> Result<()> {
        self.check_disk(owner)?;
        if self.used.lock().memory_bytes > self.limits.memory_bytes { Err(no_room()) } else { Ok(()) }
    }

    fn check_disk(&self, owner: &str) -> Result<()> {
        let used = self.used.lock();
        if used.by_owner.get(owner).is_some_and(|&bytes| bytes >= self.limits.owner_bytes) {
            Err(Problem::too_many("too many of this owner's replies have yet to be read", 1))
        } else if used.disk_bytes >= self.limits.disk_bytes {
            Err(no_room())
        } else {
            Ok(())
        }
    }

    pub fn buffer(self: &Arc<Self>, owner: &str, when_full: WhenFull) -> ReplyBuffer {
        ReplyBuffer {
            room: self.clone(),
            owner: owner.to_owned(),
            when_full,
            pieces: VecDeque::new(),
            gathered: Vec::new(),
            file: None,
            memory_bytes: 0,
            disk_bytes: 0,
        }
    }
}

fn no_room() -> Problem {
    Problem::unavailable("too many large replies have yet to be read")
}

/// One reply. It gives its room back when it has been sent or given up.
pub struct ReplyBuffer {
    room: Arc<ReplyRoom>,
    owner: String,
    when_full: WhenFull,
    pieces: VecDeque<Piece>,
    /// What follows the pieces.
    gathered: Vec<u8>,
    file: Option<Arc<File>>,
    memory_bytes: u64,
    disk_bytes: u64,
}

enum Piece {
    Memory(Bytes),
    Disk(Arc<File>, Range<u64>),
}

/// A finished reply. Its body may be a stream, which does not know its own length.
pub struct Buffered {
    pub body: Body,
    pub size_bytes: u64,
}

impl ReplyBuffer {
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        for part in bytes.chunks(PIECE_BYTES) {
            self.gathered.extend_from_slice(part);
            if self.gathered.len() >= PIECE_BYTES {
                self.store_gathered().await?;
            }
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Buffered> {
        if self.pieces.is_empty() && self.gathered.len() <= CHUNK_BYTES {
            let whole = std::mem::take(&mut self.gathered);
            return Ok(Buffered { size_bytes: whole.len() as u64, body: whole.into() });
        } else if !self.gathered.is_empty() {
            self.store_gathered().await?;
        }
        let size_bytes = self.memory_bytes + self.disk_bytes;
        let chunks = stream::try_unfold(self, |mut buffer| async move {
            io::Result::Ok(buffer.next_chunk().await?.map(|chunk| (chunk, buffer)))
        });
        Ok(Buffered { body: Body::from_stream(chunks), size_bytes })
    }

    async fn store_gathered(&mut self) -> Result<()> {
        let piece = Bytes::from(std::mem::take(&mut self.gathered).into_boxed_slice());
        let size_bytes = piece.len() as u64;
        if !self.take_memory(size_bytes, self.room.limits.memory_bytes) {
            if self.when_full == WhenFull::Refuse {
                self.room.check_disk(&self.owner)?;
            }
            match self.store_on_disk(piece.clone()).await {
                Ok(()) => return Ok(()),
                Err(error) if self.when_full == WhenFull::Refuse => {
                    let cause = format!("the reply does not fit into memory just now, nor onto the disk: {error}");
                    return Err(Problem::unavailable(cause));
                }
                Err(_) => _ = self.take_memory(size_bytes, u64::MAX),
            }
        }
        self.pieces.push_back(Piece::Memory(piece));
        Ok(())
    }

    /// False if all replies together would then have more than `limit_bytes`.
    fn take_memory(&mut self, size_bytes: u64, limit_bytes: u64) -> bool {
        let mut used = self.room.used.lock();
        let fits = used.memory_bytes + size_bytes <= limit_bytes;
        if fits {
            used.memory_bytes += size_bytes;
            *used.by_owner.entry(self.owner.clone()).or_default() += size_bytes;
            self.memory_bytes += size_bytes;
        }
        fits
    }

    async fn store_on_disk(&mut self, piece: Bytes) -> io::Result<()> {
        let (room, file, size_bytes) = (self.room.clone(), self.file.clone(), piece.len() as u64);
        let offset = self.disk_bytes;
        let file = spawn_blocking(move || -> io::Result<Arc<File>> {
            let file = file.map_or_else(|| tempfile::tempfile_in(&room.directory).map(Arc::new), Ok)?;
            let disk = rustix::fs::fstatvfs(&*file)?;
            if disk.f_bavail.saturating_mul(disk.f_frsize) < room.limits.disk_reserve_bytes {
                return Err(io::ErrorKind::StorageFull.into());
            }
            file.write_all_at(&piece, offset).map(|()| file)
        })
        .await??;
        self.pieces.push_back(Piece::Disk(file.clone(), offset..offset + size_bytes));
        self.file = Some(file);
        self.disk_bytes += size_bytes;
        let mut used = self.room.used.lock();
        used.disk_bytes += size_bytes;
        *used.by_owner.entry(self.owner.clone()).or_default() += size_bytes;
        Ok(())
    }

    async fn next_chunk(&mut self) -> io::Result<Option<Bytes>> {
        let chunk = match self.pieces.front_mut() {
            None => return Ok(None),
            // A copy, as the connection would otherwise keep the whole piece alive after its room has been given back.
            Some(Piece::Memory(rest)) => Bytes::copy_from_slice(&rest.split_to(CHUNK_BYTES.min(rest.len()))),
            Some(Piece::Disk(file, rest)) => {
                let (file, offset) = (file.clone(), rest.start);
                let mut chunk = vec![0; CHUNK_BYTES.min((rest.end - offset) as usize)];
                rest.start += chunk.len() as u64;
                spawn_blocking(move || file.read_exact_at(&mut chunk, offset).map(|()| Bytes::from(chunk))).await??
            }
        };
        self.pieces.pop_front_if(|piece| match piece {
            Piece::Memory(rest) => rest.is_empty(),
            Piece::Disk(_, rest) => rest.is_empty(),
        });
        Ok(Some(chunk))
    }
}

impl Drop for ReplyBuffer {
    fn drop(&mut self) {
        let mut used = self.room.used.lock();
        used.memory_bytes -= self.memory_bytes;
        used.disk_bytes -= self.disk_bytes;
        if let Some(owned_bytes) = used.by_owner.get_mut(&self.owner) {
            *owned_bytes -= self.memory_bytes + self.disk_bytes;
            if *owned_bytes == 0 {
                used.by_owner.remove(&self.owner);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const SMALL: Limits =
        Limits { memory_bytes: MIB, disk_bytes: 4 * MIB, owner_bytes: 3 * MIB, disk_reserve_bytes: 0 };

    fn room(directory: &Path, limits: Limits) -> Arc<ReplyRoom> {
        Arc::new(ReplyRoom { limits, ..ReplyRoom::new(directory) })
    }

    fn content(size_bytes: u64) -> Vec<u8> {
        (0..size_bytes).map(|at| (at % 251) as u8).collect()
    }

    /// An error is given as its status.
    async fn reply(room: &Arc<ReplyRoom>, owner: &str, when_full: WhenFull, size_bytes: u64) -> Result<Buffered, u16> {
        let mut buffer = room.buffer(owner, when_full);
        buffer.write(&content(size_bytes)).await.map_err(|problem| problem.status)?;
        buffer.finish().await.map_err(|problem| problem.status)
    }

    async fn is_whole(reply: Buffered) -> bool {
        axum::body::to_bytes(reply.body, usize::MAX).await.unwrap() == content(reply.size_bytes)
    }

    #[tokio::test]
    async fn unread_replies_fill_memory_then_the_disk_and_are_refused_beyond_each_limit() {
        let directory = tempfile::tempdir().unwrap();
        let room = room(directory.path(), SMALL);
        let first = reply(&room, "ann", WhenFull::Refuse, 3 * MIB).await.unwrap();
        assert_eq!(reply(&room, "ann", WhenFull::Refuse, MIB).await.err(), Some(429));
        let second = reply(&room, "bob", WhenFull::Refuse, 2 * MIB + 7).await;
        assert_eq!(second.err(), Some(503));
        let second = reply(&room, "bob", WhenFull::Refuse, MIB + 7).await.unwrap();
        assert!(is_whole(reply(&room, "ann", WhenFull::Refuse, 100).await.unwrap()).await);
        assert_eq!((first.size_bytes, second.size_bytes), (3 * MIB, MIB + 7));
        assert!(is_whole(first).await && is_whole(second).await);
        let used = room.used.lock();
        assert_eq!((used.memory_bytes, used.disk_bytes, used.by_owner.len()), (0, 0, 0));
    }

    #[tokio::test]
    async fn on_a_full_disk_the_reply_to_a_change_is_kept_and_further_changes_wait_for_its_reader() {
        let directory = tempfile::tempdir().unwrap();
        let room = room(directory.path(), Limits { disk_reserve_bytes: u64::MAX, ..SMALL });
        assert!(is_whole(reply(&room, "ann", WhenFull::Refuse, MIB).await.unwrap()).await);
        assert_eq!(reply(&room, "ann", WhenFull::Refuse, 2 * MIB).await.err(), Some(503));
        let kept = reply(&room, "ann", WhenFull::Keep, 2 * MIB).await.unwrap();
        assert!(room.check("bob").is_err());
        assert!(is_whole(kept).await);
        assert!(room.check("bob").is_ok());
    }
}
