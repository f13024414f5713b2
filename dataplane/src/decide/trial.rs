//! Answers a made-up request as an edge would, and spends and counts nothing.

use std::sync::Arc;

use carom_link::{DomainId, Match, Record};
use carom_wire::{Domain, Ruling, Trial, TrialOutcome, Verdict};

use super::link::Visit;
use super::{CatchUp, Decider, Decision, EdgeView, Fetched, LinkVerdict, Lookups, Need, Page, Reply, find};
use crate::client::UNKNOWN_COUNTRY;
use crate::clock::{Now, Uptime};
use crate::links::{Links, Site};
use crate::request::{Method, Request};

/// Answers as an edge that is up to date.
pub fn try_request(trial: &Trial) -> TrialOutcome {
    let (links, now) = (Links::default(), Now { uptime: Uptime(1), unix_ms: trial.unix_ms });
    links.mark_fresh(now.uptime);
    // The request names no host, and so goes to the site's default domain.
    let domains = vec![Domain { id: DomainId::DEFAULT.0, ..trial.domain.clone() }];
    let (site, lookups) = (Site::new(Arc::new(carom_wire::Site { domains, ..Default::default() })), Lookups::default());
    let fetched = Fetched::from(CatchUp::Done(&lookups));
    let view = EdgeView { links: &links, generation: None, site: &site, max_stale: None, shared_seconds: 0, fetched };
    let request = Request {
        method: Method::of(trial.method.as_bytes()),
        host: &[],
        path: trial.path.as_bytes(),
        query: trial.query.as_bytes(),
        user_agent: trial.user_agent.as_bytes(),
        referrer: &[],
        accept_language: trial.accept_language.as_bytes(),
        prefetch: false,
        body: &[],
        client: trial.client,
        is_secure: false,
        country: trial.country.unwrap_or(UNKNOWN_COUNTRY),
    };
    let mut decider = Decider::default();
    let mut decision = decider.try_link(trial, &request, &view, now);
    let spends_a_visit = decision == Some(Decision::Need(Need::Visit));
    if let Some((key, _)) = trial.link.as_ref().filter(|_| spends_a_visit) {
        let verdict = &Verdict { ruling: Ruling::Granted.into(), ..Verdict::default() };
        let fetched = Fetched { verdict: Some(LinkVerdict { key, verdict }), ..fetched };
        decision = decider.try_link(trial, &request, &EdgeView { fetched, ..view }, now);
    }
    let cause = match decision.or_else(|| decider.answer_site_path(&request, &trial.domain, &view)) {
        Some(Decision::Reply(reply)) => reply,
        // The request has no form.
        Some(Decision::Need(_)) => Reply::Page(Page::WrongPassword),
        None => Reply::Page(if request.is_read() { Page::NotFound } else { Page::MethodNotAllowed }),
    };
    let (reply, mut reason) = (decider.as_the_domain_has_it(cause, &site, &request), Vec::new());
    cause.write_reason(&mut reason);
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    TrialOutcome {
        status: reply.status(),
        location: matches!(reply, Reply::Redirect { .. } | Reply::Fallback).then(|| text(decider.text())),
        reason: text(&reason),
        is_routed: matches!(reply, Reply::Redirect { destination: 1.., .. }),
        spends_a_visit,
    }
}

impl Decider {
    fn try_link(&mut self, trial: &Trial, request: &Request<'_>, view: &EdgeView<'_>, now: Now) -> Option<Decision> {
        let (wanted, record) = trial.link.as_ref()?;
        let record = Record::parse(record)?;
        find(&mut self.matcher, &trial.domain, request, |key, how| {
            let mended = if how == Match::Trimmed { request.with_stray_query(key) } else { None };
            let visit = Visit { key, how, request: mended.as_ref().unwrap_or(request), view, now };
            (key.as_bytes() == wanted).then(|| visit.decide(record, &mut self.text))
        })
    }
}
