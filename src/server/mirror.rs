//! For `--snapshot s3://...`: keeps a file in the data directory the same as the newest snapshot there. The edge serves that file.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use carom_controlplane::{Address, SnapshotMirror};

use crate::data_dir::DataDir;

const CHECK_EVERY: Duration = Duration::from_secs(2);

/// Starts mirroring, and returns the local file. While the object store is unreachable, an earlier copy is served.
pub fn start(address: &Address, data_dir: &DataDir) -> Result<PathBuf> {
    use std::os::unix::fs::DirBuilderExt;
    let named = format!("--snapshot {address}");
    let source = SnapshotMirror::new(address).map_err(|cause| anyhow!("{named}: {cause}"))?;
    let directory = data_dir.path()?.join("mirror");
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&directory)
        .with_context(|| directory.display().to_string())?;
    let path = directory.join(format!("{:016x}.snapshot", xxhash_rust::xxh3::xxh3_64(named.as_bytes())));
    match source.mirror(&path) {
        _ if path.exists() => {}
        Ok(_) => bail!("{named}: no control plane has published a snapshot there"),
        Err(cause) => bail!("{named}: {cause}"),
    }
    let file = path.clone();
    let follow = move || {
        let mut last_failure = None;
        loop {
            std::thread::sleep(CHECK_EVERY);
            let failure = source.mirror(&file).err();
            if let Some(cause) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::error!("{named}: {cause}; the last good snapshot stays in service");
            }
            last_failure = failure;
        }
    };
    std::thread::Builder::new().name("carom-mirror".into()).spawn(follow)?;
    Ok(path)
}
