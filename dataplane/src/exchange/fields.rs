//! Checks a request's fields as they are decoded (RFC 9113, section 8; RFC 9114, section 4), and keeps those that a
//! redirect needs.

use std::ops::Range;

use crate::limits::HEAD_BYTES;
use crate::policy::Policy;
use crate::request::scan::find_control;
use crate::request::{Header, Method, Peer, Request, is_host};

/// What both RFCs add to each field's length when they measure a list of fields.
const FIELD_OVERHEAD_BYTES: usize = 32;

/// The fields whose values are kept.
#[derive(Clone, Copy)]
pub enum Kept {
    Method,
    Scheme,
    Path,
    Authority,
    Host,
    UserAgent,
    Referrer,
    AcceptLanguage,
    ContentLength,
    Country,
}

/// The result of checking one field by itself, without the rest of its request.
#[derive(Clone, Copy)]
pub struct CheckedField {
    size_bytes: u16,
    is_pseudo: bool,
    is_malformed: bool,
    role: Role,
}

/// What a field's name means for a request of HTTP/2 or HTTP/3.
#[derive(Clone, Copy)]
pub enum Role {
    Kept(Kept),
    Prefetch,
    ForwardedFor,
    /// `TE`, which is allowed only with the value `trailers`.
    Te,
    /// A field that makes its request malformed: one that only HTTP/1.1 has, or an unknown pseudo-header.
    Forbidden,
    Ignored,
}

impl Role {
    #[inline]
    pub fn of(name: &[u8], policy: &Policy) -> Self {
        if let [b':', pseudo @ ..] = name {
            return match pseudo {
                b"method" => Self::Kept(Kept::Method),
                b"scheme" => Self::Kept(Kept::Scheme),
                b"path" => Self::Kept(Kept::Path),
                b"authority" => Self::Kept(Kept::Authority),
                _ => Self::Forbidden,
            };
        }
        let names_the_country = || policy.country_header.as_ref().is_some_and(|header| header.as_bytes() == name);
        match Header::of_lower_case(name) {
            Header::Host => Self::Kept(Kept::Host),
            Header::UserAgent => Self::Kept(Kept::UserAgent),
            Header::Referrer => Self::Kept(Kept::Referrer),
            Header::AcceptLanguage => Self::Kept(Kept::AcceptLanguage),
            Header::ContentLength => Self::Kept(Kept::ContentLength),
            Header::Prefetch => Self::Prefetch,
            Header::ForwardedFor => Self::ForwardedFor,
            Header::Te => Self::Te,
            Header::Connection | Header::TransferEncoding | Header::ConnectionSpecific => Self::Forbidden,
            Header::Expect | Header::Other if names_the_country() => Self::Kept(Kept::Country),
            Header::Expect | Header::Other => Self::Ignored,
        }
    }

    /// Whether the value of a field with this role can change the reply.
    #[cfg(feature = "http3")]
    #[inline]
    pub fn reads_value(self) -> bool {
        matches!(self, Self::Kept(_) | Self::ForwardedFor | Self::Te)
    }
}

impl CheckedField {
    #[inline]
    pub fn new(role: Role, name: &[u8], value: &[u8]) -> Self {
        let is_pseudo = name.first() == Some(&b':');
        let is_allowed = match role {
            Role::Forbidden => false,
            Role::Te => value.eq_ignore_ascii_case(b"trailers"),
            _ => is_pseudo || is_name(name),
        };
        let size_bytes = u16::try_from(Fields::measure(name, value)).unwrap_or(u16::MAX);
        Self { size_bytes, is_pseudo, is_malformed: !is_allowed || !is_value(value), role }
    }
}

#[derive(Default, PartialEq, Eq)]
pub struct Fields {
    text: Vec<u8>,
    /// The ranges of `text` that hold the values, indexed by [`Kept`].
    kept: [Option<Range<u16>>; 10],
    forwarded: Vec<u8>,
    list_bytes: usize,
    has_regular: bool,
    is_malformed: bool,
    prefetch: bool,
}

impl Fields {
    /// Returns how much a field adds to the size of its list.
    #[inline]
    pub fn measure(name: &[u8], value: &[u8]) -> usize {
        name.len() + value.len() + FIELD_OVERHEAD_BYTES
    }

    #[inline]
    pub fn clear(&mut self) {
        self.text.clear();
        self.forwarded.clear();
        *self = Self {
            text: std::mem::take(&mut self.text),
            forwarded: std::mem::take(&mut self.forwarded),
            ..Self::default()
        };
    }

    /// Adds a field. Once the list is too long, further fields are ignored, because a few compressed bytes can repeat a
    /// long field many times.
    #[inline]
    pub fn add(&mut self, role: Role, name: &[u8], value: &[u8]) {
        if self.is_too_long() {
            return;
        }
        self.add_checked(CheckedField::new(role, name, value), value);
    }

