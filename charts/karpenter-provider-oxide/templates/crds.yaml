{{- /* Templates, because Helm never upgrades what is in a chart's crds directory. */}}
{{- if .Values.crds.install }}
{{- $files := .Files.Glob "files/crds/*.yaml" }}
{{- if not $files }}
{{- fail "this copy of the chart has no CRDs: run hack/chart-crds.sh (part of `make build`), or use the chart that `make dist` packages" }}
{{- end }}
{{- range $path, $_ := $files }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- /* Deleting a CRD would delete every NodeClaim, and with them the nodes. */}}
{{- $_ := merge $crd (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) }}
---
{{ omit $crd "status" | toYaml }}
{{- end }}
{{- end }}
