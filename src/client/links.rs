//! `carom shorten` and `carom links`.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use ureq::http::{Method, Request};

use super::api::{Api, Connection, REPLY_TIMEOUT, encoded, query_of};
use super::fields::Fields;
use super::output::{LINK_COLUMNS, print_json, print_line, print_record, print_table, text};
use super::{qr, templates};
use crate::data_dir::DataDir;
use crate::settings::UsageError;

#[derive(Args)]
pub struct Shorten {
    url: String,
    /// The code to use, in place of a generated one
    #[arg(long)]
    alias: Option<String>,
    /// A domain other than the default one
    #[arg(long)]
    domain: Option<String>,
    /// Also draw its QR code
    #[arg(long, conflicts_with = "json")]
    qr: bool,
    /// Make a new link even if you have a plain one to this address
    #[arg(long)]
    new: bool,
    /// Add the UTM parameters of one of `carom templates`
    #[arg(long, value_name = "NAME")]
    template: Option<String>,
    /// Makes the command safe to repeat for a day
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    fields: Fields,
    #[command(flatten)]
    connection: Connection,
}

impl Shorten {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let api = self.connection.open(data_dir)?;
        let url = self.template.map_or(Ok(self.url.clone()), |name| templates::apply(&api, &name, &self.url))?;
        let body = self.fields.added_to(
            json!({ "url": url, "alias": self.alias, "domain": self.domain, "reuse": self.new.then_some(false) }),
        )?;
        let request = self
            .idempotency_key
            .iter()
            .fold(Request::builder().method(Method::POST), |request, key| request.header("idempotency-key", key));
        let reply = api.call_with(request, "/v1/links", &body, REPLY_TIMEOUT)?;
        if reply.status == 200 {
            eprintln!("You have a link to this address already. --new makes another.");
        }
        if self.qr {
            qr::draw(&text(&reply.body["short_url"]))?;
        }
        if self.connection.json { print_json(&reply.body) } else { print_line(text(&reply.body["short_url"])) }
    }
}

#[derive(Args)]
pub struct Which {
    /// A link's code, or its whole short address
    pub code: String,
    /// The code's domain, if that is not the default one
    #[arg(long)]
    pub domain: Option<String>,
}

impl Which {
    /// Returns the API's path for `action` on this link. It ends in `?` or `&`, so that a parameter can be appended.
    pub fn path(&self, api: &Api, action: &str) -> String {
        let (code, domain) = self.parts(api);
        let query = domain.map(|domain| format!("domain={}&", encoded(&domain))).unwrap_or_default();
        format!("/v1/links/{}{action}?{query}", encoded(&code))
    }

    /// The code and the domain.
    pub fn parts(&self, api: &Api) -> (String, Option<String>) {
        let Some(url) = url::Url::parse(&self.code).ok().filter(|url| matches!(url.scheme(), "http" | "https")) else {
            return (self.code.clone(), self.domain.clone());
        };
        let (host, path) = (url.host_str().unwrap_or_default(), &url.path()[1..]);
        // If the server cannot be asked, the request that follows says why.
        let known = path.contains('/').then(|| api.get(&format!("/v1/domains/{}", encoded(host))).ok()).flatten();
        let domain =
            carom_wire::Domain { base_path: text(&known.unwrap_or_default()["base_path"]), ..Default::default() };
        let code = percent_encoding::percent_decode(domain.beneath_base(path.as_bytes())).decode_utf8_lossy();
        (if code.is_empty() { carom_link::ROOT_CODE.into() } else { code.into() }, Some(host.into()))
    }
}

#[derive(Args)]
pub struct Links {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// List links, newest first. This is the default
    List(List),
    /// Show one link
    Get(Which),
    /// Change a link
    Edit {
        #[command(flatten)]
        which: Which,
        /// The new target
        #[arg(long)]
        url: Option<String>,
        /// Pass the link to this team, with its history and its stats (admin)
        #[arg(long)]
        owner: Option<String>,
        #[command(flatten)]
        fields: Box<Fields>,
    },
    /// Stop a link everywhere. Its code stays taken
    #[command(alias = "delete")]
    Revoke(Which),
    /// Undo a revocation
    Restore(Which),
    /// Show a warning in place of a link (admin)
    Block {
        #[command(flatten)]
        which: Which,
        #[arg(long)]
        reason: String,
    },
    /// Lift a block (admin)
    Unblock(Which),
    /// Show who changed what, and when
    History(Which),
    /// Draw a link's QR code, or save it
    Qr {
        #[command(flatten)]
        which: Which,
        /// A file that ends in .svg or .png
        #[arg(long, short, value_name = "FILE")]
        output: Option<std::path::PathBuf>,
        #[command(flatten)]
        look: qr::Look,
        /// Mark its address, so that the stats tell scans from other clicks
        #[arg(long)]
        track: bool,
    },
}

/// Which links a command takes.
#[derive(Args, Default)]
pub struct Search {
    /// Text that the code, the title or the target holds
    #[arg(long, short = 'q', value_name = "TEXT")]
    search: Option<String>,
    #[arg(long)]
    tag: Option<String>,
    #[arg(long, value_parser = ["active", "scheduled", "expired", "exhausted", "revoked", "blocked"])]
    status: Option<String>,
    #[arg(long)]
    owner: Option<String>,
    #[arg(long)]
    domain: Option<String>,
    /// Links that have this reference, like order=1234
    #[arg(long, value_name = "NAME=VALUE")]
    metadata: Option<String>,
}

