//! The one function that answers a request, whatever its HTTP version. It owns no socket and no clock.

mod brand;
mod link;
mod location;
mod pages;
mod reply;
#[cfg(test)]
mod tests;
mod trial;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use bytes::Bytes;
use carom_link::{DomainId, Key, MAX_TARGET_BYTES, Match, Matcher, Record, varint};
use carom_wire::{Domain, Fill, Ruling, Sequence, Verdict};

pub use pages::{PAGE_POLICY, Page};
pub use reply::{CORS_FIELDS, Reply, cache_control, format_in};
pub use trial::try_request;

use self::brand::Brand;
use self::link::Visit;
use self::pages::Reported;
use crate::clock::Now;
use crate::limits;
use crate::links::{Found, Generation, Links, Site, SiteFile};
use crate::request::{Method, Request};

/// The path of the form for reporting a link. Its query is the link's code.
const REPORT_PATH: &[u8] = b".well-known/report";

/// The state of the edge that a decision is based on.
#[derive(Clone, Copy)]
pub struct EdgeView<'a> {
    pub links: &'a Links,
    pub generation: Option<&'a Generation>,
    pub site: &'a Site,
    pub max_stale: Option<Duration>,
    /// How long a CDN may keep a redirect. Zero means that it may not.
    pub shared_seconds: u32,
    pub fetched: Fetched<'a>,
}

impl EdgeView<'_> {
    fn has_control_plane(&self) -> bool {
        !matches!(self.fetched.catch_up, CatchUp::Standalone)
    }
}

/// What a request has fetched from the control plane so far.
#[derive(Clone, Copy)]
pub struct Fetched<'a> {
    pub catch_up: CatchUp<'a>,
    /// The answer to this request's visit check.
    pub verdict: Option<LinkVerdict<'a>>,
}

/// The control plane's answer to a visit check, with the key of the link that it is about.
#[derive(Clone, Copy)]
pub struct LinkVerdict<'a> {
    pub key: &'a [u8],
    pub verdict: &'a Verdict,
}

impl<'a> From<CatchUp<'a>> for Fetched<'a> {
    #[inline]
    fn from(catch_up: CatchUp<'a>) -> Self {
        Self { catch_up, verdict: None }
    }
}

/// Whether the edge has caught up with the control plane since the request arrived. Until it has, an unknown code may
/// be a link that was made a moment ago.
#[derive(Clone, Copy)]
pub enum CatchUp<'a> {
    NotAsked,
    /// It has caught up, and has looked up the keys that the request lacked.
    Done(&'a Lookups),
    Unreachable,
    /// There is no control plane: the snapshot is all there is.
    Standalone,
}

/// The results of looking up some exact keys in the store, as of one point in the feed.
#[derive(Default)]
pub struct Lookups {
    pub epoch: u64,
    pub sequence: Sequence,
    pub fills: HashMap<Bytes, Fill>,
    /// The keys that have no fill because their links are in the archive.
    pub archived: HashSet<Bytes>,
}

impl Lookups {
    /// Whether these results may still be used. A later change to one of the links is in the overlay, which is searched
    /// first. But a newer snapshot empties the overlay, and then nothing would hide an outdated result.
    fn hold_for(&self, generation: &Generation) -> bool {
        let lineage = generation.snapshot.summary().lineage;
        lineage.epoch == self.epoch && Sequence(lineage.sequence) <= self.sequence
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Reply(Reply),
    /// Fetch this, then decide again.
    Need(Need),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Catching up with the feed, and a look-up of [`Decider::missing_keys`] if there are any.
    CatchUp,
    /// One of the remaining visits of the link [`Decider::key`].
    Visit,
    /// A check of the password in the request's form, and a visit if the link counts them.
    Password,
    /// Storing the abuse report in the request's form.
    Report,
}

/// Offers `visit` the keys that a request to this domain may mean.
#[inline]
fn find<'p, T>(
    matcher: &mut Matcher,
    domain: &Domain,
    request: &Request<'p>,
    visit: impl FnMut(Key<'_>, Match<'p>) -> Option<T>,
) -> Option<T> {
    #[inline(never)]
    fn of_old_site<'p, T>(
        matcher: &mut Matcher,
        domain: DomainId,
        request: &Request<'p>,
        visit: impl FnMut(Key<'_>, Match<'p>) -> Option<T>,
    ) -> Option<T> {
        matcher.find_old_address(domain, (request.path, request.query), visit)
    }
    let id = DomainId(domain.id);
    if domain.old_addresses { of_old_site(matcher, id, request, visit) } else { matcher.find(id, request.path, visit) }
}

