//! The labels by which links are found. They stand in for partial indexes, which CockroachDB 19 and DynamoDB lack.
//!
//! They are stored. The first byte tells their kinds apart.

use std::collections::{HashMap, HashSet};

use carom_link::{Alias, GENERATED_CODE_CHARS, KeyBuf, looks};
use carom_model::claims::{Claim, Draft, prefixes};
use carom_model::link::{Link, LinkId, Source};
use carom_model::list::Index;

pub type Label = Vec<u8>;

/// When the link expires, unless it has lost its target.
pub fn listed_expiry(link: &Link) -> Option<i64> {
    link.behaviour.expires_at.filter(|_| !link.url.is_empty())
}

pub fn but_expiry(link: &Link) -> Vec<Label> {
    let mut labels: Vec<_> = Index::all_with(link).filter_map(|index| of_index(&index)).collect();
    labels.extend(reuse(link));
    // A standard generated code that looks like an alias is found by spelling it out.
    if link.ignore_case || link.source == Source::Import || link.code.as_str().len() != GENERATED_CODE_CHARS {
        labels.extend(shapes(link));
    }
    labels.sort_unstable();
    labels.dedup();
    labels
}

/// `None` for the two indexes that the table `links` has itself.
pub fn of_index(index: &Index) -> Option<Label> {
    Some(match index {
        Index::All | Index::Owner(_) => return None,
        Index::Tag(name) => [b"#", name.as_bytes()].concat(),
        Index::Metadata(hash) => [b"m", &hash.to_be_bytes()[..]].concat(),
        Index::Domain(id) => [b"d", &id.0.to_be_bytes()[..]].concat(),
        Index::Blocked => b"b".into(),
        Index::Revoked => b"r".into(),
        Index::Limited => b"t".into(),
        Index::Pinned => b"p".into(),
    })
}

/// In PostgreSQL, a link that has claimed its target is found through that claim, and is stored without this label.
pub fn reuse(link: &Link) -> Option<Label> {
    link.reuse_hash().map(|hash| [b"=", &hash.to_be_bytes()[..]].concat())
}

/// Within a shard, these labels sort by their time.
pub fn expiry(shard: u8, second: i64) -> Label {
    let mut label = if shard == 0 { vec![b'e'] } else { vec![b'E', shard] };
    label.extend((second ^ i64::MIN).to_be_bytes());
    label
}

pub fn second_of(expiry: &[u8]) -> i64 {
    expiry.last_chunk().map_or(0, |&bytes| i64::from_be_bytes(bytes) ^ i64::MIN)
}

/// The first and the last label of one tag, or of all. No text has the byte 255.
pub fn of_tags(tag: Option<String>) -> (Label, Label) {
    let one = tag.and_then(|tag| of_index(&Index::Tag(tag)));
    one.map_or((b"#".into(), b"#\xff".into()), |label| (label.clone(), label))
}

pub fn tag_of(label: &[u8]) -> String {
    String::from_utf8_lossy(label.get(1..).unwrap_or_default()).into()
}

pub fn shapes(link: &Link) -> impl Iterator<Item = Label> {
    let domain = link.domain.0.to_be_bytes();
    looks(link.code.as_str()).into_iter().map(move |look| [b"~", &domain[..], look.as_bytes()].concat())
}

/// Looks among the links with one label for the oldest that holds a claim.
pub struct LabelSearch<'a> {
    pub label: Label,
    pub claim: Claim,
    pub draft: &'a Link,
    /// The links up to this one do not hold it.
    pub after: LinkId,
}

/// Returns the folded keys and the labels under which holders of the drafts' claims are stored.
pub fn places_to_look<'a>(drafts: &[&'a Draft]) -> (Vec<Vec<u8>>, Vec<LabelSearch<'a>>) {
    let (mut keys, mut searches) = (HashSet::new(), HashMap::new());
    for Draft { link, claims } in drafts {
        let key = |code: &str| KeyBuf::folded(link.domain, code).into_bytes();
        for &claim in *claims {
            let mut search = |label: Label| {
                let search = LabelSearch { label: label.clone(), claim, draft: link, after: LinkId::NONE };
                searches.insert((label, link.domain, &link.owner), search);
            };
            match claim {
                Claim::Target => reuse(link).into_iter().for_each(&mut search),
                Claim::Code => _ = keys.insert(key(link.code.as_str())),
                Claim::Path => keys.extend(prefixes(link.code.as_str()).map(key)),
                Claim::Shape => {
                    shapes(link).for_each(&mut search);
                    // Generated codes have no labels for their shapes, so those that would look alike are spelled out.
                    let codes = Alias::generated_look_alikes(&link.code, true);
                    keys.extend(codes.iter().map(|code| key(code)));
                }
            }
        }
    }
    (keys.into_iter().collect(), searches.into_values().collect())
}
