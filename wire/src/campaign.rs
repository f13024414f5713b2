//! The parameters of a query that say how a visitor came. No other part of a visit's query leaves the edge.

/// Marks the address in a QR code, with or without a value.
pub const QR_PARAMETER: &str = "qr";
pub const UTM_PARAMETERS: [&str; 3] = ["utm_source", "utm_medium", "utm_campaign"];

/// Returns the parts of `query`, still encoded, that have one of those names in any letter case.
#[inline]
pub fn campaign_parameters(query: &[u8]) -> impl Iterator<Item = &[u8]> {
    query.split(|&byte| byte == b'&').filter(|parameter| {
        let name = parameter.split(|&byte| byte == b'=').next().unwrap_or_default();
        UTM_PARAMETERS.iter().chain(&[QR_PARAMETER]).any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_are_kept() {
        let kept = campaign_parameters(b"email=a@b.example&qr&qrs=1&x=utm_source&UTM_Source=a%20b&utm_term=x&qr=1");
        assert_eq!(kept.collect::<Vec<_>>().join(&b'&'), b"qr&UTM_Source=a%20b&qr=1");
    }
}
