//! What an edge knows about one link. The same bytes sit in a snapshot, a feed entry and the overlay.
//!
//! ```text
//! flags    1 byte: state (2 bits), target prefix (2), has options, forward_query, forward_path, strict
//! version  varint
//! options  only if flagged: varint length, then (tag, varint length, value) each
//! target   the rest, without its common prefix; empty in a tombstone
//! ```
//!
//! A plain link takes two bytes plus its target, whose `https://` is left out. The record says whether a link has a
//! password or a visit limit, but holds neither. A reader that meets an unknown tag below 128 must not serve the link,
//! because ignoring a password would be worse than failing. Tags from 128 on may be skipped.

use crate::{RecordExtras, Routes, Routing, Symbols, varint};

const DEFAULT_CACHE_SECONDS: u32 = 60;

/// A browser may keep a revoked link this long, so it is never unbounded.
pub const MAX_CACHE_SECONDS: u32 = 86_400;

const PREFIXES: [&str; 4] = ["", "http://", "https://", "https://www."];
const HAS_OPTIONS: u8 = 1 << 4;
const FORWARD_QUERY: u8 = 1 << 5;
const FORWARD_PATH: u8 = 1 << 6;
const STRICT: u8 = 1 << 7;

const STARTS_AT: u8 = 1;
const EXPIRES_AT: u8 = 2;
const REDIRECT_STATUS: u8 = 3;
const CACHE_SECONDS: u8 = 4;
const RULES: u8 = 5;
const SPLIT: u8 = 6;
const PASSWORD: u8 = 7;
const VISIT_LIMIT: u8 = 8;
const FIRST_SKIPPABLE_TAG: u8 = 128;
const SAFE_BROWSING_ADVISORY: u8 = 128;

/// What was done to a link. Starting and expiring are not states: the edge compares times on every request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Active = 0,
    Revoked = 1,
    Blocked = 2,
    Exhausted = 3,
}

/// One of 301, 302, 307 and 308.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RedirectStatus(u16);

impl RedirectStatus {
    pub const FOUND: Self = Self(302);

    pub fn new(status: u16) -> Option<Self> {
        matches!(status, 301 | 302 | 307 | 308).then_some(Self(status))
    }

    #[inline]
    pub fn get(self) -> u16 {
        self.0
    }

    /// Whether a client repeats its method at the target.
    #[inline]
    pub fn keeps_method(self) -> bool {
        self.0 >= 307
    }
}

/// The settings of a link that change how the edge answers. Times are Unix seconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Behaviour {
    pub starts_at: Option<i64>,
    pub expires_at: Option<i64>,
    pub redirect_status: RedirectStatus,
    pub cache_seconds: u32,
    pub forward_query: bool,
    pub forward_path: bool,
    pub strict: bool,
}

impl Default for Behaviour {
    #[inline]
    fn default() -> Self {
        Self {
            starts_at: None,
            expires_at: None,
            redirect_status: RedirectStatus::FOUND,
            cache_seconds: DEFAULT_CACHE_SECONDS,
            forward_query: false,
            forward_path: false,
            strict: false,
        }
    }
}

/// What the control plane has to check before a visitor may follow a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gate {
    pub has_password: bool,
    pub has_visit_limit: bool,
}

/// Everything in a record except its state and its target.
#[derive(Clone, Debug, Default)]
pub struct Terms<'a> {
    pub behaviour: Behaviour,
    pub routes: Routes<'a>,
    pub gate: Gate,
}

/// A view of an encoded link.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    flags: u8,
    version: u64,
    options: &'a [u8],
    target: &'a [u8],
    packed_with: Option<&'a Symbols>,
}

impl<'a> Record<'a> {
    /// Encodes a link that has one target, no password and no visit limit.
    pub fn encode(version: u64, state: State, behaviour: &Behaviour, target: &str) -> Vec<u8> {
        Self::encode_with(version, state, behaviour, target, &Routing::default(), Gate::default())
    }

