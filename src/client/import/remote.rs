//! Fetches the links of a running Shlink, YOURLS or Kutt into a file of JSON Lines, which is then imported like any
//! other.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use backon::{BackoffBuilder, ExponentialBuilder};
use clap::Args;
use indicatif::ProgressBar;
use serde_json::{Value, json};
use ureq::Agent;
use url::Url;

use crate::client::api::{REPLY_BYTES, REPLY_TIMEOUT, encoded};
use crate::settings::UsageError;
use crate::settings::values::{self, is_loopback, without_final_slash};

/// How many links a page is asked to hold. Kutt returns no more than 50, whatever it is asked.
const PAGE_LINKS: u64 = 1000;

/// How often the list is read at most. None of these products has a stable order for links with the same date, so pages
/// can overlap and leave gaps. Each further pass uses another page size.
const PASSES: u64 = 3;

/// The pauses before each further attempt at a request, unless the server names its own: about 25 seconds in all.
const RETRY_PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_factor(2.5)
    .with_max_delay(Duration::from_secs(15))
    .with_max_times(4);
/// The longest `Retry-After` that is obeyed in full.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

#[derive(Args)]
#[command(next_help_heading = "From a running shortener")]
pub struct Remote {
    /// The address of a Shlink
    #[arg(long, group = "running", value_name = "URL", value_parser = values::server_url)]
    shlink: Option<Url>,
    /// The address of a YOURLS
    #[arg(long, group = "running", value_name = "URL", value_parser = values::server_url)]
    yourls: Option<Url>,
    /// The address of a Kutt. An admin's key gets every user's links
    #[arg(long, group = "running", value_name = "URL", value_parser = values::server_url)]
    kutt: Option<Url>,
    /// Its API key; for YOURLS, the signature token from its Tools page
    #[arg(long, env = "CAROM_SOURCE_KEY", value_name = "KEY", hide_env_values = true)]
    source_key: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Product {
    Shlink,
    Yourls,
    Kutt,
}

struct Source {
    product: Product,
    agent: Agent,
    base: String,
    key: String,
    /// The route that lists the links in this version and for this key.
    route: &'static str,
    /// Shlink 4.0 to 4.2 has redirect rules but does not say which links have them, so every link is asked about until
    /// that gets 404.
    may_have_rules: bool,
}

impl Remote {
    pub fn fetch(&self) -> Result<(File, String)> {
        let given = [(Product::Shlink, &self.shlink), (Product::Yourls, &self.yourls), (Product::Kutt, &self.kutt)];
        let (product, url) = given
            .into_iter()
            .find_map(|(product, url)| Some((product, url.as_ref()?)))
            .context("there is nothing to import")?;
        let key = self
            .source_key
            .as_deref()
            .ok_or_else(|| UsageError("give its API key as --source-key, or in CAROM_SOURCE_KEY".into()))?;
        let mut config =
            Agent::config_builder().http_status_as_error(false).max_redirects(0).timeout_global(Some(REPLY_TIMEOUT));
        if is_loopback(url) {
            config = config.proxy(None);
        }
        let base = without_final_slash(url).trim_end_matches("/yourls-api.php").trim_end_matches("/admin").to_owned();
        let mut source = Source {
            product,
            agent: config.build().into(),
            base,
            key: values::secret("--source-key", key)?,
            route: "",
            may_have_rules: true,
        };
        let file = source.copy().with_context(|| source.base.clone())?;
        Ok((file, source.base))
    }
}

impl Source {
    fn copy(&mut self) -> Result<File> {
        let routes: &[&str] = match self.product {
            Product::Shlink => &["/rest/v3/short-urls", "/rest/v2/short-urls"],
            Product::Yourls => &["/yourls-api.php"],
            Product::Kutt => &["/api/v2/links/admin", "/api/v2/links"],
        };
        let mut refusals = Vec::new();
        for route in routes {
            self.route = route;
            match self.page(0, 1) {
                Ok(_) => return self.copy_pages(),
                Err(refusal) => refusals.push(refusal),
            }
        }
        Err(refusals.swap_remove(if self.product == Product::Kutt { 1 } else { 0 }))
    }

