rule_files: [../docker/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="clpd", instance="a"}', values: "1x5 0x30"}
      - {series: 'clpd_requests_total{status="200"}', values: "0+100x35"}
      - {series: 'clpd_requests_total{status="500"}', values: "0x5 0+10x30"}
      - {series: 'clpd_shed_requests_total{reason="queue"}', values: "0x5 0+5x30"}
      - {series: clpd_photos_total, values: "0+100x35"}
      - {series: clpd_plates_total, values: "0x35"}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 4m, exp_samples: []}
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: "{}", value: 4}]
  - name: a working camera does not mask a failed one
    interval: 1m
    input_series:
      - {series: 'clpd_camera_state{camera="gate", state="watching"}', values: 1x10}
      - {series: 'clpd_camera_state{camera="gate", state="frozen"}', values: 0x10}
      - {series: 'clpd_camera_state{camera="yard", state="frozen"}', values: 1x10}
    alert_rule_test:
      - eval_time: 5m
        alertname: ClpdCameraUnwell
        exp_alerts:
          - exp_labels: {severity: critical, camera: yard, state: frozen}
            exp_annotations: {summary: The camera yard is frozen.}
  - name: overload, duplicate, storage, allow-list and expiry alerts fire only on their causes
    interval: 1m
    input_series:
      - {series: 'clpd_camera_state{camera="gate", state="overloaded"}', values: "0x20 1 0 1 0 1 0 1 0 1 0"}
      - {series: 'clpd_camera_duplicate{camera="gate"}', values: "0x10 1 1 0x7 1x9"}
      - {series: clpd_storage_available, values: "1x20 0x10"}
      - {series: clpd_storage_dropped_events_total, values: "0x20 1x10"}
      - {series: 'clpd_allow_list_skipped_rows{instance="a"}', values: "0x20 1x10"}
      - {series: 'clpd_allow_list_readable{instance="b"}', values: "1x20 0x10"}
      - {series: 'clpd_deliveries_total{receiver="mqtt", outcome="lost"}', values: "_x21 3x9"}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 20m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 29m
        exp_samples:
          - {labels: '{alertname="ClpdCameraOverloaded"}', value: 1}
          - {labels: '{alertname="ClpdCameraDuplicate"}', value: 1}
          - {labels: '{alertname="ClpdStorageFailing"}', value: 1}
          - {labels: '{alertname="ClpdEventsNotStored"}', value: 1}
          - {labels: '{alertname="ClpdAllowListInvalid"}', value: 2}
          - {labels: '{alertname="ClpdPassesLost"}', value: 1}
