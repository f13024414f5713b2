//! Which links a list asks for, and when it has enough of them.

use carom_link::DomainId;

use crate::links::{Link, Status};

/// What an archived link counts as. Its real size, up to eight times this, is known only once it has been read back.
const ARCHIVED_BYTES: usize = 8 << 10;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub domain: Option<DomainId>,
    pub owner: Option<String>,
    pub text: Option<String>,
    pub tag: Option<String>,
    pub status: Option<Status>,
    pub before_id: Option<i64>,
    /// With this, the oldest come first.
    pub after_id: Option<i64>,
    pub limit: u32,
    /// The list also ends with the link that brings its size in memory to this.
    pub limit_bytes: Option<usize>,
    pub now: i64,
}

impl Filter {
    /// Whether a list of these links has ended at one of its limits, so that more may follow.
    pub fn is_filled_by(&self, links: &[Link]) -> bool {
        self.is_reached(links.len(), links.iter().map(size_bytes).sum())
    }

    fn is_reached(&self, links: usize, size_bytes: usize) -> bool {
        links >= self.limit as usize || self.limit_bytes.is_some_and(|limit| size_bytes >= limit)
    }
}

/// The links that a list has found so far.
pub struct Found<'a> {
    filter: &'a Filter,
    pub links: Vec<Link>,
    size_bytes: usize,
}

impl<'a> Found<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        Self { filter, links: Vec::new(), size_bytes: 0 }
    }

    pub fn push(&mut self, link: Link) {
        self.size_bytes += size_bytes(&link);
        self.links.push(link);
    }

    pub fn is_full(&self) -> bool {
        self.filter.is_reached(self.links.len(), self.size_bytes)
    }
}

/// Roughly the memory that a link takes.
fn size_bytes(link: &Link) -> usize {
    let conditions =
        link.routing.rules.iter().flat_map(|rule| [&rule.country, &rule.device, &rule.language, &rule.query]);
    let texts = link.tags.iter().chain(&link.title).chain(&link.block_reason).chain(conditions.flatten());
    let text_bytes: usize =
        texts.map(String::as_str).chain(link.urls()).map(|text| size_of::<String>() + text.len()).sum();
    size_of::<Link>() + text_bytes + if link.is_archived() { ARCHIVED_BYTES } else { 0 }
}
