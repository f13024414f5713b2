//! A reply, independent of the version of HTTP that will encode it.

use super::Page;

/// Every reply of a domain that allows cross-origin requests has these.
pub const CORS_FIELDS: [(&str, &str); 3] = [
    ("access-control-allow-origin", "*"),
    ("access-control-allow-headers", "*"),
    ("access-control-allow-methods", "*"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// A link's redirect to [`Decider::text`](super::Decider::text). Without `max_age_seconds` it may not be cached.
    Redirect {
        status: u16,
        max_age_seconds: Option<u32>,
        /// How long a shared cache, such as a CDN, may keep it.
        shared_seconds: u32,
        destination: u16,
        /// Of the link. It tells which target the link had.
        version: u32,
    },
    /// A 302 to [`Decider::text`](super::Decider::text) that is not a click, such as the redirect of a domain's root.
    Fallback,
    /// 200, with [`Decider::text`](super::Decider::text) as its HTML.
    Document,
    /// 200, with [`Decider::text`](super::Decider::text) as plain text.
    Text,
    Json,
    Page(Page),
    /// A page whose HTML is [`Decider::text`](super::Decider::text), because its form has a token or it is a domain's own.
    Form(Page),
}

impl Reply {
    #[inline]
    pub fn status(self) -> u16 {
        match self {
            Self::Redirect { status, .. } => status,
            Self::Fallback => 302,
            Self::Document | Self::Text | Self::Json => 200,
            Self::Page(page) | Self::Form(page) => page.status(),
        }
    }

    /// Appends a word for why this is the reply, like `link` or `not_found`.
    pub fn write_reason(self, out: &mut Vec<u8>) {
        let word = match self {
            Self::Redirect { destination: 0, .. } => "link",
            Self::Redirect { .. } => "routed",
            Self::Fallback => "fallback",
            Self::Document => "preview",
            Self::Text | Self::Json => "file",
            Self::Page(page) | Self::Form(page) => {
                for (at, letter) in format_in(&mut [0; 64], format_args!("{page:?}")).iter().enumerate() {
                    out.extend((at > 0 && letter.is_ascii_uppercase()).then_some(b'_'));
                    out.push(letter.to_ascii_lowercase());
                }
                return;
            }
        };
        out.extend_from_slice(word.as_bytes());
    }

    /// Returns the `Content-Type` of a reply that has content.
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Text => "text/plain; charset=utf-8",
            Self::Json => "application/json",
            _ => "text/html; charset=utf-8",
        }
    }
}

/// Returns the value of `Cache-Control`.
#[inline]
pub fn cache_control(buffer: &mut [u8; 64], reply: Reply) -> &[u8] {
    let Reply::Redirect { max_age_seconds, shared_seconds, .. } = reply else { return b"no-store" };
    match (max_age_seconds, shared_seconds) {
        (None, _) => b"no-store",
        (Some(60), 0) => b"private, max-age=60",
        (Some(seconds), 0) => format_in(buffer, format_args!("private, max-age={seconds}")),
        (Some(seconds), shared) => {
            format_in(buffer, format_args!("public, max-age={seconds}, s-maxage={}", shared.min(seconds)))
        }
    }
}

pub fn format_in<'a>(buffer: &'a mut [u8; 64], text: std::fmt::Arguments<'_>) -> &'a [u8] {
    let mut cursor = std::io::Cursor::new(&mut buffer[..]);
    let _ = std::io::Write::write_fmt(&mut cursor, text);
    let size_bytes = cursor.position() as usize;
    &buffer[..size_bytes]
}
