"""Computes the capacity planning tables in the docs from recorded measurements.

python -m benchmarks.sizing
"""

from math import ceil

# From `make bench-service`. Maps samples per message to (samples per second, samples per device
# after its first window). Both runs have 10,000 devices.
BACKLOGS = {1: (250_638, 96), 16: (284_751, 384)}
WINDOW = 128
WORKER_BYTES = 500e6  # from the same table
MONITORING_OVERHEAD = 0.14  # that benchmark's model has no drift reference
DEVICE_BYTES = 6_145  # from `stream-tsc inspect`

TARGET_UTILIZATION = 0.7
SNAPSHOT_COPIES = 2
PARTITIONS_PER_WORKER = 2
FLEET_SIZES = 1_000, 100_000, 10_000_000
WORKLOADS = (1, 1), (50, 16), (50, 1)  # (Hz, samples per message)


def compute_steady_rate(samples_per_message):
    """Attribute all time to the samples after the first window, which is one cheap message."""
    measured_rate, steady_sample_count = BACKLOGS[samples_per_message]
    return measured_rate * steady_sample_count / (WINDOW + steady_sample_count)


def compute_planned_rate(samples_per_message):
    return compute_steady_rate(samples_per_message) * (1 - MONITORING_OVERHEAD) * TARGET_UTILIZATION


def format_rate_rows():
    for samples_per_message in BACKLOGS:
        steady = round(compute_steady_rate(samples_per_message), -3)
        planned = round(compute_planned_rate(samples_per_message), -3)
        yield f"| {samples_per_message} | {steady:,.0f} | {planned:,.0f} |"


def format_fleet_rows():
    for device_count in FLEET_SIZES:
        for sample_rate, samples_per_message in WORKLOADS:
            worker_count = ceil(
                device_count * sample_rate / compute_planned_rate(samples_per_message)
            )
            worker_gigabytes = (
                WORKER_BYTES + device_count / worker_count * DEVICE_BYTES * (1 + SNAPSHOT_COPIES)
            ) / 1e9
            yield (
                f"| {device_count:,} | {sample_rate} Hz | {samples_per_message} | {worker_count:,} "
                f"| {worker_gigabytes:.1f} GB | {worker_gigabytes * worker_count:,.1f} GB "
                f"| {worker_count * PARTITIONS_PER_WORKER:,} |"
            )


if __name__ == "__main__":
    print(*format_rate_rows(), "", *format_fleet_rows(), sep="\n")
