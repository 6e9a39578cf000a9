{{/* An upgrade with --reuse-values lacks the defaults of values newer than the release, so these allow for their absence. */}}

{{- define "provider.hostNetwork" -}}
{{- if .Values.hostNetwork }}true{{ end }}
{{- end }}

{{/* The part of a pod's spec that says where and as whom it runs, but for affinity and tolerations. */}}
{{- define "provider.podSettings" -}}
priorityClassName: {{ quote .Values.priorityClassName }}
{{- if include "provider.hostNetwork" . }}
hostNetwork: true
{{- end }}
dnsPolicy: {{ .Values.dnsPolicy | default "Default" }}
{{- with .Values.dnsConfig }}
dnsConfig:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with include "provider.pullSecrets" . }}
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
{{- define "provider.pullSecrets" -}}
{{- range $i, $secret := .Values.imagePullSecrets }}
{{- if $i }},{{ end }}
{{- if kindIs "string" $secret }}{{ $secret }}{{ else }}{{ $secret.name }}{{ end }}
{{- end }}
{{- end }}

{{- define "provider.containerSettings" -}}
image: {{ include "provider.image" . | quote }}
imagePullPolicy: {{ .Values.deployment.imagePullPolicy }}
command: [/usr/bin/{{ include "provider.program" . }}]
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Karpenter must not remove the node that it runs on. Terms are alternatives, so each one must say so. */}}
{{- define "provider.nodeAffinity" -}}
{{- $affinity := dig "nodeAffinity" dict (.Values.affinity | default dict) | deepCopy }}
{{- $terms := dig "requiredDuringSchedulingIgnoredDuringExecution" "nodeSelectorTerms" list $affinity | default (list dict) }}
{{- range $terms }}
{{- $_ := set . "matchExpressions" (append (.matchExpressions | default list) (dict "key" "karpenter.sh/nodepool" "operator" "DoesNotExist")) }}
{{- end }}
{{- set $affinity "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) | toYaml }}
{{- end }}

{{/* Anti-affinity terms and spread constraints that select no pods are given the replicas' selector. */}}
{{- define "provider.placement" -}}
{{- $replicas := dict "matchLabels" (include "provider.selector" . | fromYaml) }}
{{- $affinity := .Values.affinity | default dict | deepCopy }}
{{- $_ := set $affinity "nodeAffinity" (include "provider.nodeAffinity" . | fromYaml) }}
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
