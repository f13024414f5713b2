//! The keys with which an edge encrypts (seals) and decrypts (opens) TLS session tickets.
//!
//! The control plane gives all edges the same keys. An edge that has no current key, because it serves a file or has
//! been cut off for hours, makes its own.

use std::sync::Arc;

use arc_swap::ArcSwap;
use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use carom_wire::{TICKET_LIFETIME, TicketKey};
use parking_lot::Mutex;
use rustls::server::ProducesTickets;

/// A ticket begins with the name of its key.
pub const NAME_BYTES: usize = 16;

#[derive(Default)]
pub struct TicketKeys {
    sources: Mutex<Sources>,
    /// The key that seals new tickets comes first.
    in_service: ArcSwap<Vec<Key>>,
}

#[derive(Default)]
struct Sources {
    fleet: Vec<TicketKey>,
    own: Vec<TicketKey>,
    /// The second at which the keys in service were chosen. `None` once they have to be chosen again.
    chosen_at: Option<i64>,
}

/// The keys that are derived from one secret.
pub struct Key {
    pub name: [u8; NAME_BYTES],
    /// This is AES-GCM-SIV, because a fleet seals more tickets with one key than plain GCM allows with random nonces.
    for_tcp: LessSafeKey,
    /// BoringSSL seals QUIC's tickets itself, with a key for AES-256 and one for HMAC.
    #[cfg(feature = "http3")]
    pub for_quic: [[u8; 32]; 2],
}

/// Derives a separate key for each `purpose`. None of them reveals `secret`.
pub fn derive_key<const BYTES: usize>(secret: &[u8], purpose: &[u8]) -> [u8; BYTES] {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), purpose);
    std::array::from_fn(|at| tag.as_ref()[at])
}

impl Key {
    fn new(source: &TicketKey) -> Option<Self> {
        let derive = |purpose: &str| derive_key::<32>(&source.secret, purpose.as_bytes());
        Some(Self {
            name: derive_key(&source.secret, b"name"),
            for_tcp: LessSafeKey::new(UnboundKey::new(&AES_256_GCM_SIV, &derive("tcp")).ok()?),
            #[cfg(feature = "http3")]
            for_quic: ["quic cipher", "quic mac"].map(derive),
        })
    }
}

impl TicketKeys {
    /// Replaces the keys that come from the control plane. `now` is in Unix seconds.
    pub fn set_fleet_keys(&self, keys: Vec<TicketKey>, now: i64) {
        {
            let mut sources = self.sources.lock();
            (sources.fleet, sources.chosen_at) = (keys, None);
        }
        self.rotate(now);
    }

    /// Puts the keys for `now` into service, and destroys those that have expired.
    pub fn rotate(&self, now: i64) {
        let Sources { fleet, own, chosen_at } = &mut *self.sources.lock();
        let has_changed = |then: i64| {
            fleet.iter().chain(&*own).any(|key| key.seals_at(then) != key.seals_at(now) || key.has_expired(now))
        };
        if chosen_at.is_some_and(|then| !has_changed(then)) {
            return;
        }
        *chosen_at = Some(now);
        [&mut *fleet, &mut *own].into_iter().for_each(|keys| keys.retain(|key| !key.has_expired(now)));
        let mut secret = vec![0; 32];
        if !fleet.iter().chain(&*own).any(|key| key.seals_at(now)) && getrandom::fill(&mut secret).is_ok() {
            own.push(TicketKey { secret: secret.into(), starts_at: now });
        }
        let mut keys: Vec<_> = fleet.iter().chain(&*own).collect();
        keys.sort_by_key(|key| !key.seals_at(now));
        self.in_service.store(Arc::new(keys.into_iter().filter_map(Key::new).collect()));
    }

    /// Calls `then` with the key that has this name or, without a name, with the one that seals new tickets.
    pub fn with_key<T>(&self, name: Option<&[u8; NAME_BYTES]>, then: impl FnOnce(&Key) -> Option<T>) -> Option<T> {
        self.in_service.load().iter().find(|key| name.is_none_or(|name| key.name == *name)).and_then(then)
    }
}

impl ProducesTickets for TicketKeys {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        TICKET_LIFETIME.as_secs() as u32
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        // With this cipher a nonce need be neither secret nor strictly unique.
        let (mut nonce, mut sealed) = ([0; NONCE_LEN], Vec::with_capacity(session.len() + AES_256_GCM_SIV.tag_len()));
        fastrand::fill(&mut nonce);
        sealed.extend_from_slice(session);
        self.with_key(None, |key| {
            key.for_tcp
                .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed)
                .ok()?;
            Some([&key.name[..], &nonce, &sealed].concat())
        })
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (name, rest) = ticket.split_first_chunk()?;
        let (nonce, sealed) = rest.split_first_chunk()?;
        self.with_key(Some(name), |key| {
            let (nonce, mut sealed) = (Nonce::assume_unique_for_key(*nonce), sealed.to_vec());
            key.for_tcp.open_in_place(nonce, Aad::empty(), &mut sealed).ok().map(|session| session.to_vec())
        })
    }
}

impl std::fmt::Debug for TicketKeys {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TicketKeys").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3600;

    #[test]
    fn a_ticket_opens_on_any_edge_until_its_key_expires_and_an_edge_that_is_cut_off_makes_its_own() {
        let fleet: Vec<_> =
            [0, 6].map(|hour| TicketKey { secret: vec![hour; 32].into(), starts_at: i64::from(hour) * HOUR }).into();
        let [one, other] = [(); 2].map(|()| TicketKeys::default());
        [&one, &other].iter().for_each(|edge| edge.set_fleet_keys(fleet.clone(), 0));
        let seal_at = |hour: i64| {
            one.rotate(hour * HOUR);
            one.encrypt(b"session").unwrap()
        };
        let tickets = [seal_at(5), seal_at(6), seal_at(12)];
        assert_ne!(tickets[0][..NAME_BYTES], tickets[1][..NAME_BYTES]);
        let opened_at = |edge: &TicketKeys, hour: i64| {
            edge.rotate(hour * HOUR);
            tickets.each_ref().map(|ticket| edge.decrypt(ticket).is_some_and(|session| session == b"session"))
        };
        assert_eq!(opened_at(&other, 0), [true, true, false], "a clock that is behind does no harm");
        assert_eq!(opened_at(&one, 29), [true, true, true]);
        assert_eq!(opened_at(&one, 30), [false, true, true]);
        assert_eq!(opened_at(&one, 42), [false, false, false]);

        let mut forged = other.encrypt(b"session").unwrap();
        *forged.last_mut().unwrap() ^= 1;
        assert_eq!([&forged[..], &forged[..20], b""].map(|ticket| other.decrypt(ticket)), [None, None, None]);
    }
}
