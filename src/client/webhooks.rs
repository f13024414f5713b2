//! `carom webhooks`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use ureq::http::Method;

use super::api::{Connection, encoded};
use super::output::{print_json, print_line, print_list, print_table, text};
use crate::data_dir::DataDir;

#[derive(clap::Args)]
pub struct Webhooks {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the webhooks. This is the default
    List,
    /// Add a webhook, and print its secret this once
    #[command(alias = "create")]
    Add {
        url: String,
        /// Such as link.created, link.revoked or clicks [default: all but clicks]
        #[arg(long = "event", value_name = "EVENT,...", value_delimiter = ',')]
        events: Option<Vec<String>>,
    },
    /// List a webhook's latest calls
    Deliveries { id: String },
    /// Call a webhook now, with a message of the type test
    Test { id: String },
    /// Delete a webhook, and what waits for it
    Delete { id: String },
}

impl Webhooks {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let (api, as_json) = (self.connection.open(data_dir)?, self.connection.json);
        match self.action.unwrap_or(Action::List) {
            Action::List if as_json => print_json(&api.get("/v1/webhooks")?),
            Action::List => {
                let columns = [
                    ("ID", "/id"),
                    ("OWNER", "/owner"),
                    ("URL", "/url"),
                    ("SCOPE", "/scope"),
                    ("DISABLED", "/disabled"),
                    ("QUEUED", "/queued"),
                    ("DROPPED", "/dropped"),
                    ("LAST ERROR", "/last_error"),
                ];
                print_table(
                    &api.get("/v1/webhooks")?["webhooks"],
                    &columns,
                    "No webhooks. Add one with `carom webhooks add URL`.",
                )
            }
            Action::Add { url, events } => {
                let made = api.call(Method::POST, "/v1/webhooks", &json!({ "url": url, "events": events }))?.body;
                eprintln!("Added webhook {}. Its secret is shown only this once.", text(&made["id"]));
                if as_json { print_json(&made) } else { print_line(text(&made["secret"])) }
            }
            Action::Deliveries { id } => {
                let reply = api.get(&format!("/v1/webhooks/{}/deliveries", encoded(&id)))?;
                print_list(&reply, "deliveries", &["at", "event", "error"], as_json)
            }
            Action::Test { id } => {
                let call = api.call(Method::POST, &format!("/v1/webhooks/{}/test", encoded(&id)), &Value::Null)?.body;
                ensure!(call["error"].is_null(), "the test has failed: {}", text(&call["error"]));
                if as_json { print_json(&call) } else { print_line("Delivered.") }
            }
            Action::Delete { id } => {
                api.call(Method::DELETE, &format!("/v1/webhooks/{}", encoded(&id)), &Value::Null)?;
                eprintln!("Deleted.");
                Ok(())
            }
        }
    }
}