/// One core's buffers for deciding, sized up front so that a hit allocates nothing.
pub struct Decider {
    matcher: Matcher,
    text: Vec<u8>,
    missing: Vec<u8>,
    /// Whether the last request that matched a link had its query joined to the code with `&`.
    has_stray_query: bool,
}

impl Default for Decider {
    fn default() -> Self {
        Self {
            matcher: Matcher::default(),
            text: Vec::with_capacity(MAX_TARGET_BYTES + 3 * limits::HEAD_BYTES),
            missing: Vec::with_capacity(limits::HEAD_BYTES),
            has_stray_query: false,
        }
    }
}

impl Decider {
    #[inline]
    pub fn decide(&mut self, request: &Request<'_>, view: &EdgeView<'_>, now: Now) -> Decision {
        let page = |page| Decision::Reply(Reply::Page(page));
        let domain = view.site.domain_of(request.host);
        // An ACME challenge that the edge lacks is treated as an unknown code, so the edge catches up with the feed
        // before it answers.
        if (request.path.starts_with(b".") || request.path.is_empty() && !domain.old_addresses)
            && let Some(decision) = self.answer_site_path(request, domain, view)
        {
            return decision;
        }
        let Some(generation) = view.generation else { return page(Page::Unavailable) };
        if view.max_stale.is_some_and(|limit| view.links.is_staler_than(limit, now.uptime)) {
            return page(Page::Unavailable);
        }
        let lookups = match view.fetched.catch_up {
            CatchUp::Done(lookups) if lookups.hold_for(generation) => Some(&lookups.fills),
            _ => None,
        };

        let Self { matcher, text, missing, has_stray_query } = self;
        missing.clear();
        let mut asked = false;
        let mut fill: Option<&Fill> = None;
        let matched = find(matcher, domain, request, |key, how| {
            asked = true;
            if !key.is_folded() {
                fill = None;
            }
            generation.look_up(key, |found| {
                let record = match found {
                    Found::Held(record) => record,
                    Found::Absent => return None,
                    Found::Unknown => {
                        if !key.is_folded() {
                            fill = lookups.and_then(|fills| fills.get(key.as_bytes()));
                            if fill.is_none() {
                                varint::write_bytes(missing, key.as_bytes());
                            }
                        }
                        Record::parse(fill.filter(|fill| fill.folded == key.is_folded())?.record.as_ref()?)?
                    }
                };
                let applies = record.forwards_path() || !matches!(how, Match::Prefix { .. });
                let mended = if how == Match::Trimmed { request.with_stray_query(key) } else { None };
                *has_stray_query = mended.is_some();
                let request = mended.as_ref().unwrap_or(request);
                applies.then(|| (how, Visit { key, how, request, view, now }.decide(record, text)))
            })
        });

        // A match of the whole path is final. No new link can outrank it, because a code may not differ only in case
        // from one that ignores case.
        // But among old addresses, a link with the request's query may be outside the hot set.
        let may_be_outranked = domain.old_addresses
            && !self.missing.is_empty()
            && matches!(view.fetched.catch_up, CatchUp::NotAsked | CatchUp::Done(_));
        let decision = match matched {
            _ if may_be_outranked => return Decision::Need(Need::CatchUp),
            Some((Match::Whole, decision)) => return decision,
            Some((_, decision)) => decision,
            // Paths such as `robots.txt` are tried after the links, because an imported link may have such a code.
            None => match self.answer_site_path(request, domain, view) {
                Some(decision) => return decision,
                None => page(if request.is_read() { Page::NotFound } else { Page::MethodNotAllowed }),
            },
        };
        match view.fetched.catch_up {
            _ if !asked => decision,
            CatchUp::Standalone => decision,
            CatchUp::Done(_) if self.missing.is_empty() => decision,
            CatchUp::NotAsked | CatchUp::Done(_) => Decision::Need(Need::CatchUp),
            CatchUp::Unreachable if matched.is_some() && self.missing.is_empty() => decision,
            CatchUp::Unreachable => page(Page::Unavailable),
        }
    }

