//! Click batches as a fleet of edges would send them, with the variety of agents, referrers and countries that real ones have.

use std::collections::HashMap;
use std::sync::Arc;

use std::time::{Duration, Instant};

use anyhow::Result;
use carom_link::Key;
use carom_wire::{BatchId, Click, ClickBatch, ClickDelivery, Message};

use crate::carom::Control;
use crate::links::Links;

/// Ten billion a day.
pub const CLICKS_PER_SECOND: usize = 116_000;

/// Twenty batches a second, each of about the size at which an edge ends a delivery.
pub const BATCH_CLICKS: usize = CLICKS_PER_SECOND / 20;

const EDGES: usize = 4;
const AGENTS: usize = 5000;
const REFERRERS: usize = 50_000;
const COUNTRIES: usize = 200;
const VISITORS: u64 = 200_000_000;

pub struct Traffic {
    links: Arc<Links>,
    agents: Vec<String>,
    rng: fastrand::Rng,
    id: BatchId,
}

impl Traffic {
    pub fn new(links: Arc<Links>, seed: u64) -> Self {
        let id = BatchId { edge: "traffic".into(), boot: seed, number: 0 };
        Self { links, agents: (0..AGENTS).map(agent).collect(), rng: fastrand::Rng::with_seed(seed), id }
    }

    /// Sends one batch, and returns its clicks. They are on `link`, or else on all links by Zipf's law.
    pub fn deliver(&mut self, control: &Control, time_ms: i64, link: Option<usize>) -> Result<u64> {
        control.deliver(&self.delivery(time_ms, link)).map(|()| BATCH_CLICKS as u64)
    }

    pub fn delivery(&mut self, time_ms: i64, link: Option<usize>) -> Vec<u8> {
        let (mut batch, mut positions, mut key) = (ClickBatch::default(), HashMap::new(), Vec::new());
        self.id.number += 1;
        batch.id = self.id.clone();
        for _ in 0..BATCH_CLICKS {
            let link = link.unwrap_or_else(|| self.links.rank_at(self.rng.f64()));
            key.clear();
            key.extend([0].iter().chain(self.links.all[link].0.as_bytes()));
            let (agent, country) = (self.zipf(AGENTS), self.zipf(COUNTRIES) as u8);
            // Four in ten have no referrer.
            let referrer = if self.rng.u8(..10) < 4 { REFERRERS } else { self.zipf(REFERRERS) };
            let mut position = |number: usize, text: &dyn Fn() -> String| {
                *positions.entry(number).or_insert_with(|| {
                    batch.texts.push(text().into_bytes());
                    batch.texts.len() as u32 - 1
                })
            };
            let host = || if referrer == REFERRERS { String::new() } else { format!("www.site-{referrer}.example") };
            let click = Click {
                key: Key::from_bytes(&key),
                time_ms,
                visitor: self.rng.u64(..VISITORS),
                agent: position(agent, &|| self.agents[agent].clone()),
                referrer: position(AGENTS + referrer, &host),
                country: [b'A' + country / 20, b'A' + country % 20],
                prefetch: false,
                bot_address: false,
                destination: 0,
                query: None,
                version: 1,
            };
            batch.push(&click);
        }
        ClickDelivery { batches: vec![batch.encode_to_vec().into()] }.encode_to_vec()
    }

    /// Four edges, which together send [`CLICKS_PER_SECOND`].
    pub fn fleet(links: &Arc<Links>) -> [Self; EDGES] {
        std::array::from_fn(|edge| Self::new(links.clone(), edge as u64 + 1))
    }

    /// Sends batches until `is_over`, at the fleet's pace or else as fast as possible. Returns the number of clicks,
    /// and the furthest that any edge fell behind its pace.
    pub fn send(
        fleet: &mut [Self],
        control: &Control,
        is_paced: bool,
        is_over: impl Fn() -> bool + Sync,
    ) -> Result<(u64, Duration)> {
        let began = Instant::now();
        let send = |edge: usize, traffic: &mut Self| {
            // These threads stand in for other machines, so they run at the lowest priority.
            rustix::process::nice(19)?;
            let (mut clicks, mut furthest) = (0, Duration::ZERO);
            while !is_over() {
                let of_fleet = clicks as usize * EDGES + edge * BATCH_CLICKS;
                let due = began
                    + Duration::from_secs_f64(if is_paced { of_fleet as f64 / CLICKS_PER_SECOND as f64 } else { 0.0 });
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                clicks += traffic.deliver(control, now_ms(), None)?;
                furthest = furthest.max(due.elapsed());
            }
            anyhow::Ok((clicks, furthest))
        };
        std::thread::scope(|scope| {
            let senders: Vec<_> =
                fleet.iter_mut().enumerate().map(|(edge, traffic)| scope.spawn(move || send(edge, traffic))).collect();
            senders.into_iter().try_fold((0, Duration::ZERO), |all, sender| {
                let (clicks, furthest) = sender.join().expect("a sender does not panic")?;
                Ok((all.0 + clicks, all.1.max(furthest)))
            })
        })
    }

    /// Close to Zipf's law with exponent 1.
    fn zipf(&mut self, count: usize) -> usize {
        (count as f64 + 1.0).powf(self.rng.f64()) as usize - 1
    }
}

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// Returns the user agent with this rank. Every eighth is a bot.
fn agent(rank: usize) -> String {
    const WEBKIT: &str = "AppleWebKit/537.36 (KHTML, like Gecko)";
    let (version, build) = (140 - rank / 8 % 40, rank / 8);
    let iphone = format!(
        "Mozilla/5.0 (iPhone; CPU iPhone OS 18_{} like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko)",
        build % 7
    );
    match rank % 8 {
        0 => {
            format!("Mozilla/5.0 (Linux; Android 14; SM-A{build}) {WEBKIT} Chrome/{version}.0.0.0 Mobile Safari/537.36")
        }
        1 => format!("{iphone} Version/18.{build} Mobile/15E148 Safari/604.1"),
        2 => format!("Mozilla/5.0 (Windows NT 10.0; Win64; x64) {WEBKIT} Chrome/{version}.0.{build}.0 Safari/537.36"),
        3 => format!(
            "{iphone} Mobile/15E148 Instagram 358.0.0.{build} (iPhone14,5; iOS 18_1; en_US; en; scale=3.00; 1170x2532)"
        ),
        4 => format!("Mozilla/5.0 (compatible; Googlebot/2.{build}; +http://www.google.com/bot.html)"),
        5 => format!(
            "Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) {WEBKIT} Chrome/{version}.0.{build}.0 Safari/537.36 Edg/{version}.0"
        ),
        6 => format!(
            "Mozilla/5.0 (Linux; Android 13; M{build}; wv) {WEBKIT} Version/4.0 Chrome/{version}.0 Mobile Safari/537.36 [FB_IAB/FB4A;FBAV/490.0]"
        ),
        _ => format!("Mozilla/5.0 (X11; Linux x86_64; rv:{version}.{build}) Gecko/20100101 Firefox/{version}.{build}"),
    }
}
