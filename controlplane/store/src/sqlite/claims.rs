//! Finds the links that hold a code or a draft's other claims, and stores new links so that they are found.

use std::ops::RangeInclusive;

use carom_engines::Result;
use carom_link::{Alias, Code, DomainId, GENERATED_CODE_CHARS, Key, fold, looks};
use carom_model::claims::{Claim, Draft, prefixes};
use carom_model::codes::Permutation;
use carom_model::link::{Link, Source};
use rusqlite::Connection;

use super::links::Wanted;
use super::statements::Statements;
use super::{links, read_installation, reuse};
use crate::sql::{distinct, rows};

/// Returns one link for each claim that is held. It follows a [`reuse::catch_up`] on the writer's connection.
pub fn holders(codes: &Codes<'_>, drafts: &[Draft]) -> Result<Vec<Link>> {
    let mut holders = Vec::new();
    for (draft, may_be_taken) in drafts.iter().zip(codes.sieve(drafts)?) {
        for &claim in draft.claims.iter().filter(|&&claim| claim != Claim::Code || may_be_taken) {
            holders.extend(holder(codes, claim, &draft.link)?);
        }
    }
    Ok(distinct(holders))
}

fn holder(codes: &Codes<'_>, claim: Claim, link: &Link) -> Result<Option<Link>> {
    let (domain, code, holds) = (link.domain, link.code.as_str(), |other: &Link| claim.is_held_by(link, other));
    match claim {
        Claim::Target => reuse::oldest(codes.db, link),
        Claim::Code if !link.ignore_case => codes.find(domain, code),
        Claim::Code => match codes.in_any_case(domain, code, &holds)? {
            // A conflict names the link with the very same code, if there is one.
            Some(other) => Ok(codes.find(domain, code)?.or(Some(other))),
            None => Ok(None),
        },
        Claim::Path => {
            prefixes(code).find_map(|above| codes.in_any_case(domain, above, &holds).transpose()).transpose()
        }
        Claim::Shape => {
            let sql = "SELECT id FROM link_looks CROSS JOIN links
                WHERE link_looks.domain = ? AND look = ? AND id = link_id AND owner <> ?";
            for look in looks(code) {
                if let Some(id) = codes.db.one(sql, (domain.0, look, &link.owner), rows::link_id)? {
                    return links::by_id(codes.db, id);
                }
            }
            codes.plain_look_alike(domain, &link.code, &holds)
        }
    }
}

pub fn insert(codes: &Codes<'_>, made: &[&Link]) -> Result<()> {
    let first = links::insert(codes.db, made, |link| codes.serial_of(link))?;
    // Generated codes, and imported ones of plain ASCII, are found by spelling out what looks like a draft's code.
    let needs_looks = |link: &Link| link.ignore_case && link.source == Source::Api || !Alias::is_plain(&link.code);
    for (id, link) in (first.0..).zip(made).filter(|(_, link)| needs_looks(link)) {
        for look in looks(link.code.as_str()) {
            let sql = "INSERT INTO link_looks (domain, look, link_id) VALUES (?, ?, ?)";
            codes.db.run(sql, (link.domain.0, look, id))?;
        }
    }
    Ok(())
}

/// Finds links by their codes.
///
/// A generated code is turned back into the id that it came from, its *serial*. An index of serials grows at its end,
/// where an index of the codes themselves would cost every create a random page.
pub struct Codes<'a> {
    db: &'a Connection,
    permutation: Permutation,
}

impl<'a> Codes<'a> {
    pub fn of(db: &'a Connection) -> Result<Self> {
        Ok(Self { db, permutation: Permutation::new(&read_installation(db)?.code_key) })
    }

    /// `None` unless the link's code was generated.
    fn serial_of(&self, link: &Link) -> Option<i64> {
        (!link.ignore_case && link.source != Source::Import).then(|| self.serial(link.code.as_str()))?
    }

