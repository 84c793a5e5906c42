"""The dashboard's panels. Counters are summed over workers before any ratio or quantile."""

from collections.abc import Sequence

from grafana_foundation_sdk.builders import stat, timeseries

from deploy.grafana.panels import BAD, GOOD, WARNING, build_stat_panel, build_time_series_panel
from deploy.grafana.queries import (
    LONG_INTERVAL,
    PIPELINE_MATCHER,
    default_to_zero,
    divide_by_total,
    divide_rates,
    estimate_quantile,
    select_series,
    sum_by,
    sum_increase,
    sum_rate,
)
from stream_tsc.core.events import DEVICE_KINDS, FLEET_KINDS

NO_LABELS = "no labels"
ACCURACY = divide_rates(
    "correct_predictions_total", "labelled_predictions_total", interval=LONG_INTERVAL
)
FLAGGED_FRACTION = divide_rates(
    "flagged_predictions_total", "predictions_total", interval=LONG_INTERVAL
)
WORKERS = select_series("model_info")
# `up` has no pipeline label, and a worker that is down exports no other series.
TARGETS = f"up and on (job, instance) present_over_time({WORKERS}[1d])"
REJECTED_RATE = sum_rate(
    "dead_letters_total", interval=LONG_INTERVAL, extra_matchers='reason!~"bad_label|no_channels"'
)
# An alert for a worker that was never scraped has no pipeline label.
FIRING_ALERTS = (
    f'ALERTS{{alertstate="firing", {PIPELINE_MATCHER}}} or '
    'ALERTS{alertstate="firing", pipeline="", alertname=~"StreamTsc.*"}'
)


def _count_open_alarms(kinds: Sequence[str]) -> str:
    return select_series("open_alarms", f'kind=~"{"|".join(kinds)}"')


