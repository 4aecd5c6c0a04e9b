# docker compose up                              the service and Prometheus
# docker compose --profile grafana up            and a dashboard
# docker compose up clpd-gpu prometheus          the service on an NVIDIA GPU instead
# Needs Compose 2.24 or later, for the optional .env.
name: clpd

x-hardened: &hardened
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: json-file, options: {max-size: 20m}}

x-clpd: &clpd
  <<: *hardened
  env_file: [{path: .env, required: false}]
  # The container's own address stays fixed; CLPD_PUBLISH sets the one on the host.
  environment: {CLPD_HOST: 0.0.0.0, CLPD_PORT: "8000", CLPD_API_KEYS: "${CLPD_API_KEYS:-}"}
  ports: ["${CLPD_PUBLISH:-127.0.0.1:8000}:8000"]
  # The image sets CLPD_DATA_DIRECTORY=/data, where the cameras' events are stored.
  volumes: ["./model_store:/models:ro", "./config:/config:ro", "data:/data"]
  stop_grace_period: 60s

services:
  clpd:
    <<: *clpd
    image: clpd-service:cpu
    pull_policy: build
    build: {context: ., dockerfile: docker/Dockerfile}
    mem_limit: 2g

  clpd-gpu:
    <<: *clpd
    profiles: [gpu]
    image: clpd-service:cuda
    pull_policy: build
    build: {context: ., dockerfile: docker/Dockerfile, args: {DEVICE: cuda}}
    command: [serve, --device, cuda, --max-queue, "1024"]
    mem_limit: 12g
    networks: {default: {aliases: [clpd]}}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  prometheus:
    <<: *hardened
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./docker/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    <<: *hardened
    profiles: [grafana]
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    tmpfs: [/tmp]
    volumes: ["./docker/grafana/provisioning:/etc/grafana/provisioning:ro", "grafana:/var/lib/grafana"]
    # No account exists, so there is no password: anonymous local users have read-only access.
    environment:
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/clpd.json

volumes:
  data:
  prometheus:
  grafana:
