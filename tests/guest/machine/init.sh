#!/bin/sh
# The guest's first process, on the disk that the tests fill.
PS4='+ $(cut -d" " -f1 /proc/uptime) '
set -eux
grep -qw gpu-dra-guest /proc/cmdline || { echo "this starts kubelet, and must run only in the guest" >&2 && exit 1; }
. /mnt/boot.sh

# Pods are on QEMU's own network, which leads to the API server and nowhere else.
hostname guest
echo '127.0.0.1 localhost' >/etc/hosts
: >/etc/resolv.conf
ip link set lo up
ip link add br0 address 52:54:00:00:00:01 type bridge
ip link set eth0 master br0 up
ip address add 10.0.2.15/24 dev br0
ip link set br0 up
cat >/etc/cni/net.d/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "br0", "ipam": {"type": "host-local",
 "ranges": [[{"subnet": "10.0.2.0/24", "rangeStart": "10.0.2.128", "rangeEnd": "10.0.2.250"}]]}}]}
END

cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
enable_cdi = true
sandbox_image = "test.invalid/pause:1"
cni.bin_dir = "/usr/lib/cni"
END
cat >/etc/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
makeIPTablesUtilChains: false
enableServer: false
clusterDNS: [10.0.2.3]
evictionHard: {memory.available: 10Mi}
imageGCHighThresholdPercent: 100
END

# Go's runtime sleeps for microseconds at a time, and each waking is slow to emulate. Every process inherits this.
echo 2000000 >/proc/$$/timerslack_ns
export GOGC=400

socat TCP-LISTEN:22,fork,reuseaddr EXEC:/bin/sh,stderr &
containerd >/var/log/containerd.log 2>&1 &
until ctr version >/dev/null 2>&1; do sleep 1; done
ctr -n k8s.io images import /mnt/driver.tar
# An assembled image comes with an empty layer, and its files beside it: containerd takes over a minute to unpack them.
[ ! -d /mnt/driver-layer ] || mount --bind -o ro /mnt/driver-layer /var/lib/containerd/*.overlayfs/snapshots/1/fs
for image in /mnt/images/*.tar; do ctr -n k8s.io images import "$image"; done
ctr -n k8s.io images tag test.invalid/gpu-dra-driver:1 test.invalid/gpu-dra-driver:2
while true; do
    kubelet --config /etc/kubelet.yaml --kubeconfig /mnt/kubeconfig --node-ip 10.0.2.15 --housekeeping-interval 60s \
        >>/var/log/kubelet.log 2>&1 &
    echo $! >/run/kubelet.pid
    wait $! || true
done
