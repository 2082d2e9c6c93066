# promtool test rules alerts_test.yml
# Each case has series that should fire the alert, and some that shouldn't.
rule_files: [alerts.yml]
tests:
  - name: a sidecar stops answering; so does something that isn't one
    interval: 1m
    input_series:
      - {series: 'up{job="app",instance="a"}', values: 1 1 0x30}
      - {series: 'heatsink_build_info{job="app",instance="a"}', values: 1 1 stale}
      - {series: 'up{job="app",instance="b"}', values: 1x32}
      - {series: 'heatsink_build_info{job="app",instance="b"}', values: 1x32}
      - {series: 'up{job="other",instance="c"}', values: 0x32}
    alert_rule_test:
      - {alertname: HeatsinkDown, eval_time: 4m}
      - alertname: HeatsinkDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: app, severity: critical}
            exp_annotations:
              summary: "Sidecars that don't answer: 1. Their applications may have no Redis."
              runbook: docs/monitoring.md#heatsinkdown

  - name: one shard fails often, one seldom, and one is idle
    interval: 1m
    input_series:
      - {series: 'heatsink_shard_commands_total{job="app",shard="sick"}', values: 0+1000x10}
      - {series: 'heatsink_shard_errors_total{job="app",shard="sick"}', values: 0+500x10}
      - {series: 'heatsink_shard_commands_total{job="app",shard="well"}', values: 0+1000x10}
      - {series: 'heatsink_shard_errors_total{job="app",shard="well"}', values: 0+10x10}
      - {series: 'heatsink_shard_commands_total{job="app",shard="idle"}', values: 0x10}
      - {series: 'heatsink_shard_errors_total{job="app",shard="idle"}', values: 0x10}
    alert_rule_test:
      - alertname: HeatsinkShardFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: app, shard: sick, severity: critical}
            exp_annotations:
              summary: 50% of the commands for sick fail.
              runbook: docs/monitoring.md#heatsinkshardfailing

  - name: a key is merged but saves nothing, and is too hot only in sum; hotter ones are cached and split
    interval: 1m
    input_series:
      - {series: 'heatsink_hot_key_sent_per_second{job="app",instance="a",key="queue",db="0",shard="s"}', values: 6000x10}
      - {series: 'heatsink_hot_key_width{job="app",instance="a",key="queue",db="0",shard="s"}', values: 1x10}
      - {series: 'heatsink_hot_key_sent_per_second{job="app",instance="b",key="queue",db="0",shard="s"}', values: 6000x10}
      - {series: 'heatsink_hot_key_width{job="app",instance="b",key="queue",db="0",shard="s"}', values: 1x10}
      - {series: 'heatsink_hot_key_handled{job="app",instance="a",key="queue",db="0",shard="s",actions="merged"}', values: 0x10}
      - {series: 'heatsink_hot_key_requests_per_second{job="app",instance="a",key="star",db="0",shard="s",kind="read"}', values: 90000x10}
      - {series: 'heatsink_hot_key_sent_per_second{job="app",instance="a",key="star",db="0",shard="s"}', values: 3x10}
      - {series: 'heatsink_hot_key_width{job="app",instance="a",key="star",db="0",shard="s"}', values: 1x10}
      - {series: 'heatsink_hot_key_sent_per_second{job="app",instance="a",key="board",db="0",shard="s"}', values: 40000x10}
      - {series: 'heatsink_hot_key_width{job="app",instance="a",key="board",db="0",shard="s"}', values: 8x10}
      - {series: 'heatsink_hot_key_handled{job="app",instance="a",key="board",db="0",shard="s",actions="split"}', values: 1x10}
    alert_rule_test:
      - alertname: HeatsinkHotKeyUnhandled
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: app, key: queue, db: "0", shard: s, severity: warning}
            exp_annotations:
              summary: queue sends 12k requests a second on to s.
              runbook: docs/monitoring.md#heatsinkhotkeyunhandled

  - name: a key is handled, and what is left of it is still too much
    interval: 1m
    input_series:
      - {series: 'heatsink_hot_key_sent_per_second{job="app",instance="a",key="likes",db="0",shard="s"}', values: 15000x10}
      - {series: 'heatsink_hot_key_width{job="app",instance="a",key="likes",db="0",shard="s"}', values: 1x10}
      - {series: 'heatsink_hot_key_handled{job="app",instance="a",key="likes",db="0",shard="s",actions="merged"}', values: 1x10}
    alert_rule_test:
      - alertname: HeatsinkHotKeyUnhandled
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: app, key: likes, db: "0", shard: s, severity: warning}
            exp_annotations:
              summary: likes sends 15k requests a second on to s.
              runbook: docs/monitoring.md#heatsinkhotkeyunhandled

  - name: one sidecar loses some while it runs, and one before it is first scraped
    interval: 1m
    input_series:
      - {series: 'heatsink_lost_increments_total{job="app",instance="a"}', values: 0x20 5x40}
      - {series: 'heatsink_lost_increments_total{job="app",instance="b"}', values: _x20 7x40}
      - {series: 'heatsink_lost_increments_total{job="app",instance="c"}', values: 0x60}
    alert_rule_test:
      - {alertname: HeatsinkIncrementsLost, eval_time: 19m}
      - alertname: HeatsinkIncrementsLost
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: app, severity: warning}
            exp_annotations:
              summary: "Sidecars that have lost acknowledged increments: 2."
              runbook: docs/monitoring.md#heatsinkincrementslost
      - {alertname: HeatsinkIncrementsLost, eval_time: 50m}

  - name: one journal keeps failing, and one recovers
    interval: 1m
    input_series:
      - {series: 'heatsink_journal_state{job="app",instance="a",state="failing"}', values: 1x10}
      - {series: 'heatsink_journal_state{job="app",instance="b",state="failing"}', values: 1 1 0x8}
      - {series: 'heatsink_journal_state{job="app",instance="b",state="ok"}', values: 0 0 1x8}
    alert_rule_test:
      - alertname: HeatsinkJournalFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: app, severity: warning}
            exp_annotations:
              summary: "Sidecars that can't write their journal, and so don't defer: 1."
              runbook: docs/monitoring.md#heatsinkjournalfailing

  - name: clients are dropped at one limit all the time, and at another once
    interval: 1m
    input_series:
      - {series: 'heatsink_clients_dropped_total{job="app",limit="clients"}', values: 0+3x20}
      - {series: 'heatsink_clients_dropped_total{job="app",limit="client_memory"}', values: 0 0 1x18}
    alert_rule_test:
      - alertname: HeatsinkDroppingClients
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: app, limit: clients, severity: warning}
            exp_annotations:
              summary: Clients keep being dropped at the limit on clients.
              runbook: docs/monitoring.md#heatsinkdroppingclients

  - name: one file stays bad, and one is mended
    interval: 1m
    input_series:
      - {series: 'heatsink_config_last_reload_successful{job="app",instance="a"}', values: 1 0x10}
      - {series: 'heatsink_config_last_reload_successful{job="app",instance="b"}', values: 1 0 1x9}
    alert_rule_test:
      - alertname: HeatsinkReloadFailed
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: app, severity: warning}
            exp_annotations:
              summary: "Sidecars with a bad configuration file, which won't survive a restart: 1."
              runbook: docs/monitoring.md#heatsinkreloadfailed
