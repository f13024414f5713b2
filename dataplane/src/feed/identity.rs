//! The name under which an edge is known, kept in its data directory.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::frames::replace_file;

const VERSION: u32 = 1;

#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Identity {
    version: u32,
    pub name: String,
    /// Tells two edges with one name apart.
    pub instance: u64,
}

impl Identity {
    /// Reads the identity at `path`. A first start, or another `name`, makes a new one.
    ///
    /// A damaged file is restored from a copy beside it. If the edge took a new identity, the control plane would go on
    /// waiting for the old one to confirm every change.
    pub fn establish(path: &Path, name: Option<&str>, default_name: Option<&str>) -> io::Result<Self> {
        let copy_path = path.with_extension("copy.json");
        let (stored, copy) = (Stored::read(path)?, Stored::read(&copy_path).ok().and_then(Stored::whole));
        let is_wanted = |kept: &Self| name.is_none_or(|name| name == kept.name);
        let mut identity = match stored {
            Stored::Whole(kept) if is_wanted(&kept) => kept,
            Stored::Whole(_) | Stored::Missing => {
                let identity = Self::new(name.or(default_name))?;
                identity.save(path)?;
                identity
            }
            Stored::Damaged(cause) => Self::mend(path, &cause, copy.clone().filter(is_wanted), name.or(default_name))?,
        };
        if copy.as_ref() != Some(&identity)
            && let Err(error) = identity.save(&copy_path)
        {
            tracing::warn!("{} cannot be written: {error}", copy_path.display());
        }
        // A copied directory has another inode, and a cloned machine has another boot id. Mixing both in keeps a copy
        // from being mistaken for the original edge.
        let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        identity.instance ^= xxh3_64_with_seed(&boot, std::fs::metadata(path)?.ino());
        Ok(identity)
    }

    fn new(name: Option<&str>) -> io::Result<Self> {
        let instance = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        let name = name.map_or_else(|| format!("{}-{:04x}", short_host_name(), instance & 0xffff), str::to_owned);
        Ok(Self { version: VERSION, name, instance })
    }

    fn save(&self, path: &Path) -> io::Result<()> {
        replace_file(path, |file| Ok(serde_json::to_writer(file, self)?)).map(drop)
    }

    fn mend(path: &Path, cause: &str, copy: Option<Self>, name: Option<&str>) -> io::Result<Self> {
        let outcome = match (&copy, name) {
            (Some(_), _) => "it is mended from its copy",
            (None, Some(_)) => "the edge takes its name back, as after a reboot",
            (None, None) => {
                "the edge joins under a new name, and receipts wait for the old one until `carom fleet forget`"
            }
        };
        tracing::warn!("{} is damaged ({cause}): {outcome}", path.display());
        let identity = copy.map_or_else(|| Self::new(name), Ok)?;
        // Overwrite in place, because the inode is part of `instance`. The edge can serve whether or not this succeeds.
        if let Err(error) = std::fs::write(path, serde_json::to_vec(&identity)?) {
            tracing::warn!("{} cannot be written: {error}", path.display());
        }
        Ok(identity)
    }
}

/// What was found in an identity file.
enum Stored {
    Missing,
    /// The text says what is wrong with the file.
    Damaged(String),
    Whole(Identity),
}

impl Stored {
    fn read(path: &Path) -> io::Result<Self> {
        let bytes = match std::fs::read(path) {
            Ok(bytes) if bytes.is_empty() => return Ok(Self::Damaged("it is empty".into())),
            Ok(bytes) => bytes,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::Missing),
            Err(error) => return Err(error),
        };
        // Read the version by itself first, as a later version may have other fields.
        let version = serde_json::from_slice::<serde_json::Value>(&bytes).ok().and_then(|all| all["version"].as_u64());
        if version.is_some_and(|version| version > VERSION.into()) {
            return Err(io::Error::other("it was written by a newer Carom: upgrade Carom"));
        }
        Ok(match serde_json::from_slice::<Identity>(&bytes) {
            Ok(identity) => Self::Whole(identity),
            Err(error) => Self::Damaged(error.to_string()),
        })
    }

    fn whole(self) -> Option<Identity> {
        if let Self::Whole(identity) = self { Some(identity) } else { None }
    }
}

fn short_host_name() -> String {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    let name: String = host.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '-').take(48).collect();
    if name.is_empty() { "edge".into() } else { name }
}
