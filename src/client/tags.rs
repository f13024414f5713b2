//! `carom tags`.

use anyhow::Result;
use serde_json::json;
use ureq::http::Method;

use super::api::{Connection, encoded, query_of};
use super::bulk;
use super::output::print_list;
use crate::data_dir::DataDir;

#[derive(clap::Args)]
pub struct Tags {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only this owner's links
    #[arg(long, global = true)]
    owner: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the tags, each with its number of links. This is the default
    List,
    /// Rename a tag, which keeps its clicks. If the new name is in use, the two become one
    Rename { tag: String, name: String },
}

impl Tags {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let (api, as_json, query) =
            (self.connection.open(data_dir)?, self.connection.json, query_of([("owner", self.owner)]));
        match self.action.unwrap_or(Action::List) {
            Action::List => print_list(&api.get(&format!("/v1/tags?{query}"))?, "tags", &["name", "links"], as_json),
            Action::Rename { tag, name } => {
                let reply =
                    api.call(Method::PATCH, &format!("/v1/tags/{}?{query}", encoded(&tag)), &json!({ "name": name }))?;
                bulk::follow(&api, reply, false, as_json)
            }
        }
    }
}
