manifests: [rendered.yaml]
settle: 3s
patience: 30s
expect: {podsRunningWithin: 1m}
