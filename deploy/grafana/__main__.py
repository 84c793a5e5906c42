"""Writes the dashboard's JSON."""

from deploy.grafana.dashboard import DASHBOARD_PATH, render_dashboard_json

DASHBOARD_PATH.write_text(render_dashboard_json())
print(DASHBOARD_PATH)
