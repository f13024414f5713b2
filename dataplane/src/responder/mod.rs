//! Everything that one core does with a request between parsing it and encoding its reply.

mod progress;
mod wait;

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use bytes::Bytes;
use carom_link::DomainId;
use carom_snapshot::Hint;
use carom_wire::VisitCheck;

pub use self::progress::{Next, Progress};
pub use self::wait::Wait;
use crate::access_log::{AccessRecorder, Answered};
use crate::clicks::{HeldClicks, RingWriter, Served};
use crate::clock::Now;
use crate::decide::{Decider, Decision, EdgeView, Fetched, Need, Page, Reply};
use crate::feed::Misses;
use crate::limits::{AGENT_BYTES, STREAMS};
use crate::links::{Generation, Links, Site, is_challenge};
use crate::metrics::{CoreMetrics, Metrics};
use crate::policy::Policy;
use crate::request::{Method, Request};
use crate::visit_checks::{PendingCheck, VisitCheckQueues};

pub struct Responder {
    pub decider: Decider,
    pub policy: Arc<Policy>,
    pub metrics: Arc<CoreMetrics>,
    /// `None` on an edge without a control plane.
    pub control: Option<ControlQueues>,
    /// The visit check that the last decision needs, until [`Wait::ask`] queues it.
    pub pending_check: Option<PendingCheck>,
    /// The requests that are being answered came as early data, and may be replays.
    pub is_early: bool,
    /// The last reply is of a domain that allows cross-origin requests.
    pub allows_any_origin: bool,
    pub access_log: Option<AccessRecorder>,
    links: Arc<Links>,
    /// This core's own reference, so that reading the generation changes no shared count.
    generation: arc_swap::Cache<Current, Option<Arc<Generation>>>,
    site: arc_swap::Cache<Arc<ArcSwap<Site>>, Arc<Site>>,
    clicks: Option<RingWriter>,
    hints: Vec<Hint>,
    date: CachedDate,
}

/// The queues in which requests wait for the control plane.
#[derive(Clone)]
pub struct ControlQueues {
    pub misses: Arc<Misses>,
    /// The misses whose links have turned out to be in the archive.
    pub archived: Arc<Misses>,
    pub visit_checks: Arc<VisitCheckQueues>,
}

impl ControlQueues {
    pub fn new(metrics: &Arc<Metrics>) -> Self {
        let queue = || Arc::new(Misses::new(metrics.clone()));
        Self { misses: queue(), archived: queue(), visit_checks: Arc::default() }
    }
}

/// The `Date` field, which is formatted once a second.
struct CachedDate {
    unix_seconds: i64,
    text: [u8; 29],
}

struct Current(Arc<Links>);

impl Deref for Current {
    type Target = ArcSwapOption<Generation>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0.current
    }
}

impl Responder {
    pub fn new(links: Arc<Links>, policy: Arc<Policy>, metrics: Arc<CoreMetrics>, clicks: Option<RingWriter>) -> Self {
        let generation = arc_swap::Cache::new(Current(links.clone()));
        Self {
            decider: Decider::default(),
            policy,
            metrics,
            control: None,
            pending_check: None,
            is_early: false,
            allows_any_origin: false,
            access_log: None,
            site: arc_swap::Cache::new(links.site.clone()),
            links,
            generation,
            clicks,
            hints: Vec::with_capacity(STREAMS),
            date: CachedDate { unix_seconds: i64::MIN, text: [0; 29] },
        }
    }

