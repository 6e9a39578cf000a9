# How a pod starts and is deleted on a guest, as KWOK stages. Labels and annotations are those of Karpenter's test suites.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-run}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - {key: .metadata.deletionTimestamp, operator: DoesNotExist}
  next:
    statusTemplate: |
      {{ $now := Now | Quote }}
      {{ $ready := Healthy .metadata.labels }}
      {{ $hostIPs := HostIPs .spec.nodeName }}
      {{ $podIPs := $hostIPs }}
      {{ if not .spec.hostNetwork }}{{ $podIPs = or .status.podIPs (PodIPs .spec.nodeName .metadata.uid) }}{{ end }}
      phase: Running
      {{ with Problem .metadata.annotations }}
      message: {{ . | Quote }}
      {{ end }}
      {{ if not .status.startTime }}
      startTime: {{ $now }}
      {{ end }}
      {{ if $hostIPs }}
      hostIP: {{ (index $hostIPs 0).ip | Quote }}
      hostIPs: [{{ range $hostIPs }}{ip: {{ .ip | Quote }}}, {{ end }}]
      podIP: {{ (index $podIPs 0).ip | Quote }}
      podIPs: [{{ range $podIPs }}{ip: {{ .ip | Quote }}}, {{ end }}]
      {{ end }}
      conditions:
      - {type: Initialized, status: "True", lastTransitionTime: {{ $now }}}
      - {type: ContainersReady, status: "{{ if $ready }}True{{ else }}False{{ end }}", lastTransitionTime: {{ $now }}}
      - {type: Ready, status: "{{ if $ready }}True{{ else }}False{{ end }}", lastTransitionTime: {{ $now }}}
      containerStatuses:
      {{ range .spec.containers }}
      - {name: {{ .name | Quote }}, image: {{ .image | Quote }}, started: true, ready: {{ $ready }}, state: {running: {startedAt: {{ $now }}}}}
      {{ end }}
      initContainerStatuses:
      {{ range .spec.initContainers }}
      - name: {{ .name | Quote }}
        image: {{ .image | Quote }}
        ready: true
        {{ if eq (or .restartPolicy "") "Always" }}
        started: true
        state: {running: {startedAt: {{ $now }}}}
        {{ else }}
        state: {terminated: {exitCode: 0, reason: Completed, startedAt: {{ $now }}, finishedAt: {{ $now }}}}
        {{ end }}
      {{ end }}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-delete}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - {key: .metadata.deletionTimestamp, operator: Exists}
  delay:
    durationFrom: {expressionFrom: '.metadata.annotations["pod-delete.stage.kwok.x-k8s.io/delay"]'}
  next: {delete: true}
