# For `promtool test rules`: each alert fires for a sick server, and none for a sound one.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="mwpool", instance="sick"}', values: 0x20}
      - {series: 'mwpool_ready{instance="sick"}', values: 0x20}
      - {series: 'mwpool_service_trouble{instance="sick"}', values: 0x14 1 0 1 0 1 1}
      - {series: 'mwpool_incidents_total{instance="sick", kind="wedged"}', values: 0x15 1x5}
      - {series: 'mwpool_requests_total{instance="sick", code="ok"}', values: 0+90x20}
      - {series: 'mwpool_requests_total{instance="sick", code="crashed"}', values: 0+10x20}
      - {series: 'mwpool_queue_wait_seconds_bucket{instance="sick", le="5"}', values: 0+50x20}
      - {series: 'mwpool_queue_wait_seconds_bucket{instance="sick", le="10"}', values: 0+100x20}
      - {series: 'mwpool_queue_wait_seconds_bucket{instance="sick", le="+Inf"}', values: 0+100x20}
      - {series: 'mwpool_site_responses_total{instance="sick", status="200"}', values: 0+90x20}
      - {series: 'mwpool_site_responses_total{instance="sick", status="500"}', values: 0+10x20}
      - {series: 'mwpool_jobs{instance="sick", state="failed"}', values: 0+1x20}
      - {series: 'mwpool_unserved_jobs{instance="sick"}', values: 9x20}

      - {series: 'up{job="mwpool", instance="sound"}', values: 1x20}
      - {series: 'mwpool_ready{instance="sound"}', values: 1x18 0x2}
      - {series: 'mwpool_service_trouble{instance="sound"}', values: 0x17 1 0 0}
      - {series: 'mwpool_incidents_total{instance="sound", kind="wedged"}', values: 3x20}
      - {series: 'mwpool_requests_total{instance="sound", code="ok"}', values: 0+90x20}
      - {series: 'mwpool_requests_total{instance="sound", code="crashed"}', values: 0+1x20}
      - {series: 'mwpool_requests_total{instance="sound", code="bad_request"}', values: 0+50x20}
      - {series: 'mwpool_queue_wait_seconds_bucket{instance="sound", le="5"}', values: 0+99x20}
      - {series: 'mwpool_queue_wait_seconds_bucket{instance="sound", le="10"}', values: 0+100x20}
      - {series: 'mwpool_queue_wait_seconds_bucket{instance="sound", le="+Inf"}', values: 0+100x20}
      - {series: 'mwpool_site_responses_total{instance="sound", status="200"}', values: 0+90x20}
      - {series: 'mwpool_site_responses_total{instance="sound", status="404"}', values: 0+50x20}
      - {series: 'mwpool_site_responses_total{instance="sound", status="504"}', values: 0+1x20}
      - {series: 'mwpool_jobs{instance="sound", state="failed"}', values: 7x20}
      - {series: 'mwpool_unserved_jobs{instance="sound"}', values: _x18 9 9 9}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="MwpoolDown", instance="sick"}', value: 1}
          - {labels: '{alertname="MwpoolCannotServe", instance="sick"}', value: 1}
          - {labels: '{alertname="MwpoolServiceTrouble", instance="sick"}', value: 1}
          - {labels: '{alertname="MwpoolIncident", instance="sick"}', value: 1}
          - {labels: '{alertname="MwpoolRequestsFail", instance="sick"}', value: 1}
          - {labels: '{alertname="MwpoolSiteErrors", instance="sick"}', value: 1}
          - {labels: '{alertname="MwpoolSlowQueue", instance="sick"}', value: 1}
          - {labels: '{alertname="MwpoolJobsFail", instance="sick"}', value: 1}
          - {labels: '{alertname="MwpoolJobsUnserved", instance="sick"}', value: 1}
