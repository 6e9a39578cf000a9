apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "provider.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ .Values.deployment.replicas }}
  selector:
    matchLabels:
      {{- include "provider.selector" . | nindent 6 }}
  strategy:
    type: RollingUpdate
    # A replica may go first, since the fixed nodes may have no room for one more.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 1}
  template:
    metadata:
      {{- include "provider.podMetadata" . | nindent 6 }}
    spec:
      serviceAccountName: {{ include "provider.fullName" . | quote }}
      {{- include "provider.podSettings" . | nindent 6 }}
      {{- include "provider.placement" . | nindent 6 }}
      containers:
        - name: {{ include "provider.program" . }}
          {{- include "provider.containerSettings" . | nindent 10 }}
          args:
            - --metrics-port={{ .Values.ports.metrics }}
            - --health-probe-port={{ .Values.ports.health }}
            - --leader-election-namespace={{ .Release.Namespace }}
            {{- $gates := list }}
            {{- range $gate, $on := .Values.featureGates }}
            {{- $gates = append $gates (printf "%s=%t" $gate $on) }}
            {{- end }}
            {{- with $gates }}
            - --feature-gates={{ join "," . }}
            {{- end }}
            {{- if .Values.instanceTypes }}
            - --instance-types-file-path=/etc/oxide/instance-types.json
            {{- end }}
            {{- with include "provider.flags" . }}
            {{- trim . | nindent 12 }}
            {{- end }}
          env:
            {{- if dig "limits" "memory" "" (.Values.resources | default dict) }}
            - name: MEMORY_LIMIT
              valueFrom:
                resourceFieldRef: {resource: limits.memory, divisor: "1"}
            {{- end }}
            {{- include "provider.env" . | nindent 12 }}
          ports:
            - {name: metrics, containerPort: {{ .Values.ports.metrics }}}
            - {name: health, containerPort: {{ .Values.ports.health }}}
          # Start-up waits for the rack's answer before it serves.
          startupProbe:
            httpGet: {path: /healthz, port: {{ .Values.ports.health }}}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: {{ .Values.ports.health }}}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: {{ .Values.ports.health }}}
            timeoutSeconds: 10
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: oxide, mountPath: /etc/oxide, readOnly: true}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {{ include "provider.volume" . | indent 10 | trim }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
