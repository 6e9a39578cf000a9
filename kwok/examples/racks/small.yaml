# Six sleds that take their time, shared with another team.
quota: {cpus: 256, memory: 2Ti, storage: 10Ti}
otherUsage: {cpus: 64, memory: 256Gi}
sleds: [{count: 6, cpus: 128, memory: 800Gi}]
latency: {api: 20ms, diskCreate: 2s, start: 2s, boot: 5s, stop: 2s}
