//! Where a link leads. A URL parser validates a target but never rewrites it, so it keeps its bytes.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use url::{Host, Url};

use crate::pasted::trim_pasted;

pub const MAX_TARGET_BYTES: usize = 32 * 1024;

/// The capacity that a target's string starts with, so that appending the path seldom reallocates.
const USUAL_TARGET_BYTES: usize = 128;

/// Schemes that run code or read files on the visitor's machine. No setting allows them.
const FORBIDDEN_SCHEMES: [&str; 4] = ["javascript", "data", "vbscript", "file"];

/// Non-ASCII bytes are encoded whatever the set says.
const SPACES: &AsciiSet = &CONTROLS.add(b' ');

/// An absolute address of printable ASCII, which is safe to put in a `Location` header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target(String);

/// What an installation accepts as a target.
#[derive(Clone, Debug, Default)]
pub struct TargetRules {
    /// Our own addresses. A target at one of them, or beneath its path, is refused.
    pub own: Vec<Url>,
    /// Lower-case schemes allowed beside `http` and `https`.
    pub extra_schemes: Vec<String>,
}

/// Why an address is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TargetError {
    #[error("is empty")]
    Empty,
    #[error("is longer than 32 KiB")]
    TooLong,
    #[error("contains a control character, such as a line break or a tab")]
    Control,
    #[error("is not a web address; write it like https://example.com/page")]
    NotAnAddress,
    #[error("has the scheme '{0}:', which is never allowed")]
    ForbiddenScheme(String),
    #[error("has the scheme '{0}:'; only http and https are allowed, unless the operator sets --allow-scheme")]
    SchemeNotAllowed(String),
    #[error("has credentials ('@') before the host, which can disguise where it leads")]
    Credentials,
    #[error("has a backslash in its host part")]
    Backslash,
    #[error("has a bad host or port: {0}")]
    BadHost(url::ParseError),
    #[error("points at this shortener itself, which would loop")]
    Loop,
}

impl Target {
    pub fn parse(text: &str, rules: &TargetRules) -> Result<Self, TargetError> {
        let text = trim_pasted(text);
        // Without an early exit, the compiler checks many bytes at once.
        let is_graphic = text.bytes().fold(true, |all, byte| all & byte.is_ascii_graphic());
        if text.is_empty() {
            return Err(TargetError::Empty);
        } else if text.len() > MAX_TARGET_BYTES {
            return Err(TargetError::TooLong);
        } else if !is_graphic && text.chars().any(char::is_control) {
            return Err(TargetError::Control);
        }

        let (mut target, tail) = match split_scheme(text) {
            None => {
                let (authority, tail) = split_authority(text);
                if !looks_like_a_host(authority) {
                    return Err(TargetError::NotAnAddress);
                }
                (origin("https", authority)?, tail)
            }
            Some((scheme, rest)) if scheme == "http" || scheme == "https" => {
                let (authority, tail) = split_authority(rest.strip_prefix("//").ok_or(TargetError::NotAnAddress)?);
                (origin(&scheme, authority)?, tail)
            }
            Some((scheme, _)) if FORBIDDEN_SCHEMES.contains(&scheme.as_str()) => {
                return Err(TargetError::ForbiddenScheme(scheme));
            }
            Some((scheme, rest)) if rules.extra_schemes.contains(&scheme) => {
                // Only the app knows what its host part means, so that keeps its case.
                if let Some(rest) = rest.strip_prefix("//") {
                    refuse_disguises(split_authority(rest).0)?;
                }
                (scheme + ":", rest)
            }
            Some((scheme, _)) => return Err(TargetError::SchemeNotAllowed(scheme)),
        };
        if is_graphic {
            target.push_str(tail);
        } else {
            target.extend(utf8_percent_encode(tail, SPACES));
        }
        if target.len() > MAX_TARGET_BYTES {
            Err(TargetError::TooLong)
        } else if !rules.own.is_empty()
            && Url::parse(&target).is_ok_and(|url| rules.own.iter().any(|own| is_beneath(own, &url)))
        {
            Err(TargetError::Loop)
        } else {
            Ok(Self(target))
        }
    }

    pub fn into_string(self) -> String {
        self.0
    }
}

/// Returns the lower-cased scheme and what follows its colon. `example.com:8080/a` has no scheme.
fn split_scheme(text: &str) -> Option<(String, &str)> {
    let (scheme, rest) = text.split_once(':')?;
    let well_formed = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
        && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
    let port = split_authority(rest).0;
    let is_host_and_port =
        (scheme.contains('.') || scheme == "localhost") && !port.is_empty() && port.bytes().all(|b| b.is_ascii_digit());
    (well_formed && !is_host_and_port).then(|| (scheme.to_ascii_lowercase(), rest))
}

