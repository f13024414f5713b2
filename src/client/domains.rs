//! `carom domains`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::builder::TypedValueParser;
use serde_json::{Value, json};
use ureq::http::Method;

use super::api::{Connection, encoded};
use super::output::{print_json, print_line, print_record, print_table};
use crate::data_dir::DataDir;
use crate::settings::UsageError;

#[derive(clap::Args)]
pub struct Domains {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the domains. This is the default
    List,
    /// Show one domain
    Get { host: String },
    /// Add a domain, which is a namespace of its own (admin)
    #[command(alias = "create")]
    Add(Box<Settings>),
    /// Change a domain, the default one too (admin)
    Edit(Box<Settings>),
    /// Delete a domain that has no links (admin)
    Delete { host: String },
}

/// An empty value removes a setting.
#[derive(clap::Args)]
struct Settings {
    host: String,
    /// Where / leads
    #[arg(long, value_name = "URL")]
    root_url: Option<String>,
    /// Where an unknown code leads, in place of 404. {path} in it stands for the path
    #[arg(long, value_name = "URL")]
    not_found_url: Option<String>,
    /// Where an expired link leads, in place of 410
    #[arg(long, value_name = "URL")]
    expired_url: Option<String>,
    /// Serve this as /robots.txt. - is standard input
    #[arg(long, value_name = "FILE", value_parser = path_or_empty())]
    robots_txt: Option<PathBuf>,
    /// Serve this JSON as /.well-known/apple-app-site-association. - is standard input
    #[arg(long, value_name = "FILE", value_parser = path_or_empty())]
    apple_app_site_association: Option<PathBuf>,
    /// Serve this JSON as /.well-known/assetlinks.json. - is standard input
    #[arg(long, value_name = "FILE", value_parser = path_or_empty())]
    assetlinks: Option<PathBuf>,
    /// Of the codes that are generated from now on, from 4 to 16
    #[arg(long, value_name = "N")]
    code_length: Option<u32>,
    #[arg(long, value_parser = ["base62", "lowercase", "unambiguous"])]
    code_alphabet: Option<String>,
    /// The name on the pages for an unknown code, an expired link and a password
    #[arg(long)]
    name: Option<String>,
    /// Their colour, like 0a7d5c
    #[arg(long)]
    color: Option<String>,
    /// Their logo: a PNG file of up to 32 KiB
    #[arg(long, value_name = "FILE", value_parser = path_or_empty())]
    logo: Option<PathBuf>,
    /// Their texts, as JSON like {"de": {"not_found_title": "..."}}. - is standard input
    #[arg(long, value_name = "FILE", value_parser = path_or_empty())]
    texts: Option<PathBuf>,
    /// Their language for a visitor who accepts none of those
    #[arg(long, value_name = "TAG")]
    default_language: Option<String>,
    /// Also answer with www. before the host
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    www: Option<bool>,
    /// Let scripts of other sites follow its links
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    cors: Option<bool>,
    /// Match codes that have a query, with or without a final slash, and / itself. An import turns it on
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    old_addresses: Option<bool>,
}

fn path_or_empty() -> impl TypedValueParser<Value = PathBuf> {
    clap::builder::OsStringValueParser::new().map(PathBuf::from)
}

