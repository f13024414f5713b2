//! The `carom` binary: its commands, and how each ends.

mod allocator;
mod backup;
mod client;
mod data_dir;
mod help;
mod migrate;
mod plural;
mod roots;
mod server;
mod settings;
mod snapshot;

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::data_dir::DataDir;
use crate::server::Wanted;
use crate::settings::{ControlOptions, EdgeOptions, ServerOptions, SourceOptions, UsageError, engines};

/// A self-hosted link shortener. `carom serve` is all that one machine needs.
#[derive(Parser)]
#[command(name = "carom", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Where Carom keeps its data [default: $XDG_DATA_HOME/carom]
    #[arg(long, env = "CAROM_DATA_DIR", global = true, value_name = "DIR", help_heading = "General")]
    data_dir: Option<PathBuf>,

    /// A TOML file of settings, whose keys are the flags' names. Flags and variables come before it
    #[arg(long, env = "CAROM_CONFIG", global = true, value_name = "FILE", help_heading = "General")]
    config: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the control plane and an edge in one process
    Serve {
        /// Also serve the API and the dashboard to the public at this host, on --tls-listen, without the metrics and the edges' feed
        #[arg(long, env = "CAROM_ADMIN_HOST", value_name = "HOST", value_parser = settings::values::host_name, help_heading = "HTTPS")]
        admin_host: Option<String>,
        #[command(flatten)]
        control: ControlOptions,
        #[command(flatten)]
        edge: EdgeOptions,
        #[command(flatten)]
        server: ServerOptions,
    },
    /// Run the control plane: the API, the store and the edges' feed
    Control {
        #[command(flatten)]
        control: ControlOptions,
        #[command(flatten)]
        server: ServerOptions,
    },
    /// Run an edge, which answers redirects from a control plane's feed or from a file
    Edge {
        #[command(flatten)]
        source: SourceOptions,
        #[command(flatten)]
        edge: EdgeOptions,
        #[command(flatten)]
        server: ServerOptions,
    },
    /// Check the settings of serve, control or edge, and reach each engine. Nothing is started or changed
    Check {
        /// As for serve
        #[arg(long, env = "CAROM_ADMIN_HOST", value_name = "HOST", value_parser = settings::values::host_name, help_heading = "HTTPS")]
        admin_host: Option<String>,
        #[command(flatten)]
        control: ControlOptions,
        #[command(flatten)]
        source: SourceOptions,
        #[command(flatten)]
        edge: EdgeOptions,
        #[command(flatten)]
        server: ServerOptions,
    },
    /// Say which link and rule answer a request, and why. Nothing is counted or spent
    Explain(client::Explain),
    /// Print a link that signs in to the dashboard
    Dashboard(client::Dashboard),
    /// Make a short link, and print it
    Shorten(client::Shorten),
    /// List, edit, revoke and block links
    Links(client::Links),
    /// Revoke, restore or edit all the links that a filter takes
    Bulk(client::Bulk),
    /// List and rename tags
    Tags(client::Tags),
    /// Save, list and delete templates of UTM parameters
    Templates(client::Templates),
    /// Show the clicks of one link, or of all
    Stats(client::Stats),
    /// Bring links in from a file, or from a running shortener
    Import(client::import::Import),
    /// Write all links out, as CSV or JSON Lines
    Export(client::Export),
    /// Load clicks from logs
    #[command(subcommand)]
    Clicks(client::Clicks),
    /// Make, list and delete API keys
    Keys(client::Keys),
    /// Invite people to a team, change their roles, and remove them
    People(client::People),
    /// Show the stats of a link or a tag to people who cannot sign in
    Shares(client::Shares),
    /// Add, list, edit and delete domains
    Domains(client::Domains),
    /// Add, list and delete webhooks
    Webhooks(client::Webhooks),
    /// Go through reports and flags, and block links in bulk (admin)
    Abuse(client::Abuse),
    /// Show the edges, and how current each is
    Fleet(client::Fleet),
    /// Make a link, follow it, revoke it, and check each step
    Probe(client::Probe),
    /// Build and examine snapshot files
    #[command(subcommand)]
    Snapshot(snapshot::Command),
    /// Copy the links, stats, keys and secrets into one file. The server may be running
    Backup {
        /// The file to write. - is standard output
        file: PathBuf,
    },
    /// Replace the data with a backup's, for which the server must be stopped; or prepare a restored --store
    Restore {
        /// The backup. - is standard input
        #[arg(required_unless_present = "store")]
        file: Option<PathBuf>,
        /// In place of a file: make this database fit to serve, after its own tools have put it back
        #[arg(long, value_name = "URL", conflicts_with = "file")]
        store: Option<String>,
        /// Make a copy that is safe beside the original: with new secrets, and no webhooks, purges or ACME
        #[arg(long)]
        staging: bool,
    },
    /// Move the links and stats from the data directory to shared engines, and verify them. The server must be stopped
    Migrate(engines::StorageOptions),
    /// Have the running server hand over to the binary that is now installed, with no connection refused
    Upgrade,
    /// Print completions for a shell, as in `source <(carom completions bash)`
    Completions { shell: clap_complete::Shell },
    /// Print the man page, as in `carom man | man -l -`
    Man {
        /// Write a page for every command into this folder instead
        #[arg(long, short, value_name = "DIR")]
        output: Option<PathBuf>,
    },
}

