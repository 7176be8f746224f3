# docker compose -f deploy/compose.yaml up --build                    simulated workers
# docker compose -f deploy/compose.yaml --profile sglang up --build   and real SGLang on two GPUs
#
# No API keys are set, so ports are published on loopback only. Calls through them come from Docker's
# address, hence --allow-open-admin. NATS publishes none and uses TLS;
# NATS_PASSWORD replaces its password. See docs/reference/metrics.md and docs/reference/replicas.md.
name: warmpath

x-warmpath: &warmpath
  build: ..
  restart: unless-stopped

x-router: &router
  <<: *warmpath
  command: >-
    --worker-urls http://workers:31000 http://workers:31001 http://workers:31002 http://workers:31003
    --nats-url tls://nats:4222 --nats-user warmpath --nats-ca-cert-paths /nats-ca/ca.crt --allow-open-admin
  depends_on: [workers, nats]
  environment:
    WARMPATH_NATS_PASSWORD: &nats-password ${NATS_PASSWORD:-for-this-demo-only}
  volumes: ["tokenizer:/tmp", "nats-ca:/nats-ca:ro"]

x-sglang: &sglang
  profiles: [sglang]
  image: ${SGLANG_IMAGE:-lmsysorg/sglang:latest}
  command: >-
    python3 -m sglang.launch_server --model-path ${MODEL:-Qwen/Qwen2.5-0.5B-Instruct}
    --host 0.0.0.0 --port 30000 --enable-cache-report --enable-metrics
  environment: [HF_TOKEN]
  shm_size: 32g
  volumes: ["models:/root/.cache/huggingface"]

services:
  router:
    <<: *router
    ports: ["127.0.0.1:30000:30000"]

  router-2:
    <<: *router
    ports: ["127.0.0.1:30001:30000"]

  nats:
    image: nats:2.11
    command: [--user, warmpath, --pass, *nats-password, --tls, --tlscert, /nats-ca/ca.crt, --tlskey, /nats-key/nats.key]
    depends_on: {nats-certificate: {condition: service_completed_successfully}}
    restart: unless-stopped
    volumes: ["nats-ca:/nats-ca:ro", "nats-key:/nats-key:ro"]

  # Makes NATS a self-signed certificate, once. The routers get it without its key.
  nats-certificate:
    image: golang:1.27.3 # It has OpenSSL, and the Dockerfile needs it anyway.
    command:
      - sh
      - -c
      - >-
        test -s /nats-ca/ca.crt -a -s /nats-key/nats.key ||
        openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=nats -addext subjectAltName=DNS:nats
        -keyout /nats-key/nats.key -out /nats-ca/ca.crt
    volumes: ["nats-ca:/nats-ca", "nats-key:/nats-key"]

  workers:
    <<: *warmpath
    command: sim-worker --host 0.0.0.0 --port 31000 --workers 4 --stream-interval 8
    # They write their tokenizer under /tmp, and tell the router to read it there.
    volumes: ["tokenizer:/tmp"]

  traffic:
    <<: *warmpath
    command: bench replay --url http://router:30000 --workload rag --rate 2 --duration-secs 3600
    depends_on: [router]

  traffic-2:
    <<: *warmpath
    command: bench replay --url http://router-2:30000 --workload chat --rate 2 --duration-secs 3600
    depends_on: [router-2]

  prometheus:
    image: prom/prometheus:v3.5.0
    command: --config.file=/etc/prometheus/prometheus.yaml --storage.tsdb.path=/prometheus
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    depends_on: [prometheus]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/warmpath.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro

  sglang-router:
    <<: *warmpath
    profiles: [sglang]
    command: --worker-urls http://sglang-0:30000 http://sglang-1:30000 --allow-open-admin
    environment: [HF_TOKEN]
    ports: ["127.0.0.1:30100:30000"]
    stop_grace_period: 190s # The router gives streams 180 s to finish.

  sglang-0:
    <<: *sglang
    deploy: {resources: {reservations: {devices: [{driver: nvidia, device_ids: ["0"], capabilities: [gpu]}]}}}

  sglang-1:
    <<: *sglang
    deploy: {resources: {reservations: {devices: [{driver: nvidia, device_ids: ["1"], capabilities: [gpu]}]}}}

volumes:
  models:
  nats-ca:
  nats-key:
  tokenizer:
