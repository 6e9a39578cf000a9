apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "ccm.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ .Values.deployment.replicas }}
  selector:
    matchLabels:
      {{- include "ccm.selector" . | nindent 6 }}
  strategy:
    type: RollingUpdate
    # A replica may go first, since the fixed nodes may have no room for one more.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 1}
  template:
    metadata:
      {{- include "ccm.podMetadata" . | nindent 6 }}
    spec:
      serviceAccountName: {{ include "ccm.fullName" . | quote }}
      {{- include "ccm.podSettings" . | nindent 6 }}
      {{- include "ccm.placement" . | nindent 6 }}
      containers:
        - name: {{ include "ccm.program" . }}
          {{- include "ccm.containerSettings" . | nindent 10 }}
          args:
            - --cloud-provider=oxide
            - --secure-port={{ .Values.port }}
            # Replicas on one node share the port. Declaring it under `ports` would keep them apart.
            - --permit-port-sharing
            - --firewall-mode={{ .Values.firewallMode }}
            {{- /* helm upgrade --reuse-values brings none of a newer chart's defaults, and may pin an image that lacks these flags. */}}
            {{- if ne (.Values.privateAddress | default "Status") "Status" }}
            - --private-address={{ .Values.privateAddress }}
            {{- end }}
            {{- if ne (.Values.defaultAddressType | default "FloatingIP") "FloatingIP" }}
            - --default-address-type={{ .Values.defaultAddressType }}
            {{- end }}
            - --port-placeholders={{ .Values.placeholders.enabled }}
            - {{ print "--placeholder-image=" (include "ccm.image" .) | quote }}
            {{- with include "ccm.pullSecrets" . }}
            - {{ print "--placeholder-image-pull-secrets=" . | quote }}
            {{- end }}
            {{- $proxy := .Values.proxy | default dict }}
            {{- with $proxy.namespaces }}
            - {{ print "--proxy-namespaces=" (join "," .) | quote }}
            {{- with $proxy.image }}
            - {{ print "--proxy-image=" . | quote }}
            {{- end }}
            {{- with include "ccm.pullSecrets" (dict "Values" $proxy) }}
            - {{ print "--proxy-image-pull-secrets=" . | quote }}
            {{- end }}
            {{- end }}
            {{- with include "ccm.flags" . }}
            {{- trim . | nindent 12 }}
            {{- end }}
          env:
            {{- include "ccm.env" . | nindent 12 }}
          # Start-up waits for the rack's answer before it serves.
          startupProbe:
            httpGet: {path: /healthz, port: {{ .Values.port }}, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: {{ .Values.port }}, scheme: HTTPS}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /healthz, port: {{ .Values.port }}, scheme: HTTPS}
            timeoutSeconds: 10
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: oxide, mountPath: /etc/oxide, readOnly: true}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {{ include "ccm.volume" . | indent 10 | trim }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
