#!/bin/sh
# The guest's first process when it builds the Dockerfile. The image goes to the third disk, in a tar archive.
PS4='+ $(cut -d" " -f1 /proc/uptime) '
set -eux
grep -qw gpu-dra-guest /proc/cmdline || { echo "this starts containers, and must run only in the guest" >&2 && exit 1; }
. /mnt/boot.sh

# The steps' own apt and pip are led to the packages on this disk by volumes, which leave nothing in the image.
echo 'deb [trusted=yes] file:/media ./' >/run/sources.list
mkdir -p /run/home/.pip
printf '[global]\nno-index = true\nfind-links = /media\n' >/run/home/.pip/pip.conf

buildah pull docker-archive:/mnt/base.tar
buildah build --build-arg BASE=test.invalid/base:1 --tag test.invalid/gpu-dra-driver:1 --pull=never --network=host \
    --volume /mnt/packages:/media:ro --volume /run/sources.list:/etc/apt/sources.list:ro \
    --volume /run/home:/root:ro /mnt/context
buildah push test.invalid/gpu-dra-driver:1 docker-archive:/mnt/driver.tar:test.invalid/gpu-dra-driver:1
tar -C /mnt -cf /dev/vdc driver.tar
sync
busybox reboot -f
