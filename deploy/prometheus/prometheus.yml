# For Compose. For an existing Prometheus, copy the scrape job and alerts.yml.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: stream-tsc
    static_configs:
      - targets: ["stream-tsc:9464"]
