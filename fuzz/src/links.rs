//! Fuzzes the parsers of targets and aliases.

use carom_link::{Alias, DomainId, KeyBuf, Matcher, Target, TargetRules, looks};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

pub fn check(data: &[u8]) -> bool {
    str::from_utf8(data).is_ok_and(|text| is_target(text) | is_alias(text))
}

/// Checks that an accepted target is safe in a header, is accepted again unchanged, and means the same to a browser.
fn is_target(text: &str) -> bool {
    let rules =
        TargetRules { own: Url::parse("https://s.example").into_iter().collect(), extra_schemes: vec!["app".into()] };
    let Ok(target) = Target::parse(text, &rules).map(Target::into_string) else { return false };
    assert!(target.bytes().all(|byte| byte.is_ascii_graphic()), "{target:?}");
    assert_eq!(Target::parse(&target, &rules).map(Target::into_string).as_ref(), Ok(&target));
    if !target.starts_with("app:") {
        let url = Url::parse(&target).expect("a browser can follow it");
        assert!(
            matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none(),
            "{url}"
        );
        assert_ne!(url.host_str().map(|host| host.trim_end_matches('.')), Some("s.example"));
    }
    true
}

/// Checks that an accepted alias is accepted again unchanged, and that a request for it finds its key.
fn is_alias(text: &str) -> bool {
    let Ok(code) = Alias::parse(text).map(Alias::into_code) else { return false };
    assert_eq!(Alias::parse(code.as_str()).map(Alias::into_code).as_ref(), Ok(&code));
    assert!(!looks(code.as_str()).is_empty());
    let (key, path) =
        (KeyBuf::new(DomainId::DEFAULT, &code, true), utf8_percent_encode(code.as_str(), NON_ALPHANUMERIC).to_string());
    let found = Matcher::default()
        .find(DomainId::DEFAULT, path.as_bytes(), |offered, _| (offered == key.as_key()).then_some(()));
    assert!(found.is_some(), "{code:?}");
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let texts = [
        "https://example.com:8080/a b?c=%20#d",
        " bücher.example/ü",
        "HTTP://[::1]/",
        "http://0x7f.1/",
        "https://s.example.org",
        "app://open/1",
        "Menu-2026",
        "cafe\u{301}/straße",
        "привет",
        "メニュー",
        "example.com/👩‍👩‍👧",
    ];
    texts.map(Vec::from).into()
}
