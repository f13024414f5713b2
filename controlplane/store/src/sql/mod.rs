//! What the SQLite store and the PostgreSQL store do alike.

pub mod batch;
pub mod rows;

use std::collections::HashMap;

use carom_engines::EngineError;
use carom_engines::random::{random_id, random_u64};
use carom_link::DomainId;
use carom_model::link::Link;

use crate::traits::Installation;

/// Saved replies that one commit drops, so that creates never wait long behind it.
pub const FORGOTTEN_REPLIES: i64 = 1000;

pub fn damaged() -> EngineError {
    EngineError::failed("a row of the store is missing or damaged")
}

/// The direction of an `ORDER BY` on ids.
pub fn order(oldest_first: bool) -> &'static str {
    if oldest_first { "ASC" } else { "DESC" }
}

pub fn new_installation() -> Installation {
    let code_key = (u128::from(random_u64()) << 64 | u128::from(random_u64())).to_le_bytes();
    Installation { origin: random_id(), code_key }
}

/// Returns a new `webhook-id`.
pub fn new_message_name() -> String {
    format!("msg_{:016x}{:016x}", random_u64(), random_u64())
}

/// Returns each link once, oldest first.
pub fn distinct(mut links: Vec<Link>) -> Vec<Link> {
    links.sort_unstable_by_key(|link| link.id);
    links.dedup_by_key(|link| link.id);
    links
}

/// What to add to one row of the table `imported_clicks`.
pub struct ClickSum<'a> {
    /// The empty tag stands for all links.
    pub tag: &'a str,
    pub owner: &'a str,
    pub domain: DomainId,
    pub clicks: i64,
}

/// Returns how the sums of imported clicks change when the `added` links take the place of the `removed` ones.
pub fn click_sums<'a>(
    removed: impl IntoIterator<Item = &'a Link>,
    added: impl IntoIterator<Item = &'a Link>,
) -> Vec<ClickSum<'a>> {
    let mut sums: HashMap<_, i64> = HashMap::new();
    let signed = removed.into_iter().map(|link| (link, -1)).chain(added.into_iter().map(|link| (link, 1)));
    for (link, sign) in signed.filter(|(link, _)| link.imported_clicks > 0 && !link.is_erased()) {
        for tag in link.tags.iter().map(String::as_str).chain([""]) {
            *sums.entry((tag, link.owner.as_str(), link.domain)).or_default() +=
                sign * link.imported_clicks.cast_signed();
        }
    }
    let changed = sums.into_iter().filter(|&(_, clicks)| clicks != 0);
    changed.map(|((tag, owner, domain), clicks)| ClickSum { tag, owner, domain, clicks }).collect()
}