    fn copy_pages(&mut self) -> Result<File> {
        let (mut file, mut seen, progress, mut total) =
            (BufWriter::new(tempfile::tempfile()?), HashSet::new(), ProgressBar::new(0), 0);
        for pass in 0..PASSES {
            let size = if self.product == Product::Kutt { 50 - 3 * pass } else { PAGE_LINKS + 137 * pass };
            let mut offset = 0;
            while offset == 0 || offset < total {
                let links;
                (links, total) = self.page(offset, size)?;
                // After a short page, continue from its end. Shlink can only be asked for whole pages.
                offset += if links.is_empty() || self.product == Product::Shlink { size } else { links.len() as u64 };
                for link in links {
                    let name =
                        json!([link["domain"], link["shortCode"], link["shorturl"], link["address"]]).to_string();
                    if seen.insert(xxhash_rust::xxh3::xxh3_128(name.as_bytes())) {
                        writeln!(file, "{}", self.completed(link)?)?;
                    }
                }
                progress.set_length(total);
                progress.set_position(seen.len() as u64);
            }
            if seen.len() as u64 >= total {
                progress.finish_and_clear();
                ensure!(total > 0, "it has no links for this key");
                let mut file = file.into_inner()?;
                return Ok(file.rewind().map(|()| file)?);
            }
        }
        bail!(
            "it says that it has {total} links, and its pages held only {}; try again while it is quiet, or import an export",
            seen.len()
        )
    }

    /// Returns one page of links, and how many there are in all.
    fn page(&self, offset: u64, size: u64) -> Result<(Vec<Value>, u64)> {
        let (query, links, total) = match self.product {
            Product::Shlink => (
                format!("page={}&itemsPerPage={size}&orderBy=dateCreated-ASC", offset / size + 1),
                "/shortUrls/data",
                "/shortUrls/pagination/totalItems",
            ),
            Product::Yourls => (
                format!("action=stats&filter=last&format=json&start={offset}&limit={size}"),
                "/links",
                "/stats/total_links",
            ),
            Product::Kutt => (format!("all=true&skip={offset}&limit={size}"), "/data", "/total"),
        };
        let mut page = self.get(self.route, &query)?.context("it has no such API; is that its address?")?;
        let total = page
            .pointer(total)
            .and_then(|total| total.as_u64().or_else(|| total.as_str()?.replace(',', "").parse().ok()));
        let links = match page.pointer_mut(links).map(Value::take) {
            Some(Value::Array(links)) => links,
            Some(Value::Object(links)) => links.into_values().collect(),
            _ => Vec::new(),
        };
        ensure!(links.iter().all(Value::is_object), "its reply is no list of links");
        Ok((links, total.context("its reply is no list of links")?))
    }

    /// Adds a Shlink link's redirect rules, which its list leaves out.
    fn completed(&mut self, mut link: Value) -> Result<Value> {
        if self.product == Product::Shlink && link["hasRedirectRules"].as_bool().unwrap_or(self.may_have_rules) {
            let route =
                format!("{}/{}/redirect-rules", self.route, encoded(link["shortCode"].as_str().unwrap_or_default()));
            match self.get(
                &route,
                &link["domain"].as_str().map(|domain| format!("domain={}", encoded(domain))).unwrap_or_default(),
            )? {
                Some(rules) => {
                    link["redirectRules"] = rules.get("redirectRules").context("its reply is no list of rules")?.clone()
                }
                None => self.may_have_rules = false,
            }
        } else if self.product == Product::Shlink && link["hasRedirectRules"] == false {
            link["redirectRules"] = json!([]);
        }
        Ok(link)
    }

    /// Makes a request, and repeats it if the server is busy or fails. Returns `None` for 404.
    fn get(&self, route: &str, query: &str) -> Result<Option<Value>> {
        let (url, mut pauses) = (format!("{}{route}", self.base), RETRY_PAUSES.build());
        loop {
            let sent = match self.product {
                // The key goes in the body, since addresses end up in logs.
                Product::Yourls => self
                    .agent
                    .post(&url)
                    .content_type("application/x-www-form-urlencoded")
                    .send(format!("{query}&signature={}", encoded(&self.key))),
                _ => self
                    .agent
                    .get(format!("{url}?{query}"))
                    .header("x-api-key", &self.key)
                    .header("accept", "application/json")
                    .call(),
            };
            let mut reply = sent.context("there is no answer")?;
            let header = |name| reply.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
            match (reply.status().as_u16(), pauses.next()) {
                (200, _) => {
                    let body = reply.body_mut().with_config().limit(REPLY_BYTES).read_to_vec()?;
                    return serde_json::from_slice(&body)
                        .map(Some)
                        .context("its reply is not JSON; is that its address?");
                }
                (404, _) => return Ok(None),
                (401 | 403, _) => bail!("it refuses the --source-key ({})", reply.status()),
                (300..=399, _) => bail!(
                    "it redirects to {:.200}; give the address that it is really at",
                    header("location").escape_debug().to_string()
                ),
                (429 | 500.., Some(pause)) => std::thread::sleep(
                    header("retry-after").parse().map_or(pause, Duration::from_secs).min(LONGEST_PAUSE),
                ),
                _ => bail!("it answered {}", reply.status()),
            }
        }
    }
}
