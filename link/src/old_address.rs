//! The codes of a site that has moved. Its pages may differ only in their query, as in `index.php?id=7`.

use percent_encoding::percent_decode;

/// The code of a site's front page.
pub const ROOT_CODE: &str = "/";

/// Mailers, advertisers and QR codes add these to an address, beside all that begin with `utm_`.
const TRACKING: [&str; 10] =
    ["qr", "fbclid", "gclid", "gbraid", "wbraid", "msclkid", "mc_cid", "mc_eid", "igshid", "_ga"];

/// Appends `?` and the query as a code has it: decoded, sorted, and without parameters for tracking. Returns false, and
/// appends nothing, if no parameter is left.
pub fn push_query(code: &mut Vec<u8>, query: &[u8]) -> bool {
    let names_the_page = |pair: &&[u8]| {
        let name = pair.split(|&byte| byte == b'=').next().unwrap_or_default();
        !pair.is_empty() && !name.starts_with(b"utm_") && !TRACKING.iter().any(|known| known.as_bytes() == name)
    };
    let decoded = |pair: &[u8]| percent_decode(pair).map(|byte| if byte == b'+' { b' ' } else { byte }).collect();
    let mut pairs = query.split(|&byte| byte == b'&').filter(names_the_page);
    let (Some(first), second) = (pairs.next(), pairs.next()) else { return false };
    code.push(b'?');
    if second.is_none() && !first.iter().any(|byte| b"%+".contains(byte)) {
        code.extend_from_slice(first);
    } else {
        let mut all: Vec<Vec<u8>> = [first].into_iter().chain(second).chain(pairs).map(decoded).collect();
        all.sort_unstable();
        code.extend(all.join(&b'&'));
    }
    true
}

/// Whether the address that this code was made from finds it only by [`find_old_address`](crate::Matcher::find_old_address).
pub fn is_old_address(code: &str) -> bool {
    code == ROOT_CODE || code.split_once('?').is_some_and(|(_, query)| !query.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_has_one_spelling() {
        for (query, code) in [
            ("id=7", "?id=7"),
            ("b=2&&a=x+y&utm_source=mail&fbclid=1", "?a=x y&b=2"),
            ("a=x%20y&b=%32", "?a=x y&b=2"),
            ("utm_medium=x&qr", ""),
        ] {
            let mut bytes = Vec::new();
            assert_eq!(push_query(&mut bytes, query.as_bytes()), !code.is_empty());
            assert_eq!(bytes, code.as_bytes());
        }
    }
}
