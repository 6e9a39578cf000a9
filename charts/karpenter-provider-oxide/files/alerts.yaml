groups:
  - name: karpenter-provider-oxide
    rules:
      - alert: OxideProviderNoLeader
        expr: absent(leader_election_master_status{job="karpenter-provider-oxide", name="karpenter-leader-election"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the provider leads.
          description: No node is launched, replaced or removed. Look at its pods and their logs.
      - alert: OxideProviderNoAccess
        expr: sum(rate(oxide_api_requests_total{job="karpenter-provider-oxide", result="no_access"}[5m])) > 0 unless sum(rate(oxide_api_requests_total{job="karpenter-provider-oxide", result="ok"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The rack refuses the token of the provider.
          description: Run kubectl oxide check, and replace the token or restore its roles.
      - alert: OxideProviderRackUnavailable
        expr: sum(rate(oxide_api_requests_total{job="karpenter-provider-oxide", result="retry_later"}[5m])) / sum(rate(oxide_api_requests_total{job="karpenter-provider-oxide"}[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Most calls from the provider to the rack fail.
          description: The rack is down, busy or unreachable. Nothing is deleted meanwhile.
      - alert: OxideProviderTokenExpiring
        expr: min(oxide_token_time_left_seconds{job="karpenter-provider-oxide"}) < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A token of the Oxide user of the provider expires within a week.
          description: Log in again and update the Secret with kubectl oxide values. No restart is needed.
      - alert: OxideQuotaNearlyUsed
        expr: max by (resource) (oxide_quota_used) / max by (resource) (oxide_quota_limit) > 0.9
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Over 90% of the silo's {{ $labels.resource }} quota is in use.
          description: kubectl oxide status shows who uses it. Raise the quota before pods have to wait.
      - alert: OxideNodePoolCannotLaunch
        expr: max by (nodepool) (oxide_nodepool_problems) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: NodePool {{ $labels.nodepool }} can never launch a node.
          description: Its nodes are not replaced when they expire or die. kubectl oxide check names the fault and the fix.
      - alert: OxideLaunchesRefused
        expr: sum by (cause) (increase(oxide_launch_refusals_total[15m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Launches keep being given up, with cause {{ $labels.cause }}.
          description: The NodeClaims' Events say what to do.
      - alert: OxideLaunchesDying
        expr: sum(increase(oxide_launch_refusals_total{cause="start_failed"}[30m])) + sum(increase(oxide_health_replaced_total{cause=~"dead_launch|stuck_launch"}[30m])) > 2.5
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: New instances keep failing to start, or die before they join.
          description: A sled is probably down, and the rack still places instances on it. Ask the rack's operator to restore or expunge it.
      - alert: OxideNodesNotJoining
        expr: sum(increase(oxide_join_failures_total[1h])) > 2
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Instances start but do not join the cluster.
          description: The NodeClaims' Events hold the end of each serial console.
      - alert: OxideLaunchesHalted
        expr: max(max_over_time(oxide_launches_halted_pods[10m])) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Pods get no more nodes, because those that were launched did not take them.
          description: kubectl oxide explain pod/NAME, or the pod's LaunchesHalted Event, says why.
      - alert: OxideRollBlocked
        expr: max(oxide_rolls_blocked) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Drifted nodes cannot be replaced, as the rack has no room.
          description: Their RollBlocked Events name the way out.
      - alert: OxideHealingHalted
        expr: max(oxide_health_halted_nodepools) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Too many nodes are down, at once or within the hour, so none is replaced.
          description: Find out whether the rack is being updated. Delete the NodeClaims of nodes that will not return.
      - alert: OxideDataNodeDown
        expr: max(oxide_health_data_node_down_seconds) > 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A node that holds data has been down for more than an hour.
          description: Its DeadNodeHeld Event says when it will be replaced. Start its instance, or ask the rack's operator about its sled.
      - alert: OxideDisksKept
        expr: max(oxide_kept_disks) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Data disks have outlived their node, and take quota.
          description: kubectl oxide status lists them. Recover what you need, and delete them.
      - alert: OxideDriftedNodeHeld
        expr: max(oxide_health_drifted_nodes_held) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A drifted node is not replaced, because a PersistentVolume is tied to it.
          description: Its DriftedNodeHeld Event names the volume. Move the data, and delete the PersistentVolumeClaim.
      - alert: OxideDeletionsPaused
        expr: max(oxide_deletions_paused) > 0
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: No node has been deleted automatically for a day, because of a pause.
          description: kubectl oxide status says why. A pause that cannot be read has no end; kubectl oxide resume removes it.
      - alert: OxideCollectionHalted
        expr: max by (reason) (oxide_gc_halted) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Collection of leaked instances has halted, with reason {{ $labels.reason }}.
          description: The cluster may be a restore or a clone. Read the Events on the Namespace kube-system before deleting anything.
      - alert: OxideProviderCloneDetected
        expr: max(oxide_clone_detected{job="karpenter-provider-oxide"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Another live cluster has this cluster's ID.
          description: Nothing is collected, and no address leaves a running instance. Shut the copy down, or give it its own OXIDE_CLUSTER_ID.
      - alert: OxideHandoverTimedOut
        expr: sum(increase(oxide_handover_timeouts_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A node was removed while it still served a load balancer.
          description: Its NodeClaim's Event HandoverTimedOut names the Services, and their Events say what they need.
      - alert: OxideVolumeClaimUnmet
        expr: max(oxide_volume_claims_unmet) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A PersistentVolumeClaim cannot be met, or a pod cannot have it.
          description: Its Events say why, as does kubectl oxide explain on its pod.
      - alert: OxideResourcesStuck
        expr: max(oxide_stuck_resources) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Instances or disks are stuck creating, starting or stopping.
          description: They hold quota. ResourceStuck Events on the Namespace kube-system name them; tell the rack's operator.
      - alert: OxideTerminationBlocked
        expr: sum by (cause) (increase(oxide_terminations_blocked_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: An instance cannot be removed, with cause {{ $labels.cause }}.
          description: The NodeClaim's Events name it. A silent sled needs the rack's operator.
