//! What the control plane counts.

use prometheus::core::Collector;
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

pub struct Metrics {
    registry: Registry,
    pub requests: IntCounterVec,
    pub request_seconds: HistogramVec,
    pub links_created: IntCounter,
    pub receipts: IntCounterVec,
    pub clicks_counted: IntCounter,
    pub clicks_discarded: IntCounter,
    pub batches_repeated: IntCounter,
    pub certificates_issued: IntCounter,
    pub certificate_errors: IntCounter,
    pub webhook_calls: IntCounterVec,
    pub webhook_backlog: IntGauge,
    pub engine_up: IntGaugeVec,
    pub head: IntGauge,
    pub feed_reads: IntCounter,
    pub look_ups: IntCounterVec,
    pub worker_links: IntGauge,
    pub worker_writes: IntCounterVec,
    pub edges: IntGauge,
    pub edges_connected: IntGauge,
    pub edge_lag_seconds: GaugeVec,
    pub snapshots_published: IntCounter,
    pub publish_errors: IntCounter,
    pub snapshots_sent: IntCounter,
    pub ids_in_hand: IntGauge,
    pub ids_unleased: IntGauge,
    pub leases: IntCounter,
    pub lease_errors: IntCounter,
    pub topic_lag: IntGauge,
    pub topic_partitions: IntGauge,
    pub links_archived: IntCounter,
    pub links_recalled: IntCounter,
}

impl Default for Metrics {
    fn default() -> Self {
        fn add<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
            let metric = metric.expect("the metric's name and labels are valid");
            registry.register(Box::new(metric.clone())).expect("the metric's name is its own");
            metric
        }
        let registry = Registry::new();
        let options = |name: &str, help: &str| Opts::new(name, help).namespace("carom");
        let counter = |name, help| add(&registry, IntCounter::with_opts(options(name, help)));
        let gauge = |name, help| add(&registry, IntGauge::with_opts(options(name, help)));
        let counters = |name, help, labels: &[&str]| add(&registry, IntCounterVec::new(options(name, help), labels));
        let durations = HistogramOpts::from(options("api_request_duration_seconds", "Time to answer the API."))
            .buckets(vec![0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0]);
        let lag = options("fleet_edge_lag_seconds", "Time since an edge was last known to be current.");
        let engine_up = options("engine_up", "Whether an engine has answered for this scrape.");
        let metrics = Self {
            requests: counters("api_requests_total", "Requests to the API.", &["method", "route", "status"]),
            request_seconds: add(&registry, HistogramVec::new(durations, &["method", "route"])),
            links_created: counter("links_created_total", "Links created."),
            receipts: counters("receipts_total", "Receipts, full or partial.", &["outcome"]),
            clicks_counted: counter("clicks_counted_total", "Clicks added to the stats, bots included."),
            clicks_discarded: counter("clicks_discarded_total", "Clicks on links that are erased or unknown."),
            batches_repeated: counter("click_batches_repeated_total", "Click batches that had been counted before."),
            certificates_issued: counter("acme_certificates_total", "Certificates that have been issued."),
            certificate_errors: counter("acme_errors_total", "Orders for a certificate that failed."),
            webhook_calls: counters("webhook_calls_total", "Calls of webhooks, and purges.", &["outcome"]),
            webhook_backlog: gauge("webhook_backlog", "Events and clicks that wait for webhooks, and purges."),
            engine_up: add(&registry, IntGaugeVec::new(engine_up, &["engine"])),
            head: gauge("feed_head_sequence", "The last committed change."),
            feed_reads: counter("feed_reads_total", "Reads of the store's change log to answer edges."),
            look_ups: counters("look_ups_total", "Codes that edges have asked for, by what answered.", &["source"]),
            worker_links: gauge("worker_links", "Links that this control plane keeps in the Worker's KV."),
            worker_writes: counters(
                "worker_kv_writes_total",
                "Keys written to KV, and deleted from it.",
                &["operation"],
            ),
            edges: gauge("fleet_edges", "Edges that receipts wait for."),
            edges_connected: gauge("fleet_edges_connected", "Edges heard from in the last two seconds."),
            edge_lag_seconds: add(&registry, GaugeVec::new(lag, &["edge"])),
            snapshots_published: counter("snapshots_published_total", "Snapshots published."),
            publish_errors: counter("snapshot_publish_errors_total", "Attempts to publish that failed."),
            snapshots_sent: counter("snapshots_sent_total", "Times that an edge fetched a snapshot from this process."),
            ids_in_hand: gauge("allocator_ids_in_hand", "Leased ids that this process has not used."),
            ids_unleased: gauge("allocator_ids_unleased", "Ids that the region has left."),
            leases: counter("allocator_leases_total", "Blocks of ids leased."),
            lease_errors: counter("allocator_lease_errors_total", "Attempts to lease that failed."),
            topic_lag: gauge(
                "kafka_lag_batches",
                "Batches in this control plane's partitions that it has yet to count.",
            ),
            topic_partitions: gauge("kafka_partitions", "Partitions of the topic that this control plane reads."),
            links_archived: counter("links_archived_total", "Links moved to the archive."),
            links_recalled: counter("links_recalled_total", "Links brought back from the archive."),
            registry,
        };
        ["delivered", "failed"].iter().for_each(|outcome| _ = metrics.webhook_calls.with_label_values(&[outcome]));
        ["cache", "store"].iter().for_each(|source| _ = metrics.look_ups.with_label_values(&[source]));
        ["put", "delete"].iter().for_each(|operation| _ = metrics.worker_writes.with_label_values(&[operation]));
        metrics
    }
}

impl Metrics {
    /// Adds those that an engine keeps itself.
    pub fn include(&self, collectors: Vec<Box<dyn Collector>>) {
        collectors.into_iter().for_each(|one| self.registry.register(one).expect("the metric's name is its own"));
    }

    pub fn render_without(&self, left_out: &[&dyn Collector]) -> String {
        let names: Vec<_> =
            left_out.iter().flat_map(|metric| metric.desc()).map(|desc| desc.fq_name.as_str()).collect();
        let mut families = self.registry.gather();
        families.retain(|family| !names.contains(&family.name()));
        TextEncoder::new().encode_to_string(&families).unwrap_or_default()
    }
}
