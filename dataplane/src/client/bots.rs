//! Tells the addresses whose clicks count as bots: those in listed ranges, and those of hosting providers.

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use hashbrown::HashMap;
use maxminddb::{LookupResult, PathElement, Reader};
use serde_json::Value;

use super::Ranges;
use super::geography::read_mmdb;

/// The autonomous systems from which servers open links, and people hardly do. Those of Cloudflare, Akamai and Fastly are
/// left out, because people with iCloud Private Relay come from them.
const HOSTING: &[u32] = &[
    16509, 14618, 8987, // Amazon
    8075, 8068, // Microsoft
    15169, 396_982, // Google
    31898, 36351, 45102, 37963, 132_203, 45090, // Oracle, IBM, Alibaba, Tencent
    14061, 63949, 20473, 33070, 19994, // DigitalOcean, Linode, Vultr, Rackspace
    16276, 24940, 213_230, 12876, 51167, 60781, // OVH, Hetzner, Scaleway, Contabo, Leaseweb
    22843, 26211, 52129, 13916, 30031, 42427, 15324, 16417, 30238, // Proofpoint, Mimecast, Barracuda, IronPort
];

/// A database that gives each address its autonomous system, or says whether it is a hosting provider's.
pub struct Networks(Reader<Vec<u8>>);

impl Networks {
    pub fn load(path: &Path) -> io::Result<Self> {
        read_mmdb(path).map(Self)
    }
}

#[derive(Default)]
pub struct BotAddresses {
    pub ranges: Ranges,
    pub listed: Arc<ArcSwapOption<Ranges>>,
    pub networks: Arc<ArcSwapOption<Networks>>,
    /// Empty stands for [`HOSTING`].
    systems: Vec<u32>,
    /// What the two files held at the last [`refresh`](Self::refresh).
    current: (Option<Arc<Ranges>>, Option<Arc<Networks>>),
    /// By the offset of a record, of which there is one for each autonomous system.
    judged: HashMap<usize, bool>,
}

impl BotAddresses {
    pub fn new(ranges: Ranges, systems: Vec<u32>) -> Self {
        Self { ranges, systems, ..Self::default() }
    }

    pub fn refresh(&mut self) {
        let networks = self.networks.load_full();
        if networks.as_ref().map(Arc::as_ptr) != self.current.1.as_ref().map(Arc::as_ptr) {
            self.judged.clear();
        }
        self.current = (self.listed.load_full(), networks);
    }

    #[inline]
    pub fn contains(&mut self, address: IpAddr) -> bool {
        self.ranges.contains(address)
            || self.current.0.as_ref().is_some_and(|listed| listed.contains(address))
            || self.current.1.is_some() && self.is_hosted(address) == Some(true)
    }

    fn is_hosted(&mut self, address: IpAddr) -> Option<bool> {
        let record = self.current.1.as_ref()?.0.lookup(address).ok()?;
        let systems = if self.systems.is_empty() { HOSTING } else { &self.systems };
        Some(*self.judged.entry(record.offset()?).or_insert_with(|| is_hosting(&record, systems)))
    }
}

/// MaxMind and DB-IP give a number, and IPinfo a text like `AS16509`.
fn is_hosting(record: &LookupResult<'_, Vec<u8>>, systems: &[u32]) -> bool {
    let field = |name| record.decode_path::<Value>(&[PathElement::Key(name)]).ok().flatten();
    let number = |value: Value| value.as_u64().or_else(|| value.as_str()?.trim_start_matches("AS").parse().ok());
    let system = ["autonomous_system_number", "asn"].into_iter().find_map(|name| number(field(name)?));
    system.is_some_and(|system| systems.iter().any(|&known| u64::from(known) == system))
        || field("is_hosting_provider") == Some(Value::Bool(true))
}
