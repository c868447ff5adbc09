version: "2"

run:
  build-tags: [lab]

linters:
  default: standard
  enable:
    - asciicheck
    - bidichk
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - thelper
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    gocritic:
      disabled-checks: [mapKey] # Tables of bad input have odd keys on purpose.
    gocognit:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true
    thelper:
      test:
        begin: false
  exclusions:
    presets:
      - comments
      - std-error-handling

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [github.com/quorate-io/quorate]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