fn split_authority(text: &str) -> (&str, &str) {
    text.split_at(text.find(['/', '?', '#']).unwrap_or(text.len()))
}

/// Whether text without a scheme reads as `host.tld`, rather than as a word, a sentence or a number.
fn looks_like_a_host(authority: &str) -> bool {
    let host = authority.split(':').next().unwrap_or_default().trim_end_matches('.');
    let has_top_level = |(name, top): (&str, &str)| !name.is_empty() && top.starts_with(char::is_alphabetic);
    !host.contains(' ')
        && (host.rsplit_once('.').is_some_and(has_top_level) || host.parse::<std::net::Ipv4Addr>().is_ok())
}

fn refuse_disguises(authority: &str) -> Result<(), TargetError> {
    if authority.contains('\\') {
        Err(TargetError::Backslash)
    } else if authority.contains('@') {
        Err(TargetError::Credentials)
    } else {
        Ok(())
    }
}

/// Returns `scheme://host[:port]`, with the host in lower case or punycode and the port as it was written.
fn origin(scheme: &str, authority: &str) -> Result<String, TargetError> {
    refuse_disguises(authority)?;
    if is_plain_name(authority) {
        let mut origin = String::with_capacity(USUAL_TARGET_BYTES);
        origin.extend([scheme, "://", authority]);
        return Ok(origin);
    }
    let url = Url::parse(&format!("{scheme}://{authority}/")).map_err(TargetError::BadHost)?;
    // Refuse a scheme that was pasted twice, as in `https://https://example.com`.
    if authority.ends_with(':') && matches!(url.host_str(), Some("http" | "https")) {
        return Err(TargetError::NotAnAddress);
    }
    Ok(if authority.is_ascii() {
        format!("{scheme}://{}", authority.to_ascii_lowercase())
    } else {
        let port = authority.rfind(':').map_or("", |colon| &authority[colon..]);
        format!("{scheme}://{}{port}", url.host_str().unwrap_or_default())
    })
}

/// Whether `authority` is a host name that the URL parser would accept unchanged. Most are, and so need not be parsed.
fn is_plain_name(authority: &str) -> bool {
    let top_level = authority.rsplit('.').next().unwrap_or_default();
    top_level.starts_with(|c: char| c.is_ascii_lowercase())
        && authority.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-'))
        && !authority.contains("xn--")
}

/// Whether a web address is on the server of `own`, and beneath its path.
pub fn is_beneath(own: &Url, other: &Url) -> bool {
    let rest = other.path().strip_prefix(own.path().trim_end_matches('/'));
    matches!(other.scheme(), "http" | "https")
        && same_server(own, other)
        && rest.is_some_and(|rest| rest.starts_with('/'))
}

