//! Checks and stores changes to domains, for the routes, for imports and for the blocklists.

use carom_link::DomainId;
use carom_wire::{Domain, Message};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::turn::Turn;
use crate::control::App;
use crate::http::Problem;
use crate::limits::{ALL_DOMAINS_BYTES, DOMAIN_FILE_BYTES, DOMAINS};
use crate::links::{check_url, present};
use crate::store::{Position, SiteChange};

/// A field that is left out stays as it is, and `null` removes it.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DomainInput {
    /// Only for a new domain.
    pub host: Option<String>,
    /// Where `/` leads.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    root_url: Option<Option<String>>,
    /// Where an unknown code leads, in place of 404.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    not_found_url: Option<Option<String>>,
    /// Where an expired link leads, in place of 410.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    expired_url: Option<Option<String>>,
    /// The content of `/robots.txt`, which otherwise allows everything.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    robots_txt: Option<Option<String>>,
    /// The JSON of `/.well-known/apple-app-site-association`.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<Object>)]
    apple_app_site_association: Option<Option<serde_json::Map<String, Value>>>,
    /// The JSON of `/.well-known/assetlinks.json`.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<Vec<Object>>)]
    assetlinks: Option<Option<Vec<serde_json::Map<String, Value>>>>,
}

impl DomainInput {
    pub async fn apply(self, app: &App, domain: &mut Domain) -> Result<(), Problem> {
        let mut targets = app.site.current().target_rules.clone();
        targets.own.push(app.site.url_at(&domain.host));
        let pages = [
            ("root_url", self.root_url, &mut domain.root_url),
            ("not_found_url", self.not_found_url, &mut domain.not_found_url),
            ("expired_url", self.expired_url, &mut domain.expired_url),
        ];
        for (field, given, kept) in pages {
            let Some(given) = given else { continue };
            *kept = given.map(|url| check_url(field, &url, &targets)).transpose()?;
            app.screen.check(kept.iter().map(|url| (field.to_owned(), url.as_str())).collect()).await?;
        }
        let association = self.apple_app_site_association.map(|json| json.map(|json| Value::Object(json).to_string()));
        let assetlinks = self.assetlinks.map(|json| json.map(|json| Value::from(json).to_string()));
        let files = [
            ("robots_txt", self.robots_txt, &mut domain.robots_txt),
            ("apple_app_site_association", association, &mut domain.apple_app_site_association),
            ("assetlinks", assetlinks, &mut domain.assetlinks),
        ];
        for (field, given, kept) in files {
            *kept = given.unwrap_or(kept.take());
            if kept.as_ref().is_some_and(|text| text.len() > DOMAIN_FILE_BYTES) {
                return Err(Problem::invalid(field, format_args!("is longer than {} KiB", DOMAIN_FILE_BYTES >> 10)));
            }
        }
        let current = app.site.current();
        let others = current.domains.iter().filter(|other| other.host != domain.host);
        if others.chain([&*domain]).map(Message::encoded_len).sum::<usize>() > ALL_DOMAINS_BYTES {
            let most_mib = ALL_DOMAINS_BYTES >> 20;
            return Err(Problem::conflict(format!(
                "the addresses and files of all domains may have {most_mib} MiB together"
            )));
        }
        Ok(())
    }
}

pub async fn add_plain(app: &App, host: &str) -> Result<(), Problem> {
    add(app, DomainInput { host: Some(host.into()), ..DomainInput::default() }).await.map(drop)
}

pub async fn add(app: &App, input: DomainInput) -> Result<(Domain, Position), Problem> {
    let _turn = Turn::take(app).await?;
    let mut domain = Domain { host: check_host(app, input.host.as_deref().unwrap_or_default())?, ..Domain::default() };
    input.apply(app, &mut domain).await?;
    domain.id = app.store.next_domain_id().await?;
    let position = store(app, domain.id, Some(&domain)).await?;
    Ok((domain, position))
}

/// The host of a domain that can be added.
pub fn check_host(app: &App, text: &str) -> Result<String, Problem> {
    let host = match url::Host::parse(text.trim().trim_end_matches('.')) {
        Ok(url::Host::Domain(host)) if host.len() <= 253 && host.split('.').all(is_label) => host,
        _ => {
            return Err(Problem::invalid("host", "must be a name like go.example, without https://, a port or a path"));
        }
    };
    if app.site.find(&host).is_some() || app.admin_host.as_ref() == Some(&host) {
        Err(Problem::conflict("host: is in use already"))
    } else if app.site.domains().len() >= DOMAINS {
        Err(Problem::conflict(format!("there are {DOMAINS} domains already")))
    } else {
        Ok(host)
    }
}

fn is_label(label: &str) -> bool {
    (1..=63).contains(&label.len()) && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

pub async fn store(app: &App, id: u32, domain: Option<&Domain>) -> Result<Position, Problem> {
    // The default domain's host follows the setting.
    let stored = domain.map(|domain| Domain {
        host: if id == DomainId::DEFAULT.0 { String::new() } else { domain.host.clone() },
        ..domain.clone()
    });
    let position = app.store.change_site(SiteChange::Domain(id, stored)).await?;
    app.site.refresh(&*app.store).await?;
    // The caller's next request may go to another control plane.
    if app.store.is_shared() {
        tokio::time::sleep(crate::limits::SHARED_DELAY).await;
    }
    Ok(position)
}

/// Takes addresses, each with what is wrong with it, from the domains that lead there.
pub async fn drop_pages(app: &App, objections: &std::collections::HashMap<String, String>) -> Result<(), Problem> {
    if objections.is_empty() {
        return Ok(());
    }
    let _turn = Turn::take(app).await?;
    for old in &app.site.current().domains {
        let mut domain = old.clone();
        for page in [&mut domain.root_url, &mut domain.not_found_url, &mut domain.expired_url] {
            if let Some(url) = page.take_if(|url| objections.contains_key(url)) {
                tracing::warn!("{} no longer leads to {url}: {}", old.host, objections[&url]);
            }
        }
        if domain != *old {
            store(app, domain.id, Some(&domain)).await?;
        }
    }
    Ok(())
}
