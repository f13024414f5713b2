//! Calls the control planes' API, and visits the edges.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use serde_json::Value;
use ureq::Agent;
use ureq::http::{HeaderMap, Request};

pub const CONTROL_PLANES: usize = 3;
pub const EDGES: usize = 3;

/// It protects only throw-away data on loopback.
pub const ADMIN_KEY: &str = "faults-admin-key";

/// Longer than a receipt waits for an edge, and shorter than the longest freeze.
const TIMEOUT: Duration = Duration::from_secs(4);

pub struct Client {
    agent: Agent,
    pub api_ports: [u16; CONTROL_PLANES],
    pub edge_ports: [u16; EDGES],
    visitors: AtomicUsize,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    headers: HeaderMap,
    /// Null unless it is JSON.
    pub body: Value,
}

impl Reply {
    /// Empty if there is no such header.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub fn redirects_to(&self, target: &str) -> bool {
        self.status == 302 && self.header("location") == target
    }

    /// The status and the target of an edge's answer.
    pub fn summary(&self) -> String {
        format!("{} {}", self.status, self.header("location")).trim_end().into()
    }
}

pub fn edge_name(edge: usize) -> String {
    format!("edge-{edge}")
}

/// Each method returns `None` if it has no definite answer: after 503, 429, a timeout or a broken connection.
impl Client {
    pub fn new(api_ports: [u16; CONTROL_PLANES], edge_ports: [u16; EDGES]) -> Self {
        let config = Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None);
        let config = config.max_idle_connections(64).max_idle_connections_per_host(8).timeout_global(Some(TIMEOUT));
        Self { agent: config.build().into(), api_ports, edge_ports, visitors: AtomicUsize::new(0) }
    }

    /// `plane` counts round the control planes, so that `plane + 1` is always another. `line` is the method and the
    /// path, and a null body is none.
    pub fn call(&self, plane: usize, key: &str, line: &str, headers: &[(&str, &str)], body: &Value) -> Option<Reply> {
        let authorization = format!("Bearer {key}");
        let headers = [&[("authorization", authorization.as_str())], headers].concat();
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.send(self.api_ports[plane % CONTROL_PLANES], line, &headers, body)
    }

    pub fn read(&self, plane: usize, key: &str, path: &str) -> Option<Reply> {
        self.call(plane, key, &format!("GET {path}"), &[], &Value::Null)
    }

    /// Lists the links that `key` sees, newest first, to the end or until a page holds the code `until`.
    pub fn list(&self, plane: usize, key: &str, page_size: usize, until: Option<&str>) -> Option<Vec<Value>> {
        let (mut links, mut cursor) = (Vec::new(), String::new());
        loop {
            let mut page = self.read(plane, key, &format!("/v1/links?limit={page_size}&cursor={cursor}"))?.body;
            let listed = std::mem::take(page.get_mut("links")?.as_array_mut()?);
            let is_found = until.is_some_and(|code| listed.iter().any(|link| link["code"] == code));
            links.extend(listed);
            match page["next_cursor"].as_str() {
                Some(next) if !is_found && next != cursor => cursor = next.into(),
                _ => return Some(links),
            }
        }
    }

    /// Asks with `HEAD`, which uses up no visit.
    pub fn probe(&self, edge: usize, code: &str) -> Option<Reply> {
        self.send(self.edge_ports[edge], &format!("HEAD /{code}"), &[], String::new())
    }

    /// Each visit is a new visitor's, since one who asks again may rightly be given the same visit.
    pub fn visit(&self, edge: usize, code: &str) -> Option<Reply> {
        let visitor = self.visitors.fetch_add(1, SeqCst);
        let browser = format!("Mozilla/5.0 (X11; Linux x86_64; rv:133.0) Gecko/20100101 Firefox/133.{visitor}");
        self.send(self.edge_ports[edge], &format!("GET /{code}"), &[("user-agent", &browser)], String::new())
    }

    fn send(&self, port: u16, line: &str, headers: &[(&str, &str)], body: String) -> Option<Reply> {
        let (method, path) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(format!("http://127.0.0.1:{port}{path}"));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let (head, mut body) = self.agent.run(request.body(body).unwrap()).ok()?.into_parts();
        let body = serde_json::from_str(&body.read_to_string().ok()?).unwrap_or_default();
        let status = head.status.as_u16();
        (!matches!(status, 429 | 503)).then_some(Reply { status, headers: head.headers, body })
    }
}
