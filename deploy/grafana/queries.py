"""Builders for PromQL expressions that are filtered by the selected pipeline."""

from stream_tsc.service.observability.metric_families import NAMESPACE

# Percent-encoding leaves valid pipeline names unchanged, and prevents PromQL injection.
PIPELINE_MATCHER = 'pipeline="${pipeline:percentencode}"'
RATE_INTERVAL = "$__rate_interval"
# Labels and drift blocks arrive in bursts, so their ratios need a longer window.
LONG_INTERVAL = "5m"


def select_series(name: str, extra_matchers: str = "") -> str:
    matchers = f"{PIPELINE_MATCHER}, {extra_matchers}" if extra_matchers else PIPELINE_MATCHER
    return f"{NAMESPACE}_{name}{{{matchers}}}"


def sum_by(expression: str, by: str = "") -> str:
    return f"sum by ({by}) ({expression})" if by else f"sum({expression})"


def sum_rate(
    name: str, by: str = "", interval: str = RATE_INTERVAL, extra_matchers: str = ""
) -> str:
    return sum_by(f"rate({select_series(name, extra_matchers)}[{interval}])", by)


def sum_increase(name: str, by: str = "") -> str:
    return sum_by(f"increase({select_series(name)}[{LONG_INTERVAL}])", by)


def divide_rates(
    numerator: str, denominator: str, by: str = "", interval: str = RATE_INTERVAL
) -> str:
    """Divide two rates. The result is empty, not 0 or NaN, where the denominator is 0."""
    return f"{sum_rate(numerator, by, interval)} / ({sum_rate(denominator, by, interval)} > 0)"


def divide_by_total(
    numerator: str, denominator: str, by: str, interval: str = RATE_INTERVAL
) -> str:
    """Divide the rate of each `by` group of `numerator` by the total rate of `denominator`."""
    total = sum_rate(denominator, interval=interval)
    return f"{sum_rate(numerator, by, interval)} / on () group_left () ({total} > 0)"


def estimate_quantile(
    level: float, histogram: str, by: str = "", interval: str = RATE_INTERVAL
) -> str:
    buckets = sum_rate(f"{histogram}_bucket", f"le, {by}" if by else "le", interval)
    return f"histogram_quantile({level}, {buckets})"


def default_to_zero(expression: str) -> str:
    return f"{expression} or vector(0)"
