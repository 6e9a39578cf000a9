#!/usr/bin/env bash
# Rewrites every generated file. It needs controller-gen and helm on the PATH, which `make generate` arranges.
set -euo pipefail
cd "$(dirname "$0")/.."

go generate ./...
hack/generate-roles.sh
go run ./hack/refdoc
