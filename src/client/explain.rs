//! `carom explain`.

use anyhow::{Result, bail};

use super::api::{Connection, query_of};
use super::output::{print_json, print_line, text};
use crate::data_dir::DataDir;
use crate::settings::UsageError;

#[derive(clap::Args)]
pub struct Explain {
    /// A short address with its query, or a path on the default domain
    url: String,
    /// A header of the request, like 'Accept-Language: de'. User-Agent, CF-IPCountry and X-Forwarded-For count, too
    #[arg(long, short = 'H', value_name = "HEADER")]
    header: Vec<String>,
    #[arg(long, short = 'A', value_name = "TEXT")]
    user_agent: Option<String>,
    /// The visitor's country, like DE
    #[arg(long, value_name = "CODE")]
    country: Option<String>,
    /// [default: GET]
    #[arg(long, short = 'X')]
    method: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Explain {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let (mut user_agent, mut country, mut language, mut address) = (self.user_agent, self.country, None, None);
        for header in &self.header {
            let Some((name, value)) = header.split_once(':') else {
                bail!(UsageError(format!(
                    "--header: '{header}' must be a name and a value, like 'Accept-Language: de'"
                )));
            };
            let value = Some(value.trim().to_owned());
            match name.trim().to_lowercase().as_str() {
                "user-agent" => user_agent = value,
                "accept-language" => language = value,
                "x-forwarded-for" => address = value,
                name if name.ends_with("country") => country = value,
                _ => eprintln!("warning: no rule looks at {name}"),
            }
        }
        let query = query_of([
            ("url", Some(self.url)),
            ("method", self.method),
            ("user_agent", user_agent),
            ("accept_language", language),
            ("country", country),
            ("address", address),
        ]);
        let answer = self.connection.open(data_dir)?.get(&format!("/v1/explain?{query}"))?;
        if self.connection.json {
            return print_json(&answer);
        }
        print_line(format!("{} {}", answer["status"], text(&answer["location"])).trim_end())?;
        let spent = if answer["spends_a_visit"] == true { " A real request would spend a visit." } else { "" };
        print_line(format_args!("{}{spent}", text(&answer["why"])))
    }
}
