//! `carom people`.

use anyhow::{Result, bail};
use serde_json::{Value, json};
use ureq::http::Method;

use super::api::{Api, Connection, encoded, query_of};
use super::keys::ROLES;
use super::output::{print_line, print_list, print_record, text};
use crate::data_dir::DataDir;
use crate::settings::UsageError;

#[derive(clap::Args)]
pub struct People {
    #[command(subcommand)]
    action: Option<Action>,
    /// The team [default: the only one that the key sees]
    #[arg(long, global = true)]
    owner: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List a team's people. This is the default
    List,
    /// List the teams
    Teams,
    /// Print a link with which someone joins, once, within 7 days
    Invite {
        email: String,
        #[arg(long, default_value = "member", value_parser = ROLES)]
        role: String,
    },
    /// List the open invitations
    Invitations,
    /// Withdraw an invitation
    Withdraw { id: String },
    /// Change someone's role
    Role {
        email: String,
        #[arg(value_parser = ROLES)]
        role: String,
    },
    /// Print a link with which someone sets a new password, once, within a day
    Reset { email: String },
    /// Remove someone, with their sessions, keys and webhooks. Their links stay
    Remove { email: String },
    /// Show who has signed in, and who has changed who may do what (admin)
    Log {
        #[arg(long)]
        limit: Option<u32>,
    },
}

impl People {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let (api, as_json) = (self.connection.open(data_dir)?, self.connection.json);
        let owner = || self.owner.clone().map_or_else(|| only_team(&api), Ok);
        let members = || owner().map(|owner| format!("/v1/owners/{}/members", encoded(&owner)));
        let member = |email: &str| members().map(|members| format!("{members}/{}", encoded(email)));
        let list = |path: &str, name, columns: &[&str]| print_list(&api.get(path)?, name, columns, as_json);
        let print_link = |path: &str, body: Value| {
            let made = api.call(Method::POST, path, &body)?.body;
            eprintln!("Pass this link on. It works once, until {}.", text(&made["expires_at"]));
            if as_json {
                print_record(&made, true)
            } else {
                print_line(format!("{}{}", api.server, text(&made["path"])))
            }
        };
        let delete = |path: &str, done: &str| api.call(Method::DELETE, path, &Value::Null).map(|_| eprintln!("{done}"));
        match self.action.as_ref().unwrap_or(&Action::List) {
            Action::List => list(&members()?, "members", &["email", "role", "has_password", "from_provider"]),
            Action::Teams => list("/v1/owners", "owners", &["owner", "role"]),
            Action::Invite { email, role } => {
                print_link("/v1/invitations", json!({ "owner": owner()?, "email": email, "role": role }))
            }
            Action::Invitations => {
                list("/v1/invitations", "invitations", &["id", "owner", "email", "role", "expires_at"])
            }
            Action::Withdraw { id } => delete(&format!("/v1/invitations/{}", encoded(id)), "Withdrawn."),
            Action::Role { email, role } => {
                print_record(&api.call(Method::PATCH, &member(email)?, &json!({ "role": role }))?.body, as_json)
            }
            Action::Reset { email } => print_link(&format!("{}/reset", member(email)?), Value::Null),
            Action::Remove { email } => delete(&member(email)?, "Removed, with their sessions, keys and webhooks."),
            Action::Log { limit } => {
                let path = format!("/v1/audit?{}", query_of([("limit", limit.map(|limit| limit.to_string()))]));
                list(&path, "entries", &["at", "by", "owner", "event", "detail"])
            }
        }
    }
}

fn only_team(api: &Api) -> Result<String> {
    match api.get("/v1/owners")?["owners"].as_array().map(Vec::as_slice) {
        Some([team]) => Ok(team["owner"].as_str().unwrap_or_default().into()),
        _ => bail!(UsageError("name the team with --owner; `carom people teams` lists them".into())),
    }
}