    /// Encodes a link. One that is not active becomes a tombstone, which carries no target.
    pub fn encode_with(
        version: u64,
        state: State,
        behaviour: &Behaviour,
        target: &str,
        routing: &Routing,
        gate: Gate,
    ) -> Vec<u8> {
        let target = if state == State::Active { target } else { "" };
        let prefix = PREFIXES.iter().rposition(|prefix| target.starts_with(prefix)).unwrap_or(0);

        let mut options = Vec::new();
        let mut option = |tag: u8, value: Option<u64>| {
            if let Some(value) = value {
                options.push(tag);
                let used_bytes = 8 - value.leading_zeros() as usize / 8;
                varint::write_bytes(&mut options, &value.to_le_bytes()[..used_bytes]);
            }
        };
        option(STARTS_AT, behaviour.starts_at.map(i64::cast_unsigned));
        option(EXPIRES_AT, behaviour.expires_at.map(i64::cast_unsigned));
        let status = behaviour.redirect_status;
        option(REDIRECT_STATUS, (status != RedirectStatus::FOUND).then_some(status.0.into()));
        option(CACHE_SECONDS, Some(behaviour.cache_seconds).filter(|&s| s != DEFAULT_CACHE_SECONDS).map(u64::from));

        for (tag, value) in [
            (RULES, (!routing.rules.is_empty()).then(|| routing.encode_rules())),
            (SPLIT, (!routing.split.is_empty()).then(|| routing.encode_split())),
            (PASSWORD, gate.has_password.then(Vec::new)),
            (VISIT_LIMIT, gate.has_visit_limit.then(Vec::new)),
        ] {
            if let Some(value) = value.filter(|_| state == State::Active) {
                options.push(tag);
                varint::write_bytes(&mut options, &value);
            }
        }

        let flag = |on: bool, bit: u8| if on { bit } else { 0 };
        let mut out = Vec::with_capacity(4 + options.len() + target.len());
        out.push(
            state as u8
                | (prefix as u8) << 2
                | flag(!options.is_empty(), HAS_OPTIONS)
                | flag(behaviour.forward_query, FORWARD_QUERY)
                | flag(behaviour.forward_path, FORWARD_PATH)
                | flag(behaviour.strict, STRICT),
        );
        varint::write(&mut out, version);
        if !options.is_empty() {
            varint::write_bytes(&mut out, &options);
        }
        out.extend_from_slice(&target.as_bytes()[PREFIXES[prefix].len()..]);
        out
    }

    /// Encodes the tombstone of a link that is blocked because Google Safe Browsing lists a destination of it. An edge
    /// that does not know the mark serves it as any other blocked link.
    pub fn encode_safe_browsing_block(version: u64, behaviour: &Behaviour) -> Vec<u8> {
        Self::with_options(Record::encode(version, State::Blocked, behaviour, ""), &[SAFE_BROWSING_ADVISORY, 0])
    }

    /// Returns an encoded record with more options.
    pub fn with_options(encoded: Vec<u8>, more: &[u8]) -> Vec<u8> {
        let Some(record) = Record::parse(&encoded).filter(|_| !more.is_empty()) else { return encoded };
        let mut out = vec![record.flags | HAS_OPTIONS];
        varint::write(&mut out, record.version);
        varint::write_bytes(&mut out, &[record.options, more].concat());
        out.extend_from_slice(record.target);
        out
    }

