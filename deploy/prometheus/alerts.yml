# `critical` means that predictions are missing or far behind, and should page. `warning` can wait.
#
# A pipeline is (namespace, pipeline); outside Kubernetes there is no namespace, which is fine.
# Where `for` is longer than the range, one burst cannot fire the alert.
groups:
  - name: stream-tsc-healthy
    rules:
      # A worker that leaves service discovery has no `up` series, so past samples are used.
      - alert: StreamTscDown
        expr: |
          group by (namespace, pipeline) (present_over_time(stream_tsc_model_info[1d]))
            unless group by (namespace, pipeline) (stream_tsc_model_info)
          or absent_over_time(stream_tsc_model_info[1d])
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: 'No worker of {{ or $labels.pipeline "any pipeline" }} can be scraped'
          runbook: docs/guides/runbook.md#streamtscdown

      - alert: StreamTscWorkerDown
        expr: up{job=~".*stream-tsc.*"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The worker at {{ $labels.instance }} cannot be scraped"
          runbook: docs/guides/runbook.md#streamtscworkerdown

      - alert: StreamTscRestarting
        expr: changes(stream_tsc_process_start_time_seconds[30m]) >= 3
        labels:
          severity: warning
        annotations:
          summary: "The worker at {{ $labels.instance }} keeps restarting"
          runbook: docs/guides/runbook.md#streamtscrestarting

      - alert: StreamTscStuck
        expr: stream_tsc_healthy == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The worker of {{ $labels.pipeline }} at {{ $labels.instance }} makes no progress"
          runbook: docs/guides/runbook.md#streamtscstuck

      # A failing worker can be ready intermittently, so this uses the fraction of time.
      - alert: StreamTscNotReady
        expr: avg_over_time(stream_tsc_ready[5m]) < 0.5 and stream_tsc_healthy == 1
        for: 8m
        labels:
          severity: critical
        annotations:
          summary: "The worker of {{ $labels.pipeline }} at {{ $labels.instance }} is not serving"
          runbook: docs/guides/runbook.md#streamtscnotready

      - alert: StreamTscModelRefused
        # The second operand covers a rejection before the worker's first scrape.
        expr: |
          group by (namespace, pipeline) (
            increase(stream_tsc_refused_models_total[30m]) > 0
            or (
              stream_tsc_refused_models_total > 0
                unless present_over_time(stream_tsc_refused_models_total[1h] offset 30m)
            )
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.pipeline }} rejected a model file, and kept its previous model"
          runbook: docs/guides/runbook.md#streamtscmodelrefused

  - name: stream-tsc-keeping-up
    rules:
      # The trend is summed over partitions, since a backlog is not consumed evenly.
      - alert: StreamTscLagging
        expr: |
          max by (namespace, pipeline) (stream_tsc_consumer_lag_seconds) > 120
          and predict_linear(
            sum by (namespace, pipeline) (
              max by (namespace, pipeline, partition) (stream_tsc_consumer_lag_messages)
            )[5m:30s],
            86400
          ) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.pipeline }} is {{ $value | humanizeDuration }} behind, and not catching up"
          runbook: docs/guides/runbook.md#streamtsclagging

      # Latency is measured from the input's timestamp, so a backlog always increases it.
      - alert: StreamTscSlow
        expr: |
          1 - sum by (namespace, pipeline) (rate(stream_tsc_latency_seconds_bucket{le="2.5"}[5m]))
            / sum by (namespace, pipeline) (rate(stream_tsc_latency_seconds_count[5m])) > 0.1
          unless max by (namespace, pipeline) (avg_over_time(stream_tsc_consumer_lag_seconds[5m])) > 120
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.pipeline }}'s predictions take over 2.5 s"
          runbook: docs/guides/runbook.md#streamtscslow

      # Only while every worker is ready; otherwise there may be unconsumed input.
      - alert: StreamTscNoInput
        expr: |
          sum by (namespace, pipeline) (rate(stream_tsc_messages_total[10m])) == 0
          and min by (namespace, pipeline) (stream_tsc_ready) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.pipeline }} gets no input"
          runbook: docs/guides/runbook.md#streamtscnoinput

      - alert: StreamTscWorkerGetsNoInput
        expr: |
          rate(stream_tsc_messages_total[10m]) == 0
          and stream_tsc_active_devices >= 3
          and stream_tsc_ready == 1
          and on (namespace, pipeline) rate(stream_tsc_messages_total[5m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The partitions of {{ $labels.pipeline }} at {{ $labels.instance }} have stopped"
          runbook: docs/guides/runbook.md#streamtscworkergetsnoinput

  - name: stream-tsc-still-right
    interval: 1m
    rules:
      # Zero predictions is not sufficient: a low-rate sensor takes hours to fill a window.
      - alert: StreamTscInputUnusable
        expr: |
          sum by (namespace, pipeline) (increase(stream_tsc_messages_total[5m])) > 0
          and sum by (namespace, pipeline) (rate(stream_tsc_predictions_total[5m])) == 0
          and sum by (namespace, pipeline) (rate(stream_tsc_dropped_samples_total[5m]))
            >= 0.9 * sum by (namespace, pipeline) (rate(stream_tsc_samples_total[5m]))
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.pipeline }} gets input, but can use none of it"
          runbook: docs/guides/runbook.md#streamtscinputunusable

      # Labels are not input messages, and `no_channels` is routine on a topic that is shared.
      - alert: StreamTscDeadLetters
        expr: |
          sum by (namespace, pipeline) (
            rate(stream_tsc_dead_letters_total{reason!~"bad_label|no_channels"}[10m])
          ) / sum by (namespace, pipeline) (rate(stream_tsc_messages_total[10m])) > 0.05
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.pipeline }} rejects {{ $value | humanizePercentage }} of its messages"
          runbook: docs/guides/runbook.md#streamtscdeadletters

      - alert: StreamTscSamplesDropped
        expr: |
          sum by (namespace, pipeline) (rate(stream_tsc_dropped_samples_total[10m]))
            / sum by (namespace, pipeline) (rate(stream_tsc_samples_total[10m])) > 0.2
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.pipeline }} drops {{ $value | humanizePercentage }} of its samples"
          runbook: docs/guides/runbook.md#streamtscsamplesdropped

      - alert: StreamTscDevicesSilent
        expr: |
          (sum by (namespace, pipeline) (stream_tsc_open_alarms{kind="silent"}) >= 3)
            / sum by (namespace, pipeline) (stream_tsc_active_devices) > 0.2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Many of {{ $labels.pipeline }}'s devices have gone silent"
          runbook: docs/guides/runbook.md#streamtscdevicessilent

      # The range is long because sensors with a low sample rate produce few predictions.
      - alert: StreamTscSensorFaults
        expr: |
          sum by (namespace, pipeline) (rate(stream_tsc_flagged_predictions_total[30m]))
            / sum by (namespace, pipeline) (rate(stream_tsc_predictions_total[30m])) > 0.2
          and sum by (namespace, pipeline) (stream_tsc_open_alarms) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.pipeline }}'s predictions have an input alarm"
          runbook: docs/guides/runbook.md#streamtscsensorfaults

      # Each worker's alarm is weighted by its device count, which may be one outlier. `class_mix`
      # is excluded, since it also follows daily and weekly cycles.
      - alert: StreamTscDrift
        expr: |
          sum by (namespace, pipeline, kind) (
            (stream_tsc_open_alarms{kind=~"channel_drift|confidence"} > bool 0)
              * ignoring (kind) group_left stream_tsc_active_devices
          ) / ignoring (kind) group_left sum by (namespace, pipeline) (stream_tsc_active_devices) > 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.pipeline }}'s input has drifted from its training data ({{ $labels.kind }})"
          runbook: docs/guides/runbook.md#streamtscdrift

      - alert: StreamTscAccuracyLow
        expr: |
          sum by (namespace, pipeline) (
            stream_tsc_active_devices and ignoring (kind) stream_tsc_open_alarms{kind="error_rate"} > 0
          ) / sum by (namespace, pipeline) (stream_tsc_active_devices) > 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.pipeline }} is far less accurate than its model's baseline"
          runbook: docs/guides/runbook.md#streamtscaccuracylow

      # One label can cover thousands of predictions, so the minimum applies to the label count.
      - alert: StreamTscAccuracyFalling
        expr: |
          sum by (namespace, pipeline) (increase(stream_tsc_correct_predictions_total[1d] offset 1h))
            / sum by (namespace, pipeline) (increase(stream_tsc_labelled_predictions_total[1d] offset 1h))
          - sum by (namespace, pipeline) (increase(stream_tsc_correct_predictions_total[1h]))
            / sum by (namespace, pipeline) (increase(stream_tsc_labelled_predictions_total[1h])) > 0.1
          and sum by (namespace, pipeline) (
            increase(stream_tsc_labels_total[1h]) - increase(stream_tsc_unmatched_labels_total[1h])
          ) >= 200
          and sum by (namespace, pipeline) (
            increase(stream_tsc_labels_total[1d] offset 1h)
              - increase(stream_tsc_unmatched_labels_total[1d] offset 1h)
          ) >= 200
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.pipeline }}'s accuracy is over 10 points below that of the day before"
          runbook: docs/guides/runbook.md#streamtscaccuracyfalling