ROWS: dict[str, list[stat.Panel | timeseries.Panel]] = {
    "Overview": [
        build_stat_panel(
            "Workers serving",
            "The fraction of this pipeline's workers that are scraped, healthy and ready.",
            "percentunit",
            default_to_zero(
                f"sum({select_series('ready')} * {select_series('healthy')}) / count({TARGETS})"
            ),
            {0: BAD, 0.51: WARNING, 1: GOOD},
        ),
        build_stat_panel(
            "Predictions",
            "Per second, over five minutes. At 0, input has stopped or completes no window.",
            "ops",
            default_to_zero(sum_rate("predictions_total", interval=LONG_INTERVAL)),
            {0: BAD, 1e-6: GOOD},
        ),
        build_stat_panel(
            "Time behind",
            "The age of the last record processed, in the partition with the highest lag.",
            "s",
            f"max({select_series('consumer_lag_seconds')})",
            {0: GOOD, 10: WARNING, 120: BAD},
        ),
        build_stat_panel(
            "Latency, p99",
            "From an input record's timestamp to its prediction's send, over five minutes.",
            "s",
            estimate_quantile(0.99, "latency_seconds", interval=LONG_INTERVAL),
            {0: GOOD, 1: WARNING, 2.5: BAD},
        ),
        build_stat_panel(
            "Firing alerts",
            "0 if the alert rules are not loaded. The Alerts panel lists them by name.",
            "short",
            default_to_zero(f"count({FIRING_ALERTS})"),
            {0: GOOD, 1: BAD},
        ),
        build_stat_panel(
            "Messages refused",
            "Dead letters per input message over five minutes, except bad_label and no_channels.",
            "percentunit",
            f"{REJECTED_RATE} / ({sum_rate('messages_total', interval=LONG_INTERVAL)} > 0)",
            {0: GOOD, 0.001: WARNING, 0.05: BAD},
        ),
        build_stat_panel(
            "Suspect input",
            "The fraction of predictions over five minutes whose device had an open alarm.",
            "percentunit",
            FLAGGED_FRACTION,
            {0: GOOD, 0.05: WARNING, 0.2: BAD},
        ),
        build_stat_panel(
            "Live accuracy",
            "Over the predictions that were labelled in the last five minutes.",
            "percentunit",
            ACCURACY,
            {0: BAD, 0.6: WARNING, 0.8: GOOD},
            NO_LABELS,
        ),
    ],
    "Throughput and lag": [
        build_time_series_panel(
            "Throughput",
            "Consumed and produced per second, summed over workers.",
            "ops",
            {name: sum_rate(f"{name}_total") for name in ("messages", "samples", "predictions")},
        ),
        build_time_series_panel(
            "Unread messages",
            "By partition. If all grow, add workers; if one does, its devices send too much.",
            "short",
            {"{{partition}}": f"max by (partition) ({select_series('consumer_lag_messages')})"},
        ),
        build_time_series_panel(
            "Time behind by partition",
            "The age of the last record processed, or 0 with nothing unread.",
            "s",
            {"{{partition}}": f"max by (partition) ({select_series('consumer_lag_seconds')})"},
        ),
        build_time_series_panel(
            "Devices",
            "Devices in memory on all workers, and idle devices evicted in five minutes.",
            "short",
            {
                "active": sum_by(select_series("active_devices")),
                "evicted": sum_increase("evicted_devices_total"),
            },
        ),
    ],
    "Latency by stage": [
        build_time_series_panel(
            "Latency",
            "From an input record's timestamp to its prediction's send, so lag is part of it.",
            "s",
            {
                f"p{level}": estimate_quantile(level / 100, "latency_seconds")
                for level in (50, 95, 99)
            },
        ),
        build_time_series_panel(
            "Time per batch, p99",
            "How long each stage takes for one batch.",
            "s",
            {"{{stage}}": estimate_quantile(0.99, "stage_seconds", "stage")},
        ),
        build_time_series_panel(
            "Where the time goes",
            "The fraction of time spent in each stage, as the maximum over workers.",
            "percentunit",
            {"{{stage}}": f"max by (stage) ({sum_rate('stage_seconds_sum', 'stage, instance')})"},
        ),
    ],
    "Classes and confidence": [
        build_time_series_panel(
            "Class mix",
            "The fraction of predictions in each class.",
            "percentunit",
            {"{{class}}": divide_by_total("predictions_total", "predictions_total", "class")},
        ),
        build_time_series_panel(
            "Confidence",
            "The probability of the predicted class. A decrease is an early sign of drift.",
            "percentunit",
            {
                "mean": divide_rates("confidence_sum", "confidence_count"),
                "p10": estimate_quantile(0.1, "confidence"),
            },
        ),
        build_time_series_panel(
            "Events",
            "Debounced class changes in five minutes, by the new class.",
            "short",
            {"{{class}}": sum_increase("events_total", "class")},
        ),
    ],
    "Drift and sensor health": [
        build_time_series_panel(
            "Open device alarms",
            "By kind. The topic NAME.drift names the devices and channels.",
            "short",
            {"{{kind}}": sum_by(_count_open_alarms(DEVICE_KINDS), "kind")},
        ),
        build_time_series_panel(
            "Open fleet alarms",
            "By kind. Each worker aggregates its own devices and raises its own alarms.",
            "short",
            {"{{kind}}": sum_by(_count_open_alarms(FLEET_KINDS), "kind")},
        ),
        build_time_series_panel(
            "Drift score",
            "Each channel's distance from the training data, from 0 to 1. Alarms above 0.3.",
            "none",
            {
                "{{channel}}": divide_by_total(
                    "drift_score_total", "drift_blocks_total", "channel", LONG_INTERVAL
                )
            },
            "no input, or a model with no reference",
        ),
        build_time_series_panel(
            "Alarms raised",
            "In five minutes, by kind. Includes alarms that were cleared between scrapes.",
            "short",
            {"{{kind}}": sum_increase("alarms_total", "kind")},
        ),
    ],
    "Live accuracy": [
        build_time_series_panel(
            "Accuracy",
            "Over five minutes of labels, with the fraction of predictions with an input alarm.",
            "percentunit",
            {"accuracy": ACCURACY, "suspect input": FLAGGED_FRACTION},
            NO_LABELS,
        ),
        build_time_series_panel(
            "Recall",
            "By the true class, over five minutes of labels.",
            "percentunit",
            {
                "{{class}}": divide_rates(
                    "correct_predictions_total",
                    "labelled_predictions_total",
                    "class",
                    LONG_INTERVAL,
                )
            },
            NO_LABELS,
        ),
        build_time_series_panel(
            "Labels",
            "In five minutes. An unmatched one found no prediction: check its device and times.",
            "short",
            {
                "consumed": sum_increase("labels_total"),
                "unmatched": sum_increase("unmatched_labels_total"),
            },
        ),
    ],
    "Data quality": [
        build_time_series_panel(
            "Dead letters",
            "Messages rejected in five minutes, by reason. The topic NAME.dead has each one.",
            "short",
            {"{{reason}}": f"{sum_increase('dead_letters_total', 'reason')} > 0"},
            "none",
        ),
        build_time_series_panel(
            "Dropped samples",
            "The fraction of samples dropped, by reason.",
            "percentunit",
            {"{{reason}}": divide_by_total("dropped_samples_total", "samples_total", "reason")},
        ),
        build_time_series_panel(
            "Timing repairs",
            "Values filled, samples resampled or reordered, and windows restarted, each second.",
            "ops",
            {"{{rule}}": sum_rate("timing_repairs_total", "rule")},
        ),
        build_time_series_panel(
            "Devices in two partitions",
            "Found in five minutes. Any means that the input is not keyed by device.",
            "short",
            {"devices": sum_increase("spread_devices_total")},
        ),
    ],
    "Workers and model versions": [
        build_time_series_panel(
            "Workers by model",
            "Two lines for longer than a rollout mean that a worker missed or rejected the file.",
            "short",
            {"{{model}}": sum_by(WORKERS, "model")},
        ),
        build_time_series_panel(
            "Partitions by worker",
            "A worker with none is standing by, or cannot reach the brokers.",
            "short",
            {"{{instance}}": sum_by(select_series("assigned_partitions"), "instance")},
        ),
        build_time_series_panel(
            "CPU",
            "Of one core, by worker. Lag grows if it stays near 100%. Linux only.",
            "percentunit",
            {"{{instance}}": sum_rate("process_cpu_seconds_total", "instance")},
        ),
        build_time_series_panel(
            "Memory",
            "Resident, by worker. It grows with the device count. Linux only.",
            "bytes",
            {"{{instance}}": sum_by(select_series("process_resident_memory_bytes"), "instance")},
        ),
        build_time_series_panel(
            "Disruptions",
            "In five minutes. A rebalance may fail a commit; a cold start loses devices' windows.",
            "short",
            {
                name.replace("_", " "): sum_increase(f"{name}_total")
                for name in ("interruptions", "failed_commits", "cold_starts")
            },
        ),
        build_time_series_panel(
            "Model changes",
            "Model files loaded and rejected in five minutes, counted once by each worker.",
            "short",
            {
                "swapped": sum_increase("model_swaps_total"),
                "refused": sum_increase("refused_models_total"),
            },
        ),
        build_time_series_panel(
            "Snapshots",
            "State written to the topic NAME.state each second.",
            "Bps",
            {"written": sum_rate("snapshot_bytes_total")},
        ),
        build_time_series_panel(
            "Alerts",
            "Those that Prometheus's rules are firing, by name.",
            "short",
            {"{{alertname}}": f"count by (alertname) ({FIRING_ALERTS})"},
            "none",
        ),
    ],
}
