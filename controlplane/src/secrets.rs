//! The admin key and the edge token, which live in files of the data directory, and random tokens in general.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

#[derive(Clone, Copy, Debug)]
pub enum Secret {
    AdminKey,
    EdgeToken,
}

impl Secret {
    pub(crate) const ALL: [Self; 2] = [Self::AdminKey, Self::EdgeToken];

    pub(crate) fn file_name(self) -> &'static str {
        match self {
            Self::AdminKey => "admin.key",
            Self::EdgeToken => "edge.token",
        }
    }

    pub fn path(self, data_dir: &Path) -> PathBuf {
        data_dir.join(self.file_name())
    }

    pub fn read(self, data_dir: &Path) -> io::Result<String> {
        let secret = fs::read_to_string(self.path(data_dir))?.trim().to_owned();
        if secret.is_empty() {
            Err(io::Error::other("the file is empty; remove it to get a new secret"))
        } else {
            Ok(secret)
        }
    }

    /// Reads the secret, and makes it on the first start.
    pub fn establish(self, data_dir: &Path) -> io::Result<String> {
        match self.read(data_dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let secret = new_token();
                self.write(data_dir, &secret).map(|()| secret)
            }
            other => other,
        }
    }

    /// The temporary file has mode 0600 from the start, and keeps it.
    pub(crate) fn write(self, data_dir: &Path, secret: &str) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(data_dir)?;
        writeln!(file, "{secret}")?;
        file.as_file().sync_all()?;
        file.persist(self.path(data_dir))?;
        File::open(data_dir)?.sync_all()
    }
}

pub(crate) type TokenHash = [u8; 32];

/// Tokens are random and long, so a fast hash is enough. Comparing hashes also keeps timing from revealing a token.
pub(crate) fn hash_token(token: &[u8]) -> TokenHash {
    Sha256::digest(token).into()
}

/// 192 random bits, behind a prefix that secret scanners can look for.
pub(crate) fn new_token() -> String {
    format!("carom_{:016x}{:016x}{:016x}", random_u64(), random_u64(), random_u64())
}

pub(crate) fn random_u64() -> u64 {
    getrandom::u64().expect("the kernel gives random numbers")
}

/// A random number that is never zero, which means "none" on the wire, and that SQL can hold as it is.
pub(crate) fn random_id() -> u64 {
    (random_u64() >> 1).max(1)
}
