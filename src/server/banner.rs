//! What a server says when it has started.

use std::fmt::Write;
use std::net::SocketAddr;
use std::path::Path;

use crate::data_dir::DataDir;
use crate::settings::LogFormat;

#[derive(Default)]
pub struct Addresses {
    pub visitors: Option<SocketAddr>,
    pub secure: Option<SocketAddr>,
    pub admin: Option<String>,
    pub operations: Option<SocketAddr>,
    pub api: Option<String>,
    pub base_url: Option<String>,
    pub edge_name: Option<String>,
    pub has_key_file: bool,
    pub sign_in_path: Option<String>,
}

pub fn print(data_dir: &DataDir, addresses: &Addresses, format: LogFormat) {
    let directory = data_dir.path().ok().and_then(|path| std::path::absolute(path).ok());
    let directory = directory.filter(|_| addresses.api.is_some() || addresses.edge_name.is_some());
    let visitors = addresses.visitors.map(|address| format!("http://{address}"));
    let key_file = directory
        .as_ref()
        .filter(|_| addresses.has_key_file)
        .map(|path| carom_controlplane::Secret::AdminKey.path(path));
    let mut text = format!("\nCarom {} is running.\n\n", env!("CARGO_PKG_VERSION"));
    for (label, value) in [
        ("Redirects", visitors.clone()),
        ("With TLS", addresses.secure.map(|address| format!("https://{address}"))),
        ("Short links", addresses.base_url.clone().filter(|base| Some(base) != visitors.as_ref())),
        ("API", addresses.api.clone()),
        ("Public API", addresses.admin.clone()),
        ("Operations", addresses.operations.map(|address| format!("http://{address}"))),
        ("Edge name", addresses.edge_name.clone()),
        ("Data", directory.as_ref().map(|path| path.display().to_string())),
        ("Admin key", key_file.map(|path| path.display().to_string())),
    ] {
        if let Some(value) = value {
            let _ = writeln!(text, "  {label:<13}{value}");
        }
    }
    if format == LogFormat::Json {
        return tracing::info!("{}", text.split_whitespace().collect::<Vec<_>>().join(" "));
    } else if let Some(directory) = directory.filter(|_| addresses.api.is_some()) {
        let place = if data_dir.is_default() { String::new() } else { format!(" --data-dir {}", quoted(&directory)) };
        let key = if addresses.has_key_file { "" } else { " --api-key YOUR_ADMIN_KEY" };
        let _ = match addresses.admin.as_ref().or(addresses.api.as_ref()).zip(addresses.sign_in_path.as_ref()) {
            Some((url, path)) => writeln!(
                text,
                "\nOpen the dashboard with this link, which works once:\n\n  {}{path}\n\nOr make a first link with:\n\n  {} shorten https://example.com{place}{key}",
                url.trim_end_matches('/'),
                program()
            ),
            None => writeln!(
                text,
                "\nThe dashboard is at the API's address. For a link that signs you in:\n\n  {} dashboard{place}{key}",
                program()
            ),
        };
    }
    let _ = std::io::Write::write_all(&mut std::io::stderr(), (text + "\n").as_bytes());
}

/// Returns the command for this program that would work in another shell, in any directory.
fn program() -> String {
    let called = std::env::args_os().next().unwrap_or_else(|| "carom".into());
    let called = Path::new(&called);
    quoted(&if called.components().count() > 1 {
        std::path::absolute(called).unwrap_or(called.into())
    } else {
        called.into()
    })
}

fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain { text.into_owned() } else { format!("'{}'", text.replace('\'', "'\\''")) }
}
