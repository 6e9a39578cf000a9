{{- /* The program would refuse these only once its pod had started, or, for a gate, not at all. */}}
{{- $known := .Files.Get "files/flags.yaml" | fromYaml }}
{{- range $flag, $_ := .Values.flags }}
{{- if not (has $flag $known.flags) }}
{{- fail (printf "flags.%s is not a flag of %s, which has: %s" $flag (include "provider.program" $) (join ", " $known.flags)) }}
{{- end }}
{{- end }}
{{- $gates := keys (.Values.featureGates | default dict) }}
{{- range get (.Values.flags | default dict) "feature-gates" | toString | nospace | splitList "," | compact }}
{{- $gates = append $gates (splitList "=" . | first) }}
{{- end }}
{{- range $gates }}
{{- if not (has . $known.featureGates) }}
{{- fail (printf "%s is not a feature gate of %s, which has: %s" . (include "provider.program" $) (join ", " $known.featureGates)) }}
{{- end }}
{{- end }}
