//! Roll-ups in the shared store, for control planes that have no ClickHouse. They take turns apart from the links.

mod cells;
mod inbox;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use carom_link::KeyBuf;
use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio_postgres::Row;

use super::describe::Described;
use super::once::{self, Arrival, Mark};
use super::rollup::entries::{Total, parse};
use super::rollup::{DAY_MS, MINUTE_MS, Marks, Resolution, SHARDS, Scope, Tally, scope, summary};
use super::{Boot, Carried, OwnerId, Question, Report, Retention, Run, SharedStats, Stats};
use crate::engines::{Address, Column, Db, Part, Postgres, in_one_view};
use crate::error::Result;
use crate::limits::{CDN_MARK_DAYS, LISTED_BOOTS, RANKED_LINKS, SCAN_LINKS};

const PART: Part = Part { name: "stats", migrations: &[include_str!("1-initial.sql")] };
const MARKS: &str = "SELECT name, kind, age, value FROM stats_marks";

pub struct PostgresStats(Postgres);

impl PostgresStats {
    pub async fn open(address: &Address) -> Result<Self> {
        Postgres::open(address, &PART).await.map(Self)
    }

    async fn empty_the_inbox(&self) -> Result<()> {
        for shard in self.0.quick(inbox::shards).await? {
            self.0.write(async |db: Db| inbox::fold(&db, shard as u8).await).await?;
        }
        Ok(())
    }

    /// With what waits in the inbox, but for its heat. `None` for a link that has never been clicked.
    async fn link_totals(&self, links: Vec<(OwnerId, KeyBuf)>) -> Result<Vec<Option<Total>>> {
        let scopes: Vec<_> = links.iter().map(|(owner, key)| Scope::of_link(*owner, key.as_key())).collect();
        let read = async |db: Db| {
            let names = scopes.iter().map(|scope| &scope.0[..]).collect();
            in_one_view(&db, async { tokio::try_join!(cells::totals(&db, names), inbox::read(&db, &scopes, false)) })
                .await
        };
        let (mut folded, waiting) = self.0.quick(read).await?;
        let mut totals: HashMap<&[u8], _> =
            scopes.iter().map(|scope| &scope.0[..]).map(|scope| (scope, None)).collect();
        totals.iter_mut().for_each(|(scope, total)| *total = folded.remove(*scope));
        for entry in waiting.iter().flat_map(|(heads, _)| parse(heads, None)) {
            let entry = entry?;
            if let Some(total) = totals.get_mut(entry.scope).map(Option::get_or_insert_default) {
                total.clicks += entry.clicks.cast_signed();
                total.day = total.day.max(entry.minute / Resolution::Day.minutes());
            }
        }
        Ok(scopes.iter().map(|scope| totals[&scope.0[..]].clone()).collect())
    }
}

/// Says which batches were new, and how many clicks.
async fn count(db: Db, arrival: Arrival<'_>) -> Result<(Vec<bool>, u64)> {
    let known = marks(db.rows(&format!("{MARKS} WHERE name = ANY($1::TEXT[])"), &[&arrival.names()]).await?)?;
    let now_ms = Timestamp::now().as_millisecond();
    let fresh = arrival.sift(known, now_ms);
    let mut entries = summary::of_visits(&fresh.visits);
    fresh.batches.iter().for_each(|batch| summary::add_unknown_codes(&mut entries, batch));
    let columns = [
        Column::texts(&fresh.marks, |mark| mark.name.clone()),
        Column::numbers(&fresh.marks, |mark| mark.kind),
        Column::numbers(&fresh.marks, |mark| mark.age),
        Column::texts(&fresh.marks, |mark| mark.value.clone()),
    ];
    db.insert("stats_marks", &columns, "ON CONFLICT (name) DO UPDATE SET age = excluded.age, value = excluded.value")
        .await?;
    inbox::append(&db, &entries, now_ms).await?;
    Ok((fresh.are_new, fresh.visits.len() as u64))
}

fn marks(rows: Vec<Row>) -> Result<Vec<Mark>> {
    rows.iter()
        .map(|row| {
            Ok(Mark { name: row.try_get(0)?, kind: row.try_get(1)?, age: row.try_get(2)?, value: row.try_get(3)? })
        })
        .collect()
}

async fn kept_from(db: &Db) -> Result<[i64; 3]> {
    Ok(Mark::read(marks(db.rows(&format!("{MARKS} WHERE name = $1"), &[&once::RETENTION]).await?)?.first()))
}

async fn report(db: &Db, question: &Question) -> Result<Report> {
    let mut tally = Tally::new(question, Marks::rolled_up(kept_from(db).await?));
    let scopes: Vec<Scope> = question.subjects.iter().map(Scope::of).collect();
    for Scope(scope) in &scopes {
        for (resolution, part) in tally.parts(scope) {
            for (minute, _, cell) in cells::read(db, scope, resolution, part, true).await? {
                tally.add(resolution, minute, &cell)?;
            }
        }
        if let Some(minutes) = tally.by_minute.clone() {
            let rows = cells::read(db, scope, Resolution::Minute, minutes, false).await?;
            tally.points.extend(rows.into_iter().map(|(minute, clicks, _)| (minute, clicks)));
        }
    }
    for (heads, cells) in inbox::read(db, &scopes, true).await? {
        for entry in parse(&heads, Some(&cells)) {
            let entry = entry?;
            if scopes.iter().any(|scope| scope.0[..] == *entry.scope) {
                tally.add_waiting(&entry)?;
            }
        }
    }
    Ok(tally.finish())
}

