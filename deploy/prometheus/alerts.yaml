# The thresholds are starting points; set them from your own traffic.
# Routers that share a namespace and a job count as one fleet.
# Test a change with: promtool test rules alerts_test.yaml
groups:
  - name: warmpath
    rules:
      # Half of the default --queue-size. Only a router with an admission limit has a queue.
      # Bulk is meant to wait, so it must be other classes that do.
      - alert: WarmpathQueueDeep
        expr: |
          sgl_router_queued_requests > 50
            unless sum without (class) (sgl_router_class_waiting_requests{class!="bulk"}) <= 50
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} requests wait for admission. Add workers, or raise --max-concurrent-requests if they have room."

      # This histogram leaves out bulk.
      - alert: WarmpathFirstTokenSlow
        expr: histogram_quantile(0.95, sum by (namespace, job, le) (rate(sgl_router_time_to_first_token_seconds_bucket[5m]))) > 4
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p95 time to first token is {{ $value | humanizeDuration }}. Look at the hit rate and at each worker's load."

      # A trickle of under 100 prompt tokens a second says little about the cache.
      # Nor does a bulk job of new text, so the other classes must miss too.
      - alert: WarmpathHitRateLow
        expr: |
          sum by (namespace, job) (rate(sgl_router_cached_tokens_total[15m]))
            / (sum by (namespace, job) (rate(sgl_router_prompt_tokens_total[15m])) > 100) < 0.2
            and sum by (namespace, job) (rate(sgl_router_tenant_cached_tokens_total{class!="bulk"}[15m]))
              < 0.2 * sum by (namespace, job) (rate(sgl_router_tenant_prompt_tokens_total{class!="bulk"}[15m]))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of prompt tokens come from cache. Check the policy, the tokenizer and whether prompts have changed."

      - alert: WarmpathPredictionPoor
        expr: |
          sum by (namespace, job, worker) (rate(sgl_router_accurate_predictions_total[15m]))
            / (sum by (namespace, job, worker) (rate(sgl_router_predictions_total[15m])) > 0.1) < 0.8
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of the cache predictions for {{ $labels.worker }} hold. See its index in GET /workers, and run warmpath doctor."

      - alert: WarmpathCacheEventsLost
        expr: |
          sgl_router_index_from_events == 0
            and max_over_time(sgl_router_index_from_events[6h]) == 1
            and sgl_router_worker_health == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The cache events of {{ $labels.worker }} are no longer in use, so its cache is estimated. GET /workers gives the reason."

      - alert: WarmpathNATSDown
        expr: sgl_router_nats_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The router is not connected to NATS, so it places requests without the other replicas. Its log gives the reason."

      - alert: WarmpathWorkerRefusing
        expr: sgl_router_worker_refusing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.worker }} refuses requests that other workers serve. GET /workers gives the reason."

      # The router continues no worker by itself. Raise the 30m if training shares the workers' GPUs for longer.
      - alert: WarmpathWorkerPaused
        expr: sgl_router_worker_paused == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.worker }} is still halted, so its trainer may have died. GET /workers gives the reason."

      # The other groups take its share, so clients notice nothing while a canary goes untested.
      - alert: WarmpathGroupDown
        expr: |
          sgl_router_group_workers{status="healthy"} == 0
            and ignoring (status) sgl_router_group_workers{status="unhealthy"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} has no healthy worker, so the other groups take its share. GET /workers gives the reasons."

      # Kubernetes discovery does not list an unready pod. There, raise the 1 to the number that you need.
      # A cordoned worker is not missing, but a fleet that is all cordoned serves nobody.
      - alert: WarmpathTooFewWorkers
        expr: |
          sgl_router_active_workers < 1
            or sgl_router_active_workers < 0.75 * (
              sum without (worker_type, connection_mode, model) (smg_worker_pool_size) - sum without (worker) (sgl_router_worker_cordoned))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Healthy workers: {{ $value }}. GET /workers gives the reason for each of the others."
