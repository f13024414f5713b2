//! `carom backup` and `carom restore`.

use std::path::Path;

use anyhow::{Context, Result};
use bytesize::ByteSize;

use crate::data_dir::{DataDir, Plane};

pub fn backup(data_dir: &DataDir, file: &Path) -> Result<()> {
    let size_bytes = carom_controlplane::backup(data_dir.path()?, file)
        .with_context(|| format!("cannot back up to {}", file.display()))?;
    eprintln!(
        "Wrote {} ({}). It holds your keys and secrets, so keep it private.",
        file.display(),
        ByteSize(size_bytes)
    );
    Ok(())
}

pub fn restore(data_dir: &DataDir, file: &Path) -> Result<()> {
    let _lock = data_dir.lock(Plane::Control).context("a restore needs a stopped server")?;
    let restored = carom_controlplane::restore(file, data_dir.path()?)
        .with_context(|| format!("cannot restore {}", file.display()))?;
    eprintln!("Restored the backup of {}.", restored.backed_up_at);
    eprintln!(
        "warning: every change since then is lost, revocations and blocks included: those links will redirect again, \
         and keys deleted since will work again."
    );
    if let Some(replaced) = restored.replaced {
        eprintln!("The data that was here is now in {}. Delete it when you no longer need it.", replaced.display());
    }
    Ok(())
}
