# Alert rules for Prometheus. They expect the scrape job to be named mwpool.
groups:
  - name: mwpool
    rules:
      - alert: MwpoolDown
        expr: up{job="mwpool"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
      - alert: MwpoolCannotServe
        expr: mwpool_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} has no worker to take a call; see mwpool status"
      - alert: MwpoolServiceTrouble
        # On a disk that is all but full, the trouble comes and goes.
        expr: avg_over_time(mwpool_service_trouble[5m]) > 0.25
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pool }} cannot do its work; mwpool status says why"
      - alert: MwpoolIncident
        expr: increase(mwpool_incidents_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "An incident of kind {{ $labels.kind }}; see mwpool incidents"
      - alert: MwpoolRequestsFail
        # Callers' own mistakes and cancellations do not count.
        expr: >
          sum without (code) (rate(mwpool_requests_total{code!~"ok|bad_request|too_large|not_found|denied|cancelled"}[5m]))
          / sum without (code) (rate(mwpool_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.method }} fail"
      - alert: MwpoolSiteErrors
        # To the router, an application's own 500 is a call that succeeded.
        expr: >
          sum without (status, listener) (rate(mwpool_site_responses_total{status=~"5.."}[5m]))
          / sum without (status, listener) (rate(mwpool_site_responses_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the replies of {{ $labels.pool }} are errors"
      - alert: MwpoolSlowQueue
        expr: >
          histogram_quantile(0.9, sum without (method) (rate(mwpool_queue_wait_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A tenth of the requests to pool {{ $labels.pool }} wait more than 5 s to start"
      - alert: MwpoolJobsFail
        expr: delta(mwpool_jobs{state="failed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Jobs have failed; see mwpool job list"
      - alert: MwpoolJobsUnserved
        expr: mwpool_unserved_jobs > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} jobs wait for {{ $labels.method }}, which no pool serves"