/// Some marks of a CDN's clicks that are too old to come again.
async fn old_marks(db: &Db) -> Result<Vec<String>> {
    let sql = "SELECT age FROM stats_marks WHERE kind = $1 ORDER BY age DESC LIMIT 1";
    let Some(newest) = db.one::<i64>(sql, &[&once::CDN]).await? else { return Ok(Vec::new()) };
    db.all(
        "SELECT name FROM stats_marks WHERE kind = $1 AND age < $2 LIMIT 5000",
        &[&once::CDN, &(newest - CDN_MARK_DAYS)],
    )
    .await
}

#[async_trait]
impl Stats for PostgresStats {
    async fn apply(&self, batches: Arc<[Described]>) -> Result<Vec<bool>> {
        Ok(self.0.write(|db| count(db, Arrival::Batches(&batches))).await?.0)
    }

    async fn apply_runs(&self, runs: Vec<Run>) -> Result<u64> {
        Ok(self.0.write(|db| count(db, Arrival::Runs(&runs))).await?.1)
    }

    async fn totals(&self, links: Vec<(OwnerId, KeyBuf)>) -> Result<Vec<u64>> {
        Ok(self
            .link_totals(links)
            .await?
            .into_iter()
            .map(|total| total.map_or(0, |total| total.clicks.cast_unsigned()))
            .collect())
    }

    async fn last_days(&self, links: Vec<(OwnerId, KeyBuf)>) -> Result<Vec<Option<i64>>> {
        Ok(self.link_totals(links).await?.into_iter().map(|total| Some(total?.day)).collect())
    }

    async fn report(&self, question: Question) -> Result<Report> {
        self.0.slow(async |db: Db| in_one_view(&db, report(&db, &question)).await).await
    }

    async fn rank(&self, now_ms: i64, pages: mpsc::Sender<Vec<Vec<u8>>>) -> Result<()> {
        self.empty_the_inbox().await?;
        let sql = "SELECT scope FROM stats_totals
            ORDER BY heat::FLOAT8 * power(0.5::FLOAT8, least(99, greatest(0, $1::INT8 - heat_day))::FLOAT8) DESC, heat_day DESC LIMIT $2";
        let scopes: Vec<Vec<u8>> =
            self.0.slow(async |db: Db| db.all(sql, &[&(now_ms / DAY_MS), &RANKED_LINKS]).await).await?;
        for page in scopes.chunks(SCAN_LINKS) {
            let _ = pages.send(page.iter().map(|scope| scope::name_in(scope).to_vec()).collect()).await;
        }
        Ok(())
    }

    async fn boots(&self) -> Result<Vec<Boot>> {
        let sql = format!("{MARKS} WHERE kind = $1 ORDER BY age DESC LIMIT $2");
        let rows = self.0.slow(async |db: Db| db.rows(&sql, &[&once::BOOT, &LISTED_BOOTS]).await).await?;
        Ok(marks(rows)?.iter().map(|mark| Mark::read(Some(mark))).collect())
    }

    async fn tend(&self, now_ms: i64, retention: Retention) -> Result<bool> {
        let old = self.0.quick(async |db: Db| kept_from(&db).await).await?;
        let new = Marks::rolled_up(old).to_keep(now_ms / MINUTE_MS, retention);
        if new != old {
            let marks = [Mark::of_retention(new)];
            self.0.write(|db| count(db, Arrival::Marks(&marks))).await?;
        }
        let shard = self.0.quick(|db| inbox::overdue(db, now_ms)).await?;
        let (keys, names) =
            self.0.slow(async |db: Db| Ok((cells::expired(&db, new).await?, old_marks(&db).await?))).await?;
        let is_due = shard.is_some() || !keys.is_empty() || !names.is_empty();
        let work = async |db: Db| {
            cells::delete(&db, &keys).await?;
            db.run("DELETE FROM stats_marks WHERE name = ANY($1::TEXT[])", &[&names]).await?;
            if let Some(shard) = shard { inbox::fold(&db, shard as u8).await } else { Ok(()) }
        };
        if is_due { self.0.write(work).await.map(|()| true) } else { Ok(false) }
    }

    async fn erase(&self, owner: OwnerId) -> Result<()> {
        self.empty_the_inbox().await?;
        for shard in 0..SHARDS {
            while self.0.write(async |db: Db| cells::erase(&db, owner, shard).await).await? {}
        }
        Ok(())
    }
}

#[async_trait]
impl SharedStats for PostgresStats {
    /// They are in use only if their store is, which has been checked.
    async fn make_room(&self) -> Result<()> {
        for table in ["inbox", "shards", "cells", "totals", "marks"] {
            self.0.write(async |db: Db| db.script(&format!("DELETE FROM stats_{table} WHERE true")).await).await?;
        }
        Ok(())
    }

    async fn take_in(&self, part: Carried<'_>) -> Result<()> {
        match part {
            Carried::Cells(all) => self.0.write(|db| cells::carry(db, all)).await,
            Carried::Totals(all) => self.0.write(async |db: Db| cells::add_totals(&db, all).await).await,
            Carried::Marks(all) => self.0.write(|db| count(db, Arrival::Marks(all))).await.map(drop),
        }
    }
}
