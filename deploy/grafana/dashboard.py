"""Assembles the dashboard from its rows and template variables."""

from itertools import count
from pathlib import Path

from grafana_foundation_sdk.builders.dashboard import (
    Dashboard,
    DatasourceVariable,
    QueryVariable,
    Row,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    VariableRefresh,
    VariableSort,
)

from deploy.grafana.panels import DATA_SOURCE
from deploy.grafana.rows import ROWS

DASHBOARD_PATH = Path(__file__).with_name("dashboards") / "stream-tsc.json"
GRID_COLUMN_COUNT, MAX_PANELS_PER_LINE = 24, 4


def render_dashboard_json() -> str:
    pipeline = (
        QueryVariable("pipeline")
        .label("Pipeline")
        .datasource(DATA_SOURCE)
        .query("label_values(stream_tsc_model_info, pipeline)")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(VariableSort.ALPHABETICAL_ASC)
        .allow_custom_value(False)
    )
    dashboard = (
        Dashboard("stream-tsc")
        .uid("stream-tsc")
        .description("Service health, consumer lag, drift and accuracy")
        .time("now-30m", "now")
        .refresh("10s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(pipeline)
    )
    ids = count(1)
    for title, panels in ROWS.items():
        dashboard.with_row(Row(title).id(next(ids)))
        for panel in panels:
            dashboard.with_panel(
                panel.id(next(ids)).span(GRID_COLUMN_COUNT // min(len(panels), MAX_PANELS_PER_LINE))
            )
    return JSONEncoder(sort_keys=True, indent=2).encode(dashboard.build()) + "\n"
