#!/bin/bash
# build.sh DIRECTORY [MMDEBSTRAP OPTION...]: the guest's disk, kernel and initramfs, from Debian's packages. Needs root.
# Nothing is run from it here: kubelet and containerd change kernel settings, so they start only inside the guest.
set -euo pipefail
out=$1
shift
here=$(cd "$(dirname "$0")" && pwd)
stamp=$(echo "$@" | cat "$0" - | sha256sum)
[ "$stamp" != "$(cat "$out/stamp" 2>/dev/null)" ] || exit 0
rm -rf "$out"
mkdir -p "$out"

# Trixie, since bookworm's containerd has no CDI.
# shellcheck disable=SC2016
"$here/../../../scripts/debian-root.sh" trixie "$out/root" "$@" \
    --include=busybox-static,containerd,containernetworking-plugins,iproute2,kmod,mount,runc,socat \
    --include=linux-image-cloud-amd64,tiny-initramfs,xz-utils \
    --chrooted-customize-hook='mktirfs -o /initramfs -m no -M no --include-modules=virtio_pci,virtio_blk "$(ls /lib/modules)"'
mv "$out/root/initramfs" "$out/initramfs"
mv "$out"/root/boot/vmlinuz-* "$out/kernel"
cp "$out/root/usr/bin/busybox" "$out"
printf '#!/bin/sh\nmount /dev/vdb /mnt && exec /mnt/init.sh\n' >"$out/root/init"
chmod +x "$out/root/init"
mkfs.ext4 -q -O ^has_journal -d "$out/root" "$out/root.img" 4G >/dev/null
rm -rf "$out/root"
echo "$stamp" >"$out/stamp"
