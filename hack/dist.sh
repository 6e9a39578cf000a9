#!/usr/bin/env bash
# Builds the release archives and packages the charts, into dist/. Run it as `make dist`.
#
# PLATFORMS, such as "darwin/arm64 windows/amd64", adds an archive of the kubectl plugin for each. The full archive
# is built only for this machine's platform, because it takes Kubernetes' programs from bin/.
set -euo pipefail
cd "$(dirname "$0")/.."

version=${VERSION:?set VERSION, or run make dist}
[[ $version =~ ^[A-Za-z0-9_][A-Za-z0-9_.-]*$ ]] || { echo "VERSION $version cannot be an image tag" >&2; exit 1; }
host=$(go env GOHOSTOS)/$(go env GOHOSTARCH)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# build PLATFORM PACKAGE OUTPUT
build() {
	CGO_ENABLED=0 GOOS=${1%/*} GOARCH=${1#*/} go build -ldflags "-s -w -X main.version=$version" -o "$3" "$2"
}

# archive NAME packs a directory of the stage.
archive() {
	cp LICENSE "$stage/$1"
	# kubectl asks a program of this name for the plugin's completions.
	[ ! -f "$stage/$1/kubectl-oxide" ] || ln -s kubectl-oxide "$stage/$1/kubectl_complete-oxide"
	tar -czf "dist/$1.tar.gz" -C "$stage" "$1"
}

copy_control_plane() {
	local program
	for program in kube-apiserver kube-controller-manager kube-scheduler kubectl; do
		if [ "$(readlink "bin/$program")" = kube ]; then
			# Built from source, they are all one program.
			[ -e "$1/kube" ] || cp bin/kube "$1"
			ln -s kube "$1/$program"
		else
			cp -L "bin/$program" "$1"
		fi
	done
}

full_archive() {
	local name=karpenter-provider-oxide_${version}_${host/\//_}
	mkdir "$stage/$name"
	build "$host" ./cmd/... "$stage/$name/"
	build "$host" ./kwok "$stage/$name/oxide-sim"
	copy_control_plane "$stage/$name"
	cp -R README.md docs kwok/examples "$stage/$name"
	archive "$name"
}

plugin_archive() {
	local name=kubectl-oxide_${version}_${1/\//_}
	mkdir "$stage/$name"
	build "$1" ./cmd/kubectl-oxide "$stage/$name/"
	archive "$name"
}

package_charts() {
	# A chart's version must be a semantic version, which a commit's hash is not.
	local chart_version=${version#v}
	[[ $chart_version =~ ^[0-9]+\.[0-9]+\.[0-9]+(-|$) ]] || chart_version=0.0.0-g${version//[_.]/-}
	helm package charts/*/ --destination dist --version "$chart_version" --app-version "$version"
}

rm -rf dist
mkdir dist
full_archive
for platform in $(tr ' ' '\n' <<<"$host ${PLATFORMS:-}" | sort -u); do
	plugin_archive "$platform"
done
package_charts
(cd dist && sha256sum -- *gz >SHA256SUMS)
ls -lh dist
