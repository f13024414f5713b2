//! `carom keys`.

use anyhow::Result;
use serde_json::{Value, json};
use ureq::http::Method;

use super::api::{Connection, encoded};
use super::output::{print_json, print_line, print_table, text};
use crate::data_dir::DataDir;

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
        #[arg(long, default_value = "member", value_parser = ["admin", "member", "viewer"])]
        role: String,
    },
    /// Delete a key. Its owner's links stay
    Delete { id: String },
}

impl Keys {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let (api, as_json) = (self.connection.open(data_dir)?, self.connection.json);
        match self.action.unwrap_or(Action::List) {
            Action::List if as_json => print_json(&api.get("/v1/keys")?),
            Action::List => {
                let columns = [("ID", "/id"), ("OWNER", "/owner"), ("ROLE", "/role"), ("CREATED", "/created_at")];
                let nothing = "No keys but the admin key. Make one with `carom keys create --owner NAME`.";
                print_table(&api.get("/v1/keys")?["keys"], &columns, nothing)
            }
            Action::Create { owner, role } => {
                let made = api.call(Method::POST, "/v1/keys", &json!({ "owner": owner, "role": role }))?.body;
                eprintln!("Made key {}. It is shown only this once.", text(&made["id"]));
                if as_json { print_json(&made) } else { print_line(text(&made["key"])) }
            }
            Action::Delete { id } => {
                api.call(Method::DELETE, &format!("/v1/keys/{}", encoded(&id)), &Value::Null)?;
                eprintln!("Deleted.");
                Ok(())
            }
        }
    }
}
