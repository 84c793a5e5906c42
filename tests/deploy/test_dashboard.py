import json
import re
from itertools import product

from deploy.grafana.dashboard import DASHBOARD_PATH, GRID_COLUMN_COUNT, render_dashboard_json
from deploy.grafana.queries import PIPELINE_MATCHER

DASHBOARD = json.loads(DASHBOARD_PATH.read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]


def test_committed_dashboard_matches_generator():
    assert DASHBOARD_PATH.read_text() == render_dashboard_json(), "run `make dashboard`"


def test_every_panel_has_unit_description_and_unique_title():
    assert len({panel["title"] for panel in PANELS}) == len(PANELS) > 0
    for panel in PANELS:
        assert panel["description"]
        assert panel["fieldConfig"]["defaults"]["unit"]


def test_panels_fit_grid_without_overlap():
    cells = [
        cell
        for position in (panel["gridPos"] for panel in DASHBOARD["panels"])
        for cell in product(
            range(position["x"], position["x"] + position["w"]),
            range(position["y"], position["y"] + position["h"]),
        )
    ]
    assert len(set(cells)) == len(cells)
    assert max(cells)[0] == GRID_COLUMN_COUNT - 1


def test_every_selector_filters_by_percent_encoded_pipeline():
    for query in (target["expr"] for panel in PANELS for target in panel["targets"]):
        assert PIPELINE_MATCHER in query
        assert all(
            suffix.startswith("{" + PIPELINE_MATCHER)
            for suffix in re.split(r"stream_tsc_\w+", query)[1:]
        )
        assert "$" not in query.replace(PIPELINE_MATCHER, "").replace("$__rate_interval", "")
