//! `carom templates`, and adding a template's parameters to an address.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use ureq::http::Method;

use super::api::{Api, Connection, encoded};
use super::output::{print_json, print_list};
use crate::data_dir::DataDir;

const ROUTE: &str = "/v1/utm-templates";

#[derive(clap::Args)]
pub struct Templates {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the team's templates. This is the default
    List,
    /// Save a template, in place of any with that name. `carom shorten --template` uses it
    #[command(alias = "create")]
    Add {
        name: String,
        #[arg(long)]
        source: Option<String>,
        #[arg(long)]
        medium: Option<String>,
        #[arg(long)]
        campaign: Option<String>,
        #[arg(long)]
        term: Option<String>,
        #[arg(long)]
        content: Option<String>,
    },
    /// Delete a template. No link changes
    Delete { name: String },
}

impl Templates {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let (api, as_json) = (self.connection.open(data_dir)?, self.connection.json);
        match self.action.unwrap_or(Action::List) {
            Action::List => {
                let fields = ["name", "utm_source", "utm_medium", "utm_campaign", "utm_term", "utm_content"];
                print_list(&api.get(ROUTE)?, "templates", &fields, as_json)
            }
            Action::Add { name, source, medium, campaign, term, content } => {
                let body = json!({
                    "name": name, "utm_source": source, "utm_medium": medium, "utm_campaign": campaign, "utm_term": term, "utm_content": content,
                });
                let saved = api.call(Method::POST, ROUTE, &body)?.body;
                eprintln!("Saved.");
                if as_json { print_json(&saved) } else { Ok(()) }
            }
            Action::Delete { name } => api
                .call(Method::DELETE, &format!("{ROUTE}/{}", encoded(&name)), &Value::Null)
                .map(|_| eprintln!("Deleted.")),
        }
    }
}

/// Returns the address with the template's parameters in place of its own of those names.
pub fn apply(api: &Api, name: &str, url: &str) -> Result<String> {
    let list = api.get(ROUTE)?;
    let template = list["templates"].as_array().into_iter().flatten().find(|template| template["name"] == name);
    let template = template
        .and_then(Value::as_object)
        .context("--template: there is no such template; `carom templates` lists them")?;
    let given: Vec<_> = template
        .iter()
        .filter(|(name, _)| name.starts_with("utm_"))
        .filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)))
        .collect();
    let (rest, fragment) = url.split_at(url.find('#').unwrap_or(url.len()));
    let (start, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_kept = |pair: &&str| !pair.is_empty() && given.iter().all(|(name, _)| pair.split('=').next() != Some(name));
    let kept = query.split('&').filter(is_kept).collect::<Vec<_>>().join("&");
    Ok(format!("{start}?{}{fragment}", url::form_urlencoded::Serializer::new(kept).extend_pairs(&given).finish()))
}
