//! Connection ids, which name the process and core of their connection; Retry tokens, which validate a client's
//! address; and stateless resets, which tell a client that its connection is gone.
//!
//! An id is a mark (3 bytes), the process (3), the core (2) and 10 random bytes. Two releases read each other's ids
//! during an upgrade, so this layout stays.

use std::hash::Hash;
use std::net::IpAddr;
use std::sync::Arc;

use siphasher::sip128::{Hasher128, SipHasher24};

use super::Shared;
use crate::clock::Uptime;

pub const ID_BYTES: usize = 18;

/// Tells our ids from the ones that clients make up for their first packets.
const MARK: [u8; 3] = [0xca, 0x20, 0x01];

/// The smallest size of a stateless reset, and the size at which it looks like any other packet.
const RESET_BYTES: (usize, usize) = (21, 43);

#[derive(Debug, PartialEq, Eq)]
pub enum Route {
    Here,
    Core(u16),
    /// A core of another process: the other one during an upgrade, or one that has ended.
    Sibling {
        process: u32,
        core: u16,
    },
}

pub struct Ids {
    shared: Arc<Shared>,
    core: u16,
    generated: std::cell::Cell<u64>,
}

impl Ids {
    pub fn new(shared: Arc<Shared>, core: u16) -> Self {
        Self { shared, core, generated: 0.into() }
    }

    pub fn generate(&self) -> [u8; ID_BYTES] {
        let mut id = [0; ID_BYTES];
        id[..3].copy_from_slice(&MARK);
        id[3..6].copy_from_slice(&(self.shared.process ^ self.shared.process_mask).to_be_bytes()[1..]);
        id[6..8].copy_from_slice(&self.core.to_be_bytes());
        id[8..].copy_from_slice(&self.secret().to_le_bytes()[..10]);
        id
    }

    /// Returns the token that a stateless reset of `id` must carry (RFC 9000, section 10.3).
    pub fn reset_token(&self, id: &[u8]) -> u128 {
        SipHasher24::new_with_key(&self.shared.reset_key).hash(id).as_u128()
    }

    /// Returns the stateless reset for a packet whose connection is gone. It is shorter than the packet, so that two
    /// servers cannot be made to answer each other for ever.
    pub fn reset_for(&self, packet: &[u8]) -> Option<Vec<u8>> {
        let id = destination(packet).filter(|id| packet[0] < 0x80 && id.starts_with(&MARK))?;
        let noise_bytes =
            (packet.len() - 1).min(RESET_BYTES.1).checked_sub(16).filter(|noise| noise + 16 >= RESET_BYTES.0)?;
        let mut reset: Vec<_> =
            [self.secret(), self.secret()].iter().flat_map(|noise| noise.to_le_bytes()).take(noise_bytes).collect();
        reset[0] = reset[0] & 0x3f | 0x40;
        reset.extend(self.reset_token(id).to_be_bytes());
        Some(reset)
    }

    /// Returns an unpredictable number.
    fn secret(&self) -> u128 {
        self.sign(("secret", self.core, self.generated.replace(self.generated.get() + 1)))
    }

    #[inline]
    pub fn route(&self, packet: &[u8]) -> Route {
        let ours = destination(packet).filter(|id| id.len() == ID_BYTES).and_then(|id| id.strip_prefix(&MARK));
        let Some(&[a, b, c, high, low]) = ours.and_then(<[u8]>::first_chunk) else { return Route::Here };
        // Linux's process ids have at most 22 bits.
        let process = (u32::from_be_bytes([0, a, b, c]) ^ self.shared.process_mask) & 0xff_ffff;
        match u16::from_be_bytes([high, low]) {
            core if process != self.shared.process => Route::Sibling { process, core },
            core if core != self.core => Route::Core(core),
            _ => Route::Here,
        }
    }

    /// Returns the token for a Retry that tells the client at `address` to use `id` in place of `original`.
    pub fn token(&self, original: &[u8], id: &[u8], address: IpAddr, until: Uptime) -> Vec<u8> {
        [&until.0.to_be_bytes()[..], &self.sign(("token", original, id, address, until.0)).to_be_bytes(), original]
            .concat()
    }

