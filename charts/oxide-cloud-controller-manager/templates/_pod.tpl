{{/* An upgrade with --reuse-values lacks the defaults of values newer than the release, so these allow for their absence. */}}

{{- define "ccm.hostNetwork" -}}
{{- if ne (toString .Values.hostNetwork) "false" }}true{{ end }}
{{- end }}

{{/* The part of a pod's spec that says where and as whom it runs, but for affinity and tolerations. */}}
{{- define "ccm.podSettings" -}}
priorityClassName: {{ quote .Values.priorityClassName }}
{{- if include "ccm.hostNetwork" . }}
hostNetwork: true
{{- end }}
dnsPolicy: {{ .Values.dnsPolicy | default "Default" }}
{{- with .Values.dnsConfig }}
dnsConfig:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with include "ccm.pullSecrets" . }}
imagePullSecrets:
  {{- range splitList "," . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
securityContext:
  {{- .Values.podSecurityContext | default (dict "runAsNonRoot" true "runAsUser" 65532 "runAsGroup" 65532 "seccompProfile" (dict "type" "RuntimeDefault")) | toYaml | nindent 2 }}
{{- end }}

{{/* The Secrets' names, with commas between. */}}
{{- define "ccm.pullSecrets" -}}
{{- range $i, $secret := .Values.imagePullSecrets }}
{{- if $i }},{{ end }}
{{- if kindIs "string" $secret }}{{ $secret }}{{ else }}{{ $secret.name }}{{ end }}
{{- end }}
{{- end }}

{{- define "ccm.containerSettings" -}}
image: {{ include "ccm.image" . | quote }}
imagePullPolicy: {{ .Values.deployment.imagePullPolicy }}
command: [/usr/bin/{{ include "ccm.program" . }}]
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "ccm.nodeAffinity" -}}
{{- $unmanaged := dict "matchExpressions" (list (dict "key" "karpenter.sh/nodepool" "operator" "DoesNotExist")) }}
{{- $default := dict "preferredDuringSchedulingIgnoredDuringExecution" (list (dict "weight" 100 "preference" $unmanaged)) }}
{{- merge (dig "nodeAffinity" dict (.Values.affinity | default dict) | deepCopy) $default | toYaml }}
{{- end }}

{{/* Anti-affinity terms and spread constraints that select no pods are given the replicas' selector. */}}
{{- define "ccm.placement" -}}
{{- $replicas := dict "matchLabels" (include "ccm.selector" . | fromYaml) }}
{{- $affinity := .Values.affinity | default dict | deepCopy }}
{{- $_ := set $affinity "nodeAffinity" (include "ccm.nodeAffinity" . | fromYaml) }}
{{- if not $affinity.podAntiAffinity }}
{{- /* Only preferred, so that both replicas run and roll on a cluster of one node. */}}
{{- $apart := dict "weight" 50 "podAffinityTerm" (dict "topologyKey" "kubernetes.io/hostname") }}
{{- $_ = set $affinity "podAntiAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" (list $apart)) }}
{{- end }}
{{- $spread := .Values.topologySpreadConstraints | default list | deepCopy }}
{{- $terms := concat $spread ($affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution | default list) }}
{{- range $affinity.podAntiAffinity.preferredDuringSchedulingIgnoredDuringExecution }}
{{- $terms = append $terms .podAffinityTerm }}
{{- end }}
{{- range $terms }}
{{- if not (hasKey . "labelSelector") }}
{{- $_ = set . "labelSelector" $replicas }}
{{- end }}
{{- end -}}
tolerations:
  {{- toYaml .Values.tolerations | nindent 2 }}
affinity:
  {{- toYaml $affinity | nindent 2 }}
{{- with $spread }}
topologySpreadConstraints:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
