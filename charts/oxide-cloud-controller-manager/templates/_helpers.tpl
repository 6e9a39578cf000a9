{{/* Not .Chart.Name, which an umbrella chart's alias changes. */}}
{{- define "ccm.program" -}}
oxide-cloud-controller-manager
{{- end }}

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
{{- $labels := include "ccm.selector" . | fromYaml -}}
{{- $_ := set $labels "app.kubernetes.io/version" (replace "+" "_" .Chart.AppVersion) -}}
{{- $_ = set $labels "app.kubernetes.io/managed-by" .Release.Service -}}
{{ merge $labels (.Values.additionalLabels | default dict) | toYaml }}
{{- end }}

{{/*
An object's metadata. It takes root, and optionally labels, annotations, a name in place of the full name, and a
namespace in place of the release's, which is empty for a kind that has none.
*/}}
{{- define "ccm.metadata" -}}
name: {{ .name | default (include "ccm.fullName" .root) | quote }}
{{- with ternary .namespace .root.Release.Namespace (hasKey . "namespace") }}
namespace: {{ quote . }}
{{- end }}
labels:
  {{- merge (include "ccm.selector" .root | fromYaml) (.labels | default dict) (include "ccm.labels" .root | fromYaml) | toYaml | nindent 2 }}
{{- with merge dict (.annotations | default dict) (.root.Values.additionalAnnotations | default dict) }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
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
{{- include "ccm.userEnv" . }}
{{- end }}

{{- define "ccm.userEnv" -}}
{{- $apiServer := .Values.apiServer | default dict }}
{{- /* Only on the host's network, since the address may be the node's own loopback. */}}
{{- if and $apiServer.host (include "ccm.hostNetwork" .) }}
- {name: KUBERNETES_SERVICE_HOST, value: {{ quote $apiServer.host }}}
- {name: KUBERNETES_SERVICE_PORT, value: {{ $apiServer.port | default 6443 | quote }}}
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
  {{- merge (include "ccm.selector" . | fromYaml) (.Values.podLabels | default dict) (include "ccm.labels" . | fromYaml) | toYaml | nindent 2 }}
annotations:
  {{- merge (dict "checksum/files" (include "ccm.files" . | sha256sum)) (.Values.podAnnotations | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- define "ccm.files" -}}
{{- with .Values.oxide.caBundle }}
ca.crt: {{ toJson . }}
{{- end }}
{{- end }}

{{/*
A binding to the ServiceAccount and the head of its role, which the rules follow. It takes what ccm.metadata does,
and optionally another serviceAccount. Without a namespace it is a ClusterRole.
*/}}
{{- define "ccm.role" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") -}}
{{- $metadata := include "ccm.metadata" (set . "namespace" (.namespace | default "")) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote .name }}}
subjects:
  - kind: ServiceAccount
    name: {{ .serviceAccount | default (include "ccm.fullName" .root) | quote }}
    namespace: {{ quote .root.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- $metadata | nindent 2 }}
{{- end }}
