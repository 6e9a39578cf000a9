apiVersion: v2
name: oxide-cloud-controller-manager
description: Initialises Nodes on Oxide racks and serves LoadBalancer Services with floating IPs.
type: application
version: 0.2.0
appVersion: 0.2.0
keywords: [oxide, cloud-controller-manager, load-balancer]
