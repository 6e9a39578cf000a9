{{- define "ccm.name" -}}
{{ .Values.name | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "ccm.fullName" -}}
{{- $name := include "ccm.name" . -}}
{{ ternary .Release.Name (print .Release.Name "-" $name) (contains $name .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* A Deployment's selector cannot change, so neither can this. */}}
{{- define "ccm.selector" -}}
app.kubernetes.io/name: {{ include "ccm.name" . | quote }}
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "ccm.labels" -}}
{{ include "ccm.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object with the full name, in the release's namespace. Labels come last, so that more can follow. */}}
{{- define "ccm.metadata" -}}
name: {{ include "ccm.fullName" . | quote }}
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "ccm.labels" . | nindent 2 }}
{{- end }}

{{- define "ccm.image" -}}
{{- $image := .Values.deployment.image -}}
{{- with .Values.registry }}{{ trimSuffix "/" . }}/{{ end -}}
{{ $image.name }}:{{ $image.tag | default .Chart.AppVersion }}
{{- with $image.digest }}@{{ . }}{{ end -}}
{{- end }}

{{- define "ccm.secretName" -}}
{{ .Values.oxide.secretName | default (include "ccm.fullName" .) }}
{{- end }}

{{/* The kubelet expands $(NAME) in arguments and variables, and turns $$ into $. */}}
{{- define "ccm.literal" -}}
{{ replace "$" "$$" . | quote }}
{{- end }}

{{/* Numbers go through JSON, or a million would be written 1e+06. */}}
{{- define "ccm.flags" -}}
{{- range $name, $value := .Values.flags }}
- {{ include "ccm.literal" (printf "--%s=%s" $name (ternary $value (toJson $value) (kindIs "string" $value))) }}
{{- end }}
{{- end }}

{{- define "ccm.env" -}}
- name: POD_NAMESPACE
  valueFrom:
    fieldRef: {fieldPath: metadata.namespace}
{{- range $name, $key := dict "OXIDE_HOST" "oxide-host" "OXIDE_PROJECT" "oxide-project" }}
- name: {{ $name }}
  valueFrom:
    secretKeyRef: {name: {{ include "ccm.secretName" $ | quote }}, key: {{ $key }}}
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
{{- define "ccm.volume" -}}
name: oxide
projected:
  sources:
    - secret:
        name: {{ include "ccm.secretName" . | quote }}
        items: [{key: oxide-token, path: token}]
    {{- if include "ccm.files" . }}
    - configMap:
        name: {{ include "ccm.fullName" . | quote }}
    {{- end }}
{{- end }}

{{/* The files are read once, at start, so their checksum rolls the pods. */}}
{{- define "ccm.podMetadata" -}}
labels:
  {{- merge (include "ccm.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 2 }}
annotations:
  {{- merge (dict "checksum/files" (include "ccm.files" . | sha256sum)) .Values.podAnnotations | toYaml | nindent 2 }}
{{- end }}

{{- define "ccm.files" -}}
{{- with .Values.oxide.caBundle }}
ca.crt: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Binds the role of a kind, name and namespace to the ServiceAccount. */}}
{{- define "ccm.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ quote .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "ccm.labels" .root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ quote .name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "ccm.fullName" .root | quote }}
    namespace: {{ quote .root.Release.Namespace }}
{{- end }}

{{/* A binding and the head of its role, which the rules follow. Without a namespace it is a ClusterRole. */}}
{{- define "ccm.role" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") -}}
{{ include "ccm.binding" (set . "kind" $kind) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ quote .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "ccm.labels" .root | nindent 4 }}
{{- end }}
