# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: within the objectives, nothing fires
    interval: 1m
    input_series:
      - {series: 'carom_requests_total{status="302"}', values: 0+100000x30}
      - {series: 'carom_requests_total{status="404"}', values: 0+50000x30}
      - {series: 'carom_requests_total{status="503"}', values: 0+10x30}
      - {series: 'carom_request_duration_seconds{quantile="0.99"}', values: 0.009x30}
      - {series: 'carom_api_requests_total{method="POST",route="/v1/links",status="201"}', values: 0+2000x30}
      - {series: 'carom_api_requests_total{method="POST",route="/v1/links",status="422"}', values: 0+500x30}
      - {series: 'carom_api_requests_total{method="POST",route="/v1/links",status="503"}', values: 0+1x30}
      - {series: 'up{job="carom-edge"}', values: 1x30}
      - {series: carom_feed_lag_seconds, values: 0.4x30}
      - {series: carom_fleet_edge_lag_seconds, values: 0x30}
      - {series: carom_snapshot_errors_total, values: 3x30}
      - {series: carom_clicks_dropped_total, values: 7x30}
      - {series: carom_allocator_ids_unleased, values: 200000000000x30}
      - {series: 'carom_engine_up{engine="store"}', values: 1x30}
      - {series: 'carom_engine_up{engine="store_writes"}', values: 1x30}
      - {series: 'carom_engine_up{engine="kafka"}', values: 1x30}
      - {series: carom_webhook_backlog, values: 900x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: a slow burn warns and does not page
    interval: 1m
    input_series:
      - {series: 'carom_requests_total{status="302"}', values: 0+100000x30}
      - {series: 'carom_requests_total{status="503"}', values: 0+100x30}
      - {series: 'carom_api_requests_total{method="POST",route="/v1/batch",status="200"}', values: 0+1000x30}
      - {series: 'carom_api_requests_total{method="POST",route="/v1/batch",status="503"}', values: 0+10x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CaromRedirectsDegraded"}', value: 1}
          - {labels: '{alertname="CaromCreatesDegraded"}', value: 1}

  - name: each failure has its alert
    interval: 1m
    input_series:
      - {series: 'carom_requests_total{status="302"}', values: 0+100000x30}
      - {series: 'carom_requests_total{status="503"}', values: 0+200x30}
      - {series: 'carom_request_duration_seconds{quantile="0.99"}', values: 0.011x30}
      - {series: 'carom_api_requests_total{method="POST",route="/v1/links",status="201"}', values: 0+1000x30}
      - {series: 'carom_api_requests_total{method="POST",route="/v1/links",status="507"}', values: 0+20x30}
      - {series: 'up{job="carom-edge"}', values: 0x30}
      - {series: carom_feed_lag_seconds, values: 0+60x30}
      - {series: carom_fleet_edge_lag_seconds, values: 0+60x30}
      - {series: carom_snapshot_errors_total, values: 0+1x30}
      - {series: carom_clicks_dropped_total, values: 0+1x30}
      - {series: carom_allocator_ids_unleased, values: 1000x30}
      - {series: carom_tls_certificate_expiry_timestamp_seconds, values: 86400x30}
      - {series: 'carom_engine_up{engine="store",instance="a"}', values: 0x30}
      - {series: 'carom_engine_up{engine="store_writes",instance="a"}', values: 0x30}
      - {series: 'carom_engine_up{engine="store",instance="b"}', values: 1x30}
      - {series: 'carom_engine_up{engine="store_writes",instance="b"}', values: 0x30}
      - {series: 'carom_engine_up{engine="kafka",instance="b"}', values: 0x30}
      - {series: carom_webhook_backlog, values: 0+200x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CaromRedirectsFailing"}', value: 1}
          - {labels: '{alertname="CaromRedirectsDegraded"}', value: 1}
          - {labels: '{alertname="CaromRedirectsSlow"}', value: 1}
          - {labels: '{alertname="CaromCreatesFailing"}', value: 1}
          - {labels: '{alertname="CaromCreatesDegraded"}', value: 1}
          - {labels: '{alertname="CaromDown"}', value: 1}
          - {labels: '{alertname="CaromStoreDown"}', value: 1}
          - {labels: '{alertname="CaromStandbyAbsent"}', value: 1}
          - {labels: '{alertname="CaromEngineDown"}', value: 1}
          - {labels: '{alertname="CaromWebhooksBehind"}', value: 1}
          - {labels: '{alertname="CaromEdgeStale"}', value: 1}
          - {labels: '{alertname="CaromEdgePending"}', value: 1}
          - {labels: '{alertname="CaromSnapshotsFailing"}', value: 1}
          - {labels: '{alertname="CaromClicksDropped"}', value: 1}
          - {labels: '{alertname="CaromIdsRunningOut"}', value: 1}
          - {labels: '{alertname="CaromCertificateExpiring"}', value: 1}
