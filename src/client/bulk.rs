//! `carom bulk`.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use ureq::http::Method;

use super::api::{Api, Connection, Reply};
use super::fields::Fields;
use super::links::Search;
use super::output::{print_json, print_line, text};
use crate::data_dir::DataDir;
use crate::settings::UsageError;

const POLL: Duration = Duration::from_secs(1);

/// The filter comes before the action, as in `carom bulk --tag spring edit --add-tag over`.
#[derive(Args)]
pub struct Bulk {
    #[command(flatten)]
    search: Search,
    /// Take every link, if no filter is given
    #[arg(long, global = true)]
    all: bool,
    /// Change nothing, and say what would be changed
    #[arg(long, global = true)]
    dry_run: bool,
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Stop the links everywhere
    Revoke,
    /// Undo their revocation
    Restore,
    /// Change the links
    Edit(Box<Edit>),
}

#[derive(Args)]
struct Edit {
    #[arg(long, value_name = "TAG,...", value_delimiter = ',')]
    add_tag: Vec<String>,
    #[arg(long, value_name = "TAG,...", value_delimiter = ',')]
    remove_tag: Vec<String>,
    /// Replace a host in all of each link's addresses, like old.example=new.example
    #[arg(long, value_name = "FROM=TO", value_parser = hosts)]
    replace_host: Option<Value>,
    /// One new target for all of them
    #[arg(long)]
    url: Option<String>,
    /// Pass them to this team (admin)
    #[arg(long, value_name = "OWNER")]
    new_owner: Option<String>,
    #[command(flatten)]
    fields: Fields,
}

fn hosts(text: &str) -> Result<Value, &'static str> {
    text.split_once('=')
        .map(|(from, to)| json!({ "from": from, "to": to }))
        .ok_or("write two hosts, like old.example=new.example")
}

impl Bulk {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let filter: Value = self.search.parameters().into_iter().filter(|(_, value)| value.is_some()).collect();
        if filter == json!({}) && !self.all {
            bail!(UsageError(
                "give a filter before the action, as in `carom bulk --tag spring revoke`, or --all".into()
            ));
        }
        let mut body = match self.action {
            Action::Revoke => json!({ "action": "revoke" }),
            Action::Restore => json!({ "action": "restore" }),
            Action::Edit(edit) => {
                let Edit { add_tag, remove_tag, replace_host, url, new_owner, fields } = *edit;
                let set = fields.added_to(json!({ "url": url, "owner": new_owner }))?;
                json!({ "action": "edit", "set": set, "add_tags": add_tag, "remove_tags": remove_tag, "replace_host": replace_host })
            }
        };
        (body["filter"], body["all"], body["dry_run"]) = (filter, self.all.into(), self.dry_run.into());
        let api = self.connection.open(data_dir)?;
        follow(&api, api.call(Method::POST, "/v1/bulk", &body)?, self.dry_run, self.connection.json)
    }
}

/// Waits until a bulk change is done, and prints its outcome. It fails if a link was refused.
pub fn follow(api: &Api, mut reply: Reply, is_dry_run: bool, as_json: bool) -> Result<()> {
    while let Some(path) = reply.header("location").filter(|_| reply.status == 202).map(String::from) {
        eprintln!("{} links so far. It goes on if you stop this command.", reply.body["matched"]);
        std::thread::sleep(POLL);
        // The server's address has the dashboard's path already, if it needs it.
        reply = api.call(Method::GET, &path[path.rfind("/v1/").unwrap_or(0)..], &Value::Null)?;
    }
    let outcome = &reply.body;
    let each = |name: &str| outcome[name].as_array().into_iter().flatten();
    if as_json {
        print_json(outcome)?;
    } else {
        for example in each("examples") {
            for (field, change) in example["changes"].as_object().into_iter().flatten() {
                print_line(format_args!(
                    "{}  {field}: {} -> {}",
                    text(&example["code"]),
                    text(&change["from"]),
                    text(&change["to"])
                ))?;
            }
        }
        let verb = if is_dry_run { "Would change" } else { "Changed" };
        print_line(format_args!("{verb} {} of the {} that match.", outcome["changed"], outcome["matched"]))?;
    }
    each("refusals").for_each(|link| eprintln!("{}: {}", text(&link["code"]), text(&link["cause"])));
    if !is_dry_run {
        eprintln!("{}", reply.receipt()?);
    }
    if outcome["refused"] != 0 {
        bail!("{} of them cannot be changed", outcome["refused"]);
    }
    Ok(())
}
