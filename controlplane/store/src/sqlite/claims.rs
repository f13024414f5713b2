//! Finds the links that hold a draft's claims, and stores new links so that later drafts find them.

use carom_engines::Result;
use carom_link::{Alias, looks};
use carom_model::claims::{Claim, Draft, prefixes};
use carom_model::link::{Link, Source};

use super::codes::Codes;
use super::statements::Statements;
use super::{links, reuse};
use crate::sql::{distinct, rows};

/// Returns one link for each claim that is held. It needs the writer's connection, and writes only to its memory.
pub fn holders(codes: &Codes<'_>, drafts: &[Draft]) -> Result<Vec<Link>> {
    reuse::catch_up(codes.db)?;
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
            codes
                .db
                .run("INSERT INTO link_looks (domain, look, link_id) VALUES (?, ?, ?)", (link.domain.0, look, id))?;
        }
    }
    Ok(())
}
