global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: clpd
    static_configs:
      - targets: ["clpd:8000"]
