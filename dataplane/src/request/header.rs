//! Recognises the names of the request headers that the edge acts on, for every version of HTTP.

/// HTTP/1.1 searches for this header by name, and only in requests that come from a trusted proxy.
pub const FORWARDED_FOR: &[u8] = b"x-forwarded-for";

/// What a header's name means to the edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    Host,
    UserAgent,
    Referrer,
    AcceptLanguage,
    /// One of the headers with which browsers mark a request that no person has made yet.
    Prefetch,
    ForwardedFor,
    ContentLength,
    TransferEncoding,
    Expect,
    Connection,
    Te,
    /// Another header that describes an HTTP/1.1 connection, and that later versions forbid (RFC 9113, section 8.2.2).
    ConnectionSpecific,
    Other,
}

impl Header {
    /// Classifies a name of HTTP/2 or HTTP/3, which must be in lower case.
    #[inline(always)]
    pub fn of_lower_case(name: &[u8]) -> Self {
        Self::classify(name.len(), |known| name == known)
    }

    /// Classifies a name of HTTP/1.1, in any letter case. The caller has checked that it holds only token characters.
    #[inline(always)]
    pub fn of_token(name: &[u8]) -> Self {
        // Setting this bit turns a capital into its small letter, and no other token character into a letter or a hyphen.
        let is = |known: &[u8]| name.iter().zip(known).fold(0, |differs, (a, b)| differs | ((a | 0x20) ^ b)) == 0;
        Self::classify(name.len(), is)
    }

    /// `is` compares the name with one of the same length. This is inlined into each parser, so that the compiler drops
    /// the comparisons for headers which that parser ignores.
    #[inline(always)]
    fn classify(name_bytes: usize, is: impl Fn(&[u8]) -> bool) -> Self {
        match name_bytes {
            2 if is(b"te") => Self::Te,
            4 if is(b"host") => Self::Host,
            5 if is(b"x-moz") => Self::Prefetch,
            6 if is(b"expect") => Self::Expect,
            7 if is(b"referer") => Self::Referrer,
            7 if is(b"purpose") => Self::Prefetch,
            7 if is(b"upgrade") => Self::ConnectionSpecific,
            9 if is(b"x-purpose") => Self::Prefetch,
            10 if is(b"user-agent") => Self::UserAgent,
            10 if is(b"connection") => Self::Connection,
            10 if is(b"keep-alive") => Self::ConnectionSpecific,
            11 if is(b"sec-purpose") => Self::Prefetch,
            14 if is(b"content-length") => Self::ContentLength,
            15 if is(b"accept-language") => Self::AcceptLanguage,
            15 if is(FORWARDED_FOR) => Self::ForwardedFor,
            16 if is(b"proxy-connection") => Self::ConnectionSpecific,
            17 if is(b"transfer-encoding") => Self::TransferEncoding,
            _ => Self::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_version_of_http_knows_the_same_names_and_only_http1_ignores_case() {
        let names = "te host x-moz expect referer purpose upgrade x-purpose user-agent connection keep-alive \
            sec-purpose content-length accept-language x-forwarded-for proxy-connection transfer-encoding";
        for name in names.split(' ') {
            let (header, capitals) = (Header::of_lower_case(name.as_bytes()), name.to_ascii_uppercase());
            assert_ne!(header, Header::Other, "{name}");
            assert_eq!([name, &capitals].map(|name| Header::of_token(name.as_bytes())), [header; 2], "{name}");
            assert_eq!(Header::of_lower_case(capitals.as_bytes()), Header::Other, "{name}");
            let shorter = &name[..name.len() - 1];
            for other in [shorter, &format!("{shorter}_"), &format!("{name}s")] {
                assert_eq!(Header::of_token(other.as_bytes()), Header::Other, "{other}");
            }
        }
    }
}
