//! Shell completions and man pages, made from the definitions of the commands.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

use crate::client::OutputError;

pub fn completions(mut command: Command, shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "carom", &mut script);
    std::io::stdout().write_all(&script).context(OutputError)
}

pub fn man(command: Command, directory: Option<&Path>) -> Result<()> {
    let command = command.disable_help_subcommand(true);
    match directory {
        Some(path) => std::fs::create_dir_all(path)
            .and_then(|()| clap_mangen::generate_to(command, path))
            .with_context(|| path.display().to_string()),
        None => clap_mangen::Man::new(command).render(&mut std::io::stdout()).context(OutputError),
    }
}
