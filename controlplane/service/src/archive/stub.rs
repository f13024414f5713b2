//! What an archived link keeps in place of its target: where its contents are, and the key to them.
//!
//! An object holds many links and never changes. Each link has a key of its own that only its row knows, so erasing or
//! recalling the link leaves nothing that can be read.

use std::ops::Range;

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use carom_engines::random::random_u64;
use carom_link::Routing;
use carom_model::link::{ARCHIVE_MARK, Link};

/// The version of the stub's format, which follows [`ARCHIVE_MARK`].
const VERSION: &str = "1";

pub const OBJECT_HEAD: &[u8] = b"CRMa\x01";

#[derive(Clone)]
pub struct Stub {
    pub object: u64,
    pub range: Range<u64>,
    key: [u8; 16],
}

/// The target, the title and the routing. They are stored as JSON.
pub type Contents = (String, Option<String>, Routing);

pub fn object_name(object: u64) -> String {
    format!("archive/{object:016x}")
}

impl Stub {
    /// Adds the link's contents to an object's bytes, and returns the link with a stub in their place.
    pub fn seal(link: &Link, object: u64, bytes: &mut Vec<u8>) -> Option<Link> {
        let (key, start) =
            ((u128::from(random_u64()) << 64 | u128::from(random_u64())).to_le_bytes(), bytes.len() as u32);
        let mut sealed = serde_json::to_vec(&(&link.url, &link.title, &link.routing)).ok()?;
        cipher(&key)?.seal_in_place_append_tag(only_nonce(), Aad::empty(), &mut sealed).ok()?;
        bytes.extend(sealed);
        let packed =
            [&object.to_le_bytes()[..], &start.to_le_bytes(), &(bytes.len() as u32).to_le_bytes(), &key].concat();
        let url = format!("{ARCHIVE_MARK}{VERSION}{}", URL_SAFE_NO_PAD.encode(packed));
        Some(Link { url, title: None, routing: Routing::default(), ..link.clone() })
    }

    pub fn parse(url: &str) -> Option<Self> {
        let packed = URL_SAFE_NO_PAD.decode(url.strip_prefix(ARCHIVE_MARK)?.strip_prefix(VERSION)?).ok()?;
        let offset = |at: usize| Some(u64::from(u32::from_le_bytes(*packed.get(at..)?.first_chunk()?)));
        Some(Self {
            object: u64::from_le_bytes(*packed.first_chunk()?),
            range: offset(8)?..offset(12)?,
            key: packed.get(16..)?.try_into().ok()?,
        })
    }

    pub fn open(&self, sealed: &[u8]) -> Option<Contents> {
        serde_json::from_slice(cipher(&self.key)?.open_in_place(only_nonce(), Aad::empty(), &mut sealed.to_vec()).ok()?)
            .ok()
    }
}

fn cipher(key: &[u8]) -> Option<LessSafeKey> {
    UnboundKey::new(&AES_128_GCM, key).ok().map(LessSafeKey::new)
}

/// Each key seals only one message, so a fixed nonce is safe.
fn only_nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}
