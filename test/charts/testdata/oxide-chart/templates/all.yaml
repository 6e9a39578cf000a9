{{- $name := .Values.name | default .Chart.Name }}
{{- $full := contains $name .Release.Name | ternary .Release.Name (print .Release.Name "-" $name) | trunc 63 | trimSuffix "-" }}
{{- $selector := dict "app.kubernetes.io/name" $name "app.kubernetes.io/instance" .Release.Name | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $full }}, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "system:{{ $full }}"}
rules: [{apiGroups: [""], resources: [nodes], verbs: ["*"]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "system:{{ $full }}"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ $full }}"}
subjects: [{kind: ServiceAccount, name: {{ $full }}, namespace: {{ .Release.Namespace }}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $full }}, namespace: {{ .Release.Namespace }}}
spec:
  replicas: {{ .Values.deployment.replicas }}
  selector: {matchLabels: {{ $selector }}}
  template:
    metadata: {labels: {{ $selector }}}
    spec:
      serviceAccountName: {{ $full }}
      hostNetwork: true
      dnsPolicy: Default
      tolerations:
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
        - {key: node-role.kubernetes.io/etcd, operator: Exists, effect: NoExecute}
        - {key: CriticalAddonsOnly, operator: Exists}
      containers:
        - name: {{ .Chart.Name }}
          image: "{{ .Values.deployment.image.name }}:{{ .Values.deployment.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.deployment.imagePullPolicy }}
          command: [/usr/bin/oxide-cloud-controller-manager, --cloud-provider=oxide]
          env:
            {{- range list "host" "token" "project" }}
            - name: OXIDE_{{ upper . }}
              valueFrom: {secretKeyRef: {name: {{ $full }}, key: oxide-{{ . }}}}
            {{- end }}
