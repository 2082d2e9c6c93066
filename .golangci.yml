version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
  settings:
    depguard:
      # The layers, from the bottom up. docs/development.md draws them.
      rules:
        # The bottom layer imports only itself, and glob.
        base:
          files: ["**/internal/base/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/heatsink/heatsink/internal/base/
            - github.com/heatsink/heatsink/internal/redis/glob
          deny:
            - pkg: github.com/heatsink/heatsink/
        # These stand alone: no socket, no Redis client and no configuration.
        mechanisms:
          files: ["**/hotkey/*.go", "**/cache/*.go", "**/buffer/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/heatsink/heatsink/internal/base/
          deny:
            - pkg: github.com/heatsink/heatsink/
            - pkg: net
            - pkg: github.com/redis/
        # Settings and reports are plain values, for any layer above.
        config:
          files: ["**/config/*.go", "**/internal/report/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/heatsink/heatsink/hotkey
            - github.com/heatsink/heatsink/internal/base/
            - github.com/heatsink/heatsink/internal/redis/glob
          deny:
            - pkg: github.com/heatsink/heatsink/
        # This speaks to Redis, and knows nothing of clients or hot keys.
        redis:
          files: ["**/internal/redis/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/heatsink/heatsink/buffer
            - github.com/heatsink/heatsink/config
            - github.com/heatsink/heatsink/internal/base/
            - github.com/heatsink/heatsink/internal/redis/
            - github.com/heatsink/heatsink/internal/report
          deny:
            - pkg: github.com/heatsink/heatsink/
        # The contract knows neither of its sides.
        pipeline:
          files: ["**/internal/pipeline/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/heatsink/heatsink/internal/base/
            - github.com/heatsink/heatsink/internal/redis/
            - github.com/heatsink/heatsink/internal/report
          deny:
            - pkg: github.com/heatsink/heatsink/
        # The mechanisms know a connection only by the contract.
        relief:
          files: ["**/internal/relief/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/heatsink/heatsink/proxy
            - pkg: github.com/heatsink/heatsink/internal/operator/
            - pkg: github.com/heatsink/heatsink/internal/test/
        # The proxy reaches every mechanism through package relief.
        proxy:
          files: ["**/proxy/*.go", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/heatsink/heatsink/hotkey
            - pkg: github.com/heatsink/heatsink/cache
            - pkg: github.com/heatsink/heatsink/buffer
            - pkg: github.com/heatsink/heatsink/internal/relief/
            - pkg: github.com/heatsink/heatsink/internal/operator/
            - pkg: github.com/heatsink/heatsink/internal/test/
        # Connection state knows nothing of them at all.
        state:
          files: ["**/proxy/internal/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/heatsink/heatsink/internal/base/
            - github.com/heatsink/heatsink/internal/pipeline
            - github.com/heatsink/heatsink/internal/redis/
            - github.com/heatsink/heatsink/internal/report
            - github.com/heatsink/heatsink/proxy/internal/
          deny:
            - pkg: github.com/heatsink/heatsink/
  exclusions:
    presets:
      - std-error-handling # Close, and printing

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/heatsink/heatsink

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
