//! `carom probe`: does what a user does, from end to end, and fails at the first step that goes wrong.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use ureq::http::Method;
use url::Url;

use super::api::{Api, Connection, encoded};
use super::output::{print_json, print_table, text};
use crate::data_dir::DataDir;
use crate::settings::values;

/// The target of the probe's link. It is never fetched, only compared with the `Location`.
const TARGET: &str = "https://example.com/carom-probe";
const VISIT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Probe {
    /// Check the link at each of these edges [default: at its short address]
    #[arg(long, value_name = "URL,...", value_delimiter = ',', value_parser = values::server_url)]
    edge: Vec<Url>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Default)]
struct Steps(Vec<Value>);

impl Steps {
    fn take<T>(&mut self, name: &str, step: impl FnOnce() -> Result<T>) -> Result<T> {
        let began = Instant::now();
        let outcome = step();
        let milliseconds = (began.elapsed().as_secs_f64() * 1e4).round() / 10.0;
        let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        self.0.push(json!({ "step": name, "ok": outcome.is_ok(), "milliseconds": milliseconds, "error": error }));
        outcome.context(name.to_owned())
    }
}

impl Probe {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let mut steps = Steps::default();
        let outcome = self.check(&self.connection.open(data_dir)?, &mut steps);
        let report = json!({ "ok": outcome.is_ok(), "steps": steps.0 });
        if self.connection.json {
            print_json(&report)?;
        } else {
            print_table(&report["steps"], &[("STEP", "/step"), ("OK", "/ok"), ("MS", "/milliseconds")], "")?;
        }
        outcome
    }

    fn check(&self, api: &Api, steps: &mut Steps) -> Result<()> {
        // The link expires, in case the probe is killed before it revokes it.
        let body = json!({ "url": TARGET, "tags": ["carom-probe"], "ttl_seconds": 600 });
        let link = steps.take("create", || api.call(Method::POST, "/v1/links", &body))?.body;
        let code = encoded(&text(&link["code"]));
        let mut addresses: Vec<_> =
            self.edge.iter().map(|edge| format!("{}/{code}", values::without_final_slash(edge))).collect();
        if addresses.is_empty() {
            addresses.push(text(&link["short_url"]));
        }
        let visit_all = |steps: &mut Steps, name: &str, status| {
            addresses
                .iter()
                .try_for_each(|address| steps.take(&format!("{name} {address}"), || visit(api, address, status)))
        };
        let resolved = visit_all(steps, "resolve", 302);
        let revoke = || api.call(Method::DELETE, &format!("/v1/links/{code}"), &Value::Null)?.receipt().map(drop);
        resolved.and(steps.take("revoke", revoke))?;
        visit_all(steps, "gone", 410)
    }
}

/// Checks a link's status. It uses `HEAD`, so that a probe is never counted as a click.
fn visit(api: &Api, address: &str, status: u16) -> Result<()> {
    let response = api.agent.head(address).config().timeout_global(Some(VISIT_TIMEOUT)).build().call()?;
    ensure!(response.status() == status, "it answered {} in place of {status}", response.status());
    let location = response.headers().get("location").map(|value| value.as_bytes());
    ensure!(location == (status == 302).then_some(TARGET.as_bytes()), "it answered with the wrong Location");
    Ok(())
}
