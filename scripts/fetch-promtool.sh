#!/bin/sh
# Unpacks promtool from Debian's package into the cache, unless it is on PATH. Installing that would start a server.
set -eu
target=${XDG_CACHE_HOME:-$HOME/.cache}/gpu-dra-driver/promtool
if command -v promtool >/dev/null || [ -x "$target" ]; then exit 0; fi

mkdir -p "$(dirname "$target")"
work=$(mktemp -d "$target.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
# Later releases give it a package of its own.
package=$(apt-cache show promtool >/dev/null 2>&1 && echo promtool || echo prometheus)
apt-get -qq -oAPT::Sandbox::User="$(id -un)" download "$package"
dpkg -x ./*.deb unpacked
mv unpacked/usr/bin/promtool "$target"