impl Settings {
    fn fields(self) -> Result<Value> {
        let mut body = json!({});
        for (name, url) in
            [("root_url", self.root_url), ("not_found_url", self.not_found_url), ("expired_url", self.expired_url)]
        {
            url.into_iter().for_each(|url| body[name] = json!((!url.is_empty()).then_some(url)));
        }
        for (name, switch) in [("www", self.www), ("cors", self.cors), ("old_addresses", self.old_addresses)] {
            switch.into_iter().for_each(|switch| body[name] = switch.into());
        }
        self.code_length.into_iter().for_each(|length| body["code_length"] = length.into());
        self.code_alphabet.into_iter().for_each(|alphabet| body["code_alphabet"] = alphabet.into());
        for (name, text) in [
            ("name", self.name),
            ("color", self.color),
            ("default_language", self.default_language),
            ("logo", self.logo.as_deref().map(logo).transpose()?),
        ] {
            text.into_iter().for_each(|text| body["pages"][name] = text.into());
        }
        let files = [
            ("texts", self.texts),
            ("robots_txt", self.robots_txt),
            ("apple_app_site_association", self.apple_app_site_association),
            ("assetlinks", self.assetlinks),
        ];
        let is_stdin = |path: &Path| path.as_os_str() == "-";
        if files.iter().filter(|(_, path)| path.as_deref().is_some_and(is_stdin)).count() > 1 {
            bail!(UsageError("only one of the files can be standard input".into()));
        }
        for (name, path) in files.into_iter().filter_map(|(name, path)| Some((name, path?))) {
            let read = || -> Result<Value> {
                let text = if is_stdin(&path) {
                    std::io::read_to_string(std::io::stdin())
                } else {
                    std::fs::read_to_string(&path)
                }?;
                let text = text.trim_start_matches('\u{feff}');
                Ok(if name == "robots_txt" { text.into() } else { serde_json::from_str(text)? })
            };
            let place = if name == "texts" { &mut body["pages"] } else { &mut body };
            place[name] = if path.as_os_str().is_empty() {
                Value::Null
            } else {
                read().with_context(|| path.display().to_string())?
            };
        }
        Ok(body)
    }
}

/// Returns the file as a `data:` address, or nothing for an empty path.
fn logo(path: &Path) -> Result<String> {
    if path.as_os_str().is_empty() {
        return Ok(String::new());
    }
    let file = std::fs::read(path).with_context(|| path.display().to_string())?;
    Ok(format!("data:image/png;base64,{}", STANDARD.encode(file)))
}

fn print_odds(codes: &Value) {
    let possible = codes["possible"].as_f64().unwrap_or(0.0);
    let one_in = (possible / 100_000.0).max(1.0);
    eprintln!(
        "There are {possible:.0} codes of {} characters. With 100,000 links, 1 guess in {one_in:.0} would find one.",
        codes["length"]
    );
}

fn print_https_records(domains: &Value) -> Result<()> {
    let records: Vec<_> =
        domains.as_array().into_iter().flatten().filter_map(|domain| domain["https_record"].as_str()).collect();
    if !records.is_empty() {
        let heading = "If visitors reach the edges directly, these DNS records let their first visit use HTTP/3:";
        print_line(format_args!("\n{heading}\n{}", records.join("\n")))?;
    }
    Ok(())
}

impl Domains {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let (api, as_json) = (self.connection.open(data_dir)?, self.connection.json);
        let path = |host: &str| format!("/v1/domains/{}", encoded(host));
        let (done, reply) = match self.action.unwrap_or(Action::List) {
            Action::List if as_json => return print_json(&api.get("/v1/domains")?),
            Action::List => {
                let columns = [
                    ("HOST", "/display_host"),
                    ("DEFAULT", "/default"),
                    ("ROOT", "/root_url"),
                    ("NOT FOUND", "/not_found_url"),
                ];
                let domains = api.get("/v1/domains")?["domains"].take();
                print_table(&domains, &columns, "No domains.")?;
                return print_https_records(&domains);
            }
            Action::Get { host } => return print_record(&api.get(&path(&host))?, as_json),
            Action::Add(settings) => {
                let (host, mut body) = (settings.host.clone(), settings.fields()?);
                body["host"] = host.into();
                ("Added", api.call(Method::POST, "/v1/domains", &body)?)
            }
            Action::Edit(settings) => ("Changed", api.call(Method::PATCH, &path(&settings.host), &settings.fields()?)?),
            Action::Delete { host } => ("Deleted", api.call(Method::DELETE, &path(&host), &Value::Null)?),
        };
        if !reply.body["codes"]["issued"].is_null() {
            print_odds(&reply.body["codes"]);
        }
        if as_json && !reply.body.is_null() {
            print_json(&reply.body)?;
        }
        eprintln!("{done}. {}", reply.receipt()?);
        Ok(())
    }
}
