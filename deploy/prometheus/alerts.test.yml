# promtool test rules alerts.test.yml
#
# Series have a value a minute. `A+BxN` is A and N more steps of B, `_` is a missed scrape, and
# `stale` is what Prometheus writes when a target fails or leaves.
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: a pipeline's last worker leaves service discovery, while another namespace's stays up
    interval: 1m
    input_series:
      - series: stream_tsc_model_info{pipeline="har", instance="a", namespace="live"}
        values: 1x5 stale
      - series: stream_tsc_model_info{pipeline="har", instance="b", namespace="live"}
        values: 1x10 stale
      - series: stream_tsc_model_info{pipeline="har", instance="c", namespace="trial"}
        values: 1x180
    alert_rule_test:
      - {alertname: StreamTscDown, eval_time: 10m, exp_alerts: []}
      - {alertname: StreamTscDown, eval_time: 13m, exp_alerts: []}
      - alertname: StreamTscDown
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: har, namespace: live}
            exp_annotations:
              summary: No worker of har can be scraped
              runbook: docs/guides/runbook.md#streamtscdown
      - alertname: StreamTscDown
        eval_time: 3h
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: har, namespace: live}
            exp_annotations:
              summary: No worker of har can be scraped
              runbook: docs/guides/runbook.md#streamtscdown

  - name: a rolling update, a model reload and a short restart do not alert
    interval: 1m
    input_series:
      - series: stream_tsc_model_info{pipeline="har", instance="a", model="old"}
        values: 1x5 stale
      - series: stream_tsc_model_info{pipeline="har", instance="b", model="old"}
        values: _x7 1x4 stale
      - series: stream_tsc_model_info{pipeline="har", instance="b", model="new"}
        values: _x12 1x20
      - series: up{instance="a", job="stream-tsc"}
        values: 1x5 0 0 1x20
    alert_rule_test:
      - {alertname: StreamTscDown, eval_time: 7m, exp_alerts: []}
      - {alertname: StreamTscDown, eval_time: 10m, exp_alerts: []}
      - {alertname: StreamTscDown, eval_time: 20m, exp_alerts: []}
      - {alertname: StreamTscWorkerDown, eval_time: 7m, exp_alerts: []}
      - {alertname: StreamTscWorkerDown, eval_time: 20m, exp_alerts: []}

  - name: no worker was ever scraped
    interval: 1m
    input_series:
      - series: up{instance="a", job="live/stream-tsc"}
        values: 0x10
      - series: up{instance="b", job="other"}
        values: 0x10
    alert_rule_test:
      - alertname: StreamTscDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No worker of any pipeline can be scraped
              runbook: docs/guides/runbook.md#streamtscdown
      - alertname: StreamTscWorkerDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, job: live/stream-tsc}
            exp_annotations:
              summary: The worker at a cannot be scraped
              runbook: docs/guides/runbook.md#streamtscworkerdown

  - name: one worker keeps crashing, and another restarts once
    interval: 1m
    input_series:
      - series: stream_tsc_process_start_time_seconds{pipeline="har", instance="a"}
        values: 0x4 300x4 600x4 900x4
      - series: stream_tsc_process_start_time_seconds{pipeline="har", instance="b"}
        values: 0x4 300x14
    alert_rule_test:
      - {alertname: StreamTscRestarting, eval_time: 14m, exp_alerts: []}
      - alertname: StreamTscRestarting
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: har, instance: a}
            exp_annotations:
              summary: The worker at a keeps restarting
              runbook: docs/guides/runbook.md#streamtscrestarting

  - name: one of two workers hangs
    interval: 1m
    input_series:
      - series: stream_tsc_healthy{pipeline="har", instance="a"}
        values: 1x5 0x20
      - series: stream_tsc_ready{pipeline="har", instance="a"}
        values: 1x2 0x23
      - series: stream_tsc_healthy{pipeline="har", instance="b"}
        values: 1x26
      - series: stream_tsc_ready{pipeline="har", instance="b"}
        values: 1x26
    alert_rule_test:
      - {alertname: StreamTscStuck, eval_time: 5m, exp_alerts: []}
      - alertname: StreamTscStuck
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: har, instance: a}
            exp_annotations:
              summary: The worker of har at a makes no progress
              runbook: docs/guides/runbook.md#streamtscstuck
      - {alertname: StreamTscNotReady, eval_time: 25m, exp_alerts: []}

  - name: one worker is intermittently ready, and another restores for five minutes
    interval: 1m
    input_series:
      - series: stream_tsc_healthy{pipeline="har", instance="a"}
        values: 1x20
      - series: stream_tsc_ready{pipeline="har", instance="a"}
        values: 0x5 1 0x5 1 0x6
      - series: stream_tsc_healthy{pipeline="har", instance="b"}
        values: 1x20
      - series: stream_tsc_ready{pipeline="har", instance="b"}
        values: 1x5 0x4 1x10
    alert_rule_test:
      - {alertname: StreamTscNotReady, eval_time: 7m, exp_alerts: []}
      - alertname: StreamTscNotReady
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: har, instance: a}
            exp_annotations:
              summary: The worker of har at a is not serving
              runbook: docs/guides/runbook.md#streamtscnotready
      - {alertname: StreamTscStuck, eval_time: 16m, exp_alerts: []}

  - name: two workers reject a model, and one of them later restarts
    interval: 1m
    input_series:
      - series: stream_tsc_refused_models_total{pipeline="har", instance="a"}
        values: 0x40 1x60
      - series: stream_tsc_refused_models_total{pipeline="har", instance="b"}
        values: 0x40 1x40 0x19
    alert_rule_test:
      - {alertname: StreamTscModelRefused, eval_time: 40m, exp_alerts: []}
      - alertname: StreamTscModelRefused
        eval_time: 41m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: har}
            exp_annotations:
              summary: har rejected a model file, and kept its previous model
              runbook: docs/guides/runbook.md#streamtscmodelrefused
      - {alertname: StreamTscModelRefused, eval_time: 75m, exp_alerts: []}
      - {alertname: StreamTscModelRefused, eval_time: 85m, exp_alerts: []}

  - name: a model is rejected before the first scrape
    interval: 1m
    input_series:
      - series: stream_tsc_refused_models_total{pipeline="har", instance="a"}
        values: 1x40
    alert_rule_test:
      - alertname: StreamTscModelRefused
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: har}
            exp_annotations:
              summary: har rejected a model file, and kept its previous model
              runbook: docs/guides/runbook.md#streamtscmodelrefused
      - {alertname: StreamTscModelRefused, eval_time: 35m, exp_alerts: []}

  - name: lag grows, through a move of the partition to another worker
    interval: 1m
    input_series:
      - series: stream_tsc_consumer_lag_seconds{pipeline="har", instance="a"}
        values: 0+60x7 stale
      - series: stream_tsc_consumer_lag_messages{pipeline="har", instance="a"}
        values: 0+1000x7 stale
      - series: stream_tsc_consumer_lag_seconds{pipeline="har", instance="b"}
        values: _x8 480+60x10
      - series: stream_tsc_consumer_lag_messages{pipeline="har", instance="b"}
        values: _x8 8000+1000x10
      - series: stream_tsc_consumer_lag_seconds{pipeline="pumps", instance="c"}
        values: 0x20
      - series: stream_tsc_consumer_lag_messages{pipeline="pumps", instance="c"}
        values: 0x20
    alert_rule_test:
      - {alertname: StreamTscLagging, eval_time: 12m, exp_alerts: []}
      - alertname: StreamTscLagging
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: har}
            exp_annotations:
              summary: har is 15m 0s behind, and not catching up
              runbook: docs/guides/runbook.md#streamtsclagging

  - name: a backlog shrinks so slowly that it would take a week
    interval: 1m
    input_series:
      - series: stream_tsc_consumer_lag_seconds{pipeline="har", instance="a"}
        values: 3600x20
      - series: stream_tsc_consumer_lag_messages{pipeline="har", instance="a"}
        values: 1000000-100x20
    alert_rule_test:
      - alertname: StreamTscLagging
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: har}
            exp_annotations:
              summary: har is 1h 0m 0s behind, and not catching up
              runbook: docs/guides/runbook.md#streamtsclagging

  - name: a backlog is caught up, one partition before the other
    interval: 1m
    input_series:
      - series: stream_tsc_consumer_lag_seconds{pipeline="har", instance="a"}
        values: 0x9 7200-120x40
      - series: stream_tsc_consumer_lag_messages{pipeline="har", instance="a"}
        values: 0x9 900000-20000x40
      - series: stream_tsc_consumer_lag_seconds{pipeline="har", instance="a", partition="1"}
        values: 0x9 7200+60x40
      - series: stream_tsc_consumer_lag_messages{pipeline="har", instance="a", partition="1"}
        values: 0x9 900000+5000x40
      - series: stream_tsc_latency_seconds_bucket{pipeline="har", instance="a", le="2.5"}
        values: 0+1000x9 9000x40
      - series: stream_tsc_latency_seconds_count{pipeline="har", instance="a"}
        values: 0+1000x50
    alert_rule_test:
      - {alertname: StreamTscLagging, eval_time: 15m, exp_alerts: []}
      - {alertname: StreamTscLagging, eval_time: 20m, exp_alerts: []}
      - {alertname: StreamTscLagging, eval_time: 25m, exp_alerts: []}
      - {alertname: StreamTscLagging, eval_time: 45m, exp_alerts: []}
      - {alertname: StreamTscSlow, eval_time: 25m, exp_alerts: []}
      - {alertname: StreamTscSlow, eval_time: 45m, exp_alerts: []}

  - name: a sensor sends once a minute, and its first window is still filling
    interval: 1m
    input_series:
      - series: stream_tsc_ready{pipeline="har", instance="a"}
        values: 1x40
      - series: stream_tsc_active_devices{pipeline="har", instance="a"}
        values: 1x40
      - series: stream_tsc_messages_total{pipeline="har", instance="a"}
        values: 0+1x40
      - series: stream_tsc_samples_total{pipeline="har", instance="a"}
        values: 0+1x40
      - series: stream_tsc_predictions_total{pipeline="har", instance="a", class="walk"}
        values: 0x40
      - series: stream_tsc_dropped_samples_total{pipeline="har", instance="a", reason="stray"}
        values: 0x10 1x29
      - series: stream_tsc_dead_letters_total{pipeline="har", instance="a", reason="malformed"}
        values: 0x10 1x29
      - series: stream_tsc_consumer_lag_seconds{pipeline="har", instance="a"}
        values: 60x40
      - series: stream_tsc_consumer_lag_messages{pipeline="har", instance="a"}
        values: 1x40
      - series: stream_tsc_latency_seconds_bucket{pipeline="har", instance="a", le="2.5"}
        values: 0x40
      - series: stream_tsc_latency_seconds_count{pipeline="har", instance="a"}
        values: 0x40
    alert_rule_test:
      - {alertname: StreamTscLagging, eval_time: 27m, exp_alerts: []}
      - {alertname: StreamTscSlow, eval_time: 27m, exp_alerts: []}
      - {alertname: StreamTscNoInput, eval_time: 27m, exp_alerts: []}
      - {alertname: StreamTscInputUnusable, eval_time: 27m, exp_alerts: []}
      - {alertname: StreamTscDeadLetters, eval_time: 27m, exp_alerts: []}
      - {alertname: StreamTscSamplesDropped, eval_time: 27m, exp_alerts: []}

  - name: one of two workers is slow, and one device of another pipeline has a wrong clock
    interval: 1m
    input_series:
      - series: stream_tsc_latency_seconds_bucket{pipeline="har", instance="a", le="2.5"}
        values: 0+500x20
      - series: stream_tsc_latency_seconds_count{pipeline="har", instance="a"}
        values: 0+1000x20
      - series: stream_tsc_latency_seconds_bucket{pipeline="har", instance="b", le="2.5"}
        values: 0+1000x20
      - series: stream_tsc_latency_seconds_count{pipeline="har", instance="b"}
        values: 0+1000x20
      - series: stream_tsc_latency_seconds_bucket{pipeline="pumps", instance="c", le="2.5"}
        values: 0+990x20
      - series: stream_tsc_latency_seconds_count{pipeline="pumps", instance="c"}
        values: 0+1000x20
    alert_rule_test:
      - {alertname: StreamTscSlow, eval_time: 9m, exp_alerts: []}
      - alertname: StreamTscSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: har}
            exp_annotations:
              summary: 25% of har's predictions take over 2.5 s
              runbook: docs/guides/runbook.md#streamtscslow

  - name: the input of one pipeline stops, and the worker of another restarts
    interval: 1m
    input_series:
      - series: stream_tsc_ready{pipeline="har", instance="a"}
        values: 1x30
      - series: stream_tsc_active_devices{pipeline="har", instance="a"}
        values: 50x30
      - series: stream_tsc_messages_total{pipeline="har", instance="a"}
        values: 0+100x5 500x24
      - series: stream_tsc_ready{pipeline="pumps", instance="b"}
        values: 1x30
      - series: stream_tsc_messages_total{pipeline="pumps", instance="b"}
        values: 9000+100x10 0+100x19
    alert_rule_test:
      - {alertname: StreamTscNoInput, eval_time: 19m, exp_alerts: []}
      - alertname: StreamTscNoInput
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: har}
            exp_annotations:
              summary: har gets no input
              runbook: docs/guides/runbook.md#streamtscnoinput
      - {alertname: StreamTscWorkerGetsNoInput, eval_time: 25m, exp_alerts: []}

  - name: a worker that cannot reach the cluster does not fire the no-input alert
    interval: 1m
    input_series:
      - series: stream_tsc_ready{pipeline="har", instance="a"}
        values: 0x30
      - series: stream_tsc_messages_total{pipeline="har", instance="a"}
        values: 500x30
    alert_rule_test:
      - {alertname: StreamTscNoInput, eval_time: 25m, exp_alerts: []}

  - name: the partitions of one worker stop, another has input, and a third is on standby
    interval: 1m
    input_series:
      - series: stream_tsc_ready{pipeline="har", instance="a"}
        values: 1x30
      - series: stream_tsc_active_devices{pipeline="har", instance="a"}
        values: 50x30
      - series: stream_tsc_messages_total{pipeline="har", instance="a"}
        values: 0+100x5 500x24
      - series: stream_tsc_ready{pipeline="har", instance="b"}
        values: 1x30
      - series: stream_tsc_active_devices{pipeline="har", instance="b"}
        values: 50x30
      - series: stream_tsc_messages_total{pipeline="har", instance="b"}
        values: 0+100x30
      - series: stream_tsc_ready{pipeline="har", instance="c"}
        values: 1x30
      - series: stream_tsc_active_devices{pipeline="har", instance="c"}
        values: 0x30
      - series: stream_tsc_messages_total{pipeline="har", instance="c"}
        values: 0x30
    alert_rule_test:
      - {alertname: StreamTscNoInput, eval_time: 25m, exp_alerts: []}
      - alertname: StreamTscWorkerGetsNoInput
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: har, instance: a}
            exp_annotations:
              summary: The partitions of har at a have stopped
              runbook: docs/guides/runbook.md#streamtscworkergetsnoinput

  - name: every message is rejected
    interval: 1m
    input_series:
      - series: stream_tsc_messages_total{pipeline="har", instance="a"}
        values: 0+100x20
      - series: stream_tsc_dead_letters_total{pipeline="har", instance="a", reason="missing_field"}
        values: 0+100x20
      - series: stream_tsc_samples_total{pipeline="har", instance="a"}
        values: 0x20
      - series: stream_tsc_dropped_samples_total{pipeline="har", instance="a", reason="late"}
        values: 0x20
      - series: stream_tsc_predictions_total{pipeline="har", instance="a", class="walk"}
        values: 0x20
    alert_rule_test:
      - {alertname: StreamTscInputUnusable, eval_time: 9m, exp_alerts: []}
      - alertname: StreamTscInputUnusable
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: har}
            exp_annotations:
              summary: har gets input, but can use none of it
              runbook: docs/guides/runbook.md#streamtscinputunusable
      - alertname: StreamTscDeadLetters
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: har}
            exp_annotations:
              summary: har rejects 100% of its messages
              runbook: docs/guides/runbook.md#streamtscdeadletters

  - name: every sample is dropped
    interval: 1m
    input_series:
      - series: stream_tsc_messages_total{pipeline="har", instance="a"}
        values: 0+100x20
      - series: stream_tsc_samples_total{pipeline="har", instance="a"}
        values: 0+100x20
      - series: stream_tsc_dropped_samples_total{pipeline="har", instance="a", reason="stray"}
        values: 0+100x20
      - series: stream_tsc_predictions_total{pipeline="har", instance="a", class="walk"}
        values: 0x20
    alert_rule_test:
      - alertname: StreamTscInputUnusable
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: har}
            exp_annotations:
              summary: har gets input, but can use none of it
              runbook: docs/guides/runbook.md#streamtscinputunusable

  - name: one device floods the topic with duplicates, which warns but does not page
    interval: 1m
    input_series:
      - series: stream_tsc_messages_total{pipeline="har", instance="a"}
        values: 0+10000x20
      - series: stream_tsc_samples_total{pipeline="har", instance="a"}
        values: 0+10000x20
      - series: stream_tsc_dropped_samples_total{pipeline="har", instance="a", reason="repeated"}
        values: 0+9500x20
      - series: stream_tsc_predictions_total{pipeline="har", instance="a", class="walk"}
        values: 0+30x20
    alert_rule_test:
      - {alertname: StreamTscInputUnusable, eval_time: 20m, exp_alerts: []}
      - alertname: StreamTscSamplesDropped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: har}
            exp_annotations:
              summary: har drops 95% of its samples
              runbook: docs/guides/runbook.md#streamtscsamplesdropped

  - name: rejections and drops continue across a restart
    interval: 1m
    input_series:
      - series: stream_tsc_messages_total{pipeline="har", instance="a"}
        values: 0+1000x9 1000+1000x20
      - series: stream_tsc_dead_letters_total{pipeline="har", instance="a", reason="bad_time"}
        values: 0+100x9 100+100x20
      - series: stream_tsc_samples_total{pipeline="har", instance="a"}
        values: 0+1000x9 1000+1000x20
      - series: stream_tsc_dropped_samples_total{pipeline="har", instance="a", reason="late"}
        values: 0+300x9 300+300x20
    alert_rule_test:
      - alertname: StreamTscDeadLetters
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: har}
            exp_annotations:
              summary: har rejects 10% of its messages
              runbook: docs/guides/runbook.md#streamtscdeadletters
      - alertname: StreamTscSamplesDropped
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: har}
            exp_annotations:
              summary: har drops 30% of its samples
              runbook: docs/guides/runbook.md#streamtscsamplesdropped

  - name: old counts, bad labels and other models' messages do not alert
    interval: 1m
    input_series:
      - series: stream_tsc_messages_total{pipeline="har", instance="a"}
        values: 90000+1000x9 0+1000x20
      - series: stream_tsc_dead_letters_total{pipeline="har", instance="a", reason="malformed"}
        values: 80000x9 0x20
      - series: stream_tsc_dead_letters_total{pipeline="har", instance="a", reason="bad_label"}
        values: 0+500x30
      - series: stream_tsc_dead_letters_total{pipeline="har", instance="a", reason="no_channels"}
        values: 0+500x30
    alert_rule_test:
      - {alertname: StreamTscDeadLetters, eval_time: 19m, exp_alerts: []}
      - {alertname: StreamTscDeadLetters, eval_time: 30m, exp_alerts: []}

  - name: one faulty device in a thousand is the only device of its worker
    interval: 1m
    input_series:
      - series: stream_tsc_active_devices{pipeline="har", instance="a"}
        values: 1x40
      - series: stream_tsc_active_devices{pipeline="har", instance="b"}
        values: 999x40
      - series: stream_tsc_open_alarms{pipeline="har", instance="a", kind="silent"}
        values: 1x40
      - series: stream_tsc_open_alarms{pipeline="har", instance="a", kind="channel_drift"}
        values: 1x40
      - series: stream_tsc_open_alarms{pipeline="har", instance="a", kind="error_rate"}
        values: 1x40
      - series: stream_tsc_open_alarms{pipeline="har", instance="b", kind="class_mix"}
        values: 1x40
      - series: stream_tsc_messages_total{pipeline="har", instance="a"}
        values: 0+10x40
      - series: stream_tsc_messages_total{pipeline="har", instance="b"}
        values: 0+9990x40
      - series: stream_tsc_dead_letters_total{pipeline="har", instance="a", reason="bad_time"}
        values: 0+5x40
      - series: stream_tsc_samples_total{pipeline="har", instance="a"}
        values: 0+5x40
      - series: stream_tsc_samples_total{pipeline="har", instance="b"}
        values: 0+9990x40
      - series: stream_tsc_dropped_samples_total{pipeline="har", instance="a", reason="late"}
        values: 0+4x40
      - series: stream_tsc_predictions_total{pipeline="har", instance="a", class="walk"}
        values: 0+1x40
      - series: stream_tsc_predictions_total{pipeline="har", instance="b", class="walk"}
        values: 0+999x40
      - series: stream_tsc_flagged_predictions_total{pipeline="har", instance="a"}
        values: 0+1x40
    alert_rule_test:
      - {alertname: StreamTscDeadLetters, eval_time: 40m, exp_alerts: []}
      - {alertname: StreamTscSamplesDropped, eval_time: 40m, exp_alerts: []}
      - {alertname: StreamTscDevicesSilent, eval_time: 40m, exp_alerts: []}
      - {alertname: StreamTscSensorFaults, eval_time: 40m, exp_alerts: []}
      - {alertname: StreamTscDrift, eval_time: 40m, exp_alerts: []}
      - {alertname: StreamTscAccuracyLow, eval_time: 40m, exp_alerts: []}

  - name: a third of one fleet goes silent, and one device of a fleet of two
    interval: 1m
    input_series:
      - series: stream_tsc_active_devices{pipeline="har", instance="a"}
        values: 30x20
      - series: stream_tsc_open_alarms{pipeline="har", instance="a", kind="silent"}
        values: 10x20
      - series: stream_tsc_active_devices{pipeline="pumps", instance="b"}
        values: 2x20
      - series: stream_tsc_open_alarms{pipeline="pumps", instance="b", kind="silent"}
        values: 1x20
    alert_rule_test:
      - {alertname: StreamTscDevicesSilent, eval_time: 9m, exp_alerts: []}
      - alertname: StreamTscDevicesSilent
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: har}
            exp_annotations:
              summary: Many of har's devices have gone silent
              runbook: docs/guides/runbook.md#streamtscdevicessilent

  - name: half of a slow fleet, which is classified every 16 minutes, has the wrong units
    interval: 1m
    input_series:
      - series: stream_tsc_predictions_total{pipeline="har", instance="a", class="walk"}
        values: 0x15 10x15 20x15 30x15
      - series: stream_tsc_flagged_predictions_total{pipeline="har", instance="a"}
        values: 0x15 5x15 10x15 15x15
      - series: stream_tsc_open_alarms{pipeline="har", instance="a", kind="scale"}
        values: 15x50 0x12
    alert_rule_test:
      - alertname: StreamTscSensorFaults
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: har}
            exp_annotations:
              summary: 50% of har's predictions have an input alarm
              runbook: docs/guides/runbook.md#streamtscsensorfaults
      - {alertname: StreamTscSensorFaults, eval_time: 51m, exp_alerts: []}

  - name: one of two workers finds drift and errors, which later clear
    interval: 1m
    input_series:
      - series: stream_tsc_active_devices{pipeline="har", instance="a"}
        values: 50x30
      - series: stream_tsc_active_devices{pipeline="har", instance="b"}
        values: 50x30
      - series: stream_tsc_open_alarms{pipeline="har", instance="a", kind="channel_drift"}
        values: 2x20 0x9
      - series: stream_tsc_open_alarms{pipeline="har", instance="a", kind="confidence"}
        values: 0x30
      - series: stream_tsc_open_alarms{pipeline="har", instance="a", kind="error_rate"}
        values: 1x20 0x9
      - series: stream_tsc_open_alarms{pipeline="har", instance="b", kind="channel_drift"}
        values: 0x30
    alert_rule_test:
      - alertname: StreamTscDrift
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: har, kind: channel_drift}
            exp_annotations:
              summary: har's input has drifted from its training data (channel_drift)
              runbook: docs/guides/runbook.md#streamtscdrift
      - alertname: StreamTscAccuracyLow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: har}
            exp_annotations:
              summary: har is far less accurate than its model's baseline
              runbook: docs/guides/runbook.md#streamtscaccuracylow
      - {alertname: StreamTscDrift, eval_time: 14m, exp_alerts: []}
      - {alertname: StreamTscDrift, eval_time: 21m, exp_alerts: []}
      - {alertname: StreamTscAccuracyLow, eval_time: 14m, exp_alerts: []}
      - {alertname: StreamTscAccuracyLow, eval_time: 21m, exp_alerts: []}

  - name: accuracy falls from 95% to 70%
    interval: 1m
    input_series:
      - series: stream_tsc_labelled_predictions_total{pipeline="har", instance="a", class="walk"}
        values: 0+100x200
      - series: stream_tsc_correct_predictions_total{pipeline="har", instance="a", class="walk"}
        values: 0+95x120 11470+70x79
      - series: stream_tsc_labels_total{pipeline="har", instance="a"}
        values: 0+10x200
      - series: stream_tsc_unmatched_labels_total{pipeline="har", instance="a"}
        values: 0x200
    alert_rule_test:
      - {alertname: StreamTscAccuracyFalling, eval_time: 2h, exp_alerts: []}
      - alertname: StreamTscAccuracyFalling
        eval_time: 3h
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: har}
            exp_annotations:
              summary: har's accuracy is over 10 points below that of the day before
              runbook: docs/guides/runbook.md#streamtscaccuracyfalling

  - name: the same decrease is based on few matched labels
    interval: 1m
    input_series:
      - series: stream_tsc_labelled_predictions_total{pipeline="har", instance="a", class="walk"}
        values: 0+100x200
      - series: stream_tsc_correct_predictions_total{pipeline="har", instance="a", class="walk"}
        values: 0+95x120 11470+70x79
      - series: stream_tsc_labels_total{pipeline="har", instance="a"}
        values: 0+10x200
      - series: stream_tsc_unmatched_labels_total{pipeline="har", instance="a"}
        values: 0+9x200
    alert_rule_test:
      - {alertname: StreamTscAccuracyFalling, eval_time: 3h, exp_alerts: []}

  - name: accuracy is stable across a restart
    interval: 1m
    input_series:
      - series: stream_tsc_labelled_predictions_total{pipeline="har", instance="a", class="walk"}
        values: 0+100x140 0+100x59
      - series: stream_tsc_correct_predictions_total{pipeline="har", instance="a", class="walk"}
        values: 0+95x140 0+95x59
      - series: stream_tsc_labels_total{pipeline="har", instance="a"}
        values: 0+10x140 0+10x59
      - series: stream_tsc_unmatched_labels_total{pipeline="har", instance="a"}
        values: 0x200
    alert_rule_test:
      - {alertname: StreamTscAccuracyFalling, eval_time: 160m, exp_alerts: []}
      - {alertname: StreamTscAccuracyFalling, eval_time: 3h, exp_alerts: []}
