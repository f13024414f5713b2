//! `carom backup` and `carom restore`.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;

use crate::data_dir::{DataDir, Plane};
use crate::settings::UsageError;

const KEEP_IT_PRIVATE: &str = "It holds your keys and secrets, so keep it private.";
pub const STAGING: &str =
    "This copy is for staging: its webhooks are deleted, and it will purge no CDN and order no certificate.";

pub fn backup(data_dir: &DataDir, file: &Path) -> Result<()> {
    let name = if file == Path::new("-") { "standard output".into() } else { file.display().to_string() };
    let failed = || format!("cannot back up to {name}");
    match open_stream(file).with_context(failed)? {
        Some(stream) if stream.is_terminal() => {
            bail!(UsageError(format!("{name} is a terminal; name a file, or pipe the backup into a program")))
        }
        Some(stream) => {
            carom_controlplane::backup_to(data_dir.path()?, stream).with_context(failed)?;
            eprintln!("Wrote the backup to {name}. {KEEP_IT_PRIVATE}");
        }
        None => {
            let size_bytes = carom_controlplane::backup(data_dir.path()?, file).with_context(failed)?;
            eprintln!("Wrote {name} ({}). {KEEP_IT_PRIVATE}", ByteSize(size_bytes));
        }
    }
    if let Some(table) = carom_controlplane::table_of_links(data_dir.path()?)? {
        eprintln!("warning: the links are not in it. They are in {table}, which needs backups of its own.");
    }
    Ok(())
}

/// Opens standard output, a pipe or a device, which is written to directly. Returns `None` for a regular file, which is
/// replaced in one step.
fn open_stream(file: &Path) -> io::Result<Option<File>> {
    if file == Path::new("-") {
        Ok(Some(io::stdout().as_fd().try_clone_to_owned()?.into()))
    } else if file.metadata().is_ok_and(|found| !found.is_file()) {
        File::options().write(true).open(file).map(Some)
    } else {
        Ok(None)
    }
}

pub fn restore(data_dir: &DataDir, file: &Path, is_staging: bool) -> Result<()> {
    let is_stdin = file == Path::new("-");
    if is_stdin && io::stdin().is_terminal() {
        bail!(UsageError("standard input is a terminal; name a file, or pipe one in".into()));
    }
    let _lock = data_dir.lock(Plane::Control).context("a restore needs a stopped server")?;
    let failed = || {
        if is_stdin {
            "cannot restore from standard input".into()
        } else {
            format!("cannot restore {}", file.display())
        }
    };
    let input: Box<dyn io::Read> =
        if is_stdin { Box::new(io::stdin()) } else { Box::new(File::open(file).with_context(failed)?) };
    let restore = if is_staging { carom_controlplane::restore_for_staging } else { carom_controlplane::restore_from };
    let restored = restore(input, data_dir.path()?).with_context(failed)?;
    if is_stdin {
        // The end of the archive is still unread, and whatever writes it would fail on a closed pipe.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
    }
    if is_staging {
        eprintln!("{STAGING} It has a new admin key and a new edge token.");
    }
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
