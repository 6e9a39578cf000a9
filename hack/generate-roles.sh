#!/usr/bin/env bash
# Renders the charts' ServiceAccounts and roles for the simulator, so that it runs the binaries as a cluster would.
set -euo pipefail
cd "$(dirname "$0")/.."

hack/chart-crds.sh
roles=$(
	echo '# Generated from the charts by hack/generate-roles.sh. DO NOT EDIT.'
	for chart in karpenter-provider-oxide oxide-cloud-controller-manager; do
		helm template "$chart" "charts/$chart" --namespace kube-system \
			--show-only templates/serviceaccount.yaml --show-only templates/rbac.yaml || exit
	done
)
grep -v '^\s*$' <<<"$roles" >kwok/cluster/roles.yaml
