#!/usr/bin/env bash
# Builds the released version in the given directory, for tests of the upgrade from it: its charts with their CRDs,
# its plugin, and layer.tar, which holds the programs where its Dockerfile puts them.
set -euo pipefail
cd "$(dirname "$0")/.."

released=aae5a08
out=${1:?usage: build-released.sh DIRECTORY}

rm -rf "$out"
mkdir -p "$out/source"
git archive "$released" | tar -x -C "$out/source"
cd "$out/source"
hack/chart-crds.sh
CGO_ENABLED=0 go build -trimpath -ldflags '-s -w' -o ../usr/bin/ ./cmd/...
cd ..
mv source/charts usr/bin/kubectl-oxide .
tar -cf layer.tar usr
rm -rf source usr
