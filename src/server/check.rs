//! `carom check`: tries a server's settings, and starts and changes nothing.

use anyhow::{Result, bail};
use carom_controlplane::Blocklist;
use carom_dataplane::Source;

use super::edge::{Origin, edge_settings, origin_of};
use super::{Wanted, https};
use crate::client::print_line;
use crate::data_dir::DataDir;
use crate::plural::count;
use crate::settings::{ControlOptions, ServerOptions, values};

type Findings = Vec<(String, Result<(), String>)>;

/// The settings are those of `carom edge` if they say where its links come from, and otherwise those of `carom serve`.
pub fn check(data_dir: &DataDir, mut wanted: Wanted, options: &ServerOptions) -> Result<()> {
    wanted.source.take_if(|source| source.control.is_empty() && source.snapshot.is_none());
    wanted.control.take_if(|_| wanted.source.is_some());
    https::settle(&mut wanted)?;
    options.edge_token.iter().try_for_each(|token| values::secret("--edge-token", token).map(drop))?;
    let mut findings =
        wanted.control.map(|control| of_control(control, wanted.admin_host)).transpose()?.unwrap_or_default();
    if let Some(edge) = wanted.edge {
        let (origin, is_feedless) = match &wanted.source {
            Some(source) => (origin_of(source, &edge, options, data_dir)?, false),
            None => (Origin::File(Source::File { path: "".into(), allow_rollback: false, click_log: None }), true),
        };
        let tls = https::edge_settings(&edge, None, None);
        let settings = edge_settings(edge, origin, tls, data_dir, options.log_format, Default::default())?;
        let of_edge = carom_dataplane::check(&settings).into_iter();
        // The edge of `carom serve` follows its own process.
        findings.extend(of_edge.filter(|(setting, _)| !is_feedless || !setting.starts_with("--snapshot")));
    }
    for (setting, outcome) in &findings {
        match outcome {
            Ok(()) => print_line(format_args!("ok      {setting}"))?,
            Err(cause) => print_line(format_args!("FAILED  {setting}: {cause}"))?,
        }
    }
    match findings.iter().filter(|finding| finding.1.is_err()).count() {
        0 => print_line("The settings are in order."),
        failed => bail!("{} failed", count(failed as u64, "check")),
    }
}

fn of_control(control: ControlOptions, admin_host: Option<String>) -> Result<Findings> {
    https::of_the_api(&control)?;
    https::acme_settings(&control, admin_host)?;
    let secrets = [
        ("--admin-key", &control.admin_key),
        ("--old-admin-key", &control.old_admin_key),
        ("--old-edge-token", &control.old_edge_token),
    ];
    for (flag, secret) in secrets {
        secret.iter().try_for_each(|secret| values::secret(flag, secret).map(drop))?;
    }
    let engines = control.engines.engines()?;
    control.engines.click_exports(&engines, control.retention.retention(&engines))?;
    control.webhooks.settings()?;
    control.oidc.settings()?;
    let of_list = |path: &std::path::PathBuf| {
        (
            format!("--blocklist {}", path.display()),
            Blocklist::read(std::slice::from_ref(path)).map(drop).map_err(|error| error.to_string()),
        )
    };
    let mut findings: Findings = control.abuse.settings()?.blocklists.iter().map(of_list).collect();
    findings.extend(tokio::runtime::Runtime::new()?.block_on(carom_controlplane::check(&engines)));
    Ok(findings)
}
