{{- /* Helm renders in reverse order of name, so these messages come before any other template's error. */}}
{{- $image := .Values.deployment.image.name }}
{{- if regexMatch "(^|/)oxide-cloud-controller-manager$" $image }}
{{- fail (printf "deployment.image.name is %s, Oxide's own image, which cannot run under this chart: remove deployment.image from your values, set `registry`, and upgrade with --reset-values" $image) }}
{{- end }}
{{- if not (hasKey .Values "port") }}
{{- fail "--reuse-values keeps the old chart's defaults in place of this chart's: upgrade with --reset-values or --reset-then-reuse-values" }}
{{- end }}
{{- /* The schema could require these, but its message would come before the ones above. */}}
{{- range list "oxide" "placeholders" "podDisruptionBudget" "serviceMonitor" "alerts" }}
{{- if not (hasKey $.Values .) }}
{{- fail (printf "missing property '%s': a key with nothing under it deletes its defaults, so remove the key" .) }}
{{- end }}
{{- end }}
{{- /* The program would refuse these only once its pod had started. */}}
{{- $known := .Files.Get "files/flags.yaml" | fromYaml }}
{{- range $flag, $_ := .Values.flags }}
{{- if not (has $flag $known.flags) }}
{{- fail (printf "flags.%s is not a flag of %s, which has: %s" $flag (include "ccm.program" $) (join ", " $known.flags)) }}
{{- end }}
{{- end }}
{{- $gates := list }}
{{- range get (.Values.flags | default dict) "feature-gates" | toString | nospace | splitList "," | compact }}
{{- $gates = append $gates (splitList "=" . | first) }}
{{- end }}
{{- range $gates }}
{{- if not (has . $known.featureGates) }}
{{- fail (printf "%s is not a feature gate of %s, which has: %s" . (include "ccm.program" $) (join ", " $known.featureGates)) }}
{{- end }}
{{- end }}
