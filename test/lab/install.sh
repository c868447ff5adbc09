#!/bin/sh
# Installs what the tests with the build tag "lab" need. Does nothing when all is there.
set -eu

missing=
# need PROGRAM PACKAGE: the Debian package that provides a program.
need() {
	PATH="$PATH:/usr/sbin:/sbin" command -v "$1" >/dev/null || missing="$missing $2"
}

need /usr/bin/etcd etcd-server
need unbound unbound
need strace strace
need ip iproute2
need nft nftables
need knotd knot
need named bind9
need mkfs.ext4 e2fsprogs
need haproxy haproxy
need curl curl
# The race detector needs a C compiler.
need gcc "gcc libc6-dev"
need systemd-analyze systemd
need age age
need zstd zstd
need promtool prometheus

# forge PROGRAM PACKAGE...: the conda-forge packages that provide a program which Debian lacks.
forge() {
	prefix=${XDG_CACHE_HOME:-$HOME/.cache}/quorate/forge/$1
	[ ! -x "$prefix/bin/$1" ] || return 0
	shift
	if ! command -v micromamba >/dev/null; then
		echo "The lab takes $1 from conda-forge, which needs micromamba on the PATH." >&2
		exit 1
	fi
	micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$@"
}

forge kube-apiserver kubernetes-server
forge etcd 'etcd=3.4'
forge etcdctl 'etcd=3.2'
forge moto_server moto flask flask-cors boto3
forge tofu opentofu
forge coredns coredns
forge kubectl kubernetes-client
forge helm kubernetes-helm
# The providers would bring Terraform itself along.
forge terraform-provider-digitalocean_v1.20.0_x4 terraform-provider-aws terraform-provider-google terraform-provider-digitalocean=1.20.0 --no-deps

# older VERSION: an earlier etcd, built from its Go module. `go install` refuses that module's replace lines.
older() {
	dir=${XDG_CACHE_HOME:-$HOME/.cache}/quorate/etcd-${1%.*}
	[ ! -x "$dir/etcd" ] || return 0
	mkdir -p "$dir"
	echo 'module older' >"$dir/go.mod"
	go -C "$dir" get "go.etcd.io/etcd/server/v3@v$1"
	go -C "$dir" build -mod=mod -o etcd go.etcd.io/etcd/server/v3
}

older 3.5.37
older 3.6.18

[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
	echo "The lab needs these packages, and there is no apt-get here to install them:$missing" >&2
	exit 1
fi
sudo=
[ "$(id -u)" = 0 ] || sudo=sudo

# Debian starts a server as it is installed, unless policy-rc.d forbids it, and again at
# each boot, unless its unit is disabled.
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
	trap '$sudo rm -f $policy' EXIT
	trap 'exit 1' HUP INT TERM
	printf '#!/bin/sh\nexit 101\n' | $sudo tee $policy >/dev/null
	$sudo chmod +x $policy
fi

$sudo apt-get update -qq
# shellcheck disable=SC2086 # one word a package
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends -o DPkg::Lock::Timeout=120 $missing

if command -v systemctl >/dev/null; then
	for package in $missing; do
		for unit in $(dpkg -L "$package" | sed -n 's|.*/systemd/system/\([^/@]*\.service\)$|\1|p'); do
			$sudo systemctl disable --quiet "$unit"
		done
	done
fi
