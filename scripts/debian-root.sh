#!/bin/sh
# debian-root.sh SUITE DIRECTORY [MMDEBSTRAP OPTION...]: a slim Debian root. No service in it is started.
set -eu
suite=$1 directory=$2
shift 2
mirror=$("$(dirname "$0")/debian-mirror.sh")
exec mmdebstrap --quiet --mode=root --variant=apt \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt=force-unsafe-io "$@" "$suite" "$directory" "deb $mirror $suite main"
