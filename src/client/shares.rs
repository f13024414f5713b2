//! `carom shares`.

use anyhow::Result;
use serde_json::{Value, json};
use ureq::http::Method;

use super::api::{Connection, encoded};
use super::fields::expiry;
use super::links::Which;
use super::output::{print_json, print_line, print_list, text};
use crate::data_dir::DataDir;

#[derive(clap::Args)]
pub struct Shares {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the shares. This is the default
    List,
    /// Print an address at which anyone sees the stats of a link or a tag
    #[command(alias = "create")]
    Add {
        /// A link's code, or its whole short address
        #[arg(required_unless_present = "tag")]
        code: Option<String>,
        /// The code's domain
        #[arg(long, conflicts_with = "tag")]
        domain: Option<String>,
        #[arg(long, conflicts_with = "code")]
        tag: Option<String>,
        /// Whose links with that tag (admin)
        #[arg(long, requires = "tag")]
        owner: Option<String>,
        /// An RFC 3339 time, or how long from now, like 30d
        #[arg(long, value_name = "TIME")]
        expires: Option<String>,
    },
    /// Delete a share
    Delete { id: String },
}

impl Shares {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let (api, as_json) = (self.connection.open(data_dir)?, self.connection.json);
        match self.action.unwrap_or(Action::List) {
            Action::List => print_list(
                &api.get("/v1/shares")?,
                "shares",
                &["id", "owner", "code", "tag", "expires_at", "path"],
                as_json,
            ),
            Action::Add { code, domain, tag, owner, expires } => {
                let (code, domain) = code.map(|code| Which { code, domain }.parts(&api)).unzip();
                let body = json!({ "code": code, "domain": domain.flatten(), "tag": tag, "owner": owner, "expires_at": expires.map(expiry) });
                let made = api.call(Method::POST, "/v1/shares", &body)?.body;
                if as_json { print_json(&made) } else { print_line(format!("{}{}", api.server, text(&made["path"]))) }
            }
            Action::Delete { id } => {
                api.call(Method::DELETE, &format!("/v1/shares/{}", encoded(&id)), &Value::Null)?;
                eprintln!("Deleted.");
                Ok(())
            }
        }
    }
}
