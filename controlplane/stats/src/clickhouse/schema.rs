//! The tables, on one server or on a cluster.
//!
//! On a cluster, each is a replicated table `NAME_shard` on every server, and a `Distributed` table `NAME` over those.

use carom_engines::{EngineError, Result};

use super::client::{Server, Session};

const VERSION: usize = 2;

/// The columns of `clicks` that version 2 has added.
const ADDED_TO_CLICKS: [&str; 5] =
    ["id UInt64", "qr UInt8", "utm_source String", "utm_medium String", "utm_campaign String"];

pub const CLICKS: &str = "turn UInt64, kind UInt8, day UInt32, time_ms UInt64, owner UInt64, link String, domain UInt32, \
    tags Array(String), visitor UInt64, country String, referrer String, device UInt8, browser UInt8, os UInt8, \
    destination UInt16, weight UInt64, marks String, id UInt64, qr UInt8, utm_source String, utm_medium String, \
    utm_campaign String";
pub const DAYS: &str = "scope String, owner UInt64, dimension UInt8, day UInt32, value String, total UInt64";
pub const CARRIED: &str = "scope String, owner UInt64, resolution UInt8, minute UInt32, total UInt64, cell String";

struct Table {
    name: &'static str,
    columns: &'static str,
    /// What comes before `MergeTree` in the engine's name, and the engine's argument.
    engine: (&'static str, &'static str),
    keys: &'static str,
}

const TABLES: [Table; 9] = [
    // One row for each click, and one for each commit. `docs/formats.md` gives the columns. A commit must stay in one
    // partition. The time is named there only so that each part notes its range, and can be skipped.
    Table {
        name: "clicks",
        columns: CLICKS,
        engine: ("", ""),
        keys: "PARTITION BY (intDiv(turn, 100000), bitAnd(time_ms, 0)) ORDER BY (day, owner, link)",
    },
    // `rolls.rs` explains these three.
    Table {
        name: "sums",
        columns: "roll UInt64, resolution UInt8, scope String, owner UInt64, dimension UInt8, minute UInt32, value String, \
            total UInt64",
        engine: ("Summing", "total"),
        keys: "PARTITION BY roll ORDER BY (scope, owner, resolution, dimension, minute, value)",
    },
    Table {
        name: "sketches",
        columns: "resolution UInt8, scope String, owner UInt64, minute UInt32, sketch AggregateFunction(uniqCombined, UInt64)",
        engine: ("Aggregating", ""),
        keys: "ORDER BY (scope, owner, resolution, minute)",
    },
    Table { name: "rolls", columns: "roll UInt64, about String", engine: ("", ""), keys: "ORDER BY roll" },
    // The cells that `carom migrate` has brought from the embedded stats.
    Table { name: "carried", columns: CARRIED, engine: ("", ""), keys: "ORDER BY (scope, owner, resolution, minute)" },
    // Version 1 rolled clicks up into these two. `carom migrate` still puts each link's total into the first.
    Table {
        name: "days",
        columns: DAYS,
        engine: ("Summing", "total"),
        keys: "ORDER BY (scope, owner, dimension, day, value)",
    },
    Table {
        name: "visitors",
        columns: "scope String, owner UInt64, day UInt32, sketch AggregateFunction(uniqCombined, UInt64)",
        engine: ("Aggregating", ""),
        keys: "ORDER BY (scope, owner, day)",
    },
    // The checkpoints of version 1.
    Table {
        name: "marks",
        columns: "name String, kind UInt8, age UInt64, value String, turn UInt64",
        engine: ("Replacing", "turn"),
        keys: "ORDER BY name",
    },
    Table { name: "versions", columns: "version UInt64", engine: ("", ""), keys: "ORDER BY version" },
];

/// The tables that hold anything about an owner.
pub const OWNED: [&str; 6] = ["clicks", "sums", "sketches", "carried", "days", "visitors"];

/// A column that is cheap to read, of a table from which rows are deleted.
pub fn any_column(table: &str) -> &'static str {
    if OWNED.contains(&table) { "owner" } else { "roll" }
}

/// Makes the database, and brings its tables up to date. Each step does no harm when it is repeated.
pub async fn prepare(Session { client, server }: Session<'_>, is_newer: bool) -> Result<()> {
    let (database, everywhere) = (client.database(), client.on_cluster());
    let run = async |sql: String| server.ask(&sql).await;
    let exists = async |table: &str| {
        Ok::<_, EngineError>(
            run(format!("EXISTS TABLE `{database}`.{table} FORMAT RowBinary")).await?.number::<1>()? == 1,
        )
    };
    let has_database =
        run(format!("SELECT 1 FROM system.databases WHERE name = '{database}' FORMAT RowBinary")).await?.has_more();
    let mut found = 0;
    if has_database && exists("versions").await? {
        match (client.cluster.is_some(), exists("versions_shard").await?) {
            (true, false) => {
                return Err(EngineError::other("its tables are on one server; give a cluster a new database"));
            }
            (false, true) => return Err(EngineError::other("its tables are on a cluster; add ?cluster=NAME")),
            _ => {}
        }
        found = run(format!("SELECT max(version) FROM `{database}`.versions FORMAT RowBinary")).await?.number::<8>()?
            as usize;
    }
    if found > VERSION {
        return Err(EngineError::Newer { found, known: VERSION });
    } else if found == VERSION {
        return Ok(());
    }
    if !has_database || client.cluster.is_some() {
        run(format!("CREATE DATABASE IF NOT EXISTS `{database}`{everywhere}")).await?;
    }
    let synced = if is_newer { " SETTINGS fsync_after_insert = 1, fsync_part_directory = 1" } else { "" };
    for Table { name, columns, engine: (kind, argument), keys } in TABLES {
        let create =
            |name: &str| format!("CREATE TABLE IF NOT EXISTS `{database}`.{name}{everywhere} ({columns}) ENGINE =");
        let Some(cluster) = &client.cluster else {
            run(format!("{} {kind}MergeTree({argument}) {keys}{synced}", create(name))).await?;
            continue;
        };
        let arguments = format!("'/clickhouse/tables/{{shard}}/{database}/{name}', '{{replica}}', {argument}");
        let (local, arguments) = (client.local(name), arguments.trim_end_matches([',', ' ']));
        run(format!("{} Replicated{kind}MergeTree({arguments}) {keys}{synced}", create(&local))).await?;
        run(format!("{} Distributed('{cluster}', '{database}', '{local}')", create(name))).await?;
    }
    add_columns(server, database).await?;
    run(format!("INSERT INTO `{database}`.{} SELECT toUInt64({VERSION})", client.local("versions"))).await.map(drop)
}

/// Version 18 has no `ADD COLUMN IF NOT EXISTS`.
async fn add_columns(server: &Server, database: &str) -> Result<()> {
    let has_them = async || server.ask(&format!("SELECT utm_campaign FROM `{database}`.clicks LIMIT 0")).await.is_ok();
    if has_them().await {
        return Ok(());
    }
    let additions = ADDED_TO_CLICKS.map(|column| format!("ADD COLUMN {column}")).join(", ");
    match server.ask(&format!("ALTER TABLE `{database}`.clicks {additions}")).await {
        // Another control plane may have been quicker.
        Err(error) if !has_them().await => Err(error),
        _ => Ok(()),
    }
}
