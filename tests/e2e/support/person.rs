//! Someone who has joined a team, and calls the API with their session as the dashboard does.

use std::net::SocketAddr;

use super::{Carom, Reply, Value, json, request};

pub const PASSWORD: &str = "correct horse";

#[derive(Clone)]
pub struct Person {
    pub server: SocketAddr,
    /// The header fields of a session: its cookies and its token.
    pub fields: Vec<String>,
}

impl Person {
    pub fn stranger(server: &Carom) -> Self {
        Self::with_cookies(server.api_address(), "")
    }

    fn with_cookies(server: SocketAddr, cookies: &str) -> Self {
        let cookie = format!("Cookie: {cookies}");
        let page = request(server, "GET /reference", &[&cookie], "").unwrap().body;
        Self {
            server,
            fields: vec![cookie, format!("Carom-CSRF: {}", &page.split("data-csrf=\"").nth(1).unwrap()[..32])],
        }
    }

    pub fn call(&self, line: &str, body: Value) -> Reply {
        let (fields, body): (Vec<_>, _) = (
            self.fields.iter().map(String::as_str).collect(),
            if body.is_null() { String::new() } else { body.to_string() },
        );
        request(self.server, line, &fields, &body).unwrap()
    }

    /// Posts to a route that begins a session.
    pub fn enter(server: &Carom, path: &str, body: Value) -> Result<Self, Reply> {
        let reply = Self::stranger(server).call(&format!("POST {path}"), body);
        match reply.header("set-cookie").map(String::from) {
            Some(cookie) => Ok(Self::with_cookies(server.api_address(), cookie.split(';').next().unwrap())),
            None => Err(reply),
        }
    }

    pub fn in_team(&self, owner: &str) -> Self {
        Self { fields: [self.fields.clone(), vec![format!("Carom-Team: {owner}")]].concat(), ..self.clone() }
    }
}

impl Carom {
    /// Invites someone as the admin, and has them join.
    pub fn person(&self, email: &str, owner: &str, role: &str) -> Person {
        let invitation =
            self.api("POST /v1/invitations", json!({ "owner": owner, "email": email, "role": role })).json(201);
        let joined = Person::enter(self, invitation["path"].as_str().unwrap(), json!({ "password": PASSWORD }));
        joined.unwrap_or_else(|reply| panic!("{}", reply.body))
    }
}
