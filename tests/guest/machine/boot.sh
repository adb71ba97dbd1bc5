# shellcheck shell=sh
# What the guest needs before it can start a container. Its first process reads this.
export PATH=/usr/sbin:/usr/bin:/mnt

mount -o remount,rw /
mountpoint -q /sys || mount -t sysfs sysfs /sys
mkdir -p /dev/pts /dev/shm /etc/cni/net.d
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs -o noexec tmpfs /run
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --make-rshared /
modprobe -a virtio_net overlay veth bridge

# The kernel patches its own code for the first cgroup, and under QEMU a second processor can then run into a stale
# breakpoint. So that happens before the second is started.
echo '+cpu +cpuset +io +memory +pids' >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/first
echo 1 >/sys/devices/system/cpu/cpu1/online
