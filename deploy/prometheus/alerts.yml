# Alerts for Carom's objectives: redirects 99.99% available with p99 under 10 ms at the edge, and creates 99.9% available.
#
# An objective has two alerts. One pages when 2% of a 30-day error budget has gone in an hour, and the other warns when
# 5% has gone in six hours. Each also needs a short window to agree, so that it clears soon after the errors stop.
groups:
  - name: carom-objectives
    rules:
      - record: redirects:error_ratio:rate5m
        expr: sum(rate(carom_requests_total{status="503"}[5m])) / sum(rate(carom_requests_total[5m]))
      - record: redirects:error_ratio:rate1h
        expr: sum(rate(carom_requests_total{status="503"}[1h])) / sum(rate(carom_requests_total[1h]))
      - record: redirects:error_ratio:rate6h
        expr: sum(rate(carom_requests_total{status="503"}[6h])) / sum(rate(carom_requests_total[6h]))
      - record: creates:error_ratio:rate5m
        expr: >
          sum(rate(carom_api_requests_total{method="POST",route=~"/v1/(links|batch)",status=~"5.."}[5m]))
          / sum(rate(carom_api_requests_total{method="POST",route=~"/v1/(links|batch)"}[5m]))
      - record: creates:error_ratio:rate1h
        expr: >
          sum(rate(carom_api_requests_total{method="POST",route=~"/v1/(links|batch)",status=~"5.."}[1h]))
          / sum(rate(carom_api_requests_total{method="POST",route=~"/v1/(links|batch)"}[1h]))
      - record: creates:error_ratio:rate6h
        expr: >
          sum(rate(carom_api_requests_total{method="POST",route=~"/v1/(links|batch)",status=~"5.."}[6h]))
          / sum(rate(carom_api_requests_total{method="POST",route=~"/v1/(links|batch)"}[6h]))

      - alert: CaromRedirectsFailing
        expr: redirects:error_ratio:rate1h > 14.4 * 0.0001 and redirects:error_ratio:rate5m > 14.4 * 0.0001
        for: 2m
        labels: {severity: page}
        annotations: {summary: "Redirects are using up their error budget fast."}
      - alert: CaromRedirectsDegraded
        expr: redirects:error_ratio:rate6h > 6 * 0.0001 and redirects:error_ratio:rate5m > 6 * 0.0001
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Redirects are using up their error budget."}
      - alert: CaromRedirectsSlow
        expr: carom_request_duration_seconds{quantile="0.99"} > 0.01
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "An edge's p99 is above 10 ms."}
      - alert: CaromCreatesFailing
        expr: creates:error_ratio:rate1h > 14.4 * 0.001 and creates:error_ratio:rate5m > 14.4 * 0.001
        for: 2m
        labels: {severity: page}
        annotations: {summary: "Creates are using up their error budget fast."}
      - alert: CaromCreatesDegraded
        expr: creates:error_ratio:rate6h > 6 * 0.001 and creates:error_ratio:rate5m > 6 * 0.001
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Creates are using up their error budget."}

  - name: carom-causes
    rules:
      - alert: CaromDown
        expr: up{job=~"carom.*"} == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "A process does not answer, so its failures are in no ratio."}
      - alert: CaromStoreDown
        expr: carom_engine_up{engine="store"} == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "The store does not answer, so no link can be made or revoked."}
      - alert: CaromStandbyAbsent
        expr: carom_engine_up{engine="store_writes"} == 0 and ignoring (engine) carom_engine_up{engine="store"} == 1
        for: 1m
        labels: {severity: page}
        annotations: {summary: "Commits wait for PostgreSQL's synchronous standby, so no link can be made or revoked."}
      - alert: CaromEngineDown
        expr: carom_engine_up{engine!~"store|store_writes"} == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The engine {{ $labels.engine }} does not answer."}
      - alert: CaromWebhooksBehind
        expr: carom_webhook_backlog > 1000
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Webhooks are not taking their messages, which are dropped once a queue is full."}
      - alert: CaromEdgeStale
        expr: carom_feed_lag_seconds > 30
        for: 2m
        labels: {severity: page}
        annotations: {summary: "An edge may be serving links that have been revoked."}
      - alert: CaromEdgePending
        expr: carom_fleet_edge_lag_seconds > 60
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "An edge is not confirming changes, so receipts are partial."}
      - alert: CaromSnapshotsFailing
        expr: increase(carom_snapshot_errors_total[15m]) > 0 or increase(carom_snapshot_publish_errors_total[15m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Snapshots cannot be published, fetched or verified."}
      - alert: CaromClicksDropped
        expr: increase(carom_clicks_dropped_total[15m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "An edge is dropping clicks."}
      - alert: CaromIdsRunningOut
        expr: carom_allocator_ids_unleased < 1e10
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Under 5% of the region's generated codes are left."}
      - alert: CaromCertificateExpiring
        expr: carom_tls_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A certificate expires within a week."}
