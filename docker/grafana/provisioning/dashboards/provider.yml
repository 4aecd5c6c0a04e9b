apiVersion: 1
providers:
  - {name: clpd, type: file, options: {path: /etc/grafana/provisioning/dashboards}}
