apiVersion: v2
name: gpu-dra-driver
description: A DRA driver for NVIDIA GPUs, whole, time-sliced, under MPS, or in MIG partitions made on demand
type: application
version: 0.2.0
appVersion: 0.2.0
keywords: [gpu, nvidia, dra, mig, mps]
annotations:
  # The webhook refuses a rollback to a chart with a lower one, unless nothing is stored that it cannot read.
  gpu.dra-driver.dev/storage-version: "2"
