//! Long fault runs on each shared store, with every acknowledged write and every receipt checked.

use anyhow::{Result, bail};
use carom_testing::faults::{self, Database, Report};

use crate::Options;
use crate::report::print_table;

pub fn run(options: &Options) -> Result<()> {
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    for (database, name) in [
        (Database::Postgres, "PostgreSQL"),
        (Database::Cockroach, "three CockroachDB nodes"),
        (Database::DynamoDb, "dynalite and Redis"),
    ] {
        let title = format!("Random faults on {name}");
        if !options.wants(&title) {
            continue;
        }
        eprintln!("{title}, with --seed {seed}.");
        let report = faults::run(&options.carom, database, seed, options.faults as usize);
        print(&format!("{title}, with seed {seed}"), &report);
        if let Some(failure) = report.failure() {
            bail!("{failure}");
        }
    }
    Ok(())
}

fn print(title: &str, report: &Report) {
    let totals = [
        report.total_faults(),
        report.duration.as_secs() as usize,
        report.acknowledged_writes,
        report.uncertain_writes,
        report.violations.len(),
    ];
    let headings = ["Faults", "Seconds", "Writes acknowledged", "Writes with 503 or no reply", "Violations"];
    print_table(title, &headings, &[totals.map(|total| total.to_string()).into()]);

    let faults = report.faults.iter().map(|(kind, times)| vec![kind.description().into(), times.to_string()]);
    print_table("The faults", &["Fault", "Times"], &faults.collect::<Vec<_>>());

    let checks = report.checks.iter().map(|(check, times)| {
        let broken = report.violations.iter().filter(|violation| violation.check == *check).count();
        vec![check.promise().into(), times.to_string(), broken.to_string()]
    });
    print_table("The checks", &["Promise", "Checked", "Broken"], &checks.collect::<Vec<_>>());
}
