//! Measures how long an open connection waits while thousands of TLS handshakes begin at once.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use rustls::{ClientConnection, StreamOwned};

use super::Hello;
use crate::load::{Outcome, Script, Visits};
use crate::transport::{HOST, connect};

pub const HELLOS: usize = 3000;

/// Each request is timed from when it was due, so one long stall counts for all the requests that it holds up.
const REQUEST_EVERY: Duration = Duration::from_millis(5);

/// The burst lasts until every hello has had an answer.
pub fn run(port: u16, mut visits: Visits) -> Result<Outcome> {
    let mut config = Hello::Phone.tcp_config(false)?;
    config.alpn_protocols = vec![b"http/1.1".into()];
    let client = |config: &Arc<_>| anyhow::Ok(ClientConnection::new(Arc::clone(config), HOST.try_into()?)?);
    let (config, mut hello) = (Arc::new(config), Vec::new());
    client(&config)?.write_tls(&mut hello)?;
    let (mut open, mut outcome) = (StreamOwned::new(client(&config)?, connect(port)?), Outcome::default());
    let mut ask = || {
        let (mut request, mut reply) = (Vec::new(), [0; 4096]);
        let link = visits.request(&mut None, &mut request);
        open.write_all(&request)?;
        let size_bytes = open.read(&mut reply)?;
        ensure!(visits.take_reply(&mut None, &[link], 0, &mut &reply[..size_bytes])?.is_some(), "no whole reply");
        Ok(())
    };
    ask()?;

    let burst = || -> Result<Vec<TcpStream>> {
        let greet = |_| connect(port).and_then(|mut stream| Ok(stream.write_all(&hello).map(|()| stream)?));
        let mut streams = (0..HELLOS).map(greet).collect::<Result<Vec<_>>>()?;
        for stream in &mut streams {
            stream.set_read_timeout(Some(Duration::from_secs(20)))?;
            stream.read_exact(&mut [0])?;
        }
        Ok(streams)
    };
    let began = Instant::now();
    scope(|scope| {
        let (bursting, mut due, mut ended) = (scope.spawn(burst), began, None);
        while ended.is_none_or(|ended| due < ended) {
            sleep(due.saturating_duration_since(Instant::now()));
            ask()?;
            outcome.latencies.add(due.elapsed().as_secs_f64());
            (outcome.replies, due) = (outcome.replies + 1, due + REQUEST_EVERY);
            ended = ended.or_else(|| bursting.is_finished().then(Instant::now));
        }
        bursting.join().map_err(|_| anyhow!("the burst has panicked"))?
    })?;
    // The server closes those connections before the next round begins.
    sleep(Duration::from_millis(200));
    Ok(Outcome { replies: outcome.replies + 1, seconds: began.elapsed().as_secs_f64(), ..outcome })
}
