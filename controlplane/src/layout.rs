//! The small files of a data directory, and where the control plane keeps its others.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use carom_engines::Address;
use carom_engines::random::new_token;

/// The control plane's folder within the data directory.
pub fn control_directory(data_dir: &Path) -> PathBuf {
    data_dir.join("control")
}

/// A file in the control plane's folder which says that a part is kept on a server, and on which.
///
/// A start without that server's setting is then refused, where it would otherwise begin with empty embedded files.
#[derive(Clone, Copy)]
pub struct Marker {
    pub file_name: &'static str,
}

pub const STORE_ELSEWHERE: Marker = Marker { file_name: "store.elsewhere" };
pub const STATS_ELSEWHERE: Marker = Marker { file_name: "stats.elsewhere" };

impl Marker {
    pub fn path(self, directory: &Path) -> PathBuf {
        directory.join(self.file_name)
    }

    /// Returns the server's address, which has no password in it. `None` while the part is embedded.
    pub fn read(self, directory: &Path) -> Option<String> {
        fs::read_to_string(self.path(directory)).ok()
    }

    pub fn write(self, directory: &Path, address: &Address) -> io::Result<()> {
        fs::write(self.path(directory), address.to_string())
    }
}

/// The admin key and the edge token, which are files of the data directory.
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
