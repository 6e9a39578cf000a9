rack: {quota: {cpus: 2}}
manifests: [../../../../kwok/examples/manifests/nodes.yaml, ../../../../kwok/examples/manifests/web.yaml, batch.yaml]
settle: 5s
patience: 20s
expect: {podsRunningWithin: 1m}
