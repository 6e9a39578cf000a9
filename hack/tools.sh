#!/usr/bin/env bash
# Installs the named development tools into .tools/, which the Makefile puts on the PATH.
set -euo pipefail

tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
export GOBIN=$tools

for tool in "$@"; do
	[ -x "$tools/$tool" ] && continue
	case $tool in
	controller-gen) go install sigs.k8s.io/controller-tools/cmd/controller-gen@v0.21.0 ;;
	# Built here because it must be compiled by a Go as new as the code's.
	golangci-lint) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0 ;;
	helm)
		if command -v micromamba >/dev/null; then
			micromamba create --yes --quiet --prefix "$tools/helm-env" --override-channels --channel conda-forge kubernetes-helm=4.2.0
			ln -sf helm-env/bin/helm "$tools/helm"
		else
			go install helm.sh/helm/v4/cmd/helm@v4.2.4
		fi
		;;
	coredns)
		micromamba create --yes --quiet --prefix "$tools/coredns-env" --override-channels --channel conda-forge coredns=1.8.4
		ln -sf coredns-env/bin/coredns "$tools/coredns"
		;;
	# Its module has replace directives, so `go install` cannot build it.
	talosctl)
		micromamba create --yes --quiet --prefix "$tools/talosctl-env" --override-channels --channel conda-forge talosctl=1.12.6
		ln -sf talosctl-env/bin/talosctl "$tools/talosctl"
		;;
	*) echo "unknown tool: $tool" >&2; exit 1 ;;
	esac
done
