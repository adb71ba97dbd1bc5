#!/bin/bash
# How the image is made. The Dockerfile runs the first three steps in its stages:
#
#   dependencies   the compiler, and the Python packages, each pinned by hash
#   driver         the driver, into /opt/gpu-dra-driver
#   runtime        all else that the final image needs
#   assemble DIR   the same with no container engine, from Debian's packages, into DIR/root. Needs root and mmdebstrap
set -euo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)
prefix=/opt/gpu-dra-driver

install_packages() {
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq -oDpkg::Use-Pty=0 install --no-install-recommends "$@" >/dev/null
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
}

pip() {
    /build/bin/python -m pip --quiet --disable-pip-version-check --no-cache-dir "$@"
}

dependencies() {
    install_packages ca-certificates gcc libc6-dev make python3-venv
    python3 -m venv /build
    python3 -m venv --without-pip $prefix
    local pinned=(install --require-hashes --no-deps --only-binary=:all: --requirement)
    pip "${pinned[@]}" "$source/image/build-requirements.txt"
    pip --python $prefix/bin/python "${pinned[@]}" "$source/image/requirements.txt" --no-compile
    rm -r $prefix/lib/python3*/site-packages/kubernetes/aio # a second client, 41 MB, that nothing imports
}

driver() {
    rm -rf /build/wheels # `assemble` may have that of an earlier version
    pip wheel --no-build-isolation --no-deps --no-index --wheel-dir /build/wheels "$source"
    pip --python $prefix/bin/python install --no-deps --no-index --force-reinstall /build/wheels/*.whl
    # The root is read-only, so this is the one chance to byte-compile. Most of the kubernetes client is never used.
    $prefix/bin/python -c 'import dra_driver.cli.main, dra_driver.controller.manager, dra_driver.node.plugin'
    $prefix/bin/python -c 'import dra_driver.gpu.mps.supervisor, dra_driver.sandbox.driver_root'
    # Python would tell stale byte code by its source's time, which buildah rounds as it copies between stages.
    find $prefix -name '*.pyc' | sed -E 's|__pycache__/([^.]*)[^/]*$|\1.py|' |
        $prefix/bin/python -m compileall -q -f --invalidation-mode=checked-hash -i -
}

runtime() {
    install_packages libstdc++6 python3
    ln -s $prefix/bin/dra-driver $prefix/bin/kubectl-gpu /usr/local/bin
}

copy_source() {
    rm -rf "$1/source"
    mkdir "$1/source"
    sed -n 's/^!//p' "$source/.dockerignore" |
        tar -C "$source" --exclude=built --exclude=__pycache__ -c --files-from=- | tar -C "$1/source" -x
}

# A step inside a root, with this machine's way to the package indexes and none of its other settings.
run_in() {
    copy_source "$1"
    cp /etc/hosts /etc/resolv.conf "$1/etc"
    cp "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" "$1/source/trusted.crt"
    local kept
    mapfile -t kept < <(env | grep -iE '^((https?|no)_proxy|PIP_INDEX_URL)=')
    env -i "${kept[@]}" PATH=/usr/sbin:/usr/bin PIP_CERT=/source/trusted.crt chroot "$1" /source/image/steps.sh "$2"
    rm -rf "$1/source"
}

assemble() {
    local out=$1 suite stamp
    suite=$(sed -n 's/^ARG BASE=debian:\([a-z]*\).*/\1/p' "$source/Dockerfile")
    stamp=$(cat "$source/Dockerfile" "$source"/image/* | sha256sum)
    # As in a build's cache, all but the driver's own step is kept until its inputs change.
    if [ "$stamp" != "$(cat "$out/stamp" 2>/dev/null)" ]; then
        rm -rf "$out/stamp" "$out/build" "$out/root"
        mkdir -p "$out"
        "$source/scripts/debian-root.sh" "$suite" "$out/root" --hook-dir=/usr/share/mmdebstrap/hooks/merged-usr
        cp -a "$out/root" "$out/build"
        run_in "$out/root" runtime &
        local runtime=$!
        run_in "$out/build" dependencies
        wait $runtime
        echo "$stamp" >"$out/stamp"
    fi
    run_in "$out/build" driver
    rm -rf "$out/root$prefix"
    cp -a "$out/build$prefix" "$out/root$prefix"
}

case ${1:-} in
dependencies | driver | runtime) "$1" ;;
assemble) assemble "${2:?name a directory}" ;;
*) echo "usage: $0 dependencies | driver | runtime | assemble DIR" >&2 && exit 2 ;;
esac
