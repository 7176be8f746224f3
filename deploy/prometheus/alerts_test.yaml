# In each test the job "bad" must fire, and no other.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a queue that stays deep fires, and a burst or one of bulk does not
    interval: 1m
    input_series:
      - {series: 'sgl_router_queued_requests{job="bad"}', values: 80x10}
      - {series: 'sgl_router_queued_requests{job="burst"}', values: 0 0 0 0 100 100 100 0x3}
      - {series: 'sgl_router_queued_requests{job="shallow"}', values: 50x10}
      - {series: 'sgl_router_class_waiting_requests{job="bad",class="default"}', values: 40x10}
      - {series: 'sgl_router_class_waiting_requests{job="bad",class="interactive"}', values: 40x10}
      - {series: 'sgl_router_queued_requests{job="batch"}', values: 80x10}
      - {series: 'sgl_router_class_waiting_requests{job="batch",class="bulk"}', values: 77x10}
      - {series: 'sgl_router_class_waiting_requests{job="batch",class="default"}', values: 3x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: WarmpathQueueDeep}
      - eval_time: 6m
        alertname: WarmpathQueueDeep
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: 80 requests wait for admission. Add workers, or raise --max-concurrent-requests if they have room.

  - name: a slow tenth fires, and a slow hundredth or no traffic does not
    interval: 1m
    input_series:
      - {series: 'sgl_router_time_to_first_token_seconds_bucket{job="bad",le="4"}', values: 0+90x20}
      - {series: 'sgl_router_time_to_first_token_seconds_bucket{job="bad",le="6"}', values: 0+100x20}
      - {series: 'sgl_router_time_to_first_token_seconds_bucket{job="bad",le="+Inf"}', values: 0+100x20}
      - {series: 'sgl_router_time_to_first_token_seconds_bucket{job="fast",le="4"}', values: 0+99x20}
      - {series: 'sgl_router_time_to_first_token_seconds_bucket{job="fast",le="6"}', values: 0+100x20}
      - {series: 'sgl_router_time_to_first_token_seconds_bucket{job="fast",le="+Inf"}', values: 0+100x20}
      - {series: 'sgl_router_time_to_first_token_seconds_bucket{job="idle",le="4"}', values: 0x20}
      - {series: 'sgl_router_time_to_first_token_seconds_bucket{job="idle",le="+Inf"}', values: 7x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: WarmpathFirstTokenSlow}
      - eval_time: 15m
        alertname: WarmpathFirstTokenSlow
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: The p95 time to first token is 5s. Look at the hit rate and at each worker's load.

  - name: a cold fleet fires, and one cold worker, a trickle or cold bulk does not
    interval: 1m
    input_series:
      - {series: 'sgl_router_prompt_tokens_total{job="bad",worker="a"}', values: 0+60000x40}
      - {series: 'sgl_router_cached_tokens_total{job="bad",worker="a"}', values: 0+6000x40}
      - {series: 'sgl_router_prompt_tokens_total{job="warm",worker="a"}', values: 0+60000x40}
      - {series: 'sgl_router_cached_tokens_total{job="warm",worker="a"}', values: 0+48000x40}
      - {series: 'sgl_router_prompt_tokens_total{job="warm",worker="b"}', values: 0+60000x40}
      - {series: 'sgl_router_cached_tokens_total{job="warm",worker="b"}', values: 0x40}
      - {series: 'sgl_router_prompt_tokens_total{job="trickle",worker="a"}', values: 0+600x40}
      - {series: 'sgl_router_cached_tokens_total{job="trickle",worker="a"}', values: 0x40}
      - {series: 'sgl_router_tenant_prompt_tokens_total{job="bad",class="default"}', values: 0+60000x40}
      - {series: 'sgl_router_tenant_cached_tokens_total{job="bad",class="default"}', values: 0+6000x40}
      - {series: 'sgl_router_tenant_prompt_tokens_total{job="warm",class="default"}', values: 0+120000x40}
      - {series: 'sgl_router_tenant_cached_tokens_total{job="warm",class="default"}', values: 0+48000x40}
      - {series: 'sgl_router_tenant_prompt_tokens_total{job="trickle",class="default"}', values: 0+600x40}
      - {series: 'sgl_router_tenant_cached_tokens_total{job="trickle",class="default"}', values: 0+0x40}
      - {series: 'sgl_router_tenant_prompt_tokens_total{job="batch",class="default"}', values: 0+6000x40}
      - {series: 'sgl_router_tenant_cached_tokens_total{job="batch",class="default"}', values: 0+4800x40}
      - {series: 'sgl_router_tenant_prompt_tokens_total{job="batch",class="bulk"}', values: 0+54000x40}
      - {series: 'sgl_router_prompt_tokens_total{job="batch",worker="a"}', values: 0+60000x40}
      - {series: 'sgl_router_cached_tokens_total{job="batch",worker="a"}', values: 0+4800x40}
    alert_rule_test:
      - {eval_time: 25m, alertname: WarmpathHitRateLow}
      - eval_time: 40m
        alertname: WarmpathHitRateLow
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: Only 10% of prompt tokens come from cache. Check the policy, the tokenizer and whether prompts have changed.

  - name: half a fleet or none fires, and one of four down, a fleet of one or a cordoned half does not
    interval: 1m
    input_series:
      - {series: 'sgl_router_active_workers{job="bad",instance="half"}', values: 2x5}
      - {series: 'smg_worker_pool_size{job="bad",instance="half",worker_type="prefill",connection_mode="http",model="m"}', values: 2x5}
      - {series: 'smg_worker_pool_size{job="bad",instance="half",worker_type="decode",connection_mode="http",model="m"}', values: 2x5}
      - {series: 'sgl_router_active_workers{job="bad",instance="empty"}', values: 0x5}
      - {series: 'sgl_router_active_workers{job="most"}', values: 3x5}
      - {series: 'smg_worker_pool_size{job="most",worker_type="regular",connection_mode="http",model="m"}', values: 4x5}
      - {series: 'sgl_router_active_workers{job="one"}', values: 1x5}
      - {series: 'smg_worker_pool_size{job="one",worker_type="regular",connection_mode="http",model="m"}', values: 1x5}
      - {series: 'sgl_router_active_workers{job="cordoned"}', values: 1x5}
      - {series: 'smg_worker_pool_size{job="cordoned",worker_type="regular",connection_mode="http",model="m"}', values: 2x5}
      - {series: 'sgl_router_worker_cordoned{job="cordoned",worker="a"}', values: 1x5}
      - {series: 'sgl_router_worker_cordoned{job="bad",instance="half",worker="a"}', values: 0x5}
      - {series: 'sgl_router_worker_cordoned{job="most",worker="a"}', values: 0x5}
      - {series: 'sgl_router_worker_cordoned{job="one",worker="a"}', values: 0x5}
    alert_rule_test:
      - {eval_time: 1m, alertname: WarmpathTooFewWorkers}
      - eval_time: 3m
        alertname: WarmpathTooFewWorkers
        exp_alerts:
          - exp_labels: {job: bad, instance: half, severity: critical}
            exp_annotations: {summary: "Healthy workers: 2. GET /workers gives the reason for each of the others."}
          - exp_labels: {job: bad, instance: empty, severity: critical}
            exp_annotations: {summary: "Healthy workers: 0. GET /workers gives the reason for each of the others."}

  - name: a long pause fires, and the steps of a live trainer do not
    interval: 1m
    input_series:
      - {series: 'sgl_router_worker_paused{worker="a"}', values: 1x40}
      - {series: 'sgl_router_worker_paused{worker="b"}', values: 1x20 0 1x20}
    alert_rule_test:
      - {eval_time: 29m, alertname: WarmpathWorkerPaused}
      - eval_time: 35m
        alertname: WarmpathWorkerPaused
        exp_alerts:
          - exp_labels: {worker: a, severity: warning}
            exp_annotations:
              summary: a is still halted, so its trainer may have died. GET /workers gives the reason.

  - name: a group that is down fires, and one that is half down or cordoned does not
    interval: 1m
    input_series:
      - {series: 'sgl_router_group_workers{group="bad",status="healthy"}', values: 0x10}
      - {series: 'sgl_router_group_workers{group="bad",status="unhealthy"}', values: 1x10}
      - {series: 'sgl_router_group_workers{group="half",status="healthy"}', values: 1x10}
      - {series: 'sgl_router_group_workers{group="half",status="unhealthy"}', values: 1x10}
      - {series: 'sgl_router_group_workers{group="resting",status="healthy"}', values: 0x10}
      - {series: 'sgl_router_group_workers{group="resting",status="cordoned"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: WarmpathGroupDown}
      - eval_time: 6m
        alertname: WarmpathGroupDown
        exp_alerts:
          - exp_labels: {group: bad, status: healthy, severity: warning}
            exp_annotations:
              summary: Group bad has no healthy worker, so the other groups take its share. GET /workers gives the reasons.

  - name: a worker that is half predicted fires, and a good one or a trickle does not
    interval: 1m
    input_series:
      - {series: 'sgl_router_predictions_total{job="bad",worker="a"}', values: 0+600x40}
      - {series: 'sgl_router_accurate_predictions_total{job="bad",worker="a"}', values: 0+300x40}
      - {series: 'sgl_router_predictions_total{job="good",worker="a"}', values: 0+600x40}
      - {series: 'sgl_router_accurate_predictions_total{job="good",worker="a"}', values: 0+570x40}
      - {series: 'sgl_router_predictions_total{job="trickle",worker="a"}', values: 0+2x40}
      - {series: 'sgl_router_accurate_predictions_total{job="trickle",worker="a"}', values: 0x40}
    alert_rule_test:
      - {eval_time: 29m, alertname: WarmpathPredictionPoor}
      - eval_time: 39m
        alertname: WarmpathPredictionPoor
        exp_alerts:
          - exp_labels: {job: bad, worker: a, severity: warning}
            exp_annotations:
              summary: Only 50% of the cache predictions for a hold. See its index in GET /workers, and run warmpath doctor.

  - name: events that stop fire, and none at all or a worker that is down does not
    interval: 1m
    input_series:
      - {series: 'sgl_router_index_from_events{job="bad",worker="a"}', values: 1 1 0x20}
      - {series: 'sgl_router_worker_health{job="bad",worker="a"}', values: 1x22}
      - {series: 'sgl_router_index_from_events{job="never",worker="a"}', values: 0x22}
      - {series: 'sgl_router_worker_health{job="never",worker="a"}', values: 1x22}
      - {series: 'sgl_router_index_from_events{job="down",worker="a"}', values: 1 1 0x20}
      - {series: 'sgl_router_worker_health{job="down",worker="a"}', values: 1 1 0x20}
    alert_rule_test:
      - {eval_time: 11m, alertname: WarmpathCacheEventsLost}
      - eval_time: 13m
        alertname: WarmpathCacheEventsLost
        exp_alerts:
          - exp_labels: {job: bad, worker: a, severity: warning}
            exp_annotations:
              summary: The cache events of a are no longer in use, so its cache is estimated. GET /workers gives the reason.

  - name: a lost link to NATS fires, and a reconnection does not
    interval: 1m
    input_series:
      - {series: 'sgl_router_nats_connected{job="bad"}', values: 1 0x10}
      - {series: 'sgl_router_nats_connected{job="back"}', values: 1 0 0 1x8}
    alert_rule_test:
      - {eval_time: 5m, alertname: WarmpathNATSDown}
      - eval_time: 7m
        alertname: WarmpathNATSDown
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: The router is not connected to NATS, so it places requests without the other replicas. Its log gives the reason.

  - name: a worker that goes on refusing fires, and one that recovers does not
    interval: 1m
    input_series:
      - {series: 'sgl_router_worker_refusing{worker="bad"}', values: 0 1x10}
      - {series: 'sgl_router_worker_refusing{worker="back"}', values: 0 1 1 0x8}
    alert_rule_test:
      - {eval_time: 5m, alertname: WarmpathWorkerRefusing}
      - eval_time: 7m
        alertname: WarmpathWorkerRefusing
        exp_alerts:
          - exp_labels: {worker: bad, severity: warning}
            exp_annotations:
              summary: bad refuses requests that other workers serve. GET /workers gives the reason.
