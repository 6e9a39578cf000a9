#!/usr/bin/env bash
# Builds a Debian node image in the given directory: root.img, and the vmlinuz and initrd.img that boot it.
# kubeadm and kubelet come from KUBE_BIN_DIR if that is set, else from conda-forge. Needs root.
set -euo pipefail

out=$(realpath -m "${1:?usage: build-image.sh DIRECTORY}")
here=$(dirname "$(realpath "$0")")
mkdir -p "$out"
work=$(mktemp -d "$out/build.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT

programs=${KUBE_BIN_DIR:-}
if [ -z "$programs" ]; then
	micromamba create --yes --quiet --prefix "$work/kube" --override-channels --channel conda-forge kubernetes-node=1.34.3
	programs=$work/kube/bin
fi

packages=(
	linux-image-cloud-amd64 systemd-sysv udev dbus kmod procps
	cloud-init ifupdown isc-dhcp-client openssh-server sudo
	containerd containernetworking-plugins iproute2 iptables e2fsprogs xfsprogs
)
root=$work/root
# With no mirror named, mmdebstrap would read one from its input before it took its default.
mmdebstrap --variant=apt --include="${packages[*]}" bookworm "$root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} </dev/null

cp -r "$here/image/." "$root"
install -D -m 644 -t "$root/etc/systemd/system" "$here/../../hack/node-image/node/etc/systemd/system/kubelet.service"
install "$programs/kubeadm" "$programs/kubelet" "$root/usr/bin"
mkdir -p "$root/etc/kubernetes/manifests"
chroot "$root" systemctl enable kubelet
chroot "$root" systemctl mask apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service
# What the build took from this machine must not reach the guest.
rm -f "$root"/etc/ssh/ssh_host_* "$root/etc/hostname"
truncate --size 0 "$root/etc/machine-id" "$root/etc/resolv.conf"

cp "$root"/boot/vmlinuz-* "$out/vmlinuz"
cp "$root"/boot/initrd.img-* "$out/initrd.img"
mkfs.ext4 -q -L root -d "$root" "$work/root.img" 4G
mv "$work/root.img" "$out/root.img"
