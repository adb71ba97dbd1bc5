# For a node with six H100s. The first four have no pool, so they are offered whole and in time-sliced shares.
# The fifth is shared under one MPS daemon. Without DRAConsumableCapacity it is split into four slots.
apiVersion: gpu.dra-driver.dev/v1alpha1
kind: GPUPool
metadata:
  name: inference
spec:
  gpus: {models: ["*H100*"], indices: [4]}
  modes: [Share]
  share: {strategy: MPS, slots: 4}
---
# The sixth is partitioned on demand, so the node plugin may switch its MIG mode. The fixed layout applies only
# on clusters that cannot offer every MIG profile on demand.
apiVersion: gpu.dra-driver.dev/v1alpha1
kind: GPUPool
metadata:
  name: partitions
spec:
  gpus: {models: ["*H100*"], indices: [5]}
  modes: [MIG]
  mig:
    layout: {1g.10gb: 2, 2g.20gb: 1, 3g.40gb: 1}
