//! Parses the settings. A flag takes precedence over a `CAROM_*` variable, and that over a key of the `--config` file.

mod abuse;
pub mod engines;
mod options;
mod sign_in;
pub mod values;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, Parser};

pub use self::options::{
    ControlOptions, EdgeOptions, Http3, Io, LogFormat, SchemeOptions, ServerOptions, SourceOptions,
};

/// A mistake in how Carom was called, which ends it with exit code 2.
#[derive(Debug)]
pub struct UsageError(pub String);

impl std::fmt::Display for UsageError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

/// Parses the command line. The file's keys become further flags, so one parser checks values from every source.
pub fn parse<Cli: Parser>() -> Result<Cli> {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let mut root = Cli::command();
    root.build();
    let matches = root.clone().get_matches_from(&arguments);
    let (command, given) = innermost(&root, &matches);
    refuse_stray_dashes(&root, &matches)?;
    let Some(path) = given.get_one::<PathBuf>("config") else { return Ok(Cli::parse_from(arguments)) };

    let in_file = |cause: &dyn std::fmt::Display| UsageError(format!("{}: {cause}", path.display()));
    let end = arguments.iter().position(|argument| argument == "--").unwrap_or(arguments.len());
    arguments.splice(end..end, flags_from(path, &root, command, given).map_err(|cause| in_file(&cause))?);
    let matches = root.clone().try_get_matches_from(&arguments).map_err(|error| {
        let message = error.to_string();
        in_file(&message.lines().next().unwrap_or_default().trim_start_matches("error: "))
    })?;
    refuse_stray_dashes(&root, &matches).map_err(|error| in_file(&error))?;
    Ok(Cli::parse_from(arguments))
}

/// Returns the subcommand that was called, and its arguments.
fn innermost<'a>(mut command: &'a Command, mut given: &'a ArgMatches) -> (&'a Command, &'a ArgMatches) {
    while let Some((name, inner)) = given.subcommand() {
        (command, given) = (command.find_subcommand(name).unwrap_or(command), inner);
    }
    (command, given)
}

/// Whoever gives `-` for a file means standard input or output. An argument whose help does not offer that refuses it, so
/// that no command reads or writes a file of that name by mistake.
fn refuse_stray_dashes(command: &Command, given: &ArgMatches) -> Result<(), UsageError> {
    for argument in command.get_arguments() {
        let help = argument.get_help().map(ToString::to_string).unwrap_or_default();
        let takes_a_stream = help.contains("- is standard") || help.contains("- for standard");
        let mut paths = given.try_get_many::<PathBuf>(argument.get_id().as_str()).ok().flatten().into_iter().flatten();
        if !takes_a_stream && paths.any(|path| path.as_os_str() == "-") {
            return Err(UsageError(format!(
                "{argument} cannot be standard input or output; for a file that is named -, write ./-"
            )));
        }
    }
    let inner = given.subcommand().and_then(|(name, given)| Some((command.find_subcommand(name)?, given)));
    inner.map_or(Ok(()), |(command, given)| refuse_stray_dashes(command, given))
}

/// Turns the keys of the `--config` file into flags. One file may serve several commands, so a key is an error only if
/// no command knows it.
fn flags_from(path: &Path, root: &Command, command: &Command, given: &ArgMatches) -> Result<Vec<OsString>> {
    let text = std::fs::read_to_string(path)?;
    let table: toml::Table = text.parse()?;
    let mut flags = Vec::new();
    for (key, value) in &table {
        let name = key.replace('_', "-");
        let Some(setting) = find_setting(command, &name) else {
            if is_known(root, &name) {
                continue;
            }
            bail!("unknown key '{key}'; the keys are the names of the flags in `carom serve --help`");
        };
        if matches!(
            given.value_source(setting.get_id().as_str()),
            Some(ValueSource::CommandLine | ValueSource::EnvVariable)
        ) {
            continue;
        }
        for value in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            flags.push(match value {
                toml::Value::Boolean(false) if !setting.get_action().takes_values() => continue,
                toml::Value::Boolean(true) if !setting.get_action().takes_values() => format!("--{name}").into(),
                toml::Value::String(text) => format!("--{name}={text}").into(),
                toml::Value::Integer(number) => format!("--{name}={number}").into(),
                other => bail!("the key '{key}' cannot be a {}", other.type_str()),
            });
        }
    }
    Ok(flags)
}

/// A setting is a flag that has a variable. The others, like `--title`, belong to one call.
fn find_setting<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|flag| flag.get_long() == Some(name) && flag.get_env().is_some() && name != "config")
}

fn is_known(command: &Command, name: &str) -> bool {
    find_setting(command, name).is_some() || command.get_subcommands().any(|inner| is_known(inner, name))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::Cli;

    #[test]
    fn every_variable_is_named_after_its_flag_and_is_in_the_manual() {
        fn check(command: &Command) -> usize {
            let manual = include_str!("../../docs/settings.md");
            let settings = command.get_arguments().filter_map(|flag| Some((flag.get_long()?, flag.get_env()?)));
            let checked = settings.inspect(|(long, variable)| {
                assert_eq!(*variable, format!("CAROM_{}", long.to_uppercase().replace('-', "_")).as_str());
                assert!(manual.contains(&format!("`--{long}")), "--{long} is not in docs/settings.md");
            });
            checked.count() + command.get_subcommands().map(check).sum::<usize>()
        }
        Cli::command().debug_assert();
        assert!(check(&Cli::command()) > 30);
    }
}
