# Every setting, at its default. docs/configuration.md explains each one.

listen: 127.0.0.1:6380
admin: 127.0.0.1:9380
mode: active
socket_mode: umask

tls:
  cert_file: ""
  key_file: ""
  client_ca_file: ""

redis:
  url: redis://127.0.0.1:6379
  username: ""
  password_file: ""
  auth: password
  aws: {service: elasticache, cache_name: "", region: ""}
  timeout: 5s
  key_prefix: "heatsink:"
  tls:
    ca_file: ""
    cert_file: ""
    key_file: ""
    server_name: ""
  sentinel:
    master: ""
    addresses: []
    username: ""
    password_file: ""

hotkey:
  threshold: 50
  bandwidth: 1mb
  cooldown: 10s
  max_keys: 4096

cache:
  size: 64mb
  max_age: 1s

pacing:
  shard_cpu: 60%
  max_wait: 20ms

buffer:
  interval: 100ms
  journal: ""
  fsync: interval

salt:
  rate_per_part: 5000
  max_width: 32
  fold_interval: 1s
  cooldown: 1m

scripts:
  declared_keys_only: false
  counters:
    # - sha: 0123456789abcdef0123456789abcdef01234567   # from SCRIPT LOAD
    #   amount: 1             # it adds ARGV[1]

limits:
  clients: 20000
  client_memory: 192mb

rules:
  # - match: "profile:*"
  #   reads: cached
  # - match: "likes:*"
  #   salt: auto
  #   max_stale: 1s
  # - match: "views:*"        # also needs buffer.journal
  #   increments: deferred
  # - match: "page:*"
  #   lease: 2s
  # - match: "stock:*"
  #   scripts: shared
  # - match: "audit:*"
  #   writes: direct
  # - match: "session:*"
  #   redact: true
