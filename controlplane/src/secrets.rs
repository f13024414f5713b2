//! The admin key and the edge token, which live in files of the data directory.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use carom_engines::random::new_token;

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
