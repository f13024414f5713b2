//! The data directory: where it is, and the locks that keep two servers out of each other's files.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::Read;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub struct DataDir(Option<PathBuf>);

/// A control plane and an edge keep different files, so each has a lock of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Plane {
    Control,
    Edge,
}

impl Plane {
    pub const ALL: [Self; 2] = [Self::Edge, Self::Control];

    fn lock_name(self) -> &'static str {
        match self {
            Self::Control => "control.lock",
            Self::Edge => "edge.lock",
        }
    }
}

impl DataDir {
    pub fn new(given: Option<PathBuf>) -> Self {
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let default = || {
            Some(variable("XDG_DATA_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/share")))?.join("carom"))
        };
        Self(given.or_else(default))
    }

    pub fn is_default(&self) -> bool {
        self.0 == Self::new(None).0
    }

    pub fn path(&self) -> Result<&Path> {
        self.0.as_deref().context("neither XDG_DATA_HOME nor HOME is set; give --data-dir")
    }

    /// Returns the file in which a running control plane leaves its address, for the client commands on the same
    /// machine.
    pub fn api_url_file(&self) -> Result<PathBuf> {
        Ok(self.path()?.join("api.url"))
    }

    /// Creates the directory if need be, and takes a plane's lock, which lasts while the file is open anywhere.
    pub fn lock(&self, plane: Plane) -> Result<File> {
        let directory = self.path()?;
        let cannot = || format!("--data-dir {} cannot be used", directory.display());
        DirBuilder::new().recursive(true).mode(0o700).create(directory).with_context(cannot)?;
        let path = directory.join(plane.lock_name());
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path).with_context(cannot)?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::Error(error)) => Err(error).with_context(cannot),
            Err(TryLockError::WouldBlock) => {
                let holder = self.holder(plane).map(|holder| format!(" (process {})", holder.pid)).unwrap_or_default();
                bail!(
                    "the data directory {} is in use by another Carom{holder}; stop it, or give another --data-dir",
                    directory.display()
                )
            }
        }
    }

    /// Returns the running server that holds a plane's lock.
    pub fn holder(&self, plane: Plane) -> Option<Holder> {
        let mut file = File::open(self.path().ok()?.join(plane.lock_name())).ok()?;
        let mut text = String::new();
        if file.try_lock_shared().is_ok() || file.read_to_string(&mut text).is_err() {
            return None;
        }
        let (pid, note) = text.split_once('\n')?;
        Some(Holder { pid: pid.parse().ok()?, note: note.to_owned() })
    }
}

/// What a lock file says.
#[derive(PartialEq, Eq)]
pub struct Holder {
    pub pid: i32,
    /// Why its last upgrade failed, if one did.
    pub note: String,
}

/// Writes this process's id into a lock file. Only messages and `carom upgrade` read it, so a failure, as on a full
/// disk, is ignored.
pub fn sign_lock(lock: &File, note: &str) {
    let text = format!("{}\n{note}", std::process::id());
    let _ = lock.set_len(0).and_then(|()| lock.write_all_at(text.as_bytes(), 0));
}
