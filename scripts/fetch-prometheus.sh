#!/bin/sh
# Unpacks prometheus and promtool from Debian's packages into the cache, unless they are on PATH.
# Installing the packages would start a server.
set -eu
cache=${XDG_CACHE_HOME:-$HOME/.cache}/gpu-dra-driver
has() { command -v "$1" >/dev/null || [ -x "$cache/$1" ]; }
if has prometheus && has promtool; then exit 0; fi

mkdir -p "$cache"
work=$(mktemp -d "$cache/prometheus.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
# Later releases give promtool a package of its own.
for package in prometheus $(apt-cache show promtool >/dev/null 2>&1 && echo promtool); do
    apt-get -qq -oAPT::Sandbox::User="$(id -un)" download "$package"
    dpkg -x "$package"_*.deb unpacked
done
mv unpacked/usr/bin/prometheus unpacked/usr/bin/promtool "$cache"
