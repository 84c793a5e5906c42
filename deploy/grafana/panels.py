"""Builders for stat and time series panels."""

from collections.abc import Mapping

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models.common import (
    BigValueColorMode,
    BigValueGraphMode,
    DataSourceRef,
    LegendDisplayMode,
    LegendPlacement,
)
from grafana_foundation_sdk.models.dashboard import Threshold, ThresholdsMode

DATA_SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
GOOD, WARNING, BAD, NEUTRAL = "green", "orange", "red", "text"


def build_stat_panel(
    title: str,
    description: str,
    unit: str,
    query: str,
    threshold_colors: Mapping[float, str],
    empty_text: str = "no data",
) -> stat.Panel:
    """Show the latest value of `query`, colored by the highest threshold that it reaches."""
    # A panel with no data uses the base color, so that color must be neutral.
    steps = [Threshold(None, NEUTRAL), *(Threshold(*step) for step in threshold_colors.items())]
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .unit(unit)
        .no_value(empty_text)
        .datasource(DATA_SOURCE)
        .with_target(prometheus.Dataquery().ref_id("A").expr(query).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .thresholds(dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps))
        .color_mode(BigValueColorMode.VALUE)
        .graph_mode(BigValueGraphMode.NONE)
        .height(4)
    )


def build_time_series_panel(
    title: str, description: str, unit: str, queries: Mapping[str, str], empty_text: str = "no data"
) -> timeseries.Panel:
    """Plot `queries`, which maps legend formats to PromQL expressions."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(LegendDisplayMode.LIST)
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .unit(unit)
        .no_value(empty_text)
        .datasource(DATA_SOURCE)
        .legend(legend.placement(LegendPlacement.BOTTOM))
        .min(0)
        .height(8)
    )
    for ref_id, (name, query) in zip("ABCDEFGH", queries.items(), strict=False):
        target = prometheus.Dataquery().ref_id(ref_id).expr(query).legend_format(name)
        panel.with_target(target.range())
    return panel
