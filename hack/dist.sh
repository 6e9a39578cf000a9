#!/usr/bin/env bash
# Adds the archives, the charts, an SBOM and checksums to dist/, which holds the image. Run it as `make dist`.
#
# The kubectl plugin gets an archive for this machine, for each of PLUGIN_PLATFORMS and for each of PLATFORMS, such as
# "windows/amd64". The full archive is built only for this machine, because it takes Kubernetes' programs from bin/.
set -euo pipefail
cd "$(dirname "$0")/.."

version=${VERSION:?set VERSION, or run make dist}
host=$(go env GOHOSTOS)/$(go env GOHOSTARCH)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# build PLATFORM PACKAGE OUTPUT
build() {
	GOOS=${1%/*} GOARCH=${1#*/} go build -ldflags "-s -w -X main.version=$version" -o "$3" "$2"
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

full_archive
for platform in $(tr ' ' '\n' <<<"$host ${PLUGIN_PLATFORMS:-} ${PLATFORMS:-}" | sort -u); do
	plugin_archive "$platform"
done
hack/package-charts.sh "$version" dist
find "$stage" .cache/image -maxdepth 2 -type f -perm -100 -print0 |
	xargs -0 .cache/release sbom "$version" >"dist/karpenter-provider-oxide_$version.cdx.json"
# macOS has only shasum.
(cd dist && $(command -v sha256sum || echo shasum -a 256) -- *) >"$stage/SHA256SUMS"
mv "$stage/SHA256SUMS" dist
ls -lh dist