    /// Prefetches the links of requests that are about to be answered into the processor's cache. It assumes that they
    /// are for the same domain as the last request.
    #[inline]
    pub fn prefetch_links<'a>(&mut self, paths: impl Iterator<Item = &'a [u8]>) {
        let Some(generation) = self.generation.load() else { return };
        let domain = self.decider.key().parts().map_or(DomainId::DEFAULT, |(domain, ..)| domain);
        self.hints.clear();
        self.hints.extend(paths.map(|path| generation.snapshot.hint(self.decider.first_key(domain, path))));
        generation.snapshot.prefetch(&self.hints);
    }

    /// Decides a request. If the result is a reply, it is counted in the metrics, and a redirect is recorded as a
    /// click.
    #[inline]
    pub fn respond(&mut self, request: &Request<'_>, fetched: Fetched<'_>, now: Now) -> Decision {
        self.allows_any_origin = false;
        if self.policy.admin.is_some()
            && let Some(reply) = self.reply_for_admin_host(request)
        {
            self.metrics.count_reply(reply.status());
            return Decision::Reply(reply);
        }
        let (generation, site) = (self.generation.load().as_deref(), self.site.load());
        let asked = request;
        let beneath_base;
        let request = if site.has_base_path_or_cors {
            let domain = site.domain_of(request.host);
            self.allows_any_origin = domain.cors;
            // A browser asks this before a request that has headers of a script's own.
            if domain.cors && request.method == Method::Options {
                self.decider.set_text(b"");
                self.metrics.count_reply(Reply::Text.status());
                return Decision::Reply(Reply::Text);
            }
            beneath_base = Request { path: domain.beneath_base(request.path), ..*request };
            &beneath_base
        } else {
            request
        };
        let Policy { max_stale, shared_seconds, .. } = *self.policy;
        let view = EdgeView { links: &self.links, generation, site, max_stale, shared_seconds, fetched };
        let mut reply = match self.decider.decide(request, &view, now) {
            Decision::Reply(reply) => reply,
            Decision::Need(need) => return self.prepare_check(need, request),
        };
        match reply {
            Reply::Redirect { destination, version, .. } if request.method != Method::Head => {
                if let Some(clicks) = &mut self.clicks {
                    clicks.push(
                        self.decider.key(),
                        Served { destination, version },
                        self.decider.mended(request).as_ref().unwrap_or(request),
                        now.unix_ms,
                        &self.metrics,
                    );
                }
            }
            Reply::Page(Page::NotFound)
                if self.policy.miss_limit.as_ref().is_some_and(|limit| !limit.allows(request.client, now.uptime)) =>
            {
                reply = Reply::Page(Page::TooManyMisses);
            }
            Reply::Page(Page::NotFound) if !request.path.is_empty() => {
                self.clicks.iter_mut().for_each(|clicks| clicks.push_unknown(request, now.unix_ms, &self.metrics));
            }
            _ => {}
        }
        let (cause, reply) = (reply, self.decider.as_the_domain_has_it(reply, site, request));
        if let Some(log) = &mut self.access_log {
            log.record(asked, Answered { cause, reply, unix_ms: now.unix_ms }, &self.decider);
        }
        self.metrics.count_reply(reply.status());
        Decision::Reply(reply)
    }

    /// Runs `serve`, which answers requests that came as early data. Their clicks go to `held`.
    #[cfg_attr(not(feature = "http3"), expect(dead_code))]
    pub fn serve_early_data<T>(&mut self, held: &mut HeldClicks, serve: impl FnOnce(&mut Self) -> T) -> T {
        self.clicks.iter_mut().for_each(|clicks| clicks.held = Some(std::mem::take(held)));
        self.is_early = true;
        let result = serve(self);
        self.is_early = false;
        *held = self.clicks.as_mut().and_then(|clicks| clicks.held.take()).unwrap_or_default();
        result
    }

    /// Counts clicks that were held until their handshake was complete.
    #[cfg_attr(not(feature = "http3"), expect(dead_code))]
    pub fn release(&mut self, held: HeldClicks) {
        if let Some(clicks) = &mut self.clicks {
            clicks.release(held, &self.metrics);
        }
    }

    /// Copies what a visit check needs from the request, whose bytes are gone by the time that the check is sent.
    #[cold]
    fn prepare_check(&mut self, need: Need, request: &Request<'_>) -> Decision {
        let field = |wanted: Need, name| (need == wanted).then(|| request.form_field(name));
        let agent = &request.user_agent[..request.user_agent.len().min(AGENT_BYTES)];
        let check = || VisitCheck {
            key: Bytes::copy_from_slice(self.decider.key().as_bytes()),
            password: field(Need::Password, "password"),
            report: field(Need::Report, "reason"),
            id: if need != Need::Visit || request.is_confirmation() { request.form_token().unwrap_or(0) } else { 0 },
            client: 0,
        };
        let pending = || PendingCheck::new(check(), request.client, agent);
        self.pending_check = (need != Need::CatchUp).then(pending);
        Decision::Need(need)
    }

    /// Answers a request for the dashboard's host. Over TLS, such a request arrives here only if a browser has reused a
    /// connection to another host, and 421 makes it open a new one.
    fn reply_for_admin_host(&mut self, request: &Request<'_>) -> Option<Reply> {
        let admin = self.policy.admin.as_ref()?;
        let asked = request.host.split(|&byte| byte == b':').next()?;
        if !asked.eq_ignore_ascii_case(admin.host.as_bytes()) || is_challenge(request.path) {
            return None;
        }
        self.decider.set_text(admin.url.as_bytes());
        Some(if request.is_secure { Reply::Page(Page::Misdirected) } else { Reply::Fallback })
    }

    /// Lets go of a generation that has been replaced, which an idle core would otherwise keep in memory.
    pub fn refresh(&mut self) {
        self.site.load();
        self.generation.load();
    }

    /// Returns the value of the `Date` field.
    #[inline]
    pub fn date(&mut self, now: Now) -> [u8; 29] {
        let second = now.unix_seconds();
        if self.date.unix_seconds != second {
            self.format_date(second);
        }
        self.date.text
    }

    #[cold]
    fn format_date(&mut self, second: i64) {
        use std::io::Write;
        let time = std::time::UNIX_EPOCH + Duration::from_secs(second.max(0) as u64);
        self.date.unix_seconds = second;
        let _ = write!(&mut self.date.text[..], "{}", httpdate::HttpDate::from(time));
    }
}