fn main() -> ExitCode {
    allocator::return_large_blocks();
    let Err(error) = settings::parse().and_then(run) else { return ExitCode::SUCCESS };
    // Whoever was reading our output, `head` for instance, has seen enough.
    if error.is::<client::OutputError>()
        && error.downcast_ref().is_some_and(|cause: &std::io::Error| cause.kind() == ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {error:#}");
    ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
}

fn run(cli: Cli) -> Result<()> {
    let data_dir = DataDir::new(cli.data_dir);
    match cli.command {
        Command::Serve { admin_host, control, edge, server } => server::run(
            &data_dir,
            Wanted { control: Some(control), edge: Some(edge), source: None, admin_host },
            server,
        ),
        Command::Control { control, server } => {
            server::run(&data_dir, Wanted { control: Some(control), ..Wanted::default() }, server)
        }
        Command::Edge { source, edge, server } => {
            server::run(&data_dir, Wanted { edge: Some(edge), source: Some(source), ..Wanted::default() }, server)
        }
        Command::Check { admin_host, control, source, edge, server } => server::check(
            &data_dir,
            Wanted { control: Some(control), edge: Some(edge), source: Some(source), admin_host },
            &server,
        ),
        Command::Explain(command) => command.run(&data_dir),
        Command::Dashboard(command) => command.run(&data_dir),
        Command::Shorten(command) => command.run(&data_dir),
        Command::Links(command) => command.run(&data_dir),
        Command::Stats(command) => command.run(&data_dir),
        Command::Import(command) => command.run(&data_dir),
        Command::Export(command) => command.run(&data_dir),
        Command::Completions { shell } => help::completions(Cli::command(), shell),
        Command::Man { output } => help::man(Cli::command(), output.as_deref()),
        Command::Clicks(command) => command.run(&data_dir),
        Command::Keys(command) => command.run(&data_dir),
        Command::People(command) => command.run(&data_dir),
        Command::Bulk(command) => command.run(&data_dir),
        Command::Tags(command) => command.run(&data_dir),
        Command::Templates(command) => command.run(&data_dir),
        Command::Shares(command) => command.run(&data_dir),
        Command::Domains(command) => command.run(&data_dir),
        Command::Webhooks(command) => command.run(&data_dir),
        Command::Abuse(command) => command.run(&data_dir),
        Command::Fleet(command) => command.run(&data_dir),
        Command::Probe(command) => command.run(&data_dir),
        Command::Snapshot(command) => command.run(&data_dir),
        Command::Backup { file } => backup::backup(&data_dir, &file),
        Command::Restore { file, store, staging } => {
            match engines::address("--store", &carom_controlplane::Form::STORE, &store)? {
                Some(address) => migrate::prepare_restored(&address, staging),
                None => backup::restore(&data_dir, &file.unwrap_or_default(), staging),
            }
        }
        Command::Migrate(options) => migrate::migrate(&data_dir, &options),
        Command::Upgrade => server::request_upgrade(&data_dir),
    }
}