impl Search {
    pub fn parameters(self) -> [(&'static str, Option<String>); 6] {
        let metadata = self.metadata.map(|pair| pair.replacen(['=', ':'], ":", 1));
        let Self { search, tag, status, owner, domain, .. } = self;
        [("q", search), ("tag", tag), ("status", status), ("owner", owner), ("domain", domain), ("metadata", metadata)]
    }
}

#[derive(Args, Default)]
struct List {
    #[command(flatten)]
    filter: Search,
    #[arg(long, value_parser = ["newest", "clicks"])]
    sort: Option<String>,
    /// Also say how many match
    #[arg(long)]
    count: bool,
    /// Also show each link's clicks on the last seven days
    #[arg(long)]
    recent: bool,
    /// How many to list, up to 1000 [default: 50]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// Go on from an earlier page
    #[arg(long)]
    cursor: Option<String>,
}

impl Links {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let (api, as_json) = (self.connection.open(data_dir)?, self.connection.json);
        let (done, method, path, body) = match self.action.unwrap_or(Action::List(List::default())) {
            Action::List(list) => return list.run(&api, as_json),
            Action::Get(which) => return print_record(&api.get(&which.path(&api, ""))?, as_json),
            Action::History(which) => return print_history(api.get(&which.path(&api, "/history"))?, as_json),
            Action::Qr { which, output: Some(output), look, track } => {
                return qr::save(&api, &which, &output, look, track);
            }
            Action::Qr { which, output: None, track, .. } => {
                return qr::draw(
                    &(text(&api.get(&which.path(&api, ""))?["short_url"]) + if track { "?qr" } else { "" }),
                );
            }
            Action::Edit { which, url, owner, fields } => (
                "Changed",
                Method::PATCH,
                which.path(&api, ""),
                fields.added_to(json!({ "url": url, "owner": owner }))?,
            ),
            Action::Revoke(which) => ("Revoked", Method::DELETE, which.path(&api, ""), Value::Null),
            Action::Restore(which) => ("Restored", Method::POST, which.path(&api, "/restore"), Value::Null),
            Action::Block { which, reason } => {
                ("Blocked", Method::POST, which.path(&api, "/block"), json!({ "reason": reason }))
            }
            Action::Unblock(which) => ("Unblocked", Method::POST, which.path(&api, "/unblock"), Value::Null),
        };
        if body == json!({}) {
            anyhow::bail!(UsageError("say what to change; `carom links edit --help` lists the options".into()));
        }
        let reply = api.call(method, &path, &body)?;
        if as_json {
            let mut link = if reply.body.is_null() { api.get(&path)? } else { reply.body.clone() };
            let pending: Vec<_> =
                reply.header("carom-edges-pending").into_iter().flat_map(|names| names.split(',')).collect();
            link["receipt"] = json!({ "confirmed": reply.header("carom-edges-confirmed"), "pending": pending });
            if let Some(until) = reply.header("carom-worker-until") {
                link["receipt"]["worker_until"] = until.into();
            }
            print_json(&link)?;
        }
        eprintln!("{done}. {}", reply.receipt()?);
        Ok(())
    }
}

fn print_history(reply: Value, as_json: bool) -> Result<()> {
    if as_json {
        return print_json(&reply);
    }
    let shown = |value: &Value| Some(text(value)).filter(|text| !text.is_empty()).unwrap_or("none".into());
    for revision in reply["history"].as_array().into_iter().flatten() {
        let [version, at, event, by] = ["version", "at", "event", "by"].map(|name| text(&revision[name]));
        print_line(format_args!("{version}  {at}  {} by {by}", event.trim_start_matches("link.")))?;
        for (field, change) in revision["changes"].as_object().into_iter().flatten() {
            print_line(format_args!("     {field}: {} -> {}", shown(&change["from"]), shown(&change["to"])))?;
        }
    }
    Ok(())
}

impl List {
    fn run(self, api: &Api, as_json: bool) -> Result<()> {
        let limit = self.limit.map(|limit| limit.to_string());
        let [count, recent] = [self.count, self.recent].map(|is_on| is_on.then(|| "true".to_owned()));
        let paging =
            [("sort", self.sort), ("count", count), ("recent", recent), ("limit", limit), ("cursor", self.cursor)];
        let query = query_of(self.filter.parameters().into_iter().chain(paging));
        let page = api.get(&format!("/v1/links?{query}"))?;
        if as_json {
            return print_json(&page);
        }
        print_table(
            &page["links"],
            &LINK_COLUMNS
                .into_iter()
                .chain(self.recent.then_some(("LAST 7 DAYS", "/recent_clicks")))
                .collect::<Vec<_>>(),
            if query.is_empty() { "No links. Make one with `carom shorten URL`." } else { "No link matches." },
        )?;
        if self.count {
            eprintln!("{} in all.", page["total"]);
        }
        if !page["next_cursor"].is_null() {
            eprintln!("There are more. Add `--cursor {}` to go on.", text(&page["next_cursor"]));
        }
        Ok(())
    }
}
