# A control-plane node for the provider and the CCM to run on, as a new kubeadm cluster has.
fixedNodes:
  - name: control-plane
    labels:
      node-role.kubernetes.io/control-plane: ""
      node.kubernetes.io/exclude-from-external-load-balancers: ""
    taints: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
