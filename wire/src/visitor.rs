//! The keyed hashes that stand for visitors, so that no address leaves an edge.

use std::net::{IpAddr, Ipv6Addr};

use sha2::{Digest, Sha256};
use siphasher::sip::SipHasher13;

/// The key of those hashes. All edges with the same secret give one visitor the same hash.
#[derive(Clone, Copy)]
pub struct VisitorKey(SipHasher13);

impl VisitorKey {
    pub fn new(secret: &str) -> Self {
        let digest = Sha256::new().chain_update("carom visitor key\0").chain_update(secret).finalize();
        Self(SipHasher13::new_with_key(&std::array::from_fn(|at| digest[at])))
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Some(Self(SipHasher13::new_with_key(bytes.try_into().ok()?)))
    }

    pub fn to_bytes(self) -> [u8; 16] {
        self.0.key()
    }

    /// Returns the hash of a visitor. `address` has IPv4 mapped into IPv6, and `agent_hash` is the xxh3 of the user
    /// agent.
    #[inline]
    pub fn visitor(&self, address: &[u8; 16], agent_hash: u64) -> u64 {
        let mut visitor = [0; 24];
        visitor[..16].copy_from_slice(address);
        visitor[16..].copy_from_slice(&agent_hash.to_le_bytes());
        self.0.hash(&visitor)
    }

    /// Returns the hash of an address. It is the same for a whole IPv6 /64, because one subscriber has all of that.
    pub fn client(&self, address: IpAddr) -> u64 {
        match address.to_canonical() {
            IpAddr::V4(address) => self.0.hash(&address.octets()),
            IpAddr::V6(address) => self.0.hash(&address.octets()[..8]),
        }
    }
}

#[inline]
pub fn as_ipv6(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

/// Returns the host of a referrer, or nothing if that is an IP address. The rest of a referrer, or an address, can
/// identify a person.
#[inline]
pub fn referrer_host(referrer: &[u8]) -> &[u8] {
    let Some(rest) = referrer.iter().position(|&byte| byte == b':').and_then(|at| referrer[at..].strip_prefix(b"://"))
    else {
        return &[];
    };
    let authority = rest.split(|byte| matches!(byte, b'/' | b'?' | b'#')).next().unwrap_or_default();
    let host = authority.rsplit(|&byte| byte == b'@').next().unwrap_or_default();
    let is_name =
        |host: &&[u8]| !host.starts_with(b"[") && !host.iter().all(|&byte| byte.is_ascii_digit() || byte == b'.');
    host.split(|&byte| byte == b':').next().filter(is_name).unwrap_or_default()
}