    /// Answers for the paths that are not links: the domain's root, its files, and the form for reports.
    #[cold]
    fn answer_site_path(&mut self, request: &Request<'_>, domain: &Domain, view: &EdgeView<'_>) -> Option<Decision> {
        if request.path == REPORT_PATH && view.has_control_plane() {
            self.matcher.find(DomainId(domain.id), request.query, |_, _| Some(()))?;
            let page = match view.fetched.verdict.map(|about| about.verdict.ruling()) {
                None if request.method == Method::Post => return Some(Decision::Need(Need::Report)),
                None => {
                    let link = Reported { key: Key::from_bytes(&[]), base_path: "" };
                    pages::write_page_of_link(&mut self.text, Page::ReportForm, link, &Brand::default());
                    return Some(Decision::Reply(Reply::Form(Page::ReportForm)));
                }
                Some(Ruling::Granted) => Page::Reported,
                Some(Ruling::TooManyAttempts) => Page::TooManyAttempts,
                Some(_) => Page::Unavailable,
            };
            return Some(Decision::Reply(Reply::Page(page)));
        }
        let (text, reply) = match request.path {
            _ if !request.is_read() => return None,
            [] => (domain.root_url.as_deref()?, Reply::Fallback),
            path => match view.site.file(domain, path)? {
                SiteFile::Text(text) => (text, Reply::Text),
                SiteFile::Json(json) => (json, Reply::Json),
            },
        };
        self.set_text(text.as_bytes());
        Some(Decision::Reply(reply))
    }

    /// Returns the reply, or what the domain has in place of a page that says that a link is unknown or over.
    #[inline]
    pub fn as_the_domain_has_it(&mut self, reply: Reply, site: &Site, request: &Request<'_>) -> Reply {
        match reply {
            Reply::Page(page @ (Page::NotFound | Page::Expired | Page::Gone)) => {
                self.in_place_of(page, site.domain_of(request.host), request)
            }
            _ => reply,
        }
    }

    #[cold]
    fn in_place_of(&mut self, page: Page, domain: &Domain, request: &Request<'_>) -> Reply {
        let url = match page {
            Page::Expired => domain.expired_url.as_ref(),
            Page::NotFound => domain.not_found_url.as_ref(),
            _ => None,
        };
        if let Some(url) = url {
            self.set_text(url.as_bytes());
            if page == Page::NotFound {
                location::fill_in_path(&mut self.text, request.path);
            }
            Reply::Fallback
        } else if domain.pages.is_some() {
            pages::write_branded(&mut self.text, page, &Brand::new(domain.pages.as_ref(), request.accept_language));
            Reply::Form(page)
        } else {
            Reply::Page(page)
        }
    }

    pub fn set_text(&mut self, text: &[u8]) {
        self.text.clear();
        self.text.extend_from_slice(text);
    }

    /// Returns the `Location` or the content of the last reply.
    #[inline]
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// Returns the key of the link that the last request matched.
    #[inline]
    pub fn key(&self) -> Key<'_> {
        self.matcher.key()
    }

    /// Returns the last request as it was meant, if it matched a link only once its query was split off the code.
    #[inline]
    pub fn mended<'r>(&self, request: &Request<'r>) -> Option<Request<'r>> {
        if self.has_stray_query { request.with_stray_query(self.key()) } else { None }
    }

    /// Returns the first key that would be looked up for `path`, assuming that it needs no decoding.
    #[inline]
    pub fn first_key(&mut self, domain: DomainId, path: &[u8]) -> Key<'_> {
        self.matcher.first_key(domain, path)
    }

    /// Returns the exact keys that the last decision needs to have looked up in the store.
    pub fn missing_keys(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = self.missing.as_slice();
        std::iter::from_fn(move || varint::read_bytes(&mut rest))
    }
}
