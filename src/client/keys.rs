//! `carom keys`.

use anyhow::Result;
use serde_json::{Value, json};
use ureq::http::Method;

use super::api::{Api, Connection, encoded};
use super::fields::expiry;
use super::output::{print_json, print_line, print_table, text};
use crate::data_dir::DataDir;
use crate::plural::count;

pub const ROLES: [&str; 4] = ["admin", "manager", "member", "viewer"];

#[derive(clap::Args)]
pub struct Keys {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the keys. This is the default
    List,
    /// Make a key, and print it this once
    Create {
        /// Any name. Keys with the same owner share their links
        #[arg(long)]
        owner: String,
        #[arg(long, default_value = "member", value_parser = ROLES)]
        role: String,
        /// Histories and the audit log call the key by this name
        #[arg(long)]
        label: Option<String>,
        /// An RFC 3339 time, or how long from now, like 90d
        #[arg(long, value_name = "TIME")]
        expires: Option<String>,
        /// Confine the key to its owner's links with this tag
        #[arg(long)]
        tag: Option<String>,
        /// The links that it may make in a minute, in place of the server's limits. 0 is no limit (admin)
        #[arg(long, value_name = "N")]
        creates_per_minute: Option<u32>,
    },
    /// Delete a key. Its owner's links stay, and its webhooks hear only what that owner can still see
    Delete {
        id: String,
        /// Delete the key's webhooks too, as for a key that has leaked
        #[arg(long)]
        delete_webhooks: bool,
    },
}

impl Keys {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let (api, as_json) = (self.connection.open(data_dir)?, self.connection.json);
        match self.action.unwrap_or(Action::List) {
            Action::List if as_json => print_json(&api.get("/v1/keys")?),
            Action::List => {
                let columns = [
                    ("ID", "/id"),
                    ("OWNER", "/owner"),
                    ("ROLE", "/role"),
                    ("CREATED", "/created_at"),
                    ("WEBHOOKS", "/webhooks"),
                    ("LABEL", "/label"),
                    ("TAG", "/tag"),
                    ("EXPIRES", "/expires_at"),
                    ("LAST USED", "/last_used_at"),
                ];
                let nothing = "No keys but the admin key. Make one with `carom keys create --owner NAME`.";
                print_table(&api.get("/v1/keys")?["keys"], &columns, nothing)
            }
            Action::Create { owner, role, label, expires, tag, creates_per_minute } => {
                let mut body = json!({ "owner": owner, "role": role });
                // A server of an earlier release refuses these fields, even as nulls.
                for (name, value) in [("label", label), ("expires_at", expires.map(expiry)), ("tag", tag)] {
                    value.into_iter().for_each(|value| body[name] = value.into());
                }
                creates_per_minute.into_iter().for_each(|most| body["creates_per_minute"] = most.into());
                let made = api.call(Method::POST, "/v1/keys", &body)?.body;
                eprintln!("Made key {}. It is shown only this once.", text(&made["id"]));
                if as_json { print_json(&made) } else { print_line(text(&made["key"])) }
            }
            Action::Delete { id, delete_webhooks } => delete(&api, &id, delete_webhooks),
        }
    }
}

fn delete(api: &Api, id: &str, delete_webhooks: bool) -> Result<()> {
    let keys = api.get("/v1/keys")?;
    let key = keys["keys"].as_array().into_iter().flatten().find(|key| key["id"] == id);
    let its_webhooks = key.and_then(|key| key["webhooks"].as_array()).map_or(&[][..], Vec::as_slice);
    let query = if delete_webhooks { "?webhooks=delete" } else { "" };
    api.call(Method::DELETE, &format!("/v1/keys/{}{query}", encoded(id)), &Value::Null)?;
    if its_webhooks.is_empty() {
        eprintln!("Deleted.");
    } else if delete_webhooks {
        eprintln!("Deleted, with {}.", count(its_webhooks.len() as u64, "webhook"));
    } else {
        eprintln!("Deleted. Its webhooks are kept; --delete-webhooks would have deleted them. To do that now:");
        let hooks = api.get("/v1/webhooks")?;
        for hook in hooks["webhooks"].as_array().into_iter().flatten().filter(|hook| its_webhooks.contains(&hook["id"]))
        {
            let state = match hook["scope"].as_str() {
                Some("nothing") => "is paused until its owner has a key again",
                Some("own_links") => "goes on hearing of its owner's links",
                _ => "goes on hearing of all links",
            };
            eprintln!("  carom webhooks delete {}    # {} {state}", text(&hook["id"]), text(&hook["url"]));
        }
    }
    Ok(())
}
