//! A request as the rest of the edge sees it, and the rules of HTTP that all its versions share.

mod header;
mod host;
mod peer;
pub mod scan;

use std::net::IpAddr;

use carom_link::{Key, stray_query};

pub use self::header::{FORWARDED_FOR, Header};
pub use self::host::is_host;
pub use self::peer::Peer;
use crate::client::Country;

/// A request, as every HTTP version presents it. Absent fields are empty.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub method: Method,
    pub host: &'a [u8],
    /// Still encoded, and without the leading `/`.
    pub path: &'a [u8],
    pub query: &'a [u8],
    pub user_agent: &'a [u8],
    pub referrer: &'a [u8],
    pub accept_language: &'a [u8],
    pub prefetch: bool,
    /// This is also empty if the body was longer than [`BODY_BYTES`](crate::limits::BODY_BYTES).
    pub body: &'a [u8],
    pub client: IpAddr,
    /// It came over TLS.
    pub is_secure: bool,
    /// The visitor's country, if a trusted proxy has named it.
    pub country: Country,
}

impl Request<'_> {
    #[inline]
    pub fn is_read(&self) -> bool {
        matches!(self.method, Method::Get | Method::Head)
    }

    /// Returns the request as it was meant, if its query was joined to the code in `key` with `&` in place of `?`.
    #[cold]
    pub fn with_stray_query(&self, key: Key<'_>) -> Option<Self> {
        let is_part_of_the_code = key.parts().is_some_and(|(_, code, _)| code.contains('='));
        let query = stray_query(self.path).filter(|_| self.query.is_empty() && !is_part_of_the_code)?;
        Some(Self { query, ..*self })
    }

    pub fn is_password_form(&self) -> bool {
        self.method == Method::Post && self.body.starts_with(b"password=")
    }

    /// Whether someone has pressed the button that spends a visit.
    pub fn is_confirmation(&self) -> bool {
        self.method == Method::Post && self.body.starts_with(b"visit=")
    }

    /// Returns a field of the form in the body. It is empty if the form has no such field.
    pub fn form_field(&self, name: &str) -> String {
        form_urlencoded::parse(self.body)
            .find(|(known, _)| known == name)
            .map(|(_, value)| value.into_owned())
            .unwrap_or_default()
    }

    /// Returns the token of the password form in the body, if it has a well-formed one.
    pub fn form_token(&self) -> Option<u64> {
        u64::from_str_radix(&self.form_field("visit"), 16).ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Get,
    Head,
    Post,
    Options,
    Other,
}

impl Method {
    #[inline]
    pub fn of(name: &[u8]) -> Self {
        match name {
            b"GET" => Self::Get,
            b"HEAD" => Self::Head,
            b"POST" => Self::Post,
            b"OPTIONS" => Self::Options,
            _ => Self::Other,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "GET",
            Self::Head => "HEAD",
            Self::Post => "POST",
            Self::Options => "OPTIONS",
            Self::Other => "OTHER",
        }
    }
}
