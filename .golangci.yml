version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    forbidigo:
      forbid:
        - {pattern: '^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$', msg: each event brings the core its time}
    depguard:
      rules:
        # Each of these rules lists all of our packages that the files may import. Only the wiring may import an engine's.
        base:
          files: ["**/internal/base/**", "!$test"]
          list-mode: lax
          deny: &ours [{pkg: github.com/warmpath/warmpath, desc: imports point one way; if docs/architecture.md allows this one then add it to .golangci.yml}]
          allow:
            - github.com/warmpath/warmpath/internal/base
        index:
          files: ["**/internal/index/**", "**/prefixindex/**", "**/policies/**", "**/health/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/warmpath/warmpath/internal/base
            - github.com/warmpath/warmpath/internal/index
            - github.com/warmpath/warmpath/internal/prompt/blockkey
        prompt:
          files: ["**/internal/prompt/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/warmpath/warmpath/internal/base
            - github.com/warmpath/warmpath/internal/prompt
            - github.com/warmpath/warmpath/internal/index
            - github.com/warmpath/warmpath/prefixindex
            - github.com/warmpath/warmpath/internal/observe/record
        engine:
          files: ["**/internal/engine/**", "!**/internal/engine/auto/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/warmpath/warmpath/internal/base
            - github.com/warmpath/warmpath/internal/engine$
            - github.com/warmpath/warmpath/internal/engine/wire
            - github.com/warmpath/warmpath/internal/prompt/pyjson
            - github.com/warmpath/warmpath/internal/prompt/traits
        relay:
          files: ["**/internal/relay/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/warmpath/warmpath/internal/base
            - github.com/warmpath/warmpath/internal/engine$
        dispatch:
          files: ["**/internal/dispatch/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/warmpath/warmpath/internal/base
            - github.com/warmpath/warmpath/internal/dispatch/scheduler
            - github.com/warmpath/warmpath/internal/index
            - github.com/warmpath/warmpath/policies
            - github.com/warmpath/warmpath/health
            - github.com/warmpath/warmpath/internal/engine$
            - github.com/warmpath/warmpath/internal/observe/record
        pool:
          files: ["**/internal/pool/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/warmpath/warmpath/internal/base
            - github.com/warmpath/warmpath/internal/dispatch
            - github.com/warmpath/warmpath/internal/relay
            - github.com/warmpath/warmpath/internal/engine$
            - github.com/warmpath/warmpath/internal/observe/record
        cachefeed:
          files: ["**/internal/cachefeed/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/warmpath/warmpath/internal/base
            - github.com/warmpath/warmpath/internal/cachefeed
            - github.com/warmpath/warmpath/internal/dispatch/scheduler
            - github.com/warmpath/warmpath/internal/prompt
        fleet:
          files: ["**/internal/fleet/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/warmpath/warmpath/internal/base
            - github.com/warmpath/warmpath/internal/fleet/
            - github.com/warmpath/warmpath/internal/split
            - github.com/warmpath/warmpath/internal/cachefeed
            - github.com/warmpath/warmpath/internal/pool
            - github.com/warmpath/warmpath/internal/dispatch
            - github.com/warmpath/warmpath/internal/relay
            - github.com/warmpath/warmpath/internal/prompt
            - github.com/warmpath/warmpath/health
            - github.com/warmpath/warmpath/internal/engine$
            - github.com/warmpath/warmpath/internal/observe/record
        tenant:
          files: ["**/internal/tenant/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/warmpath/warmpath/internal/base
            - github.com/warmpath/warmpath/internal/observe/record
        exchange:
          files: ["**/internal/exchange/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/warmpath/warmpath/internal/tenant
            - github.com/warmpath/warmpath/internal/base
            - github.com/warmpath/warmpath/internal/fleet$
            - github.com/warmpath/warmpath/internal/pool
            - github.com/warmpath/warmpath/internal/dispatch
            - github.com/warmpath/warmpath/internal/relay
            - github.com/warmpath/warmpath/internal/prompt$
            - github.com/warmpath/warmpath/policies
            - github.com/warmpath/warmpath/internal/engine$
            - github.com/warmpath/warmpath/internal/observe/record
        gateway:
          files: ["**/internal/gateway/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/warmpath/warmpath/internal/tenant
            - github.com/warmpath/warmpath/internal/base
            - github.com/warmpath/warmpath/internal/exchange
            - github.com/warmpath/warmpath/internal/fleet$
            - github.com/warmpath/warmpath/internal/fleet/discovery
            - github.com/warmpath/warmpath/internal/dispatch$
            - github.com/warmpath/warmpath/internal/relay
            - github.com/warmpath/warmpath/internal/prompt$
            - github.com/warmpath/warmpath/internal/engine$
            - github.com/warmpath/warmpath/internal/observe/record
            - github.com/warmpath/warmpath/internal/observe/telemetry
        split:
          files: ["**/internal/split/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/warmpath/warmpath/internal/base
        flags:
          files: ["**/internal/cli/flags/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/warmpath/warmpath/internal/base
        observers:
          files: ["**/internal/observe/**", "**/internal/experiment/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/warmpath/warmpath/internal/base
            - github.com/warmpath/warmpath/internal/cli/flags
            - github.com/warmpath/warmpath/internal/observe
            - github.com/warmpath/warmpath/internal/prompt
            - github.com/warmpath/warmpath/internal/index
            - github.com/warmpath/warmpath/prefixindex
        replica:
          files: ["**/internal/replica/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/warmpath/warmpath/internal/base
            - github.com/warmpath/warmpath/internal/replica
            - github.com/warmpath/warmpath/internal/fleet$
            - github.com/warmpath/warmpath/internal/pool
            - github.com/warmpath/warmpath/internal/dispatch
            - github.com/warmpath/warmpath/internal/index
            - github.com/warmpath/warmpath/internal/observe/record
        doctor:
          files: ["**/internal/doctor/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/warmpath/warmpath/internal/base
            - github.com/warmpath/warmpath/internal/fleet/encoding
            - github.com/warmpath/warmpath/internal/cachefeed
            - github.com/warmpath/warmpath/internal/prompt
            - github.com/warmpath/warmpath/internal/engine$
        router:
          files: ["**/router/*.go", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/warmpath/warmpath/internal/lab, desc: the router needs nothing of the lab}
            - {pkg: github.com/warmpath/warmpath/internal/cli, desc: the command line is above the router}
        lab:
          files: ["**/internal/lab/**", "!**/internal/lab/worker/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/warmpath/warmpath/internal/engine/, desc: only the wiring imports an engine's package}
            - {pkg: github.com/warmpath/warmpath/internal/cli, desc: the command line is above the lab}
        fasthttp:
          files: ["**/internal/**", "**/router/*.go", "!**/internal/gateway/*.go", "!**/internal/relay/*.go"]
          list-mode: lax
          deny: [{pkg: github.com/valyala/fasthttp, desc: its types stay in gateway and relay}]
        pure:
          files: ["**/internal/dispatch/**", "**/internal/index/**", "**/policies/**", "**/health/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: sync, desc: the core has no lock}
            - {pkg: context, desc: the core never waits}
            - {pkg: log, desc: the core returns notices}
            - {pkg: net, desc: the core has no I/O}
            - {pkg: os, desc: the core has no I/O}
            - {pkg: github.com/warmpath/warmpath/internal/base/wait, desc: the core never waits}
  exclusions:
    rules:
      - {linters: [forbidigo], path-except: '^(internal/(dispatch|index)|policies|health)/'}
      - {linters: [forbidigo], path: '_test\.go$'}
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
    - goimports
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
