//! The metrics as Prometheus text.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;

use super::{CoreMetrics, Counter, Metrics, STATUSES};
use crate::clock::Uptime;
use crate::links::Links;

impl Metrics {
    pub fn render(&self, links: &Links, has_feed: bool, started: Uptime) -> String {
        let mut text = Text::default();
        self.render_serving(&mut text);
        self.render_protocols(&mut text, links);
        self.render_links(&mut text, links);
        if has_feed {
            let now = Uptime::read();
            let lag = links.staleness(now).unwrap_or(now.since(started));
            text.gauge(
                "feed_lag_seconds",
                "Age of the last head applied, from when it was asked for.",
                lag.as_secs_f64(),
            );
            self.render_feed(&mut text);
        }
        text.0
    }

    fn render_serving(&self, text: &mut Text) {
        text.family("requests_total", "counter", "Replies sent, by status.");
        for (index, status) in STATUSES.iter().enumerate() {
            text.sample(format_args!("requests_total{{status=\"{status}\"}}"), self.sum(|core| &core.replies[index]));
        }

        let minute = self.last_minute();
        text.family(
            "request_duration_seconds",
            "summary",
            "From request read to reply sent; quantiles of the last minute.",
        );
        for quantile in [0.5, 0.9, 0.99, 0.999] {
            let seconds = minute.quantile(quantile).unwrap_or(f64::NAN);
            text.sample(format_args!("request_duration_seconds{{quantile=\"{quantile}\"}}"), seconds);
        }
        text.sample("request_duration_seconds_sum", self.sum(|core| &core.latency_sum_ns) as f64 * 1e-9);
        text.sample("request_duration_seconds_count", self.sum(|core| &core.latency_count));

        text.gauge("connections_open", "Visitors' TCP connections now.", self.sum(|core| &core.connections_open));
        text.counter("connections_total", "TCP connections accepted.", self.sum(|core| &core.connections_accepted));
        let timed_out = self.sum(|core| &core.connections_timed_out);
        text.counter("connections_timed_out_total", "Connections closed as idle or slow.", timed_out);
        let pauses = self.sum(|core| &core.accept_pauses);
        text.counter("accept_pauses_total", "Times that a core ran out of connections or descriptors.", pauses);
        text.counter("clicks_served_total", "Redirects that are clicks.", self.sum(|core| &core.clicks_served));
        text.counter("clicks_dropped_total", "Clicks lost to a full ring, spool or disk.", self.clicks_dropped());
    }

    fn render_protocols(&self, text: &mut Text, links: &Links) {
        let sum = |counter: fn(&CoreMetrics) -> &Counter| self.sum(counter);
        text.counter(
            "connections_cut_off_total",
            "Connections ended for breaking a rule or a budget.",
            sum(|core| &core.connections_cut_off),
        );
        text.counter("http2_connections_total", "Connections that chose HTTP/2.", sum(|core| &core.connections_http2));
        text.counter(
            "tls_handshakes_failed_total",
            "Handshakes that did not finish.",
            sum(|core| &core.handshakes_failed),
        );
        text.counter(
            "tls_handshakes_resumed_total",
            "TLS and QUIC handshakes that resumed a session.",
            sum(|core| &core.handshakes_resumed),
        );
        text.counter(
            "quic_early_requests_total",
            "Requests answered before their handshake was complete.",
            sum(|core| &core.quic_early_requests),
        );
        text.gauge("quic_connections_open", "QUIC connections now.", sum(|core| &core.quic_open));
        text.counter("quic_connections_total", "QUIC connections accepted.", sum(|core| &core.quic_accepted));
        text.counter("quic_resets_total", "Clients told that their connection is gone.", sum(|core| &core.quic_resets));
        text.counter("quic_retries_total", "Clients asked to prove their address.", sum(|core| &core.quic_retries));
        text.counter(
            "quic_packets_forwarded_total",
            "Packets passed to another core.",
            sum(|core| &core.quic_forwarded),
        );
        let expiry = links.certificates.earliest_expiry().map_or(f64::NAN, |second| second as f64);
        text.gauge(
            "tls_certificate_expiry_timestamp_seconds",
            "When the first certificate in service expires.",
            expiry,
        );
    }

    fn render_links(&self, text: &mut Text, links: &Links) {
        let generation = links.current.load_full();
        text.gauge("ready", "1 when the edge has links to serve.", u8::from(generation.is_some()));
        text.counter("snapshot_swaps_total", "Snapshots put into service.", self.snapshot_swaps.get());
        let errors = self.snapshot_errors.load(Relaxed);
        text.counter("snapshot_errors_total", "Snapshots that were refused or could not be fetched.", errors);
        let Some(generation) = generation else { return };
        let summary = generation.snapshot.summary();
        text.gauge("snapshot_links", "Links in the snapshot.", summary.links);
        text.gauge("snapshot_size_bytes", "Size of the snapshot.", summary.size_bytes);
        text.gauge("snapshot_sequence", "The change up to which the snapshot is whole.", summary.lineage.sequence);
        text.gauge("snapshot_complete", "0 when the snapshot is a hot set.", u8::from(summary.complete));
        text.gauge("overlay_links", "Links changed since the snapshot.", generation.overlay.len());
        text.gauge(
            "miss_cache_links",
            "Links in the miss cache.",
            generation.cache.as_ref().map_or(0, |cache| cache.len()),
        );
    }

    fn render_feed(&self, text: &mut Text) {
        text.gauge("feed_connected", "1 when the last request for changes was answered.", self.feed_connected.get());
        text.gauge("feed_applied_sequence", "The last change being served.", self.feed_applied.get());
        text.gauge("feed_confirmed_sequence", "The last change that is also on disk.", self.feed_confirmed.get());
        text.counter("feed_errors_total", "Requests for changes that failed.", self.feed_errors.get());
        text.counter("journal_errors_total", "Writes to the journal that failed.", self.journal_errors.get());
        text.counter("barriers_total", "Barriers sent for waiting misses.", self.barriers.load(Relaxed));
        text.counter("barrier_errors_total", "Barriers that failed.", self.barrier_errors.load(Relaxed));
        text.counter("origin_lookups_total", "Keys asked of the store.", self.origin_lookups.load(Relaxed));
        text.counter("misses_shed_total", "Misses refused as the queue was full.", self.misses_shed.load(Relaxed));
        text.counter("miss_cache_hits_total", "Clicks on links in the miss cache.", self.cache_hits.get());
        text.counter("clicks_delivered_total", "Clicks of this run that were counted.", self.clicks_delivered.get());
        text.gauge("spool_size_bytes", "Size of the click spool.", self.spool_bytes.load(Relaxed));
        text.counter("spool_errors_total", "Failures to write or read the spool.", self.spool_errors.load(Relaxed));
    }
}

#[derive(Default)]
struct Text(String);

impl Text {
    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.family(name, "counter", help);
        self.sample(name, value);
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, "gauge", help);
        self.sample(name, value);
    }

    fn family(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP carom_{name} {help}\n# TYPE carom_{name} {kind}");
    }

    fn sample(&mut self, series: impl Display, value: impl Display) {
        let _ = writeln!(self.0, "carom_{series} {value}");
    }
}
