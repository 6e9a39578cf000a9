# Each hunter2 stands for a secret.
apiVersion: v1
kind: Secret
metadata: {name: login, namespace: shop}
stringData: {password: hunter2}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: oxide-pause, namespace: kube-system}
data: {reason: hunter2}
---
apiVersion: karpenter.k8s.oxide/v1alpha1
kind: OxideNodeClass
metadata: {name: plain}
spec:
  bootstrap: {family: K3s, endpoint: "https://admin:hunter2@servers:6443"}
  userData: "#!/bin/sh\necho hunter2"
  kubelet: {maxPods: 50}
---
apiVersion: karpenter.k8s.oxide/v1alpha1
kind: OxideNodeClass
metadata: {name: custom}
spec:
  bootstrap: {family: Custom, template: join hunter2}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: provider
  namespace: kube-system
  labels: {app.kubernetes.io/name: karpenter-provider-oxide}
spec:
  template:
    spec:
      containers:
      - name: karpenter-provider-oxide
        args: [--max-instance-size=8-32, --other, hunter2, --quota-reserve, 10%, --gc-report-only, --instance-types-file-path=/etc/types]
        env: [{name: OXIDE_TOKEN, value: hunter2}, {name: FEATURE_GATES, value: hunter2}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
  namespace: shop
  annotations: {kubectl.kubernetes.io/last-applied-configuration: hunter2, example.com/webhook: hunter2}
spec:
  template:
    metadata:
      annotations: {karpenter.sh/do-not-disrupt: "true", example.com/checks: hunter2}
    spec:
      nodeSelector: {tier: web}
      initContainers: [{name: init, command: [login, hunter2]}]
      containers:
      - name: db
        resources: {requests: {cpu: 500m}}
        ports: [{containerPort: 80, hostPort: 80}]
        readinessProbe: {httpGet: {port: 80, httpHeaders: [{name: Authorization, value: hunter2}]}}
        lifecycle: {preStop: {exec: {command: [hunter2]}}}
      volumes:
      - {name: data, persistentVolumeClaim: {claimName: data}}
      - {name: share, csi: {driver: smb, volumeAttributes: {password: hunter2}}}
  volumeClaimTemplates:
  - metadata: {name: logs, annotations: {example.com/key: hunter2}}
---
apiVersion: v1
kind: Pod
metadata:
  name: db-0
  namespace: shop
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, uid: "1", controller: true}]
spec:
  containers: [{name: db}]
---
apiVersion: v1
kind: Pod
metadata: {name: bare, namespace: shop}
spec:
  containers: [{name: main, env: [{name: PASSWORD, value: hunter2}]}]
  ephemeralContainers: [{name: debug, command: [hunter2]}]
status: {message: hunter2}
---
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: shop
  annotations: {k8s.oxide/internal: "true", k8s.oxide/health-check-path: "/ready?key=hunter2"}
spec: {type: LoadBalancer}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: shop}
spec: {storageClassName: fast}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: used}
spec: {storageClassName: fast, local: {path: /mnt/a}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: spare}
spec: {storageClassName: unused, local: {path: /mnt/b}}
