#!/usr/bin/env bash
# Unpacks HAProxy from each suite of Debian into the given directory, and prints a list of directories, each with a
# program called haproxy. Nothing is installed. It needs Debian's apt and keyring, and uses DEBIAN_MIRROR if that is set.
set -euo pipefail

out=$(realpath -m "${1:?usage: haproxy-versions.sh DIRECTORY}")
suites=(bullseye bookworm trixie sid experimental)
# The newest libraries run every version, beside the two that only older ones use.
libraries=(libssl1.1/bullseye liblua5.3-0/bookworm
	{libc6,libcrypt1,libgcc-s1,libstdc++6,libjemalloc2,liblua5.4-0,libpcre2-8-0,libssl3t64,libsystemd0,libzstd1,zlib1g}/sid
	{libopentracing1,libopentracing-c-wrapper0t64}/sid)

apt() {
	apt-get -qq -o Dir::Etc::sourcelist="$out/sources.list" -o Dir::Etc::sourceparts=- -o Dir::State::lists="$out/lists" \
		-o Dir::Cache="$out/cache" -o Acquire::Languages=none "$@" >&2
}

# unpack DIRECTORY PACKAGE...
unpack() {
	mkdir -p "$1"
	(cd "$1" && apt download "${@:2}" && for package in *.deb; do dpkg-deb --extract "$package" . && rm "$package"; done)
}

if ! [ -e "$out/done" ]; then
	mkdir -p "$out/lists/partial" "$out/cache"
	for suite in "${suites[@]}"; do
		echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${DEBIAN_MIRROR:-http://deb.debian.org/debian} $suite main"
	done >"$out/sources.list"
	apt update
	unpack "$out/libraries" "${libraries[@]}"
	for suite in "${suites[@]}"; do
		unpack "$out/$suite" "haproxy/$suite"
		# HAProxy reloads by running its own argv[0].
		install /dev/stdin "$out/$suite/haproxy" <<-'EOF'
			#!/bin/sh
			for libraries in "${0%/*}"/../libraries/usr/lib/*-linux-gnu; do
				exec "$libraries"/ld-linux*.so.* --argv0 "$0" --library-path "$libraries" "${0%/*}/usr/sbin/haproxy" "$@"
			done
		EOF
	done
	touch "$out/done"
fi
(IFS=: && echo "${suites[*]/#/$out/}")
