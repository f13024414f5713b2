//! Writes links in forms that an import reads again.

use carom_link::Code;
use carom_model::access::Role;
use carom_model::domains::Domains;
use carom_model::link::{Link, Source};
use carom_model::time::timestamp;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::spreadsheet;

/// The columns of a CSV file. The hash of a password is not among them, since spreadsheets get passed around.
const COLUMNS: &str = "code url domain short_url title tags created_at clicks status owner ignore_case starts_at expires_at redirect_status \
    cache_seconds forward_query forward_path strict pinned rules split has_password max_visits visits revoked block_reason imported_clicks \
    metadata card expired_url replace_query confirm_visit";

/// One link as a JSON object, with all that it takes to make the link again.
pub type ExportedLink = Map<String, Value>;

#[derive(Clone, Copy, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ExportFormat {
    #[default]
    Csv,
    Jsonl,
}

/// Returns the link as an import lists it. What a dry run cannot know, such as a generated code, is null.
pub fn listed(link: &Link, host: Option<&str>, now: Timestamp) -> ExportedLink {
    let has_code = link.source != Source::List || link.code != Code::placeholder();
    let fields = [
        ("code", json!(has_code.then_some(link.code.as_str()))),
        // The settings fill this in. It stands here so that it comes second.
        ("url", Value::Null),
        ("domain", json!(host)),
        ("created_at", json!((link.created_at != 0).then(|| timestamp(link.created_at)))),
        ("clicks", json!(link.imported_clicks)),
        ("status", json!(link.status(now.as_second()))),
        ("owner", json!(link.owner)),
        ("ignore_case", json!(link.ignore_case)),
        ("revoked", json!(link.revoked)),
        ("visits", json!(link.max_visits.map(|_| link.visits))),
        ("imported_clicks", json!(link.source.is_import().then_some(link.imported_clicks))),
    ];
    fields.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(link.settings()).collect()
}

/// Returns a stored link as [`listed`] does, and with its short address.
pub fn stored(link: &Link, domains: &Domains, now: Timestamp) -> ExportedLink {
    let mut fields = listed(link, Some(&domains.host_of(link.domain)), now);
    fields.insert("short_url".into(), domains.short_url(link.domain, link.code.as_str()).into());
    fields
}

/// Returns a stored link as an export has it for a caller with this role. `counted_clicks` are those since its import.
pub fn exported(link: &Link, counted_clicks: u64, role: Role, domains: &Domains, now: Timestamp) -> ExportedLink {
    let mut fields = stored(link, domains, now);
    fields["clicks"] = (link.imported_clicks + counted_clicks).into();
    fields.extend((role != Role::Viewer).then(|| ("password_hash".into(), json!(link.password_hash))));
    fields
}

impl ExportFormat {
    /// Returns what a file begins with.
    pub fn header(self) -> Vec<u8> {
        match self {
            Self::Csv => spreadsheet::csv([COLUMNS.split_whitespace().map(String::from)]),
            Self::Jsonl => Vec::new(),
        }
    }

    /// Returns one line for each link. The links must come from [`exported`].
    pub fn lines(self, links: impl Iterator<Item = ExportedLink>) -> Vec<u8> {
        match self {
            Self::Csv => {
                spreadsheet::csv(links.map(|link| COLUMNS.split_whitespace().map(move |name| cell(&link[name]))))
            }
            Self::Jsonl => links.map(|link| format!("{}\n", Value::from(link))).collect::<String>().into(),
        }
    }
}

/// Tags are joined with commas, unless one holds a character that an import would split at. Other lists are JSON.
fn cell(value: &Value) -> String {
    let is_plain = |tag: &Value| tag.as_str().is_some_and(|tag| !tag.contains([',', '|', ';', '[']));
    match value {
        Value::Null => String::new(),
        Value::Object(fields) if fields.is_empty() => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(tags) if tags.iter().all(is_plain) => {
            tags.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ")
        }
        other => other.to_string(),
    }
}
