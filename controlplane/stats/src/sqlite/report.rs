//! Answers from the fewest aggregates that cover a range, and from the inbox. The cost follows the range, not the clicks.

use carom_engines::Result;
use hashbrown::HashMap;
use rusqlite::{Connection, OptionalExtension};

use super::{extents, inbox, table};
use crate::question::{Question, Report};
use crate::rollup::{ReportBuilder, Resolution, Scope};

pub fn totals(db: &Connection, scopes: &[Scope]) -> Result<Vec<u64>> {
    let mut waiting: HashMap<&[u8], u64> = scopes.iter().map(|scope| (&scope.0[..], 0)).collect();
    for shard in scopes.iter().map(Scope::shard).collect::<hashbrown::HashSet<_>>() {
        inbox::read(db, shard, false, |entry| {
            waiting.get_mut(entry.scope).into_iter().for_each(|clicks| *clicks += entry.clicks);
            Ok(())
        })?;
    }
    let mut statement = db.prepare_cached("SELECT clicks FROM totals WHERE scope = ?")?;
    let total = |scope: &Scope| {
        let folded = statement.query_row([&scope.0[..]], |row| row.get(0)).optional()?;
        Ok(folded.map_or(0, i64::cast_unsigned) + waiting[&scope.0[..]])
    };
    scopes.iter().map(total).collect()
}

pub fn report(db: &Connection, question: &Question) -> Result<Report> {
    let mut builder = ReportBuilder::new(question, extents::read(db)?);
    let scopes: Vec<Scope> = question.subjects.iter().map(Scope::of).collect();
    for scope in scopes.iter().map(|scope| &scope.0[..]) {
        for (resolution, part) in builder.parts(scope) {
            table::walk(db, resolution, part, scope, |row| {
                row.open(|encoded| builder.add(resolution, row.minute, encoded))
            })?;
        }
        if let Some(minutes) = builder.by_minute.clone() {
            table::walk(db, Resolution::Minute, minutes, scope, |row| {
                builder.points.push((row.minute, row.clicks));
                Ok(())
            })?;
        }
    }
    for shard in scopes.iter().map(Scope::shard).collect::<hashbrown::HashSet<_>>() {
        let is_asked = |scope: &[u8]| scopes.iter().any(|asked| asked.0[..] == *scope);
        inbox::read(db, shard, true, |entry| if is_asked(entry.scope) { builder.add_waiting(&entry) } else { Ok(()) })?;
    }
    Ok(builder.finish())
}

pub fn last_days(db: &Connection, scopes: &[Scope]) -> Result<Vec<Option<i64>>> {
    let mut statement = db.prepare_cached("SELECT heat_day FROM totals WHERE scope = ?")?;
    let mut days = HashMap::new();
    for scope in scopes {
        days.insert(&scope.0[..], statement.query_row([&scope.0[..]], |row| row.get(0)).optional()?);
    }
    for shard in scopes.iter().map(Scope::shard).collect::<hashbrown::HashSet<_>>() {
        inbox::read(db, shard, false, |entry| {
            days.get_mut(entry.scope)
                .into_iter()
                .for_each(|day| *day = Some(entry.minute / Resolution::Day.minutes()).max(*day));
            Ok(())
        })?;
    }
    Ok(scopes.iter().map(|scope| days[&scope.0[..]]).collect())
}
