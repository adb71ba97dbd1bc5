apiVersion: v2
name: gpu-dra-driver
description: A DRA driver for NVIDIA GPUs, whole, time-sliced, under MPS, or in MIG partitions made on demand
type: application
version: 0.2.0
appVersion: 0.2.0
keywords: [gpu, nvidia, dra, mig, mps]
