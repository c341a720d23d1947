version: "2"

linters:
  # On top of errcheck, govet, ineffassign, staticcheck and unused: those that find bugs.
  enable:
    - asasalint
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - unconvert
    - wastedassign

  settings:
    govet:
      enable: [nilness, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      rules:
        # Imports point one way, and a client library belongs to its own leaf package.
        base:
          list-mode: strict
          files: ["**/retry/*.go", "**/observe/*.go", "**/store/driver/*.go", "!$test"]
          allow: [$gostd]
        store:
          list-mode: strict
          files: ["**/store/*.go", "**/store/memory/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/go-json-experiment/json
            - golang.org/x/sync
            - golang.org/x/time
            - github.com/semel-go/semel/observe$
            - github.com/semel-go/semel/retry$
            - github.com/semel-go/semel/store$
            - github.com/semel-go/semel/store/driver$
            - github.com/semel-go/semel/internal/
        consumer:
          list-mode: strict
          files: ["**/consumer/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/go-json-experiment/json
            - golang.org/x/sync
            - golang.org/x/time
            - github.com/semel-go/semel/observe$
            - github.com/semel-go/semel/retry$
            - github.com/semel-go/semel/store$
            - github.com/semel-go/semel/internal/
        outbox:
          list-mode: strict
          files: ["**/outbox/*.go", "!$test"]
          allow:
            - $gostd
            - golang.org/x/sync
            - github.com/semel-go/semel/consumer$
            - github.com/semel-go/semel/observe$
            - github.com/semel-go/semel/retry$
            - github.com/semel-go/semel/store$
            - github.com/semel-go/semel/internal/
        stores:
          files: ["**/store/**", "!$test"]
          deny:
            - {pkg: github.com/semel-go/semel/consumer, desc: a store knows nothing of consumers}
            - {pkg: github.com/semel-go/semel/brokers, desc: a store knows nothing of brokers}
            - {pkg: github.com/semel-go/semel/outbox, desc: a store has its contract in internal/outboxdb}
        tooling:
          files: [$all, "!$test", &programs "!**/{bench,cmd,examples,faults,internal/open,internal/testing/browser,internal/testing/servers,internal/testing/testenv,internal/testing/withservers}/**"]
          deny:
            - {pkg: github.com/semel-go/semel/internal/open, desc: it links every client library}
            - {pkg: github.com/semel-go/semel/internal/testing/servers, desc: it links every client library}
            - {pkg: github.com/semel-go/semel/internal/testing/testenv, desc: it links every client library}
            - {pkg: github.com/nats-io/nats-server, desc: the server is for tests and examples}
            - {pkg: github.com/twmb/franz-go/pkg/kfake, desc: the fake cluster is for tests}
        pgx:
          files: [$all, "!$test", *programs, "!**/store/postgres/**"]
          deny: [{pkg: github.com/jackc/pgx, desc: it belongs to store/postgres}]
        redis:
          files: [$all, "!$test", *programs, "!**/store/redis/**"]
          deny: [{pkg: github.com/redis/go-redis, desc: it belongs to store/redis}]
        sqlite:
          files: [$all, "!$test", *programs, "!**/store/sqlite/**"]
          deny: [{pkg: modernc.org/sqlite, desc: it belongs to store/sqlite}]
        nats:
          files: [$all, "!$test", *programs, "!**/store/natskv/**", "!**/brokers/nats/**", "!**/internal/natsconn/**"]
          deny: [{pkg: github.com/nats-io/nats.go, desc: it belongs to store/natskv and brokers/nats}]
        kafka:
          files: [$all, "!$test", *programs, "!**/brokers/kafka/**"]
          deny:
            - {pkg: github.com/segmentio/kafka-go, desc: it belongs to brokers/kafka}
            - {pkg: github.com/twmb/franz-go, desc: it belongs to brokers/kafka}
        watermill:
          files: [$all, "!$test", *programs, "!**/brokers/watermill/**"]
          deny: [{pkg: github.com/ThreeDotsLabs, desc: it belongs to brokers/watermill}]
        opentelemetry:
          files: [$all, "!$test", *programs, "!**/telemetry/**"]
          deny: [{pkg: go.opentelemetry.io, desc: it belongs to telemetry}]

  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/semel-go/semel]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
