//! A set of address ranges that is quick to search however many it holds.

use std::io;
use std::net::IpAddr;
use std::path::Path;

use ipnet::{IpNet, Ipv4Subnets, Ipv6Subnets};

use crate::limits::RANGES_FILE_BYTES;

/// Sorted, and with no overlaps.
#[derive(Clone, Default)]
pub struct Ranges(Vec<IpNet>);

impl Ranges {
    pub fn new(ranges: &Vec<IpNet>) -> Self {
        let mut ranges = IpNet::aggregate(ranges);
        ranges.sort_by_key(IpNet::network);
        Self(ranges)
    }

    pub fn load(path: &Path) -> io::Result<Self> {
        if std::fs::metadata(path)?.len() > RANGES_FILE_BYTES {
            return Err(io::Error::other(format!("it is larger than {} MiB", RANGES_FILE_BYTES >> 20)));
        }
        Self::parse(&encoding_rs::UTF_8.decode(&std::fs::read(path)?).0)
    }

    /// Takes every address and range in the text, so the lists that providers publish as JSON or CSV need no converting.
    fn parse(text: &str) -> io::Result<Self> {
        let (mut ranges, mut has_words) = (Vec::new(), false);
        for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
            let refuse = |cause: String| Err(io::Error::other(format!("line {number}: {cause}")));
            let line = line.split('#').next().unwrap_or_default().replace("\\/", "/").replace(" - ", "-");
            has_words |= line.contains(char::is_alphanumeric);
            let words = line.split(|c: char| c.is_whitespace() || ",;|\"'[]{}<>=".contains(c));
            let found: Vec<_> = words.filter(|word| looks_like_an_address(word)).collect();
            if let [first, last] = found[..]
                && !line.contains('[')
                && found.iter().all(|word| word.parse::<IpAddr>().is_ok())
            {
                return refuse(format!("may be two addresses or a range; give each a line, or write {first}-{last}"));
            }
            for word in found {
                let Some(networks) = networks_of(word) else {
                    return refuse(format!("{word} is no address, and no range like 10.0.0.0/8"));
                };
                ranges.extend(networks);
            }
        }
        if has_words && ranges.is_empty() {
            return Err(io::Error::other("it has no address, and no range like 10.0.0.0/8"));
        }
        Ok(Self::new(&ranges))
    }

    #[inline]
    pub fn contains(&self, address: IpAddr) -> bool {
        let after = self.0.partition_point(|range| range.network() <= address);
        self.0[..after].last().is_some_and(|range| range.contains(&address))
    }
}

fn looks_like_an_address(word: &str) -> bool {
    let count = |mark| word.matches(mark).count();
    let is_ipv4 = word.starts_with(|c: char| c.is_ascii_digit()) && count('.') + count('/') >= 3 && count('.') >= 2;
    (is_ipv4 || word.contains("::") || count(':') >= 7)
        && word.chars().all(|c| c.is_ascii_hexdigit() || ".:/-*".contains(c))
}

fn networks_of(word: &str) -> Option<Vec<IpNet>> {
    let Some((first, last)) = word.split_once('-') else {
        return Some(vec![word.parse().or_else(|_| word.parse::<IpAddr>().map(IpNet::from)).ok()?]);
    };
    match (first.parse().ok()?, last.parse().ok()?) {
        (IpAddr::V4(first), IpAddr::V4(last)) if first <= last => {
            Some(Ipv4Subnets::new(first, last, 0).map(IpNet::from).collect())
        }
        (IpAddr::V6(first), IpAddr::V6(last)) if first <= last => {
            Some(Ipv6Subnets::new(first, last, 0).map(IpNet::from).collect())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_gives_the_same_ranges_however_it_is_saved_and_a_typing_mistake_is_named() {
        let plain = Ranges::parse("10.0.0.0/23\n2001:db8::/32\n").unwrap().0;
        for text in [
            "# Scanners, like 1.2.3.4\r\n\r\n 10.0.0.0 - 10.0.1.255 # ours\r\n2001:DB8::/32",
            "Ranges of 31.12.2026\nPrefix;Type\n\"10.0.0.0/24\";a\n10.0.1.0/24;b\n;\n2001:db8::/32;c",
            r#"{"made": "2026-12-31-04-15-17", "prefixes": [{"ip": "10.0.0.0\/23"}, {"ip": "2001:db8::/32"}]}"#,
        ] {
            assert_eq!(Ranges::parse(text).unwrap().0, plain, "{text}");
        }
        for (text, cause) in [
            ("\n10.0.0.0/33", "line 2: 10.0.0.0/33 is no"),
            ("1.0.0.0,1.0.0.9", "1.0.0.0-1.0.0.9"),
            ("<html>", "no address"),
        ] {
            assert!(Ranges::parse(text).err().unwrap().to_string().contains(cause), "{text}");
        }
    }

    #[test]
    fn an_address_is_found_in_nested_and_mixed_ranges() {
        let listed = ["2001:db8::/32", "10.1.0.0/16", "10.0.0.9/8", "192.0.2.7/32"].map(|text| text.parse().unwrap());
        let ranges = Ranges::new(&listed.to_vec());
        let holds = |text: &str| ranges.contains(text.parse().unwrap());
        assert!(["10.0.0.1", "10.200.0.1", "192.0.2.7", "2001:db8::5"].into_iter().all(holds));
        assert!(!["9.255.255.255", "192.0.2.8", "::1", "2001:db9::"].into_iter().any(holds));
    }
}