    #[inline]
    pub fn add_checked(
        &mut self,
        CheckedField { size_bytes, is_pseudo, is_malformed, role }: CheckedField,
        value: &[u8],
    ) {
        self.list_bytes += usize::from(size_bytes);
        if self.is_too_long() {
            return;
        }
        self.is_malformed |= is_malformed | (is_pseudo & self.has_regular);
        self.has_regular |= !is_pseudo;
        let kept = match role {
            Role::Kept(kept) => kept,
            Role::Prefetch => return self.prefetch = true,
            Role::ForwardedFor => return self.forwarded.extend([b",", value].into_iter().flatten()),
            Role::Te | Role::Forbidden | Role::Ignored => return,
        };
        let place = self.text.len() as u16..(self.text.len() + value.len()) as u16;
        let is_repeated = self.kept[kept as usize].replace(place).is_some();
        self.is_malformed |= is_repeated && (is_pseudo || matches!(kept, Kept::Host | Kept::ContentLength));
        self.text.extend_from_slice(value);
    }

    #[inline]
    pub fn is_too_long(&self) -> bool {
        self.list_bytes > HEAD_BYTES
    }

    pub fn size_bytes(&self) -> usize {
        self.text.len() + self.forwarded.len()
    }

    /// Whether these fields form a valid request. A list that is too long counts as one, so that its client gets 431.
    #[inline]
    pub fn is_request(&self) -> bool {
        let [method, scheme, path, authority, host] =
            [Kept::Method, Kept::Scheme, Kept::Path, Kept::Authority, Kept::Host].map(|kept| self.get(kept));
        let has_target = match (method, scheme, path) {
            (Some(b"CONNECT"), scheme, path) => scheme.or(path).is_none() && authority.is_some(),
            (Some(b"OPTIONS"), Some([_, ..]), Some(b"*")) => true,
            (Some([_, ..]), Some([_, ..]), Some(path @ [b'/', ..])) => path.iter().all(|&byte| byte > b' '),
            _ => false,
        };
        let has_host = authority.or(host).is_some_and(is_host)
            && authority.zip(host).is_none_or(|(a, b)| a.eq_ignore_ascii_case(b));
        let has_length = self.get(Kept::ContentLength).is_none() || self.content_length().is_some();
        self.is_too_long() || !self.is_malformed && has_target && has_host && has_length
    }

    pub fn is_trailer(&self) -> bool {
        !self.is_malformed && self.kept[..=Kept::Authority as usize].iter().all(Option::is_none)
    }

    #[inline]
    pub fn content_length(&self) -> Option<u64> {
        let digits = self
            .get(Kept::ContentLength)
            .filter(|digits| !self.is_too_long() && digits.iter().all(u8::is_ascii_digit))?;
        str::from_utf8(digits).ok()?.parse().ok()
    }

    #[inline]
    pub fn method(&self) -> Method {
        Method::of(self.get(Kept::Method).unwrap_or_default())
    }

    #[inline]
    pub fn request<'a>(&'a self, body: &'a [u8], peer: Peer, policy: &Policy) -> Request<'a> {
        let text = |kept| self.get(kept).unwrap_or_default();
        let target = text(Kept::Path).strip_prefix(b"/").unwrap_or_default();
        let target = target.split(|&byte| byte == b'#').next().unwrap_or_default();
        let (path, query) = target
            .iter()
            .position(|&byte| byte == b'?')
            .map_or((target, &[][..]), |at| (&target[..at], &target[at + 1..]));
        let (client, country) = peer.visitor(policy, || ([&self.forwarded[..]].into_iter(), self.get(Kept::Country)));
        Request {
            method: self.method(),
            host: self.get(Kept::Authority).unwrap_or(text(Kept::Host)),
            path,
            query,
            user_agent: text(Kept::UserAgent),
            referrer: text(Kept::Referrer),
            accept_language: text(Kept::AcceptLanguage),
            prefetch: self.prefetch,
            body,
            client,
            is_secure: peer.is_secure,
            country,
        }
    }

    #[inline]
    fn get(&self, kept: Kept) -> Option<&[u8]> {
        self.kept[kept as usize].as_ref().map(|place| &self.text[place.start.into()..place.end.into()])
    }
}

#[inline]
fn is_name(name: &[u8]) -> bool {
    let is_forbidden = |byte: u8| !byte.is_ascii_graphic() | byte.is_ascii_uppercase() | (byte == b':');
    !name.is_empty() && !name.iter().fold(false, |any, &byte| any | is_forbidden(byte))
}

/// Whether a value is valid. As in HTTP/1.1, it may hold no control character but a tab, and no white space at either
/// end.
#[inline]
fn is_value(value: &[u8]) -> bool {
    let mut from = 0;
    while let Some(at) = find_control(value, from) {
        if value[at] != b'\t' {
            return false;
        }
        from = at + 1;
    }
    ![value.first(), value.last()].iter().any(|end| matches!(end, Some(b' ' | b'\t')))
}
