groups:
  - name: clpd
    rules:
      - alert: ClpdDown
        expr: up{job="clpd"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not respond."}
      - alert: ClpdFailing
        expr: sum(rate(clpd_requests_total{status="500"}[5m])) / sum(rate(clpd_requests_total{route!~"/health.*|/metrics"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Over 1% of requests fail. The log has the causes."}
      - alert: ClpdShedding
        expr: sum(rate(clpd_shed_requests_total{reason!="client_gone"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Requests are being refused or dropped. Add cores or replicas."}
      - alert: ClpdFindsNoPlates
        expr: sum by (instance) (increase(clpd_photos_total[6h])) > 1000 and sum by (instance) (increase(clpd_plates_total[6h])) == 0
        labels: {severity: warning}
        annotations: {summary: "Images are posted to {{ $labels.instance }}, but show no plates."}
      - alert: ClpdCameraUnwell
        expr: clpd_camera_state{state!~"watching|connecting|overloaded"} == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The camera {{ $labels.camera }} is {{ $labels.state }}."}
      - alert: ClpdCameraOverloaded
        # An average, since the state comes and goes with the traffic.
        expr: avg_over_time(clpd_camera_state{state="overloaded"}[5m]) > 0.25
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The camera {{ $labels.camera }} is overloaded, and may miss vehicles. Add cores, or lower its frame rate."}
      - alert: ClpdCameraDropsFrames
        expr: rate(clpd_camera_dropped_frames_total[5m]) / rate(clpd_camera_frames_total[5m]) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The camera {{ $labels.camera }} drops over 20% of its frames. Add cores."}
      - alert: ClpdCameraSeesNoPasses
        expr: increase(clpd_camera_passes_total[3d]) == 0 and clpd_camera_passes_total offset 3d
        labels: {severity: warning}
        annotations: {summary: "The camera {{ $labels.camera }} has seen no vehicle for three days."}
      - alert: ClpdCameraDuplicate
        # Two replicas overlap briefly during a rolling update.
        expr: clpd_camera_duplicate == 1
        for: 3m
        labels: {severity: critical}
        annotations: {summary: "Several replicas have a camera named {{ $labels.camera }}."}
      - alert: ClpdReceiverAway
        expr: min_over_time(clpd_deliveries_waiting[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Events are waiting for {{ $labels.receiver }}."}
      - alert: ClpdPassesLost
        # The second term covers events that expired while the service was down: that series is new.
        expr: >-
          increase(clpd_deliveries_total{outcome="lost"}[15m]) > 0
          or (clpd_deliveries_total{outcome="lost"} > 0 unless clpd_deliveries_total offset 15m)
        labels: {severity: critical}
        annotations: {summary: "Events for {{ $labels.receiver }} were lost."}
      - alert: ClpdStorageFailing
        expr: clpd_storage_available == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The event store of {{ $labels.instance }} is failing. /health has the cause."}
      - alert: ClpdEventsNotStored
        expr: increase(clpd_storage_dropped_events_total[15m]) > 0
        labels: {severity: critical}
        annotations: {summary: "Events of {{ $labels.instance }} are missing from the history."}
      - alert: ClpdAllowListInvalid
        expr: clpd_allow_list_skipped_rows > 0 or clpd_allow_list_readable == 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "known_plates is unreadable or has invalid rows. /cameras has the details."}
