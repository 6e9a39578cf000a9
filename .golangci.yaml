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
        # The provider's layers. Each may import only those below it. A trailing $ matches one package alone.
        #   cloudprovider, controllers > corepatch > offering, instance > launchtemplate, nodedata > capacity, bootstrap, drift, instancetype
        provider-base:
          list-mode: lax
          files: ["**/pkg/operator/internal/bootstrap/**", "**/pkg/operator/internal/capacity/**", "**/pkg/operator/internal/drift/**", "**/pkg/operator/internal/instancetype/**", "!$test"]
          deny:
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/
              desc: these packages use no other layer of the provider
        provider-launchtemplate:
          list-mode: lax
          files: ["**/pkg/operator/internal/launchtemplate/**", "!$test"]
          allow:
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/bootstrap$
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity$
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift$
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype$
          deny:
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/
              desc: launchtemplate is below offering and instance
        provider-nodedata:
          list-mode: lax
          files: ["**/pkg/operator/internal/nodedata/**", "!$test"]
          allow:
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift$
          deny:
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/
              desc: what a node holds does not depend on how it is launched or healed
        provider-offering-and-instance:
          list-mode: lax
          files: ["**/pkg/operator/internal/offering/**", "**/pkg/operator/internal/instance/**", "!$test"]
          allow:
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity$
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype$
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate$
          deny:
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/
              desc: planning and launching meet only in launchtemplate and capacity
        provider-corepatch:
          list-mode: lax
          files: ["**/pkg/operator/internal/corepatch/**", "!$test"]
          allow:
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/offering$
          deny:
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/
              desc: a patch knows the provider only by Karpenter's interface
        provider-cloudprovider:
          list-mode: lax
          files: ["**/pkg/operator/internal/cloudprovider/**", "!$test"]
          allow:
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/bootstrap$
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity$
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift$
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance$
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype$
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate$
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/offering$
          deny:
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/
              desc: Karpenter's interface knows no controller and no patch
        provider-controllers:
          list-mode: lax
          files: ["**/pkg/operator/internal/controllers/**", "!$test"]
          allow:
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/bootstrap$
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity$
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/periodic$
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/corepatch$
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift$
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance$
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype$
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate$
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/nodedata$
            - github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/offering$
          deny:
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/
              desc: a controller uses neither another controller nor Karpenter's interface
        # The CCM's layers.
        ccm-decisions-are-pure:
          files: ["**/loadbalancer/plan/*.go", "**/loadbalancer/ipam/*.go", "**/loadbalancer/placement/*.go", "**/loadbalancer/proxy/haproxy/*.go", "**/pkg/internal/servicespec/*.go", "**/pkg/internal/firewallrules/*.go", "!$test"]
          deny:
            - pkg: k8s.io/client-go
              desc: decisions are pure, with values in and values out
            - pkg: k8s.io/klog
              desc: decisions are pure, with values in and values out
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory
              desc: decisions are pure, with values in and values out
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/firewall
              desc: decisions are pure, with values in and values out
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/addresses
              desc: decisions are pure, with values in and values out
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/garbagecollection
              desc: decisions are pure, with values in and values out
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placeholder
              desc: decisions are pure, with values in and values out
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/proxy$
              desc: decisions are pure, with values in and values out
        ccm-ipam-and-placement-are-leaves:
          files: ["**/loadbalancer/ipam/*.go", "**/loadbalancer/placement/*.go", "!$test"]
          deny:
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm
              desc: only package plan joins IPAM, placement and nodes
        ccm-below-the-load-balancer:
          files: ["**/pkg/ccm/internal/instances/*.go", "**/pkg/ccm/internal/nodes/*.go", "**/pkg/ccm/internal/firewall/*.go", "!$test"]
          deny:
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer$
              desc: only the load balancer knows of Frontends and their addresses
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan
              desc: only the load balancer knows of Frontends and their addresses
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam
              desc: only the load balancer knows of Frontends and their addresses
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/addresses
              desc: only the load balancer knows of Frontends and their addresses
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/garbagecollection
              desc: only the load balancer knows of Frontends and their addresses
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/companion
              desc: only the load balancer knows of Frontends and their addresses
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placeholder
              desc: only the load balancer knows of Frontends and their addresses
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/proxy
              desc: only the load balancer knows of Frontends and their addresses
        ccm-collection-knows-no-kind-of-address:
          files: ["**/loadbalancer/garbagecollection/*.go", "!$test"]
          deny:
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/addresses
              desc: addresses are read and written through ipam.Client
            - pkg: github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory
              desc: addresses are read and written through ipam.Client
        ccm-does-not-link-karpenter:
          files: ["**/pkg/ccm/**", "!$test"]
          deny:
            - pkg: sigs.k8s.io/karpenter
              desc: the CCM runs without Karpenter, and spells out the few names that it needs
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
