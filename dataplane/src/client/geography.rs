//! The country of an address, from the operator's MaxMind DB file.

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwapOption;
use maxminddb::{LookupResult, PathElement, Reader};

use crate::limits::GEOIP_BYTES;

/// Two capital letters of ISO 3166-1, or [`UNKNOWN_COUNTRY`].
pub type Country = [u8; 2];

pub const UNKNOWN_COUNTRY: Country = [0; 2];

/// The number of slots in each of the two caches. A country database has about a thousand records. This is a prime,
/// because the records' offsets may share a factor.
const DECODED_RECORDS: usize = 16_381;

/// Holds no database unless the operator has named one.
pub type Geography = ArcSwapOption<Countries>;

/// A country database.
pub struct Countries {
    reader: Reader<Vec<u8>>,
    /// A cache of decoded records. Each slot holds a record's offset, and its country in the low 16 bits.
    decoded: Box<[AtomicU64]>,
    /// A cache of recently seen /24 and /48 networks that lie within one country, in the same form.
    networks: Box<[AtomicU64]>,
}

/// Reads a MaxMind DB file into memory, since a mapped file that an updater truncates would kill the process.
pub(super) fn read_mmdb(path: &Path) -> io::Result<Reader<Vec<u8>>> {
    if std::fs::metadata(path)?.len() > GEOIP_BYTES {
        return Err(io::Error::other(format!(
            "it is larger than {} MiB; a country database is enough",
            GEOIP_BYTES >> 20
        )));
    }
    let bytes = std::fs::read(path)?;
    if bytes.starts_with(&[0x1f, 0x8b]) {
        return Err(io::Error::other("it is compressed; unpack the .mmdb file first"));
    }
    Reader::from_source(bytes).map_err(|cause| io::Error::other(format!("it is no .mmdb file ({cause})")))
}

impl Countries {
    pub fn load(path: &Path) -> io::Result<Self> {
        let reader = read_mmdb(path)?;
        let empty = || (0..DECODED_RECORDS).map(|_| AtomicU64::new(u64::MAX)).collect();
        Ok(Self { reader, decoded: empty(), networks: empty() })
    }

    /// Returns an address's country without caching its network. Serving cores use this, because they must not keep
    /// writing to memory that other cores read.
    pub fn of(&self, address: IpAddr) -> Country {
        self.find(address, false)
    }

    pub fn of_and_remember(&self, address: IpAddr) -> Country {
        self.find(address, true)
    }

    fn find(&self, address: IpAddr, remembers: bool) -> Country {
        // The numbers below 2^24 stand for IPv4 networks. So all of ::/24 shares the number 2^24, which is never
        // cached.
        let (network, prefix_bits) = match address.to_canonical() {
            IpAddr::V4(address) => (u64::from(address.to_bits() >> 8), 24),
            IpAddr::V6(address) => (((address.to_bits() >> 80) as u64).max(1 << 24), 48),
        };
        let slot = &self.networks[network as usize % DECODED_RECORDS];
        let known = slot.load(Relaxed);
        if known >> 16 == network && known != u64::MAX {
            return (known as u16).to_le_bytes();
        }
        let Ok(record) = self.reader.lookup(address.to_canonical()) else { return UNKNOWN_COUNTRY };
        let country = self.decode(&record);
        if remembers && network != 1 << 24 && record.network().is_ok_and(|found| found.prefix() <= prefix_bits) {
            slot.store(network << 16 | u64::from(u16::from_le_bytes(country)), Relaxed);
        }
        country
    }

    fn decode(&self, record: &LookupResult<'_, Vec<u8>>) -> Country {
        const LAYOUTS: [&[PathElement<'_>]; 2] =
            [&[PathElement::Key("country"), PathElement::Key("iso_code")], &[PathElement::Key("country_code")]];
        let Some(offset) = record.offset() else { return UNKNOWN_COUNTRY };
        let (slot, offset) = (&self.decoded[offset % DECODED_RECORDS], offset as u64);
        let known = slot.load(Relaxed);
        if known >> 16 == offset {
            return (known as u16).to_le_bytes();
        }
        let code = LAYOUTS.iter().find_map(|layout| record.decode_path::<&str>(layout).ok().flatten());
        let country = code.map_or(UNKNOWN_COUNTRY, |code| parse_country(code.as_bytes()));
        slot.store(offset << 16 | u64::from(u16::from_le_bytes(country)), Relaxed);
        country
    }
}

/// Parses a country code. `XX`, `ZZ` and `T1` are unknown: proxies and databases write the first two for an address
/// that they cannot locate, and Cloudflare writes the last for Tor.
#[inline]
pub fn parse_country(text: &[u8]) -> Country {
    let letters = Country::try_from(text).ok().filter(|letters| letters.iter().all(u8::is_ascii_alphabetic));
    let code = letters.map(|letters| letters.map(|letter| letter.to_ascii_uppercase()));
    code.filter(|code| !matches!(code, b"XX" | b"ZZ")).unwrap_or(UNKNOWN_COUNTRY)
}
