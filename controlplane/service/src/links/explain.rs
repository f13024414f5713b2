//! Says which link and which rule answer a request, and why. The edge's own code gives the answer.

use std::net::IpAddr;
use std::sync::Arc;

use carom_engines::Clock;
use carom_model::access::Caller;
use carom_model::link::Link;
use carom_model::refusal::Refusal;
use carom_model::routing::check_url;
use carom_wire::{Trial, TrialOutcome};

use super::Chains;
use crate::Result;

pub struct Explainer {
    pub chains: Arc<Chains>,
    pub try_request: fn(&Trial) -> TrialOutcome,
    pub clock: Clock,
}

pub struct Question {
    /// A short address, or a path on the default domain.
    pub url: String,
    pub method: String,
    pub user_agent: String,
    pub accept_language: String,
    pub country: Option<[u8; 2]>,
    pub client: IpAddr,
}

pub struct Explained {
    pub outcome: TrialOutcome,
    pub host: String,
    pub link: Option<Link>,
    /// The place of the rule that holds.
    pub rule: Option<usize>,
}

impl Explainer {
    pub async fn explain(&self, caller: &Caller, question: Question) -> Result<Explained> {
        let Question { url, method, user_agent, accept_language, country, client } = question;
        let (domains, url) = (self.chains.reader.site.domains(), url.trim());
        let path = url.strip_prefix(&format!("{}/", domains.base_path())).unwrap_or(url).trim_start_matches('/');
        let on_default = format!("{}{path}", domains.short_url(carom_link::DomainId::DEFAULT, ""));
        let whole = check_url("url", url, &domains.target_rules).ok();
        let whole = whole.filter(|whole| url.contains("://") || domains.locate(whole).is_some());
        let whole = whole.map_or_else(|| check_url("url", &on_default, &domains.target_rules), Ok)?;
        let elsewhere = || Refusal::invalid("url", "is not on a domain of this server, or not beneath its path");
        let (domain, url) = domains.locate(&whole).ok_or_else(elsewhere)?;
        let link = self.chains.links_at(domain, &url, &[]).await?.pop().map(|(link, _)| link);
        if link.as_ref().is_some_and(|link| !caller.sees_link(link)) {
            return Err(Refusal::NotFound("url: no link of yours has this address").into());
        }
        let (path, query) = (url.path()[1..].to_owned(), url.query().unwrap_or_default().to_owned());
        let unix_ms = self.clock.millisecond();
        let trial = Trial {
            domain: domain.clone(),
            link: None,
            method,
            path,
            query,
            user_agent,
            accept_language,
            country,
            client,
            unix_ms,
        };
        let answer = |link: Option<&Link>| {
            (self.try_request)(&Trial {
                link: link.map(|link| (link.key().into_bytes(), link.record())),
                ..trial.clone()
            })
        };
        // A record does not say which rule has held, so each is tried alone.
        let holding_rule = |link: &Link| {
            link.routing.rules.iter().position(|rule| {
                let routing = carom_link::Routing { rules: vec![rule.clone()], split: Vec::new() };
                answer(Some(&Link { routing, ..link.clone() })).is_routed
            })
        };
        Ok(Explained {
            outcome: answer(link.as_ref()),
            host: domain.host.clone(),
            rule: link.as_ref().and_then(holding_rule),
            link,
        })
    }
}
