apiVersion: v2
name: gpu-dra-driver
description: A DRA driver for NVIDIA GPUs, whole, time-sliced, under MPS, or in MIG partitions made on demand
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [gpu, nvidia, dra, mig, mps]
