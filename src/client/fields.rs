//! The flags that set a link's fields.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Map, Value, json};

use crate::settings::values;

/// What can be set on a link. A switch alone turns its setting on, and `=false` turns it off.
#[derive(Args)]
pub struct Fields {
    /// A title, for finding the link again. An empty one removes it
    #[arg(long)]
    title: Option<String>,
    /// Tags, which replace the link's. An empty one removes them
    #[arg(long = "tag", value_name = "TAG,...", value_delimiter = ',')]
    tags: Option<Vec<String>>,
    /// When the link begins to work, like 2030-01-31T09:00:00Z. An empty one removes it
    #[arg(long, value_name = "TIME")]
    starts_at: Option<String>,
    /// When the link stops working. An empty one removes it
    #[arg(long, value_name = "TIME")]
    expires_at: Option<String>,
    /// How long the link works from now, like 30m or 7d
    #[arg(long, value_name = "DURATION", value_parser = values::duration, conflicts_with = "expires_at")]
    ttl: Option<Duration>,
    /// 301, 302, 307 or 308
    #[arg(long, value_name = "STATUS")]
    redirect_status: Option<u16>,
    /// How long a browser may keep the redirect
    #[arg(long, value_name = "SECONDS")]
    cache_seconds: Option<u32>,
    /// Append the visitor's query to the target's
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    forward_query: Option<bool>,
    /// Append whatever follows the code to the target's path
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    forward_path: Option<bool>,
    /// Answer 503 from an edge that may have missed a revocation
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    strict: Option<bool>,
    /// Send some visitors elsewhere, like 'country=DE,AT device=ios https://...'. The first that holds wins. An empty one removes all
    #[arg(long = "rule", value_name = "CONDITIONS URL", value_parser = rule)]
    rules: Option<Vec<Value>>,
    /// Share visitors out by weight, like --split 70=https://a.example --split 30=https://b.example. An empty one removes it
    #[arg(long, value_name = "WEIGHT=URL", value_parser = arm)]
    split: Option<Vec<Value>>,
    /// A password for visitors. - reads it from standard input, and an empty one removes it
    #[arg(long, allow_hyphen_values = true)]
    password: Option<String>,
    /// How often the link redirects before it ends. An empty one removes the limit
    #[arg(long, value_name = "N", value_parser = number_or_none)]
    max_visits: Option<Value>,
    /// Keep the link in the hot set
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pinned: Option<bool>,
    /// Your own references, like order=1234, which replace the link's. An empty one removes them
    #[arg(long, value_name = "NAME=VALUE", value_parser = reference)]
    metadata: Option<Vec<Value>>,
    /// Where the link leads once it has expired. An empty one removes it
    #[arg(long, value_name = "URL")]
    expired_url: Option<String>,
    /// With --forward-query, let a visitor's parameter replace the target's own
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    replace_query: Option<bool>,
    /// With --max-visits, spend a visit only when someone presses a button
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    confirm_visit: Option<bool>,
    /// The title of the card that chats and social sites show. The three --card options together replace the link's card
    #[arg(long, value_name = "TEXT")]
    card_title: Option<String>,
    #[arg(long, value_name = "TEXT")]
    card_description: Option<String>,
    #[arg(long, value_name = "URL")]
    card_image_url: Option<String>,
}

impl Fields {
    /// `body` and these fields, less all that were not given.
    pub fn added_to(self, mut body: Value) -> Result<Value> {
        let list = |items: Option<Vec<Value>>| {
            json!(items.map(|items| items.into_iter().filter(|item| !item.is_null()).collect::<Vec<_>>()))
        };
        body["rules"] = list(self.rules);
        body["split"] = list(self.split);
        body["title"] = json!(self.title);
        body["tags"] = json!(self.tags.map(|tags| tags.into_iter().filter(|tag| !tag.is_empty()).collect::<Vec<_>>()));
        body["ttl_seconds"] = json!(self.ttl.map(|ttl| ttl.as_millis().div_ceil(1000) as u64));
        body["redirect_status"] = json!(self.redirect_status);
        body["cache_seconds"] = json!(self.cache_seconds);
        body["forward_query"] = json!(self.forward_query);
        body["forward_path"] = json!(self.forward_path);
        body["strict"] = json!(self.strict);
        body["pinned"] = json!(self.pinned);
        body["replace_query"] = json!(self.replace_query);
        body["confirm_visit"] = json!(self.confirm_visit);
        let merged =
            |pairs: Vec<Value>| pairs.iter().filter_map(Value::as_object).flat_map(Map::clone).collect::<Map<_, _>>();
        body["metadata"] = json!(self.metadata.map(merged));
        if self.card_title.is_some() || self.card_description.is_some() || self.card_image_url.is_some() {
            body["card"] = json!({ "title": self.card_title, "description": self.card_description, "image_url": self.card_image_url });
        }
        body.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        let password = match self.password.as_deref() {
            Some("-") => Some(
                std::io::stdin()
                    .lines()
                    .next()
                    .transpose()?
                    .filter(|line| !line.is_empty())
                    .context("--password: standard input has none")?,
            ),
            _ => self.password,
        };
        for (name, text) in [
            ("starts_at", self.starts_at),
            ("expires_at", self.expires_at),
            ("password", password),
            ("expired_url", self.expired_url),
        ] {
            if let Some(text) = text {
                body[name] = json!((!text.is_empty()).then_some(text));
            }
        }
        self.max_visits.into_iter().for_each(|most| body["max_visits"] = most);
        Ok(body)
    }
}

/// Turns a duration into the time that is as long from now. Anything else is for the server to judge.
pub fn expiry(text: String) -> String {
    let time = values::duration(&text).ok().and_then(|duration| jiff::Timestamp::now().checked_add(duration).ok());
    time.map_or(text, |time| time.to_string())
}

fn rule(text: &str) -> Result<Value, &'static str> {
    const ADVICE: &str =
        "write conditions and then an address, like 'language=es device=mobile https://example.com/es'";
    let mut words = text.split_whitespace();
    let Some(url) = words.next_back() else { return Ok(Value::Null) };
    let condition =
        |word: &str| word.split_once('=').map(|(name, items)| (name.to_owned(), items.split(',').collect()));
    let conditions = words.map(condition).collect::<Option<Map<_, _>>>().filter(|all| !all.is_empty());
    Ok(json!({ "if": conditions.ok_or(ADVICE)?, "url": url }))
}

fn arm(text: &str) -> Result<Value, &'static str> {
    let parsed = text
        .split_once('=')
        .and_then(|(weight, url)| Some(json!({ "url": url, "weight": weight.parse::<u32>().ok()? })));
    parsed
        .or(text.is_empty().then_some(Value::Null))
        .ok_or("write a weight and an address, like 70=https://example.com/a")
}

fn reference(text: &str) -> Result<Value, &'static str> {
    let pair = text.split_once(['=', ':']).map(|(name, value)| json!({ name: value }));
    pair.or(text.is_empty().then_some(Value::Null)).ok_or("write a name and a value, like order=1234")
}

fn number_or_none(text: &str) -> Result<Value, std::num::ParseIntError> {
    if text.is_empty() { Ok(Value::Null) } else { text.parse::<u64>().map(Value::from) }
}
