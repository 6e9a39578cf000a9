#!/bin/bash
# Runs HAProxy, and reloads it when the kubelet changes the configuration or a Secret. It needs only bash and coreutils.
#
#   CONFIG/*.cfg                        the parts of the configuration, to be joined in order
#   SECRETS/SERVICE/{tls,backend}/NAME  the Secrets of each Service
#   RUN/parts/PART/                     each part as HAProxy last accepted it, with a copy of its certificates
#   RUN/rejected                        why some part is not up to date, or empty
set -u
shopt -s nullglob
config=$1 secrets=$2 run=$3
cd "$run" || exit

# HAProxy follows no search path, and only the kubelet knows the cluster's domain. It writes NAMESPACE.svc.DOMAIN svc.DOMAIN.
while read -r key first second _; do
	[[ $key == nameserver ]] && : "${DNS_SERVER:=$first:53}"
	[[ $key == search && $second == svc.* ]] && SERVICE_DOMAIN=$second
done <"${RESOLV_CONF:-/etc/resolv.conf}"
export DNS_SERVER=${DNS_SERVER:?the pod has no name server} SERVICE_DOMAIN=${SERVICE_DOMAIN:?the pod does not use cluster DNS}

# HAProxy sizes itself by this limit, which some runtimes set to a billion.
files=$(ulimit -Hn)
ulimit -n $((files < 200000 ? files : 200000))

cli() {
	local socket
	exec {socket}<>"/dev/tcp/127.0.0.1/$CLI_PORT" || return
	echo "$1" >&"$socket"
	cat <&"$socket"
	exec {socket}>&-
} 2>/dev/null

worker() {
	local key value
	while read -r key value; do [[ $key == Pid: ]] && echo "$value"; done < <(cli 'show info')
}

# pem joins files that may lack a last newline.
pem() { for file; do cat "$file" && echo; done; }

# stage copies a part to next/, with the Secrets that its first line names. It fails if this pod does not mount one.
stage() {
	local part=$1 to=next/parts/$1 service=${1#*-} line
	tls=("$secrets/${service%.cfg}"/tls/*) backend=("$secrets/${service%.cfg}"/backend/*)
	mkdir "$to"
	if [[ $needs == *tls* ]]; then
		((${#tls[@]})) || return
		pem "${tls[0]}"/tls.{crt,key} >"$to/server.pem"
	fi
	if [[ $needs == *backend* ]]; then
		((${#backend[@]})) || return
		pem "${backend[0]}/ca.crt" >"$to/ca.pem"
		[[ -s ${backend[0]}/tls.crt || -s ${backend[0]}/tls.key ]] && pem "${backend[0]}"/tls.{crt,key} >"$to/client.pem"
	fi
	while IFS= read -r line; do
		[[ $line == *"/$part/client.pem" && ! -e $to/client.pem ]] || printf '%s\n' "$line"
	done <"$config/$part" >"$to/part.cfg"
}

check() { (cd next && cat parts/*/part.cfg >haproxy.cfg && haproxy -c -f haproxy.cfg 2>&1); }

# blame records why HAProxy has refused a part. The cloud controller manager reads these words.
blame() {
	echo "$1" >&2
	case $1 in
	*/server.pem*) rejected[secret:${tls##*/}]="Secret ${tls##*/} has no usable tls.crt and tls.key" ;;
	*/client.pem*) rejected[secret:${backend##*/}]="Secret ${backend##*/} has no usable tls.crt and tls.key" ;;
	*/ca.pem*) rejected[secret:${backend##*/}]="Secret ${backend##*/} has no usable ca.crt" ;;
	*) rejected[configuration]="HAProxy rejects its configuration" ;;
	esac
}

# adopt takes each part that HAProxy accepts, and otherwise keeps the one before. So a bad certificate holds up no other
# port, and a port that has never had a good one does not listen. It fails if there is such a port.
adopt() {
	local -A rejected=()
	local file part needs tls backend output complete=true
	rm -rf next && mkdir -p next/parts
	for file in "$config"/*.cfg; do
		part=${file##*/}
		read -r needs <"$file"
		if stage "$part"; then
			output=$(check) && continue
			if [[ $needs != *optional* ]]; then
				blame "$output"
				[[ -d parts/$part ]] || complete=false
			fi
		fi
		rm -rf "next/parts/$part"
		[[ -d parts/$part ]] && cp -r "parts/$part" next/parts
	done
	for part in "${!rejected[@]}"; do echo "${rejected[$part]}"; done | tee rejected >&2
	[[ $master ]] || $complete || return
	rm -rf parts && mv next/parts parts
	cat parts/*/part.cfg >haproxy.cfg
	# An empty backend is the one way to get a word into HAProxy's statistics and metrics.
	for part in "${!rejected[@]}"; do echo "backend rejected:$part"; done >>haproxy.cfg
}

# reload hands the listening sockets and the pods' health to a new worker. The old one finishes its connections.
reload() {
	local old new tries
	old=$(worker)
	cli 'show servers state' >state
	kill -USR2 "$master"
	for ((tries = 0; tries < 100; tries++)); do
		sleep 0.2
		new=$(worker)
		[[ $new && $new != "$old" ]] && return
	done
	return 1
}

# The official image stops its container with SIGUSR1. Either way, connections keep coming until the address has left.
master='' applied='' stop_at=''
trap ': "${stop_at:=$((SECONDS + DRAIN_SECONDS))}"' TERM USR1
until [[ $stop_at && (! $master || $SECONDS -ge $stop_at) ]]; do
	inputs=$(cksum "$config"/*.cfg "$secrets"/*/*/*/* </dev/null)
	if [[ $inputs != "$applied" ]]; then
		applied=$inputs
		if [[ $master ]]; then
			adopt && reload || applied=''
		elif adopt; then
			echo 1 >state
			haproxy -W -db -f haproxy.cfg &
			master=$!
			until [[ $(worker) ]] || ! kill -0 "$master"; do sleep 0.2; done
		fi
	fi
	[[ ! $master ]] || kill -0 "$master" || exit
	sleep 1
done
trap '' TERM USR1
[[ ! $master ]] || { kill -USR1 "$master" && wait "$master"; }
