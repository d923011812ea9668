version: "2"

run:
  tests: true
  build-tags: [docker, versions, modules]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - misspell
    - unconvert
    - unparam
    - wastedassign
  exclusions:
    presets:
      - std-error-handling # Close, Flush and Print

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable:
    - gofmt
