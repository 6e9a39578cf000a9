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
{{ include "provider.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object with the full name, in the release's namespace. Labels come last, so that more can follow. */}}
{{- define "provider.metadata" -}}
name: {{ include "provider.fullName" . | quote }}
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "provider.labels" . | nindent 2 }}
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
  {{- merge (include "provider.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 2 }}
annotations:
  {{- merge (dict "checksum/files" (include "provider.files" . | sha256sum)) .Values.podAnnotations | toYaml | nindent 2 }}
{{- end }}

{{- define "provider.files" -}}
{{- with .Values.oxide.caBundle }}
ca.crt: {{ toJson . }}
{{- end }}
{{- with .Values.instanceTypes }}
instance-types.json: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Binds the role of a kind, name and namespace to the ServiceAccount. */}}
{{- define "provider.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ quote .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "provider.labels" .root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ quote .name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "provider.fullName" .root | quote }}
    namespace: {{ quote .root.Release.Namespace }}
{{- end }}

{{/* A binding and the head of its role, which the rules follow. Without a namespace it is a ClusterRole. */}}
{{- define "provider.role" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") -}}
{{ include "provider.binding" (set . "kind" $kind) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ quote .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "provider.labels" .root | nindent 4 }}
{{- end }}
