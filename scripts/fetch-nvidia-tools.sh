#!/bin/sh
# Unpacks NVIDIA's 550 tools from Debian's non-free packages into the cache, for the tests. Installs nothing.
# They are proprietary: never commit them or put them in a release.
set -eu
target=${XDG_CACHE_HOME:-$HOME/.cache}/gpu-dra-driver/nvidia-tools
[ ! -d "$target" ] || exit 0

mirror=$("$(dirname "$0")/debian-mirror.sh")
mkdir -p "$(dirname "$target")"
work=$(mktemp -d "$target.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial cache/archives/partial parts tools
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie non-free" >sources.list
private_apt() {
    apt-get -qq -oDir::Etc::SourceList="$work/sources.list" -oDir::Etc::SourceParts="$work/parts" \
        -oDir::State::Lists="$work/lists" -oDir::Cache="$work/cache" -oAPT::Sandbox::User="$(id -un)" "$@"
}
private_apt update
private_apt download nvidia-smi nvidia-cuda-mps libcuda1
for package in ./*.deb; do dpkg -x "$package" unpacked; done
find unpacked -type f \( -name nvidia-smi -o -name 'nvidia-cuda-mps-*' \) -perm -u+x -exec cp {} tools \;
find unpacked -type f -name 'libcuda.so.*' -exec cp {} tools/libcuda.so.1 \;
mv tools "$target"
echo "NVIDIA's tools are in $target"