/// A domain is ours on every port. An IP address or `localhost` is shared with other programs, so its port counts.
fn same_server(own: &Url, other: &Url) -> bool {
    match (own.host(), other.host()) {
        (Some(Host::Domain(ours)), Some(Host::Domain(theirs))) if ours != "localhost" => {
            ours.trim_end_matches('.') == theirs.trim_end_matches('.')
        }
        (ours, theirs) => ours == theirs && own.port_or_known_default() == other.port_or_known_default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<String, TargetError> {
        let rules = TargetRules {
            own: vec![Url::parse("https://s.example").unwrap(), Url::parse("http://127.0.0.1:8080").unwrap()],
            extra_schemes: vec!["myapp".into(), "mailto".into(), "javascript".into()],
        };
        Target::parse(text, &rules).map(Target::into_string)
    }

    #[test]
    fn a_target_keeps_its_bytes() {
        for text in [
            "https://example.org",
            "https://example.org:443/a/../b/./c//d",
            "https://example.org?only=query",
            "https://example.org#only-fragment",
            "https://example.org/?b=2&a=1&a=1&&=&flag",
            "https://example.org/%7e%7E%zz%",
            "https://example.org/a|b^c`{d}\"<e>'\\f",
            "https://example.org/@user?mail=a@b.example#x#y",
            "http://[2001:db8::1]:81/",
            "http://127.0.0.1:9000/",
            "https://sub.s.example/",
            "myapp://Open/Item?id=1",
            "mailto:a@example.org",
        ] {
            assert_eq!(parse(text).as_deref(), Ok(text));
        }
    }

    #[test]
    fn only_the_listed_changes_are_made() {
        for (text, expected) in [
            ("\u{feff}\u{a0}\t https://example.org/a \r\n", "https://example.org/a"),
            ("\u{202a}https://example.org/a\u{202c}\u{2060}", "https://example.org/a"),
            ("HTTPS://Example.ORG/Path?Q", "https://example.org/Path?Q"),
            ("www.example.org", "https://www.example.org"),
            ("example.org:8443/a", "https://example.org:8443/a"),
            ("example.org/go?to=http://b.example", "https://example.org/go?to=http://b.example"),
            ("192.0.2.1/a", "https://192.0.2.1/a"),
            ("BÜCHER.example:443/ä b?ü#é", "https://xn--bcher-kva.example:443/%C3%A4%20b?%C3%BC#%C3%A9"),
            ("пример.рф", "https://xn--e1afmkfd.xn--p1ai"),
        ] {
            assert_eq!(parse(text).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn each_refusal_names_its_cause() {
        use TargetError::*;
        for (text, expected) in [
            (" ", Empty),
            ("https://htTps://example.org", NotAnAddress),
            ("https://ｈttp://example.org", NotAnAddress),
            ("https://example.org/a\tb", Control),
            ("https://example.org/\0", Control),
            ("https://example.org/a\u{85}b", Control),
            ("java\nscript:alert(1)", Control),
            ("jAvAsCrIpT://example.org/%0aalert(1)", ForbiddenScheme("javascript".into())),
            ("data:text/html,hi", ForbiddenScheme("data".into())),
            ("file:///etc/hosts", ForbiddenScheme("file".into())),
            ("ftp://example.org/", SchemeNotAllowed("ftp".into())),
            ("https://user:pass@example.org/", Credentials),
            ("bank.example@other.example", Credentials),
            ("myapp://a@b", Credentials),
            ("https://bank.example\\.other.example/", Backslash),
            ("https:example.org", NotAnAddress),
            ("//example.org", NotAnAddress),
            ("https://https://example.org", NotAnAddress),
            ("/relative", NotAnAddress),
            ("just some words.", NotAnAddress),
            ("3.14", NotAnAddress),
            ("localhost:3000", NotAnAddress),
            ("https:///example.org", BadHost(url::ParseError::EmptyHost)),
            ("https://example.org:99999/", BadHost(url::ParseError::InvalidPort)),
            ("https://s.example/abc", Loop),
            ("http://S.EXAMPLE.:8080", Loop),
            ("https://%73.example/", Loop),
            ("https://ｓ.example/", Loop),
            ("http://2130706433:8080/x", Loop),
        ] {
            assert_eq!(parse(text), Err(expected), "{text}");
        }
        assert!(matches!(parse("https://exa mple.org/"), Err(BadHost(_))));
    }

    #[test]
    fn the_url_parser_takes_every_plain_name_as_it_is() {
        let (pieces, mut rng) = (["a", "0x", "1", ".", "-", "xn--", "f", "A", ":"], fastrand::Rng::with_seed(3));
        let names = (0..20_000).map(|_| (0..rng.usize(1..7)).map(|_| pieces[rng.usize(..pieces.len())]).collect());
        let plain: Vec<String> = names.filter(|name: &String| is_plain_name(name)).collect();
        for name in &plain {
            assert_eq!(Url::parse(&format!("https://{name}/")).unwrap().domain(), Some(name.as_str()));
        }
        assert!(plain.len() > 1000);
    }

    #[test]
    fn the_size_limit_holds_after_encoding() {
        let of_length = |bytes: usize| format!("https://example.org/{}", "a".repeat(bytes - 20));
        assert!(parse(&of_length(MAX_TARGET_BYTES)).is_ok());
        assert_eq!(parse(&of_length(MAX_TARGET_BYTES + 1)), Err(TargetError::TooLong));
        assert_eq!(parse(&format!("https://example.org/{}", "é".repeat(6000))), Err(TargetError::TooLong));
    }

    #[test]
    fn whatever_is_accepted_is_printable_and_stable() {
        let pieces = ["https://", "a.b", "É", "/", "?", "#", ":", "80", "%", " ", "@", "\\", "[::1]", "\r", ".", "ß"];
        let mut rng = fastrand::Rng::with_seed(2);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let text: String = (0..rng.usize(1..7)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            if let Ok(target) = parse(&text) {
                assert!(target.bytes().all(|byte| byte.is_ascii_graphic()), "{text:?}");
                assert_eq!(parse(&target), Ok(target), "{text:?}");
                accepted += 1;
            }
        }
        assert!(accepted > 200);
    }
}
