# A playground: a Redis Cluster under a surge, through heatsink, with a dashboard.
# Nothing here is secured, so every port is published on loopback only.
#
#   docker compose -f deploy/compose.yaml up --build

name: heatsink

x-node: &node
  image: redis:8
  command: [redis-server, --cluster-enabled, "yes", --protected-mode, "no", --save, ""]
  # Containers come back at other addresses, so each start makes a new Cluster.
  tmpfs: [/data]
  healthcheck:
    test: [CMD, redis-cli, ping]
    interval: 1s
    retries: 30

services:
  redis-1: *node
  redis-2: *node
  redis-3: *node

  cluster:
    image: redis:8
    depends_on:
      redis-1: {condition: service_healthy}
      redis-2: {condition: service_healthy}
      redis-3: {condition: service_healthy}
    entrypoint: [timeout, "60", sh, -ec]
    command:
      - |
        formed() { redis-cli -h "$$1" cluster info | grep -q cluster_state:ok; }
        formed redis-1 || redis-cli --cluster create redis-1:6379 redis-2:6379 redis-3:6379 --cluster-yes
        until formed redis-1 && formed redis-2 && formed redis-3; do sleep 1; done

  heatsink:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args: [VERSION]
    depends_on:
      cluster: {condition: service_completed_successfully}
    command: [serve, --config, /etc/heatsink/heatsink.yaml]
    configs:
      - {source: heatsink, target: /etc/heatsink/heatsink.yaml}
    volumes: ["journal:/var/lib/heatsink"]
    ports: ["127.0.0.1:6380:6380", "127.0.0.1:9380:9380"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 256m
    stop_grace_period: 40s

  # At most 5,000 commands a second, for about an hour: a hot key for each
  # mechanism, among cold ones.
  load:
    image: redis:8
    depends_on: [heatsink]
    init: true
    entrypoint: [sh, -c]
    command:
      - |
        send() { redis-benchmark -h heatsink -p 6380 -c 10 -q -n "$$@" >/dev/null; }
        for round in $$(seq 3000); do
          send 10 SET celebrity "post $$round"
          send 2000 GET celebrity
          send 800 INCR orders
          send 800 INCR views:42
          send 800 INCR likes:42
          send 500 -r 10000 SET user:__rand_int__ profile
          sleep 1
        done

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    depends_on: [prometheus]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/heatsink.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/heatsink.json:/var/lib/grafana/dashboards/heatsink.json:ro
    ports: ["127.0.0.1:3000:3000"]

configs:
  heatsink:
    content: |
      listen: 0.0.0.0:6380
      admin: 0.0.0.0:9380
      redis:
        url: [redis://redis-1:6379, redis://redis-2:6379, redis://redis-3:6379]
      buffer:
        journal: /var/lib/heatsink
      rules:
        - match: celebrity
          reads: cached
        - match: "views:*"
          increments: deferred
        - match: "likes:*"
          salt: 3 # auto would leave so light a load alone

volumes:
  journal:
