//! The name under which an edge is known, kept in its data directory.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::frames::replace_file;

const VERSION: u32 = 1;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Identity {
    version: u32,
    pub name: String,
    /// Tells two edges with one name apart.
    pub instance: u64,
}

impl Identity {
    /// Reads the identity at `path`. A first start, or another `name`, makes a new one.
    pub fn establish(path: &Path, name: Option<&str>, default_name: Option<&str>) -> io::Result<Self> {
        let kept: Option<Self> = match std::fs::read(path) {
            Ok(bytes) => Some(serde_json::from_slice(&bytes)?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let mut identity = match kept {
            Some(kept) if kept.version > VERSION => {
                return Err(io::Error::other("it was written by a newer Carom: upgrade Carom"));
            }
            Some(kept) if name.is_none_or(|name| name == kept.name) => kept,
            _ => Self::create(path, name.or(default_name))?,
        };
        // A copied directory has another inode, and a cloned machine another boot id, so neither passes for the original.
        let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        identity.instance ^= xxh3_64_with_seed(&boot, std::fs::metadata(path)?.ino());
        Ok(identity)
    }

    fn create(path: &Path, name: Option<&str>) -> io::Result<Self> {
        let instance = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        let name = name.map_or_else(|| format!("{}-{:04x}", short_host_name(), instance & 0xffff), str::to_owned);
        let identity = Self { version: VERSION, name, instance };
        replace_file(path, |file| Ok(serde_json::to_writer(file, &identity)?))?;
        Ok(identity)
    }
}

fn short_host_name() -> String {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    let name: String = host.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '-').take(48).collect();
    if name.is_empty() { "edge".into() } else { name }
}
