//! Control planes and edges on a new database, some of them far from it.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use carom_testing::{Engine, Relay};
use serde_json::{Value, json};

use crate::Options;
use crate::carom::Control;
use crate::links::remove;
use crate::process::{Server, wait_for};

/// About the width of a continent.
pub const ROUND_TRIP: Duration = Duration::from_millis(70);

/// Where a control plane is, seen from the database.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Location {
    Near,
    Far,
}

pub struct Deployment {
    _edges: Vec<Server>,
    pub edge_ports: Vec<u16>,
    pub planes: Vec<Control>,
    _relay: Relay,
    /// A member's key.
    pub key: String,
}

impl Deployment {
    /// Starts the control planes in order. `edges` has, for each edge, the index of the control plane that it follows.
    pub fn start(options: &Options, postgres: &Engine, locations: &[Location], edges: &[usize]) -> Result<Self> {
        let (data, near_url) = (options.directory.join("distance"), postgres.url());
        remove(&data)?;
        let relay = Relay::to((Ipv4Addr::LOCALHOST, postgres.port()).into());
        let far_url = near_url.replace(&format!(":{}/", postgres.port()), &format!(":{}/", relay.port()));
        let mut planes = Vec::new();
        for (port, location) in (options.port..).zip(locations) {
            let flags = format!("--store {}", if *location == Location::Far { &far_url } else { &near_url });
            planes.push(Control::start_at(port, options, &data.join(port.to_string()), "", &flags)?);
        }
        let made = planes[0].call("POST", "/v1/keys", &json!({ "owner": "perf" }))?.into_body();
        let key = made["key"].as_str().context("the reply has no key")?.into();

        let edge_ports: Vec<u16> = (options.port + 4..).step_by(2).take(edges.len()).collect();
        let mut servers = Vec::new();
        for (&port, &plane) in edge_ports.iter().zip(edges) {
            let (name, plane) = (format!("edge-{port}"), &planes[plane]);
            let command = plane.edge_command(&data.join(&name), &name, port, port + 1);
            servers.push(Server::start(&command, &options.directory.join(format!("{name}.log")))?);
            let is_ready = || Ok(plane.http.send("GET", port + 1, "/readyz", String::new())?.status() == 200);
            wait_for("an edge", Duration::from_millis(20), is_ready)?;
        }
        // Only now, since making the tables takes many round trips.
        relay.delay(ROUND_TRIP);
        Ok(Self { _edges: servers, edge_ports, planes, _relay: relay, key })
    }

    /// Makes a link to a new target, as a member does, and returns its code.
    pub fn create(&self, plane: usize) -> Result<String> {
        let body = json!({ "url": format!("https://example.com/{:x}", fastrand::u128(..)) });
        let Control { http, port, .. } = &self.planes[plane];
        let reply = http.send_as(&self.key, "POST", *port, "/v1/links", body.to_string())?;
        ensure!(reply.status() == 201, "a create got {}: {}", reply.status(), reply.body());
        let link: Value = serde_json::from_str(reply.body())?;
        ensure!(link["url"] == body["url"], "a create returned another link");
        Ok(link["code"].as_str().context("the link has no code")?.into())
    }
}
