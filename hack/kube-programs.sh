#!/usr/bin/env bash
# Links Kubernetes' programs into a directory. They come from KUBE_BIN_DIR if that is set,
# else from conda-forge if micromamba is there (seconds), else from source (minutes).
set -euo pipefail

conda_version=1.34.3
root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$1"
bin=$(cd "$1" && pwd)
# Only real guests and the tests use kube-proxy, kubeadm and the kubelet. kubectl comes last: make takes it as the sign that all are there.
required=(kube-apiserver kube-controller-manager kube-scheduler kubectl)
programs=(kube-proxy kubeadm kubelet "${required[@]}")

link_from() {
	local source program
	source=$(cd "$1" && pwd)
	for program in "${required[@]}"; do
		[ -x "$source/$program" ] || { echo "$source has no $program" >&2; exit 1; }
	done
	for program in "${programs[@]}"; do
		[ ! -x "$source/$program" ] || [ "$source" = "$bin" ] || ln -sf "$source/$program" "$bin/$program"
	done
}

build_from_source() {
	local version minor stamp program
	version=$(go list -C "$root/kwok/kube" -m -f '{{.Version}}' k8s.io/kubernetes)
	IFS=. read -r _ minor _ <<<"$version"
	stamp=k8s.io/component-base/version
	echo "Building Kubernetes $version from source. This is done once, and takes about 10 minutes on 2 cores."
	go build -C "$root/kwok/kube" -o "$bin/kube" \
		-ldflags "-s -w -X $stamp.gitVersion=$version -X $stamp.gitMajor=1 -X $stamp.gitMinor=$minor" .
	# The kubelet is left out: only real guests need it, and it would add minutes to everyone's first build.
	for program in kube-proxy kubeadm "${required[@]}"; do
		ln -sf kube "$bin/$program"
	done
}

if [ -n "${KUBE_BIN_DIR:-}" ]; then
	link_from "$KUBE_BIN_DIR"
elif command -v micromamba >/dev/null && [ "$(uname -s)" = Linux ]; then
	micromamba create --yes --quiet --prefix "$root/.tools/kubernetes" --override-channels --channel conda-forge \
		"kubernetes-server=$conda_version" "kubernetes-client=$conda_version" "kubernetes-node=$conda_version"
	link_from "$root/.tools/kubernetes/bin"
else
	build_from_source
fi
