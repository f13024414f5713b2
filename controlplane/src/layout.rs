//! Where a control plane keeps its files.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use carom_engines::Address;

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
