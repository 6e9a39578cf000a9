{{- /* Helm renders in reverse order of name, so these messages come before any other template's error. */}}
{{- $image := .Values.deployment.image.name }}
{{- if regexMatch "(^|/)oxide-cloud-controller-manager$" $image }}
{{- fail (printf "deployment.image.name is %s, Oxide's own image, which cannot run under this chart: remove deployment.image from your values, set `registry`, and upgrade with --reset-values" $image) }}
{{- end }}
{{- if not (hasKey .Values "port") }}
{{- fail "--reuse-values keeps the old chart's defaults in place of this chart's: upgrade with --reset-values or --reset-then-reuse-values" }}
{{- end }}
