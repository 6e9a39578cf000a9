apiVersion: batch/v1
kind: Job
metadata: {name: timed}
spec:
  completions: 3
  parallelism: 2
  template:
    metadata:
      annotations: {pod-complete.stage.kwok.x-k8s.io/delay: 6s}
    spec:
      restartPolicy: Never
      containers: [{name: work, image: example.com/work, resources: {requests: {cpu: 100m}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: untimed}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: work, image: example.com/work, resources: {requests: {cpu: 100m}}}]
