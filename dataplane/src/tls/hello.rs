//! Reads from a ClientHello what has to be known before a TLS library takes over (RFC 8446, section 4.1.2).
//!
//! rustls and BoringSSL choose a key exchange group from those that the client *supports*, and ask again if it sent no
//! key share for that one. That costs a round trip, so the edge configures them with only a group for which the client
//! has sent a share.

use std::borrow::Cow;

const HANDSHAKE_RECORD: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: u16 = 0;
const SUPPORTED_GROUPS: u16 = 10;
const KEY_SHARE: u16 = 51;
const TLS13_SUITES: std::ops::RangeInclusive<u16> = 0x1301..=0x1303;
const TLS13_CHACHA20: u16 = 0x1303;

/// The groups of classical key exchange, the cheapest first. A client that can do X25519MLKEM768 gets that instead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Group {
    #[default]
    X25519,
    P256,
    P384,
}

impl Group {
    pub const ALL: [Self; 3] = [Self::X25519, Self::P256, Self::P384];

    fn number(self) -> u16 {
        match self {
            Self::X25519 => 0x1d,
            Self::P256 => 0x17,
            Self::P384 => 0x18,
        }
    }
}

/// What the edge needs from a ClientHello. One that cannot be parsed yields the default, and the TLS library then
/// refuses it with the right alert.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Hello {
    pub host: Option<Vec<u8>>,
    pub group: Group,
    /// The client lists ChaCha20 first, as it does if its processor has no instructions for AES.
    pub prefers_chacha: bool,
}

impl Hello {
    /// Parses the hello at the start of a TCP connection. Returns `None` while more of it is to come.
    pub fn read(received: &[u8]) -> Option<Self> {
        let (mut records, mut message) = (Reader(received), Cow::Borrowed(&[][..]));
        loop {
            if records.take(1)? != [HANDSHAKE_RECORD] {
                return Some(Self::default());
            }
            let fragment = records.take(2).and_then(|_version| records.vector(2))?.0;
            match &mut message {
                Cow::Borrowed([]) => message = Cow::Borrowed(fragment),
                begun => begun.to_mut().extend_from_slice(fragment),
            }
            let mut reader = Reader(&message);
            match reader.take(1).map(|kind| (kind[0], reader.vector(3))) {
                Some((CLIENT_HELLO, Some(body))) => return Some(Self::from_body(body.0)),
                Some((CLIENT_HELLO, None)) if !fragment.is_empty() => {}
                _ => return Some(Self::default()),
            }
        }
    }

    /// Parses a ClientHello without its type and length.
    pub fn from_body(body: &[u8]) -> Self {
        Self::parse(Reader(body)).unwrap_or_default()
    }

    fn parse(mut body: Reader<'_>) -> Option<Self> {
        let (_version_and_random, _session_id) = (body.take(34)?, body.vector(1)?);
        let (mut suites, _compression, mut extensions) = (body.vector(2)?, body.vector(1)?, body.vector(2)?);
        let first_suite = std::iter::from_fn(|| suites.number()).find(|suite| TLS13_SUITES.contains(suite));
        let (mut host, mut supported, mut shares) = (None, Reader(&[]), Reader(&[]));
        while let Some(kind) = extensions.number() {
            let mut content = extensions.vector(2)?;
            match kind {
                SERVER_NAME => host = content.take(3).and_then(|_| content.vector(2)).map(|name| name.0.to_vec()),
                SUPPORTED_GROUPS => supported = content.vector(2)?,
                KEY_SHARE => shares = content.vector(2)?,
                _ => {}
            }
        }
        let has_share = |group: &Group| {
            let mut shares = shares;
            std::iter::from_fn(|| shares.number().filter(|_| shares.vector(2).is_some())).any(|of| of == group.number())
        };
        let is_supported = |group: &Group| {
            let mut supported = supported;
            std::iter::from_fn(|| supported.number()).any(|listed| listed == group.number())
        };
        let group = Group::ALL.into_iter().find(has_share).or_else(|| Group::ALL.into_iter().find(is_supported));
        Some(Self { host, group: group.unwrap_or_default(), prefers_chacha: first_suite == Some(TLS13_CHACHA20) })
    }
}

/// Each method returns `None` if the bytes end too soon.
#[derive(Clone, Copy)]
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, size_bytes: usize) -> Option<&'a [u8]> {
        self.0.split_off(..size_bytes)
    }

    fn number(&mut self) -> Option<u16> {
        self.take(2)?.try_into().ok().map(u16::from_be_bytes)
    }

    /// Takes a length of `length_bytes` bytes, and returns that many of the bytes after it.
    fn vector(&mut self, length_bytes: usize) -> Option<Self> {
        let length = self.take(length_bytes)?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
        self.take(length).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider, kx_group};
    use rustls::crypto::{CryptoProvider, SupportedKxGroup};
    use rustls::{ClientConfig, ClientConnection, RootCertStore};

    use super::*;

    /// Returns a ClientHello that has a key share for the first of `kx_groups`.
    fn hello_of(kx_groups: &[&'static dyn SupportedKxGroup], record_bytes: Option<usize>, chacha: bool) -> Vec<u8> {
        let mut provider = CryptoProvider { kx_groups: kx_groups.to_vec(), ..default_provider() };
        provider.cipher_suites.splice(..0, chacha.then_some(cipher_suite::TLS13_CHACHA20_POLY1305_SHA256));
        let builder =
            ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions().unwrap();
        let mut config = builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
        config.max_fragment_size = record_bytes;
        let (mut client, mut sent) =
            (ClientConnection::new(config.into(), "s.example".try_into().unwrap()).unwrap(), Vec::new());
        while client.wants_write() {
            client.write_tls(&mut sent).unwrap();
        }
        sent
    }

    #[test]
    fn the_group_is_one_with_a_share_however_the_hello_is_cut() {
        use kx_group::{SECP256R1, SECP384R1, X25519, X25519MLKEM768};
        for (groups, group, prefers_chacha) in [
            (&[X25519, SECP256R1, SECP384R1][..], Group::X25519, false),
            (&[SECP256R1, X25519], Group::P256, true),
            (&[SECP384R1, X25519], Group::P384, false),
            (&[X25519MLKEM768, SECP256R1], Group::P256, false),
        ] {
            for record_bytes in [None, Some(40)] {
                let sent = hello_of(groups, record_bytes, prefers_chacha);
                assert_eq!(Hello::read(&sent), Some(Hello { host: Some("s.example".into()), group, prefers_chacha }));
                assert!((0..sent.len()).all(|cut| Hello::read(&sent[..cut]).is_none()));
            }
        }
        assert_eq!(Hello::read(b"\x17rubbish"), Some(Hello::default()));
        assert_eq!(Hello::read(b"\x16\x03\x01\0\x05\x01\0\0\x01x"), Some(Hello::default()));
    }
}
