//! Decides on many codes with few round trips: all that could be in their way is read first, and the rest is done in memory.

use std::collections::{HashMap, HashSet};

use carom_link::{Alias, GENERATED_CODE_CHARS, MAX_PREFIX_SEGMENTS, looks};

use super::labels::{self, Label};
use super::{counters, links, log, row};
use crate::engines::Db;
use crate::links::Link;
use crate::store::{Conflict, Result};

/// The links of one shape that are looked at for another owner's.
const LINKS_PER_LABEL: usize = 100;

/// What is to be known before a link is decided on.
#[derive(Default)]
pub struct Wanted {
    folded: HashSet<Vec<u8>>,
    labels: HashSet<Label>,
}

impl Wanted {
    pub fn code_of(&mut self, link: &Link) {
        self.folded.insert(row::folded(link));
        self.folded.extend(prefixes(link));
    }

    pub fn twin_of(&mut self, link: &Link) {
        self.labels.extend(labels::reuse(link));
    }

    pub fn look_alikes_of(&mut self, link: &Link) {
        self.labels.extend(labels::shapes(link));
        self.folded.extend(generated_look_alikes(link));
    }
}

pub struct Claims {
    by_folded: HashMap<Vec<u8>, Vec<Link>>,
    by_label: HashMap<Label, Vec<Link>>,
    wanted_labels: HashSet<Label>,
    last_id: i64,
    pub made: Vec<Link>,
}

impl Claims {
    pub async fn read(db: &Db, wanted: Wanted) -> Result<Self> {
        let (folded, labels): (Vec<_>, Vec<_>) =
            (wanted.folded.into_iter().collect(), wanted.labels.iter().cloned().collect());
        let (by_folded, by_label, last_id) = tokio::try_join!(
            links::by_folded(db, &folded),
            links::by_labels(db, &labels, LINKS_PER_LABEL),
            counters::read(db, counters::LINKS)
        )?;
        Ok(Self { by_folded, by_label, wanted_labels: wanted.labels, last_id, made: Vec::new() })
    }

    /// The link that a request for this one's code would get.
    pub fn holder(&self, link: &Link) -> Option<&Link> {
        links::matching(self.namesakes(link), link.code.as_str())
    }

    /// The links whose codes equal its own but for case.
    pub fn namesakes(&self, link: &Link) -> &[Link] {
        self.with_folded(&row::folded(link))
    }

    /// The oldest link that it would merely repeat.
    pub fn twin(&self, link: &Link) -> Option<&Link> {
        let is_twin = |other: &&Link| (&other.owner, &other.url, other.domain) == (&link.owner, &link.url, link.domain);
        self.by_label.get(&labels::reuse(link)?)?.iter().find(is_twin)
    }

    /// Another owner's link that forwards the path at which it would be.
    pub fn above(&self, link: &Link) -> Option<&Link> {
        prefixes(link)
            .flat_map(|key| self.with_folded(&key))
            .find(|other| other.behaviour.forward_path && other.owner != link.owner)
    }

    pub fn alias_conflict(&self, link: &Link) -> Option<Conflict> {
        if !self.namesakes(link).is_empty() {
            return Some(Conflict::Taken);
        } else if self.above(link).is_some() {
            return Some(Conflict::BeneathAnotherOwner);
        }
        let shapes = looks(link.code.as_str());
        let chosen = labels::shapes(link).filter_map(|label| self.by_label.get(&label)).flatten();
        let mut others = chosen.chain(generated_look_alikes(link).flat_map(|key| self.with_folded(&key)));
        others
            .any(|other| {
                other.owner != link.owner && looks(other.code.as_str()).iter().any(|look| shapes.contains(look))
            })
            .then_some(Conflict::LooksAlike)
    }

    /// Gives it its id. Later claims find it in their way.
    pub fn make(&mut self, link: &Link) -> &Link {
        self.last_id += 1;
        let link = Link { id: self.last_id, ..link.clone() };
        if !self.wanted_labels.is_empty() {
            for label in labels::of(&link).into_iter().filter(|label| self.wanted_labels.contains(label)) {
                self.by_label.entry(label).or_default().push(link.clone());
            }
        }
        self.by_folded.entry(row::folded(&link)).or_default().push(link.clone());
        self.made.push(link);
        &self.made[self.made.len() - 1]
    }

    pub async fn store(&self, db: &Db) -> Result<()> {
        if self.made.is_empty() {
            return Ok(());
        }
        let count = counters::add(db, counters::LINKS, self.made.len() as i64);
        tokio::try_join!(log::append(db, &self.made), links::insert(db, &self.made), count).map(drop)
    }

    fn with_folded(&self, key: &[u8]) -> &[Link] {
        self.by_folded.get(key).map_or(&[], Vec::as_slice)
    }
}

fn folded_key(link: &Link, code: &str) -> Vec<u8> {
    carom_link::KeyBuf::folded(link.domain, code).into_bytes()
}

fn prefixes(link: &Link) -> impl Iterator<Item = Vec<u8>> {
    let code = link.code.as_str();
    code.match_indices('/').take(MAX_PREFIX_SEGMENTS).map(move |(slash, _)| folded_key(link, &code[..slash]))
}

fn generated_look_alikes(link: &Link) -> impl Iterator<Item = Vec<u8>> {
    let codes = Alias::plain_look_alikes(&link.code, true, |start| start.len() <= GENERATED_CODE_CHARS);
    codes.into_iter().map(move |code| folded_key(link, &code))
}
