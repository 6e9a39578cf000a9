#!/usr/bin/env bash
# Renders the charts' ServiceAccounts and roles for the simulator, so that it runs the binaries as a cluster would.
# The release is called oxide-sim, so that the charts can be installed beside these under their usual names.
set -euo pipefail
cd "$(dirname "$0")/.."

roles=$(
	echo '# Generated from the charts by hack/generate-roles.sh. DO NOT EDIT.'
	for chart in karpenter-provider-oxide oxide-cloud-controller-manager; do
		values=(--set volumes.enabled=true)
		[ "$chart" = karpenter-provider-oxide ] || values=(--set 'proxy.namespaces={default}')
		helm template oxide-sim "charts/$chart" --namespace kube-system "${values[@]}" \
			--show-only templates/serviceaccount.yaml --show-only templates/rbac.yaml || exit
	done
)
grep -v '^\s*$' <<<"$roles" >kwok/cluster/roles.yaml