    pub fn by_keys(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Link>>> {
        let parts = keys.iter().map(|key| Key::from_bytes(key.as_ref()).parts());
        parts.map(|parts| parts.map_or(Ok(None), |(domain, code, _)| self.find(domain, code))).collect()
    }

    /// Returns the link that has `code` exactly, or but for case if that link ignores case.
    fn find(&self, domain: DomainId, code: &str) -> Result<Option<Link>> {
        let rest = "WHERE domain = ? AND folded = ? AND (code = ? OR ignore_case)";
        match self.generated(domain, &[code.into()], &|_| true)? {
            None => links::first(self.db, rest, (domain.0, fold(code), code), &|_| true),
            found => Ok(found),
        }
    }

    /// Returns a wanted link whose code equals `code` but for case.
    fn in_any_case(&self, domain: DomainId, code: &str, is_wanted: Wanted<'_>) -> Result<Option<Link>> {
        let folded = fold(code);
        match self.generated(domain, &generated_spellings(&folded), is_wanted)? {
            None => self.chosen(domain, &folded, is_wanted),
            found => Ok(found),
        }
    }

    /// Returns a wanted link whose code is plain ASCII, and could look like `code`.
    fn plain_look_alike(&self, domain: DomainId, code: &Code, is_wanted: Wanted<'_>) -> Result<Option<Link>> {
        let spellings = Alias::generated_look_alikes(code, false);
        if let found @ Some(_) = self.generated(domain, &spellings, is_wanted)? {
            return Ok(found);
        }
        let sql = "SELECT 1 FROM links WHERE domain = ?1 AND folded >= ?2 AND folded < ?2 || char(127)";
        let mut begins = self.db.prepare_cached(sql)?;
        let spellings = Alias::plain_look_alikes(code, true, |start| begins.exists((domain.0, start)).unwrap_or(false));
        spellings.iter().find_map(|folded| self.chosen(domain, folded, is_wanted).transpose()).transpose()
    }

    /// Returns false for each draft whose code is surely free. The rows of an import are sorted, so their codes are
    /// neighbours in the index, and one range of it answers for all.
    fn sieve(&self, drafts: &[Draft]) -> Result<Vec<bool>> {
        let keys: Vec<_> = drafts.iter().map(|Draft { link, .. }| (link.domain.0, fold(link.code.as_str()))).collect();
        // A single code is looked up just as fast.
        let Some((least, greatest)) = keys.iter().min().zip(keys.iter().max()).filter(|_| keys.len() > 1) else {
            return Ok(vec![true; keys.len()]);
        };
        let sql = "SELECT domain, folded FROM links INDEXED BY links_by_code
            WHERE folded IS NOT NULL AND (domain, folded) BETWEEN (?, ?) AND (?, ?) ORDER BY domain, folded LIMIT ?";
        let range = (least.0, &least.1, greatest.0, &greatest.1, keys.len() as i64);
        let taken = self.db.all(sql, range, |row| Ok((row.number(0)? as u32, row.string(1)?)))?;
        let (is_cut_short, issued) = (taken.len() == keys.len(), self.issued()?);
        let may_be_generated = |link: &Link, folded: &str| match link.ignore_case {
            _ if issued.is_empty() => false,
            true => folded.len() == GENERATED_CODE_CHARS,
            false => self.serial(link.code.as_str()).is_some_and(|serial| issued.contains(&serial)),
        };
        let may_be_taken = |(draft, key): (&Draft, &(u32, String))| {
            is_cut_short || taken.binary_search(key).is_ok() || may_be_generated(&draft.link, &key.1)
        };
        Ok(drafts.iter().zip(&keys).map(may_be_taken).collect())
    }

    fn serial(&self, code: &str) -> Option<i64> {
        self.permutation.id_of(code).map(u64::cast_signed)
    }

    /// Returns the range that all stored serials lie in.
    fn issued(&self) -> Result<RangeInclusive<i64>> {
        let sql = "SELECT coalesce((SELECT min(serial) FROM links WHERE serial IS NOT NULL), 1),
            coalesce((SELECT max(serial) FROM links WHERE serial IS NOT NULL), 0)";
        self.db.only(sql, (), |row| Ok(row.number(0)?..=row.number(1)?))
    }

    fn generated(&self, domain: DomainId, codes: &[String], is_wanted: Wanted<'_>) -> Result<Option<Link>> {
        let mut serials: Vec<i64> = codes.iter().filter_map(|code| self.serial(code)).collect();
        if serials.len() > 1 {
            // Hardly any of them has been issued.
            let issued = self.issued()?;
            serials.retain(|serial| issued.contains(serial));
        }
        let find = |serial| links::first(self.db, "WHERE serial = ? AND domain = ?", (serial, domain.0), is_wanted);
        serials.into_iter().find_map(|serial| find(serial).transpose()).transpose()
    }

    /// Looks among the aliases and the imported codes.
    fn chosen(&self, domain: DomainId, folded: &str, is_wanted: Wanted<'_>) -> Result<Option<Link>> {
        links::first(self.db, "WHERE domain = ? AND folded = ?", (domain.0, folded), is_wanted)
    }
}

/// Returns the codes that could have been generated and fold to this one. There are at most 128.
fn generated_spellings(folded: &str) -> Vec<String> {
    if folded.len() != GENERATED_CODE_CHARS || !folded.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Vec::new();
    }
    folded.chars().fold(vec![String::new()], |starts, c| {
        let cases = [c, c.to_ascii_uppercase()].into_iter().take(1 + usize::from(c.is_ascii_lowercase()));
        cases.flat_map(|c| starts.iter().map(move |start| format!("{start}{c}"))).collect()
    })
}
