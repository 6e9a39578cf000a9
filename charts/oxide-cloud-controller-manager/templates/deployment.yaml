apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "ccm.metadata" . | nindent 2 }}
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
      priorityClassName: {{ quote .Values.priorityClassName }}
      # The pod network and cluster DNS wait for Nodes that this pod has yet to initialise.
      hostNetwork: true
      dnsPolicy: Default
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      tolerations:
        {{- toYaml .Values.tolerations | nindent 8 }}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions: [{key: karpenter.sh/nodepool, operator: DoesNotExist}]
        podAntiAffinity:
          # Only preferred, so that both replicas run and roll on a cluster of one node.
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 50
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "ccm.selector" . | nindent 20 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: {{ .Chart.Name }}
          image: {{ include "ccm.image" . | quote }}
          imagePullPolicy: {{ .Values.deployment.imagePullPolicy }}
          command: [/usr/bin/{{ .Chart.Name }}]
          args:
            - --cloud-provider=oxide
            - --secure-port={{ .Values.port }}
            # Replicas on one node share the port. Declaring it under `ports` would keep them apart.
            - --permit-port-sharing
            - --firewall-mode={{ .Values.firewallMode }}
            - --port-placeholders={{ .Values.placeholders.enabled }}
            - {{ print "--placeholder-image=" (include "ccm.image" .) | quote }}
            {{- with .Values.imagePullSecrets }}
            - {{ print "--placeholder-image-pull-secrets=" (join "," .) | quote }}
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
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: oxide, mountPath: /etc/oxide, readOnly: true}
      volumes:
        - {{ include "ccm.volume" . | indent 10 | trim }}
