//! nginx and Caddy as reverse proxies.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Stdio};

use super::{eventually, free_port, tool};

pub struct Proxy {
    pub address: SocketAddr,
    child: Child,
    _directory: tempfile::TempDir,
}

impl Proxy {
    /// nginx, with nothing set but where to.
    pub fn to(upstream: SocketAddr, location: &str) -> Self {
        Self::nginx(&format!("location {location} {{ proxy_pass http://{upstream}/; }}"))
    }

    pub fn caddy(site: &str) -> Self {
        let (directory, address) = (tempfile::tempdir().unwrap(), SocketAddr::from(([127, 0, 0, 1], free_port())));
        let port = address.port();
        fs::write(
            directory.path().join("Caddyfile"),
            format!("{{\nadmin off\n}}\nhttp://:{port} {{\nbind 127.0.0.1\n{site}\n}}\n"),
        )
        .unwrap();
        let mut caddy = tool("caddy", &["run", "--config", "Caddyfile"]);
        caddy
            .current_dir(&directory)
            .envs(["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|name| (name, directory.path())));
        let child = caddy.stderr(Stdio::null()).spawn().expect("caddy, which `make test` installs");
        eventually("Caddy listens", || TcpStream::connect(address).is_ok());
        Self { address, child, _directory: directory }
    }

    pub fn nginx(locations: &str) -> Self {
        let (directory, address) = (tempfile::tempdir().unwrap(), SocketAddr::from(([127, 0, 0, 1], free_port())));
        let temporary =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path .;")).concat();
        let server = format!("server {{ listen {address}; {locations}\n}}");
        let configuration = format!(
            "daemon off; master_process off; pid pid; error_log stderr; events {{}} http {{ access_log off; {temporary} {server} }}"
        );
        fs::write(directory.path().join("nginx.conf"), configuration).unwrap();
        let mut nginx = tool("nginx", &["-c", "nginx.conf", "-p", directory.path().to_str().unwrap()]);
        let child = nginx.stderr(Stdio::null()).spawn().expect("nginx, which `make test` installs");
        eventually("nginx listens", || TcpStream::connect(address).is_ok());
        Self { address, child, _directory: directory }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
