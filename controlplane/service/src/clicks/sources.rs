//! Loads the clicks in the logs of edges that have no control plane, and in the logs of a CDN.

use std::collections::HashMap;
use std::sync::Arc;

use carom_link::{DomainId, KeyBuf};
use carom_stats::logs::{LogReader, ParsedLog, RefusedLine, segments};

use super::{LogAge, Sink};
use crate::Result;
use crate::feed::TicketKeys;

pub struct LogLoader {
    pub sink: Arc<Sink>,
    pub keys: Arc<TicketKeys>,
}

/// What has become of a log's lines.
pub struct LoadedLog {
    pub counted: u64,
    /// Clicks that had been counted before.
    pub repeated: u64,
    /// These three are as in [`ParsedLog`].
    pub skipped: u64,
    pub refused: u64,
    pub refusals: Vec<RefusedLine>,
}

impl LogLoader {
    /// `text` has whole lines. A click counts once, however often it is loaded.
    pub async fn load(&self, text: &[u8]) -> Result<LoadedLog> {
        let mut log = self.parse(text);
        let mut stored: HashMap<KeyBuf, Option<KeyBuf>> =
            log.lines.iter().map(|line| (line.key.clone(), None)).collect();
        let links = self.sink.parts.links.by_keys(stored.keys().map(|key| key.clone().into_bytes()).collect()).await?;
        for (key, link) in stored.values_mut().zip(links) {
            *key = link.filter(|link| !link.is_erased()).map(|link| link.key());
        }
        log.resolve_keys(|key| stored[key].clone());
        let ParsedLog { lines, skipped, refused, refusals } = log;
        let clicks = lines.len() as u64;
        let counted = self.sink.count_log(segments(lines), LogAge::Past).await?;
        Ok(LoadedLog { counted, repeated: clicks - counted, skipped, refused, refusals })
    }

    pub(crate) fn parse(&self, text: &[u8]) -> ParsedLog {
        let domains = self.sink.parts.site.domains();
        let domain_of_host = &|host: &str| domains.id_of(Some(host)).unwrap_or(DomainId::DEFAULT);
        LogReader {
            domain_of_host,
            default_domain: &domains.all[0],
            visitor_key: self.keys.visitor_key(),
            now: self.sink.parts.clock.now(),
        }
        .read(text)
    }
}
