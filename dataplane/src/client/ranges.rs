//! A set of address ranges that is quick to search however many it holds.

use std::net::IpAddr;

use ipnet::IpNet;

/// Sorted, and with no overlaps.
#[derive(Clone, Default)]
pub struct Ranges(Vec<IpNet>);

impl Ranges {
    pub fn new(ranges: &Vec<IpNet>) -> Self {
        let mut ranges = IpNet::aggregate(ranges);
        ranges.sort_by_key(IpNet::network);
        Self(ranges)
    }

    #[inline]
    pub fn contains(&self, address: IpAddr) -> bool {
        let after = self.0.partition_point(|range| range.network() <= address);
        self.0[..after].last().is_some_and(|range| range.contains(&address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_found_in_nested_and_mixed_ranges() {
        let listed = ["2001:db8::/32", "10.1.0.0/16", "10.0.0.9/8", "192.0.2.7/32"].map(|text| text.parse().unwrap());
        let ranges = Ranges::new(&listed.to_vec());
        let holds = |text: &str| ranges.contains(text.parse().unwrap());
        assert!(["10.0.0.1", "10.200.0.1", "192.0.2.7", "2001:db8::5"].into_iter().all(holds));
        assert!(!["9.255.255.255", "192.0.2.8", "::1", "2001:db9::"].into_iter().any(holds));
    }
}
