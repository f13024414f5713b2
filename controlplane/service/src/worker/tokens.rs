//! The secrets that the Worker finds in each entry, so that it needs none of its own.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

/// How long after its entry has ended a token still works, for a report that is tried again.
const GRACE_MS: i64 = 300_000;

pub struct WorkerTokens(hmac::Key);

impl WorkerTokens {
    /// `secret` is the same at every control plane of an installation.
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    /// It lets its bearer report clicks for a while, and do nothing else.
    pub(super) fn for_reports(&self, until_ms: i64) -> String {
        format!("{until_ms}.{}", URL_SAFE_NO_PAD.encode(hmac::sign(&self.0, &signed(until_ms))))
    }

    /// The key of the hash that the Worker reports in place of a visitor's address.
    pub(super) fn for_visitors(&self) -> String {
        URL_SAFE_NO_PAD.encode(hmac::sign(&self.0, b"visitors of the worker"))
    }

    pub fn admits(&self, token: &str, now_ms: i64) -> bool {
        let check = || {
            let (until_ms, tag) = token.split_once('.')?;
            let until_ms = until_ms.parse().ok().filter(|&until_ms: &i64| now_ms - GRACE_MS < until_ms)?;
            hmac::verify(&self.0, &signed(until_ms), &URL_SAFE_NO_PAD.decode(tag).ok()?).ok()
        };
        check().is_some()
    }
}

fn signed(until_ms: i64) -> Vec<u8> {
    format!("reports of the worker until {until_ms}").into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_works_for_its_own_installation_until_a_little_after_its_entry() {
        let (tokens, token) = (WorkerTokens::new(b"ours"), WorkerTokens::new(b"ours").for_reports(1000));
        assert!(tokens.admits(&token, 999 + GRACE_MS) && !tokens.admits(&token, 1000 + GRACE_MS));
        assert!(!tokens.admits(&token.replace("1000.", "9000."), 0) && !WorkerTokens::new(b"theirs").admits(&token, 0));
    }
}
