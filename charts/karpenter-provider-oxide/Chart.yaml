apiVersion: v2
name: karpenter-provider-oxide
description: Karpenter for Oxide racks. Starts and removes instances as pods need them.
type: application
version: 0.2.0
appVersion: 0.2.0
keywords: [karpenter, oxide, autoscaling]
