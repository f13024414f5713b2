//! Takes the keys for TLS session tickets and for visitors' hashes from the feed, and keeps them on disk for a restart
//! without the control plane.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use carom_wire::{Message, TicketKeyList, VisitorKey};

use crate::clock::Now;
use crate::frames::{self, Format};
use crate::links::Links;

const FORMAT: Format = Format { name: "file of ticket keys", magic: *b"CAROMTKT", version: 1 };

pub struct FleetTicketKeys {
    path: PathBuf,
    links: Arc<Links>,
    /// The [`TicketKeyList::id`] of the keys in service, or zero if there are none.
    pub id: u64,
}

impl FleetTicketKeys {
    /// Loads the keys from disk. A file that cannot be read costs visitors no more than a full handshake, so it is only
    /// logged.
    pub fn load(directory: &Path, links: Arc<Links>, now: Now) -> Self {
        let mut this = Self { path: directory.join("ticket-keys"), links, id: 0 };
        match this.read() {
            Ok(list) => this.put_in_service(list, now),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => tracing::warn!("{}: {error}; the control plane will send them again", this.path.display()),
        }
        this
    }

    pub fn take(&mut self, list: TicketKeyList, may_write: bool, now: Now) {
        let content = [FORMAT.header(), frames::frame(&list.encode_to_vec())].concat();
        self.put_in_service(list, now);
        if may_write && let Err(error) = frames::replace_file(&self.path, |file| file.write_all(&content)) {
            tracing::warn!("{}: {error}", self.path.display());
        }
    }

    fn read(&self) -> io::Result<TicketKeyList> {
        let (file, mut offset) = (File::open(&self.path)?, frames::HEADER_BYTES);
        FORMAT.check(&file)?;
        let frame = frames::read(&file, &mut offset)?.ok_or_else(|| io::Error::other("it is cut short"))?;
        Ok(TicketKeyList::decode(&frame[..])?)
    }

    fn put_in_service(&mut self, list: TicketKeyList, now: Now) {
        self.id = list.id;
        self.links.visitor_key.store(VisitorKey::from_bytes(&list.visitor_key).map(Arc::new));
        self.links.ticket_keys.set_fleet_keys(list.keys, now.unix_seconds());
    }
}
