{{/* Not .Chart.Name, which an umbrella chart's alias changes. */}}
{{- define "provider.program" -}}
karpenter-provider-oxide
{{- end }}

{{- define "provider.name" -}}
{{ .Values.name | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "provider.fullName" -}}
{{- $name := include "provider.name" . -}}
{{ ternary .Release.Name (print .Release.Name "-" $name) (contains $name .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* A Deployment's selector cannot change, so neither can this. */}}
{{- define "provider.selector" -}}
app.kubernetes.io/name: {{ include "provider.name" . | quote }}
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "provider.labels" -}}
{{- $labels := include "provider.selector" . | fromYaml -}}
{{- $_ := set $labels "app.kubernetes.io/version" (replace "+" "_" .Chart.AppVersion) -}}
{{- $_ = set $labels "app.kubernetes.io/managed-by" .Release.Service -}}
{{ merge $labels (.Values.additionalLabels | default dict) | toYaml }}
{{- end }}

{{/*
An object's metadata. It takes root, and optionally labels, annotations, a name in place of the full name, and a
namespace in place of the release's, which is empty for a kind that has none.
*/}}
{{- define "provider.metadata" -}}
name: {{ .name | default (include "provider.fullName" .root) | quote }}
{{- with ternary .namespace .root.Release.Namespace (hasKey . "namespace") }}
namespace: {{ quote . }}
{{- end }}
labels:
  {{- merge (include "provider.selector" .root | fromYaml) (.labels | default dict) (include "provider.labels" .root | fromYaml) | toYaml | nindent 2 }}
{{- with merge dict (.annotations | default dict) (.root.Values.additionalAnnotations | default dict) }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "provider.image" -}}
{{- $image := .Values.deployment.image -}}
{{- with .Values.registry }}{{ trimSuffix "/" . }}/{{ end -}}
{{ $image.name }}:{{ $image.tag | default .Chart.AppVersion }}
{{- with $image.digest }}@{{ . }}{{ end -}}
{{- end }}

{{- define "provider.secretName" -}}
{{ .Values.oxide.secretName | default (include "provider.fullName" .) }}
{{- end }}

{{/* The kubelet expands $(NAME) in arguments and variables, and turns $$ into $. */}}
{{- define "provider.literal" -}}
{{ replace "$" "$$" . | quote }}
{{- end }}

{{/* Numbers go through JSON, or a million would be written 1e+06. */}}
{{- define "provider.flags" -}}
{{- range $name, $value := .Values.flags }}
- {{ include "provider.literal" (printf "--%s=%s" $name (ternary $value (toJson $value) (kindIs "string" $value))) }}
{{- end }}
{{- end }}

{{- define "provider.env" -}}
- name: POD_NAMESPACE
  valueFrom:
    fieldRef: {fieldPath: metadata.namespace}
{{- range $name, $key := dict "OXIDE_HOST" "oxide-host" "OXIDE_PROJECT" "oxide-project" }}
- name: {{ $name }}
  valueFrom:
    secretKeyRef: {name: {{ include "provider.secretName" $ | quote }}, key: {{ $key }}}
{{- end }}
- {name: OXIDE_TOKEN_FILE, value: /etc/oxide/token}
{{- with .Values.oxide }}
{{- if .caBundle }}
- {name: OXIDE_CA_FILE, value: /etc/oxide/ca.crt}
{{- end }}
{{- range $name, $value := dict "OXIDE_CLUSTER_ID" .clusterID "OXIDE_REGION" .region "OXIDE_ZONE" .zone }}
{{- if $value }}
- {name: {{ $name }}, value: {{ quote $value }}}
{{- end }}
{{- end }}
{{- end }}
{{- include "provider.userEnv" . }}
{{- end }}

{{- define "provider.userEnv" -}}
{{- $apiServer := .Values.apiServer | default dict }}
{{- /* Only on the host's network, since the address may be the node's own loopback. */}}
{{- if and $apiServer.host (include "provider.hostNetwork" .) }}
- {name: KUBERNETES_SERVICE_HOST, value: {{ quote $apiServer.host }}}
- {name: KUBERNETES_SERVICE_PORT, value: {{ $apiServer.port | default 6443 | quote }}}
{{- end }}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Mounted whole, because the kubelet never refreshes a subPath and a rotated token would not arrive. */}}
{{- define "provider.volume" -}}
name: oxide
projected:
  sources:
    - secret:
        name: {{ include "provider.secretName" . | quote }}
        items: [{key: oxide-token, path: token}]
    {{- if include "provider.files" . }}
    - configMap:
        name: {{ include "provider.fullName" . | quote }}
    {{- end }}
{{- end }}

{{/* The files are read once, at start, so their checksum rolls the pods. */}}
{{- define "provider.podMetadata" -}}
labels:
  {{- merge (include "provider.selector" . | fromYaml) (.Values.podLabels | default dict) (include "provider.labels" . | fromYaml) | toYaml | nindent 2 }}
annotations:
  {{- merge (dict "checksum/files" (include "provider.files" . | sha256sum)) (.Values.podAnnotations | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- define "provider.files" -}}
{{- with .Values.oxide.caBundle }}
ca.crt: {{ toJson . }}
{{- end }}
{{- with .Values.instanceTypes }}
instance-types.json: {{ toJson . }}
{{- end }}
{{- end }}

{{/*
A binding to the ServiceAccount and the head of its role, which the rules follow. It takes what provider.metadata does,
and optionally another serviceAccount. Without a namespace it is a ClusterRole.
*/}}
{{- define "provider.role" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") -}}
{{- $metadata := include "provider.metadata" (set . "namespace" (.namespace | default "")) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote .name }}}
subjects:
  - kind: ServiceAccount
    name: {{ .serviceAccount | default (include "provider.fullName" .root) | quote }}
    namespace: {{ quote .root.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- $metadata | nindent 2 }}
{{- end }}
