//! Fuzzes the logs that clicks are loaded from: an edge's, the Worker's, Cloudflare's and CloudFront's.

use carom_link::DomainId;
use carom_stats::logs::{LogReader, segments};
use carom_wire::VisitorKey;

/// Every line that is taken becomes a click that the sink can read, unless it repeats another.
pub fn check(data: &[u8]) -> bool {
    let reader = LogReader {
        domain_of_host: &|host| DomainId(host.len() as u32 % 2),
        default_domain: &carom_wire::Domain { base_path: "/s".into(), ..Default::default() },
        visitor_key: VisitorKey::new("secret"),
        now: "2030-01-31T12:00:00Z".parse().expect("a time"),
    };
    let log = reader.read(data);
    assert!(log.refusals.iter().all(|line| !line.cause.to_string().is_empty()));
    let lines = log.lines.len();
    let batches: Vec<_> = segments(log.lines).into_iter().map(|segment| segment.clicks).collect();
    assert!(batches.iter().all(|batch| batch.clicks().all(|click| click.is_ok())));
    let clicks: usize = batches.iter().map(|batch| batch.len()).sum();
    assert!(clicks <= lines && (clicks == 0) == (lines == 0));
    lines > 0 && log.refused == 0
}

pub fn seeds() -> Vec<Vec<u8>> {
    let logs = [
        r#"{"version":1,"boot":"55b6","number":7,"time":"2030-01-31T09:00:00.120Z","domain":0,"code":"Menu","ignore_case":true,"visitor":"00ff","user_agent":"a","referrer":"b.example","prefetch":false,"country":"SE","query":"qr&utm_source=a"}"#,
        r#"{"RayID":"a1","CacheCacheStatus":"hit","ClientRequestMethod":"GET","EdgeResponseStatus":302,"ClientRequestHost":"s.example","ClientRequestURI":"/s/caf%C3%A9?qr","ClientIP":"2001:db8::1","ClientRequestUserAgent":"a","EdgeStartTimestamp":1896080400000000000,"ClientCountry":"se"}"#,
        "#Version: 1.0\n#Fields: date time c-ip cs-method x-host-header cs-uri-stem sc-status cs(User-Agent) cs(Referer) x-edge-request-id x-edge-response-result-type\n\
         2030-01-31\t09:00:00\t192.0.2.1\tGET\ts.example\t/a\t302\ta%20b\thttps://b.example/c\tid\tHit\n",
    ];
    logs.map(Vec::from).into()
}
