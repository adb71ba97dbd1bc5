#!/bin/bash
# offline.sh DIRECTORY PYTHON: what a build of the Dockerfile would download, for a machine with no network.
# That is a base image's files, and the Debian packages and the wheels that image/steps.sh names.
set -euo pipefail
out=$1 python=$2
source=$(cd "$(dirname "$0")/../../.." && pwd)
suite=$(sed -n 's/^ARG BASE=debian:\([a-z]*\).*/\1/p' "$source/Dockerfile")
packages=$(sed -n 's/^ *install_packages //p' "$source/image/steps.sh" | xargs)
mkdir -p "$out/packages/partial"

download="apt-get -qq -oDir::Cache::Archives='$out/packages' install --download-only --no-install-recommends $packages"
"$source/scripts/debian-root.sh" "$suite" "$out/base" --hook-dir=/usr/share/mmdebstrap/hooks/merged-usr \
    --customize-hook="APT_CONFIG=\$MMDEBSTRAP_APT_CONFIG $download"
cd "$out/packages"
for package in ./*.deb; do
    dpkg-deb --field "$package"
    # In a repository's index, % would begin an escape.
    plain=${package//%/_}
    [ "$plain" = "$package" ] || mv "$package" "$plain"
    printf 'Filename: %s\nSize: %s\nSHA256: %.64s\n\n' "$plain" "$(stat -c %s "$plain")" "$(sha256sum "$plain")"
done >Packages

# For bookworm's Python and glibc, in pip's own order of preference.
"$python" -m pip download --quiet --disable-pip-version-check --require-hashes --no-deps --only-binary=:all: \
    --python-version=3.11 --platform=manylinux_2_{36..17}_x86_64 --platform=manylinux2014_x86_64 \
    --requirement="$source"/image/{build-,}requirements.txt
