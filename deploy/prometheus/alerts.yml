# Each alert fires once for a job, not once for each sidecar, and has a section in docs/monitoring.md.
groups:
  - name: heatsink
    rules:
      - alert: HeatsinkDown
        expr: count by (job) (up == 0 and on (job, instance) last_over_time(heatsink_build_info[6h]))
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Sidecars that don't answer: {{ $value }}. Their applications may have no Redis."
          runbook: docs/monitoring.md#heatsinkdown

      - alert: HeatsinkShardFailing
        expr: |
          sum by (job, shard) (rate(heatsink_shard_errors_total[2m]))
            / sum by (job, shard) (rate(heatsink_shard_commands_total[2m])) > 0.05
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the commands for {{ $labels.shard }} fail."
          runbook: docs/monitoring.md#heatsinkshardfailing

      - alert: HeatsinkHotKeyUnhandled
        # A tenth or so of what a shard can do. Fit it to yours. It goes by what is sent, whatever is done for the key.
        expr: |
          sum by (job, key, db, shard) (
            heatsink_hot_key_sent_per_second / heatsink_hot_key_width and ignoring (actions) heatsink_hot_key_handled == 1
              or heatsink_hot_key_sent_per_second
          ) > 10000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.key }} sends {{ $value | humanize }} requests a second on to {{ $labels.shard }}."
          runbook: docs/monitoring.md#heatsinkhotkeyunhandled

      - alert: HeatsinkIncrementsLost
        # The second part is for a loss before the first scrape, as in a replay.
        expr: |
          count by (job) (
            increase(heatsink_lost_increments_total[15m]) > 0
              or (heatsink_lost_increments_total > 0 unless last_over_time(heatsink_lost_increments_total[1h] offset 15m))
          )
        labels: {severity: warning}
        annotations:
          summary: "Sidecars that have lost acknowledged increments: {{ $value }}."
          runbook: docs/monitoring.md#heatsinkincrementslost

      - alert: HeatsinkJournalFailing
        expr: count by (job) (heatsink_journal_state{state="failing"} == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Sidecars that can't write their journal, and so don't defer: {{ $value }}."
          runbook: docs/monitoring.md#heatsinkjournalfailing

      - alert: HeatsinkDroppingClients
        expr: sum by (job, limit) (rate(heatsink_clients_dropped_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Clients keep being dropped at the limit on {{ $labels.limit }}."
          runbook: docs/monitoring.md#heatsinkdroppingclients

      - alert: HeatsinkReloadFailed
        expr: count by (job) (heatsink_config_last_reload_successful == 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Sidecars with a bad configuration file, which won't survive a restart: {{ $value }}."
          runbook: docs/monitoring.md#heatsinkreloadfailed
