//! `carom migrate`, and `carom restore --store`.

use anyhow::{Context, Result};
use carom_controlplane::Address;
use indicatif::ProgressBar;

use crate::backup::STAGING;
use crate::data_dir::{DataDir, Plane};
use crate::plural::count;
use crate::settings::UsageError;
use crate::settings::engines::StorageOptions;

pub fn migrate(data_dir: &DataDir, options: &StorageOptions) -> Result<()> {
    let engines = options.engines()?;
    if engines.store.is_none() && engines.clickhouse.is_none() {
        return Err(UsageError("say where to: give --store, --clickhouse or both".into()).into());
    }
    let _lock = data_dir.lock(Plane::Control).context("a migration needs a stopped server")?;
    let (progress, runtime) = (ProgressBar::new_spinner(), tokio::runtime::Runtime::new()?);
    let migrated = runtime.block_on(carom_controlplane::migrate(data_dir.path()?, &engines, &|step| {
        progress.set_message(step.to_owned())
    }));
    progress.finish_and_clear();
    let migrated = migrated.context("nothing has moved, and the server can start as before")?;
    let links = if engines.store.is_some() { count(migrated.links, "link") + " and " } else { String::new() };
    eprintln!("Moved and verified {links}{}.", count(migrated.clicks, "click"));
    let flags = [("--store", &engines.store), ("--clickhouse", &engines.clickhouse)];
    let flags: Vec<_> = flags.into_iter().filter(|flag| flag.1.is_some()).map(|flag| flag.0).collect();
    eprintln!(
        "Start the server with the same {} from now on. The old files stay in its data directory.",
        flags.join(" and ")
    );
    Ok(())
}

pub fn prepare_restored(address: &Address, is_staging: bool) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    if is_staging {
        runtime.block_on(carom_controlplane::prepare_staging(address))?;
        eprintln!("{STAGING} Give its control planes an admin key and an edge token of their own.");
    }
    runtime.block_on(carom_controlplane::prepare_restored(address))?;
    eprintln!("{address} has a new epoch, and will not repeat a code. Start the control planes.");
    eprintln!("warning: every change since its backup is lost, revocations and blocks included.");
    Ok(())
}
