#!/usr/bin/env bash
# Says at once, and all together, what real guests need and this machine lacks.
set -euo pipefail
cd "$(dirname "$0")/.."

lacking=()
[ "$(uname -s)" = Linux ] || lacking+=('Linux.')
[ "$(id -u)" = 0 ] || lacking+=("Root. Run make as: sudo env \"PATH=\$PATH\" make ...")
for program in mmdebstrap runc ip nft conntrack nsenter mkfs.ext4 curl; do
	PATH=$PATH:/usr/sbin command -v "$program" >/dev/null && continue
	lacking+=('Some programs. On Debian or Ubuntu: sudo apt-get install mmdebstrap debian-archive-keyring runc iproute2 nftables conntrack util-linux e2fsprogs curl')
	break
done
if ! [ -x bin/kubelet ] && ! [ -x "${KUBE_BIN_DIR:-bin}/kubelet" ] && ! command -v micromamba >/dev/null; then
	lacking+=("A kubelet. Put micromamba on the PATH, or set KUBE_BIN_DIR to a directory of Kubernetes' programs.")
fi
if ! [ -x .tools/coredns ] && ! command -v micromamba >/dev/null; then
	lacking+=('CoreDNS. Put micromamba on the PATH, or the program at .tools/coredns.')
fi

[ ${#lacking[@]} -gt 0 ] || exit 0
echo 'Real guests need:' >&2
printf '  - %s\n' "${lacking[@]}" >&2
exit 1
