#!/usr/bin/env bash
# Copies the CRDs into the provider's chart: ours, and those of the Karpenter version in go.mod.
set -euo pipefail
cd "$(dirname "$0")/.."

go mod download sigs.k8s.io/karpenter
karpenter=$(go list -m -f '{{.Dir}}' sigs.k8s.io/karpenter)
target=charts/karpenter-provider-oxide/files/crds

rm -rf "$target"
mkdir -p "$target"
install -m 644 "$karpenter"/pkg/apis/crds/*.yaml pkg/apis/crds/*.yaml "$target"
