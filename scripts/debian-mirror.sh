#!/bin/sh
# Prints DEBIAN_MIRROR, or else the Debian mirror that this machine's apt uses.
set -eu
# shellcheck disable=SC2016
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/\?$' || true)}
if [ -z "$mirror" ]; then
    echo "apt has no Debian mirror; name one in DEBIAN_MIRROR" >&2
    exit 1
fi
echo "$mirror"
