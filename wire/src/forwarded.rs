//! Parses `X-Forwarded-For`. It is read from the right, because a client can put anything at its left end.

use std::net::{IpAddr, SocketAddr};

/// Returns the nearest address that is not a trusted proxy. `values` are the header's lines in order. The caller has
/// checked that `peer` is trusted.
pub fn forwarded_client<'a>(
    peer: IpAddr,
    values: impl DoubleEndedIterator<Item = &'a [u8]>,
    trusts: impl Fn(IpAddr) -> bool,
) -> IpAddr {
    let mut client = peer;
    for hop in values.rev().flat_map(|value| value.rsplit(|&byte| byte == b',')) {
        let Some(address) = parse(hop) else { break };
        client = address.to_canonical();
        if !trusts(client) {
            break;
        }
    }
    client
}

/// Some proxies add the port.
fn parse(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop.trim_ascii()).ok()?;
    hop.parse().ok().or_else(|| hop.parse().ok().map(|socket: SocketAddr| socket.ip()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(values: &[&str]) -> String {
        let trusts = |address: IpAddr| address.to_string().starts_with("10.");
        forwarded_client([10, 0, 0, 1].into(), values.iter().map(|value| value.as_bytes()), trusts).to_string()
    }

    #[test]
    fn the_first_untrusted_address_from_the_right_is_the_client() {
        assert_eq!(client(&["198.51.100.9, 192.0.2.1, 10.0.0.2"]), "192.0.2.1");
        assert_eq!(client(&["198.51.100.9", "192.0.2.1:4711", "10.0.0.2"]), "192.0.2.1");
        assert_eq!(client(&["[2001:db8::1]:80"]), "2001:db8::1");
        assert_eq!(client(&["::ffff:192.0.2.1"]), "192.0.2.1");
        assert_eq!(client(&["192.0.2.1, unknown, 10.0.0.2"]), "10.0.0.2");
        assert_eq!(client(&[]), "10.0.0.1");
    }
}