    /// Returns the client's original id, if the token is valid.
    pub fn redeem<'a>(&self, token: &'a [u8], id: &[u8], address: IpAddr, now: Uptime) -> Option<&'a [u8]> {
        let (until, rest) = token.split_first_chunk().map(|(until, rest)| (u64::from_be_bytes(*until), rest))?;
        let (signature, original) = rest.split_first_chunk()?;
        (now.0 < until && u128::from_be_bytes(*signature) == self.sign(("token", original, id, address, until)))
            .then_some(original)
    }

    fn sign(&self, message: impl Hash) -> u128 {
        let mut hasher = SipHasher24::new_with_key(&self.shared.token_key);
        message.hash(&mut hasher);
        hasher.finish128().as_u128()
    }
}

/// Returns a packet's destination id, by the rules that every version of QUIC keeps (RFC 8999).
#[inline]
pub fn destination(packet: &[u8]) -> Option<&[u8]> {
    match packet {
        [0x80..=0xff, _, _, _, _, length, rest @ ..] => rest.get(..usize::from(*length)),
        [0..=0x7f, rest @ ..] => rest.get(..ID_BYTES),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process() -> Arc<Shared> {
        edge_process("one edge", 7)
    }

    fn edge_process(lasting_secret: &str, process: u32) -> Arc<Shared> {
        Arc::new(Shared::new(Arc::default(), Arc::default(), lasting_secret.as_bytes(), process).unwrap())
    }

    #[test]
    fn only_the_same_edge_can_reset_a_connection_and_never_with_more_bytes_than_it_got() {
        let ids = Ids::new(process(), 0);
        let (id, restarted, other) =
            (ids.generate(), Ids::new(edge_process("one edge", 8), 1), Ids::new(edge_process("other", 7), 0));
        for size_bytes in 1..100 {
            let packet = &[&[0x40][..], &id, &[0; 100]].concat()[..size_bytes];
            assert_eq!(restarted.reset_for(packet).is_some(), size_bytes > RESET_BYTES.0);
            for (edge, is_right) in [(&restarted, true), (&other, false)] {
                let is_as_expected = |reset: Vec<u8>| {
                    reset.len() < size_bytes && reset.ends_with(&ids.reset_token(&id).to_be_bytes()) == is_right
                };
                assert!(edge.reset_for(packet).is_none_or(is_as_expected));
            }
        }
    }

    #[test]
    fn a_packet_is_routed_to_the_core_and_process_that_made_its_id() {
        let shared = process();
        let (own, other) = (Ids::new(shared.clone(), 300), Ids::new(shared, 1));
        let packet = [&[0x40][..], &own.generate(), b"payload"].concat();
        let routes = [&own, &other, &Ids::new(edge_process("one edge", 8), 300)].map(|ids| ids.route(&packet));
        assert_eq!(routes, [Route::Here, Route::Core(300), Route::Sibling { process: 7, core: 300 }]);
        assert_eq!(other.route(&[&[0xc0, 0, 0, 0, 1, 18][..], &[7; 40]].concat()), Route::Here);
        assert_ne!(own.generate(), own.generate());
    }

    #[test]
    fn a_token_is_good_only_for_its_address_its_id_and_its_time() {
        let (ids, address) = (Ids::new(process(), 0), IpAddr::from([192, 0, 2, 1]));
        let token = ids.token(b"first", b"second", address, Uptime(10));
        assert_eq!(ids.redeem(&token, b"second", address, Uptime(9)), Some(&b"first"[..]));
        assert_eq!(ids.redeem(&token, b"second", address, Uptime(10)), None);
        assert_eq!(ids.redeem(&token, b"third", address, Uptime(9)), None);
        assert_eq!(ids.redeem(&token, b"second", [192, 0, 2, 2].into(), Uptime(9)), None);
        assert_eq!(Ids::new(process(), 0).redeem(&token, b"second", address, Uptime(9)), None);
    }
}
