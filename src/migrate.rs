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
    let flags = [("--store", &engines.store), ("--links", &engines.links), ("--clickhouse", &engines.clickhouse)];
    let flags: Vec<_> = flags.into_iter().filter(|flag| flag.1.is_some()).map(|flag| flag.0).collect();
    if flags.is_empty() {
        return Err(UsageError("say where to: give --store, --links or --clickhouse, or several".into()).into());
    }
    let _lock = data_dir.lock(Plane::Control).context("a migration needs a stopped server")?;
    let (path, runtime) = (data_dir.path()?, tokio::runtime::Runtime::new()?);
    let mut files = "";
    if engines.links.is_none() || carom_controlplane::is_embedded(path, &engines) {
        let migrated = with_progress(|report| runtime.block_on(carom_controlplane::migrate(path, &engines, report)));
        let migrated = migrated.context("nothing has moved, and the server can start as before")?;
        let links = if engines.store.is_some() { count(migrated.links, "link") + " and " } else { String::new() };
        eprintln!("Moved and verified {links}{}.", count(migrated.clicks, "click"));
        files = " The old files stay in its data directory.";
    }
    if let Some(table) = &engines.links {
        let store = engines.store.as_ref();
        let links =
            with_progress(|report| runtime.block_on(carom_controlplane::move_links(path, store, table, report)));
        match links? {
            0 => eprintln!("The links are in {table}."),
            links => eprintln!("Moved and verified {}, which are now in {table}.", count(links, "link")),
        }
    }
    eprintln!("Start the server with the same {} from now on.{files}", flags.join(" and "));
    Ok(())
}

fn with_progress<T>(work: impl FnOnce(&dyn Fn(&str)) -> T) -> T {
    let progress = ProgressBar::new_spinner();
    let outcome = work(&|step| progress.set_message(step.to_owned()));
    progress.finish_and_clear();
    outcome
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
