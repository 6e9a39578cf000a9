# A run takes real time, so this pause lasts until a step deletes it.
apiVersion: v1
kind: ConfigMap
metadata: {name: oxide-pause, namespace: kube-system}
data: {until: "2999-01-01T00:00:00Z", reason: rack update}