    #[inline]
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let flags = *bytes.split_off_first()?;
        let version = varint::read(&mut bytes)?;
        let options = if flags & HAS_OPTIONS == 0 { &[] } else { varint::read_bytes(&mut bytes)? };
        Some(Self { flags, version, options, target: bytes, packed_with: None })
    }

    /// Marks the target as compressed with `symbols`, as it may be in a snapshot.
    #[inline]
    pub fn packed_with(self, symbols: &'a Symbols) -> Self {
        Self { packed_with: Some(symbols), ..self }
    }

    /// Returns the target as it is stored: without its common prefix, and perhaps compressed.
    pub fn stored_target(&self) -> &'a [u8] {
        self.target
    }

    #[inline]
    pub fn version(&self) -> u64 {
        self.version
    }

    #[inline]
    pub fn state(&self) -> State {
        [State::Active, State::Revoked, State::Blocked, State::Exhausted][usize::from(self.flags & 3)]
    }

    #[inline]
    pub fn forwards_path(&self) -> bool {
        self.flags & FORWARD_PATH != 0
    }

    /// Whether the warning of this blocked link has to name Google Safe Browsing as its source.
    #[cold]
    pub fn is_safe_browsing_block(&self) -> bool {
        self.each_option().any(|(tag, _)| tag == SAFE_BROWSING_ADVISORY)
    }

    #[inline]
    pub fn extras(&self) -> RecordExtras<'a> {
        if self.options.is_empty() { RecordExtras::default() } else { RecordExtras::among(self.each_option()) }
    }

    fn each_option(&self) -> impl Iterator<Item = (u8, &'a [u8])> + use<'a> {
        let mut options = self.options;
        std::iter::from_fn(move || Some((*options.split_off_first()?, varint::read_bytes(&mut options)?)))
    }

    pub fn behaviour(&self) -> Option<Behaviour> {
        self.terms().map(|terms| terms.behaviour)
    }

    /// Decodes the link's settings. Returns `None` if the link uses one that this version cannot honour.
    #[inline]
    pub fn terms(&self) -> Option<Terms<'a>> {
        let (mut routes, mut gate) = (Routes::default(), Gate::default());
        let mut behaviour = Behaviour {
            forward_query: self.flags & FORWARD_QUERY != 0,
            forward_path: self.forwards_path(),
            strict: self.flags & STRICT != 0,
            ..Behaviour::default()
        };
        let mut options = self.options;
        while let Some(&tag) = options.split_off_first() {
            let value = varint::read_bytes(&mut options)?;
            let number = || value.iter().rev().fold(0_u64, |sum, &byte| sum << 8 | u64::from(byte));
            match tag {
                STARTS_AT => behaviour.starts_at = Some(number().cast_signed()),
                EXPIRES_AT => behaviour.expires_at = Some(number().cast_signed()),
                REDIRECT_STATUS => behaviour.redirect_status = RedirectStatus::new(number().try_into().ok()?)?,
                CACHE_SECONDS => behaviour.cache_seconds = number().try_into().ok()?,
                RULES => routes.rules = value,
                SPLIT => routes.split = value,
                PASSWORD => gate.has_password = true,
                VISIT_LIMIT => gate.has_visit_limit = true,
                FIRST_SKIPPABLE_TAG.. => {}
                _ => return None,
            }
        }
        Some(Terms { behaviour, routes, gate })
    }

    /// Appends the target to `out`.
    #[inline]
    pub fn write_target(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(PREFIXES[usize::from(self.flags >> 2 & 3)].as_bytes());
        match self.packed_with {
            Some(symbols) => symbols.unpack(self.target, out),
            None => out.extend_from_slice(self.target),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target_of(bytes: &[u8]) -> String {
        let mut target = Vec::new();
        Record::parse(bytes).unwrap().write_target(&mut target);
        String::from_utf8(target).unwrap()
    }

    #[test]
    fn a_plain_link_costs_two_bytes() {
        assert_eq!(Record::encode(1, State::Active, &Behaviour::default(), "https://a.example"), b"\x08\x01a.example");
    }

    #[test]
    fn every_setting_comes_back() {
        let behaviour = Behaviour {
            starts_at: Some(-5),
            expires_at: Some(4_000_000_000),
            redirect_status: RedirectStatus::new(308).unwrap(),
            cache_seconds: 0,
            forward_query: true,
            forward_path: true,
            strict: true,
        };
        for target in ["https://www.example.com/a", "http://example.com", "https://wwwx.example", "app:open"] {
            let bytes = Record::encode(300, State::Active, &behaviour, target);
            let record = Record::parse(&bytes).unwrap();
            assert_eq!((record.version(), record.state()), (300, State::Active));
            assert_eq!(record.behaviour(), Some(behaviour.clone()));
            assert_eq!(target_of(&bytes), target);
        }
    }

    #[test]
    fn a_tombstone_holds_no_target() {
        let bytes = Record::encode(2, State::Blocked, &Behaviour::default(), "https://bad.example/");
        assert_eq!(Record::parse(&bytes).unwrap().state(), State::Blocked);
        assert_eq!(target_of(&bytes), "");
    }

    #[test]
    fn the_mark_of_safe_browsing_changes_nothing_else_in_a_tombstone() {
        let forwarding = Behaviour { forward_path: true, cache_seconds: 128, ..Behaviour::default() };
        for behaviour in [Behaviour::default(), forwarding] {
            let (plain, marked) = (
                Record::encode(300, State::Blocked, &behaviour, ""),
                Record::encode_safe_browsing_block(300, &behaviour),
            );
            let [plain, marked] = [&plain, &marked].map(|bytes| Record::parse(bytes).unwrap());
            assert_eq!((plain.is_safe_browsing_block(), marked.is_safe_browsing_block()), (false, true));
            assert_eq!((marked.state(), marked.version(), marked.behaviour()), (State::Blocked, 300, Some(behaviour)));
        }
    }

    #[test]
    fn an_unknown_option_stops_the_link_unless_it_is_skippable() {
        let with_tag = |tag| Record::parse(&[HAS_OPTIONS, 1, 3, tag, 1, 9, b'x']).unwrap().behaviour();
        assert_eq!(with_tag(99), None);
        assert_eq!(with_tag(200), Some(Behaviour::default()));
    }

    #[test]
    fn arbitrary_bytes_never_panic() {
        let mut rng = fastrand::Rng::with_seed(1);
        let parsed = (0..20_000)
            .filter_map(|_| {
                let bytes: Vec<u8> = (0..rng.usize(..24)).map(|_| rng.u8(..) >> rng.u8(..8)).collect();
                Record::parse(&bytes)?.behaviour()
            })
            .count();
        assert!((1..20_000).contains(&parsed));
    }
}
