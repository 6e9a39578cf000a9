groups:
  - name: oxide-cloud-controller-manager
    rules:
      - alert: OxideCCMNoLeader
        expr: absent(leader_election_master_status{job="oxide-cloud-controller-manager", name="cloud-controller-manager"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the CCM leads.
          description: New Nodes stay tainted and no address fails over. Look at its pods and their logs.
      - alert: OxideCCMNoAccess
        expr: sum(rate(oxide_api_requests_total{job="oxide-cloud-controller-manager", result="no_access"}[5m])) > 0 unless sum(rate(oxide_api_requests_total{job="oxide-cloud-controller-manager", result="ok"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The rack refuses the token of the CCM.
          description: Run kubectl oxide check, and replace the token or restore its roles.
      - alert: OxideCCMRackUnavailable
        expr: sum(rate(oxide_api_requests_total{job="oxide-cloud-controller-manager", result="retry_later"}[5m])) / sum(rate(oxide_api_requests_total{job="oxide-cloud-controller-manager"}[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Most calls from the CCM to the rack fail.
          description: The rack is down, busy or unreachable. Nothing is deleted meanwhile.
      - alert: OxideCCMTokenExpiring
        expr: min(oxide_token_time_left_seconds{job="oxide-cloud-controller-manager"}) < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A token of the Oxide user of the CCM expires within a week.
          description: Log in again and update the Secret with kubectl oxide values. No restart is needed.
      - alert: OxideLoadBalancerUnserved
        expr: max(oxide_load_balancers{state="unserved"}) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: A LoadBalancer Service has no node to serve it.
          description: kubectl oxide status says which, and why.
      - alert: OxideAddressMoveBlocked
        expr: max(oxide_floating_ip_moves_blocked) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The rack refuses to move a floating IP off its holder.
          description: The Service's Events say why. The holder has failed, or its sled is silent.
      - alert: OxideFailoverHalted
        expr: max(oxide_load_balancer_failover_halted) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Most kubelets are silent, so no address is moved for that.
          description: Check the control plane and its network.
      - alert: OxideAddressesFlapping
        expr: sum(increase(oxide_floating_ip_moves_total[30m])) > 5 * clamp_min(sum(oxide_load_balancers), 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Floating IPs move often, and each move cuts connections.
          description: Keep them on lasting nodes with the annotation k8s.oxide/node-selector.
      - alert: OxideAddressCollectionHalted
        expr: max(oxide_floating_ip_collection_halted) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Collection of leaked floating IPs has halted.
          description: The cluster may be a restore or a clone. Read the CCM's log before deleting anything.
      - alert: OxideFixedNodeNotStarting
        expr: max(oxide_fixed_nodes_awaiting_start) > 0
        for: 45m
        labels: {severity: warning}
        annotations:
          summary: The instance of a fixed node has been down for longer than a sled's update takes.
          description: The Node's Events say why it does not start. A sled that is away needs the rack's operator.
      - alert: OxideCCMCloneDetected
        expr: max(oxide_clone_detected{job="oxide-cloud-controller-manager"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Another live cluster has this cluster's ID.
          description: Nothing is collected, and no address leaves a running instance. Shut the copy down, or give it its own OXIDE_CLUSTER_ID.
      - alert: OxideFirewallWritesFailing
        expr: sum(increase(oxide_firewall_writes_total{result="error"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The CCM cannot write the VPC's firewall rules.
          description: Its Oxide user needs the project role collaborator.
      - alert: OxideProxyNotReady
        expr: max(oxide_proxied_services{state="not_ready"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A Service's proxy does not do all that its annotations ask, and ports that ask for TLS may be closed.
          description: Run kubectl oxide status. The Service's condition k8s.oxide/ProxyReady names the fix.
