manifests: [../../../../kwok/examples/manifests/nodes.yaml, job-manifests.yaml]
# Shorter than a pod of the Job runs, so the run would end early if it did not wait for them.
settle: 3s
expect:
  podsRunningWithin: 2m
