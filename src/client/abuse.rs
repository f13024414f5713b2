//! `carom abuse`: the queue of reports and flags, and blocking in bulk.

use anyhow::Result;
use serde_json::{Value, json};
use ureq::http::{Method, Request};

use super::api::{Connection, LONG_TIMEOUT, encoded};
use super::output::{print_json, print_table, text};
use crate::data_dir::DataDir;

#[derive(clap::Args)]
pub struct Abuse {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the reports and flags that wait. This is the default
    List {
        /// Go on from an earlier page
        #[arg(long)]
        cursor: Option<u64>,
    },
    /// Take a report or a flag out of the queue, and leave its link alone
    Dismiss { id: String },
    /// Block all links of an owner, or to a host and its subdomains
    Block {
        #[arg(long, required_unless_present = "host")]
        owner: Option<String>,
        #[arg(long)]
        host: Option<String>,
        #[arg(long)]
        reason: String,
    },
}

impl Abuse {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let (api, as_json) = (self.connection.open(data_dir)?, self.connection.json);
        match self.action.unwrap_or(Action::List { cursor: None }) {
            Action::List { cursor } => {
                let page =
                    api.get(&format!("/v1/reports{}", cursor.map(|at| format!("?cursor={at}")).unwrap_or_default()))?;
                if as_json {
                    return print_json(&page);
                }
                let columns = [
                    ("ID", "/id"),
                    ("KIND", "/kind"),
                    ("COUNT", "/count"),
                    ("LINK", "/link/short_url"),
                    ("URL", "/link/url"),
                    ("REASONS", "/reasons"),
                ];
                print_table(&page["reports"], &columns, "No report or flag is waiting.")?;
                if !page["next_cursor"].is_null() {
                    eprintln!("There are more: `carom abuse list --cursor {}`.", text(&page["next_cursor"]));
                }
            }
            Action::Dismiss { id } => {
                api.call(Method::DELETE, &format!("/v1/reports/{}", encoded(&id)), &Value::Null)?;
                eprintln!("Dismissed.");
            }
            Action::Block { owner, host, reason } => {
                let body = json!({ "owner": owner, "host": host, "reason": reason });
                let reply =
                    api.call_with(Request::builder().method(Method::POST), "/v1/blocks", &body, LONG_TIMEOUT)?;
                if as_json {
                    print_json(&reply.body)?;
                }
                eprintln!("Links blocked: {}. {}", reply.body["blocked"], reply.receipt()?);
            }
        }
        Ok(())
    }
}
