#!/usr/bin/env bash
# Builds what real guests boot from, out of Debian's packages, in the given directory. It needs root.
#
#   root/         a node's file system: systemd, cloud-init, containerd, kubeadm and the kubelet
#   images/*.tar  the file system of each container image that the site's registry begins with
#   images/*.json how to run the image of that name, if not as /entrypoint
#   coredns       the cluster's DNS server, which runs beside the control plane
#
# Kubernetes' programs come from bin/, CoreDNS from .tools/, and Debian's from DEBIAN_MIRROR if that is set.
set -euo pipefail

out=$(realpath -m "${1:?usage: build.sh DIRECTORY}")
here=$(dirname "$(realpath "$0")")
bin=$here/../../bin

mkdir -p "$(dirname "$out")"
work=$(mktemp -d "$out.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT

# debian VARIANT DIRECTORY PACKAGE...
debian() {
	# mmdebstrap mounts things, so it gets mounts of its own. With no mirror named, it would read one from its input.
	unshare --mount mmdebstrap --quiet --variant="$1" --include="${*:3}" \
		--dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
		bookworm "$2" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} </dev/null
}

build_node() {
	local root=$work/root
	debian essential "$root" systemd-sysv udev dbus procps cloud-init containerd containernetworking-plugins \
		iproute2 iptables e2fsprogs xfsprogs
	cp -r "$here/node/." "$root"
	install "$bin/kubeadm" "$bin/kubelet" "$root/usr/bin"
	mkdir -p "$root/etc/kubernetes/manifests"
	systemctl --quiet --root "$root" enable kubelet
	# These would act on the kernel, which is the machine's, or wait for hardware.
	systemctl --quiet --root "$root" mask systemd-binfmt systemd-modules-load systemd-sysctl systemd-pstore \
		systemd-udevd systemd-udev-trigger proc-sys-fs-binfmt_misc.automount sys-kernel-{config,debug,tracing}.mount \
		dev-hugepages.mount console-getty getty@tty1 networking e2scrub_reap e2scrub_all.timer fstrim.timer
	rm -f "$root/etc/hostname"
	truncate --size 0 "$root/etc/machine-id" "$root/etc/resolv.conf"
}

# pack NAME turns a directory of that name into an image.
pack() {
	tar -cf "$work/images/$1.tar" -C "$work/$1" --exclude=./var/cache --exclude=./var/lib/apt --exclude=./usr/share \
		--exclude='./dev/*' --exclude=gconv .
	rm -rf --one-file-system "${work:?}/$1"
}

build_nginx() {
	debian extract "$work/nginx" busybox-static nginx libnginx-mod-stream
	cp -r "$here/nginx/." "$work/nginx"
	install -d -m 1777 "$work/nginx/tmp"
	chroot "$work/nginx" /bin/busybox --install -s /bin
	install -D -t "$work/pause/bin" "$work/nginx/bin/busybox"
	pack nginx
}

build_haproxy() {
	debian extract "$work/haproxy" haproxy bash dash coreutils sed grep
	cp -r "$here/haproxy/." "$work/haproxy"
	install -d -m 1777 "$work/haproxy/tmp"
	install -d -o 99 -g 99 "$work/haproxy/var/lib/haproxy"
	cp "$here/haproxy.json" "$work/images"
	pack haproxy
}

build_kube_proxy() {
	local root=$work/kube-proxy program
	debian extract "$root" iptables nftables
	for program in ip{,6}tables{,-save,-restore}; do
		ln -s xtables-nft-multi "$root/usr/sbin/$program"
	done
	install -D -t "$root/usr/bin" "$bin/kube-proxy"
	pack kube-proxy
}

build_pause() {
	printf '#!/bin/busybox sh\nexec /bin/busybox sleep infinity\n' | install /dev/stdin "$work/pause/entrypoint"
	pack pause
}

echo "Building the node image in $out. This is done once, and takes a few minutes."
build_node
mkdir "$work/images"
build_nginx
build_haproxy
build_kube_proxy
build_pause
install "$here/../../.tools/coredns" "$work"
rm -rf --one-file-system "$out"
mv "$work" "$out"
