//! Decides the reply to a request that has matched a link.

use carom_link::{Agent, Gate, Key, Match, Record, State, Terms, Visitor};
use carom_wire::{Ruling, as_ipv6};

use super::brand::Brand;
use super::{Decision, EdgeView, Need, Page, Reply, location, pages};
use crate::client::UNKNOWN_COUNTRY;
use crate::clock::Now;
use crate::limits::STRICT_STALENESS;
use crate::links::VisitorOfLink;
use crate::request::{Method, Request};

/// A request, and the link that it has matched.
pub struct Visit<'a> {
    pub key: Key<'a>,
    pub how: Match<'a>,
    pub request: &'a Request<'a>,
    pub view: &'a EdgeView<'a>,
    pub now: Now,
}

impl Visit<'_> {
    #[inline]
    pub fn decide(&self, held: Record<'_>, text: &mut Vec<u8>) -> Decision {
        let (request, page) = (self.request, |page| Decision::Reply(Reply::Page(page)));
        // A form may be posted to a link that has ended since the form was shown. That gets the reason, and not 405.
        let is_visitor = || request.is_read() || request.is_password_form() || request.is_confirmation();
        let refuse = |why| page(if is_visitor() { why } else { Page::MethodNotAllowed });
        let verdict =
            self.view.fetched.verdict.filter(|about| about.key == self.key.as_bytes()).map(|about| about.verdict);
        let record = match (held.state(), verdict.and_then(|verdict| Record::parse(&verdict.record))) {
            (State::Active, as_granted) => as_granted.unwrap_or(held),
            // Granting the last visit exhausts the link, and that change may reach this edge before the verdict does.
            (State::Exhausted, Some(as_granted)) if as_granted.version() + 1 >= held.version() => as_granted,
            (State::Exhausted, None)
                if verdict.is_none()
                    && let Some(need) = self.repeated_visit() =>
            {
                return Decision::Need(need);
            }
            // The check failed, but may have spent the last visit. The visitor gets that visit by trying again.
            (State::Exhausted, None) if verdict.is_some_and(|verdict| verdict.ruling() == Ruling::Unavailable) => {
                return page(Page::Unavailable);
            }
            (State::Blocked, _) => {
                return refuse(if held.is_safe_browsing_block() { Page::SafeBrowsingWarning } else { Page::Blocked });
            }
            (State::Revoked | State::Exhausted, _) => return refuse(Page::Gone),
        };
        let Some(Terms { behaviour: link, routes, gate }) = record.terms() else { return page(Page::Unavailable) };
        let left_ms = link.expires_at.map_or(i64::MAX, |at| at.saturating_mul(1000).saturating_sub(self.now.unix_ms));
        let extras = record.extras();
        let has_form = gate.has_password || gate.has_visit_limit && extras.confirm_visit;
        let takes_method = link.redirect_status.keeps_method() || has_form && request.method == Method::Post;
        if left_ms <= 0 {
            let Some(url) = extras.expired_url.filter(|_| is_visitor() && self.how != Match::Preview) else {
                return refuse(Page::Expired);
            };
            text.clear();
            text.extend_from_slice(url);
            if link.forward_query && !request.query.is_empty() {
                location::forward_query(text, request.query, extras.replace_query);
            }
            return Decision::Reply(Reply::Fallback);
        } else if link.starts_at.is_some_and(|at| self.now.unix_ms < at.saturating_mul(1000)) {
            return refuse(Page::NotFound);
        } else if !request.is_read() && (!takes_method || self.how == Match::Preview) {
            return page(Page::MethodNotAllowed);
        } else if link.strict && self.view.links.is_staler_than(STRICT_STALENESS, self.now.uptime) {
            return page(Page::Unavailable);
        }

        text.clear();
        let Some(chosen) = (if routes.is_empty() { Some(None) } else { routes.choose(&self.visitor()) }) else {
            return page(Page::Unavailable);
        };
        match chosen {
            Some((_, url)) => text.extend_from_slice(url),
            None => record.write_target(text),
        }
        let is_gated = gate != Gate::default();
        match self.how {
            Match::Whole | Match::Trimmed => {}
            Match::Preview if is_gated => {
                pages::write_page_of_link(text, Page::NoPreview, self.reported(), &Brand::default());
                return Decision::Reply(Reply::Form(Page::NoPreview));
            }
            Match::Preview => {
                pages::turn_into_preview(text, self.reported());
                return Decision::Reply(Reply::Document);
            }
            Match::Prefix { rest } if location::stays_beneath(rest, text) => location::append_path(text, rest),
            Match::Prefix { .. } => return refuse(Page::NotFound),
        }
        if is_gated
            && let Some(stopped) = self.check_gate(gate, has_form, verdict.map(carom_wire::Verdict::ruling), text)
        {
            return stopped;
        } else if let Some(card) = extras.card
            && !is_gated
            && request.is_read()
            && Agent::draws_cards(request.user_agent)
        {
            pages::turn_into_card(text, self.reported(), card);
            return Decision::Reply(Reply::Document);
        } else if link.forward_query && !request.query.is_empty() {
            location::forward_query(text, request.query, extras.replace_query);
        }
        let may_be_kept = !link.strict && !is_gated && routes.is_empty();
        Decision::Reply(Reply::Redirect {
            status: if has_form { 303 } else { link.redirect_status.get() },
            max_age_seconds: may_be_kept.then_some((left_ms / 1000).min(link.cache_seconds.into()) as u32),
            // A CDN is purged by address, so it may cache only the link's exact address without a query. It would
            // give a chat the redirect in place of the card.
            shared_seconds: if self.view.shared_seconds > 0
                && self.how == Match::Whole
                && request.query.is_empty()
                && request.path.ends_with(b"/") == self.key.as_bytes().ends_with(b"/")
                && extras.card.is_none()
            {
                self.view.shared_seconds
            } else {
                0
            },
            destination: chosen.map_or(0, |(number, _)| number),
            version: record.version() as u32,
        })
    }

    #[cold]
    fn reported(&self) -> pages::Reported<'_> {
        pages::Reported { key: self.key, base_path: &self.view.site.domain_of(self.request.host).base_path }
    }

    /// Applies a link's password and visit limit. Returns `None` if the visitor may be redirected.
    #[cold]
    fn check_gate(&self, gate: Gate, has_form: bool, ruling: Option<Ruling>, text: &mut Vec<u8>) -> Option<Decision> {
        let page = match ruling {
            _ if !self.view.has_control_plane() => Page::Unavailable,
            Some(Ruling::Granted) => return None,
            Some(Ruling::WrongPassword) if gate.has_password => Page::WrongPassword,
            Some(Ruling::TooManyAttempts) => Page::TooManyAttempts,
            Some(Ruling::Gone) => Page::Gone,
            Some(Ruling::Withheld) => Page::Withheld,
            Some(Ruling::Unavailable | Ruling::WrongPassword) => Page::Unavailable,
            None if gate.has_password && self.request.is_read() => Page::PasswordForm,
            None if gate.has_password => return Some(Decision::Need(Need::Password)),
            None if has_form && !self.request.is_confirmation() => Page::Confirmation,
            None if self.request.method == Method::Head || self.request.prefetch => Page::Withheld,
            None => return Some(Decision::Need(Need::Visit)),
        };
        if matches!(page, Page::PasswordForm | Page::WrongPassword | Page::Confirmation) {
            let own = self.view.site.domain_of(self.request.host).pages.as_ref();
            pages::write_page_of_link(text, page, self.reported(), &Brand::new(own, self.request.accept_language));
            return Some(Decision::Reply(Reply::Form(page)));
        }
        Some(Decision::Reply(Reply::Page(page)))
    }

    /// Returns what to ask the control plane, if this request may be a repeat of the one that spent the link's last
    /// visit.
    #[cold]
    fn repeated_visit(&self) -> Option<Need> {
        let request = self.request;
        let visitor = || VisitorOfLink::new(self.key.as_bytes(), request.client, request.user_agent);
        if self.how == Match::Preview || !self.view.has_control_plane() {
            None
        } else if request.is_password_form() {
            request.form_token().map(|_| Need::Password)
        } else if request.is_confirmation() {
            request.form_token().map(|_| Need::Visit)
        } else {
            let is_visit = request.method == Method::Get && !request.prefetch;
            (is_visit && self.view.links.unanswered.has(visitor(), self.now.uptime)).then_some(Need::Visit)
        }
    }

    fn visitor(&self) -> Visitor<'_, impl Fn() -> [u8; 2], impl Fn() -> u64> {
        let request = self.request;
        let of_address = || {
            self.view.links.geography.load().as_ref().map_or(UNKNOWN_COUNTRY, |countries| countries.of(request.client))
        };
        let parts = || [self.key.as_bytes(), request.user_agent].into_iter();
        let hash = xxhash_rust::xxh3::xxh3_64_with_seed;
        Visitor {
            user_agent: request.user_agent,
            accept_language: request.accept_language,
            query: request.query,
            now: self.now.unix_seconds(),
            country: move || if request.country == UNKNOWN_COUNTRY { of_address() } else { request.country },
            // The hash has no secret seed, so that every edge sends a visitor to the same side of a split.
            steady_hash: move || {
                parts().fold(hash(&as_ipv6(request.client).octets(), 0), |seed, part| hash(part, seed))
            },
        }
    }
}
