rack: {sleds: [{count: 2, cpus: 4}]}
manifests: [update-manifests.yaml]
localStorageClasses: [local]
settle: 2s
patience: 30s
steps:
- loseSled: {}
- {after: 1s, expungeSled: {}}
expect: {noDiskLost: true}
