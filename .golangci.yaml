version: "2"
run:
  timeout: 30m
  build-tags: [e2e, conformance, real, guest, bench, image]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocyclo
    - intrange
    - misspell
    - nilerr
    - unconvert
    - usestdlibvars
  settings:
    gocyclo:
      min-complexity: 20
    misspell:
      mode: restricted
    depguard:
      rules:
        product-is-not-simulated:
          files: ["**/pkg/**", "**/cmd/**", "!$test", "!**/oxidetest/**"]
          deny:
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok
              desc: only the product's tests may import the simulator
        rack-is-the-judge:
          files: ["**/kwok/rack/**"]
          deny:
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg
              desc: the simulated rack shares no logic with the product
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/karpenterprovideroxide/karpenter-provider-oxide]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
