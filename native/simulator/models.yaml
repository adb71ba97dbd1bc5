# The GPUs that can be simulated. The H200's profiles were read from one, under driver 580. The other figures follow
# NVIDIA's MIG user guide and published nvidia-smi output; B200's three largest profiles are second-hand.
#
# architecture, brand, addressing_mode: the ends of NVML's constant names.
# memory_mib: absent on unified-memory parts, where NVML does not report it.
# reserved_mib: what NVIDIA's driver keeps of that, which moves with its version. The H200's was read from one. The
#               others are from published output of nvidia-smi -q, unless they are marked as assumed.
# profiles: name, NVML's profile number, id, compute slices, most instances, MiB,
#           [multiprocessors, copy engines, decoders, encoders, JPEG engines, OFA engines], size, [starts]

a100-40:
  name: NVIDIA A100-SXM4-40GB
  cuda_cores: 6912
  pci_device_id: 0x20b0
  architecture: AMPERE
  brand: NVIDIA
  compute_capability: [8, 0]
  memory_mib: 40960
  reserved_mib: 520
  addressing_mode: HMM
  mig_needs_reset: true
  profiles:
    - [1g.5gb,           0, 19, 1, 7,   4864, [14, 1, 0, 0, 0, 0], 1, [0, 1, 2, 3, 4, 5, 6]]
    - [1g.5gb+me,        7, 20, 1, 1,   4864, [14, 1, 1, 0, 1, 1], 1, [0, 1, 2, 3, 4, 5, 6]]
    - [1g.10gb,          9, 15, 1, 4,   9856, [14, 1, 1, 0, 0, 0], 2, [0, 2, 4, 6]]
    - [2g.10gb,          1, 14, 2, 3,   9856, [28, 2, 1, 0, 0, 0], 2, [0, 2, 4]]
    - [3g.20gb,          2,  9, 3, 2,  19968, [42, 3, 2, 0, 0, 0], 4, [0, 4]]
    - [4g.20gb,          3,  5, 4, 1,  19968, [56, 4, 2, 0, 0, 0], 4, [0]]
    - [7g.40gb,          4,  0, 7, 1,  40192, [98, 7, 5, 0, 1, 1], 8, [0]]

a100-80:
  name: NVIDIA A100-SXM4-80GB
  cuda_cores: 6912
  pci_device_id: 0x20b2
  architecture: AMPERE
  brand: NVIDIA
  compute_capability: [8, 0]
  memory_mib: 81920
  reserved_mib: 763
  addressing_mode: HMM
  mig_needs_reset: true
  profiles:
    - [1g.10gb,          0, 19, 1, 7,   9728, [14, 1, 0, 0, 0, 0], 1, [0, 1, 2, 3, 4, 5, 6]]
    - [1g.10gb+me,       7, 20, 1, 1,   9728, [14, 1, 1, 0, 1, 1], 1, [0, 1, 2, 3, 4, 5, 6]]
    - [1g.20gb,          9, 15, 1, 4,  19968, [14, 1, 1, 0, 0, 0], 2, [0, 2, 4, 6]]
    - [2g.20gb,          1, 14, 2, 3,  19968, [28, 2, 1, 0, 0, 0], 2, [0, 2, 4]]
    - [3g.40gb,          2,  9, 3, 2,  40192, [42, 3, 2, 0, 0, 0], 4, [0, 4]]
    - [4g.40gb,          3,  5, 4, 1,  40192, [56, 4, 2, 0, 0, 0], 4, [0]]
    - [7g.80gb,          4,  0, 7, 1,  80896, [98, 7, 5, 0, 1, 1], 8, [0]]

a30:
  name: NVIDIA A30
  cuda_cores: 3584
  pci_device_id: 0x20b7
  architecture: AMPERE
  brand: NVIDIA
  compute_capability: [8, 0]
  memory_mib: 24576
  reserved_mib: 512  # assumed
  addressing_mode: HMM
  mig_needs_reset: true
  profiles:
    - [1g.6gb,           0, 14, 1, 4,   5952, [14, 1, 1, 0, 0, 0], 1, [0, 1, 2, 3]]
    - [1g.6gb+me,        7, 21, 1, 1,   5952, [14, 1, 1, 0, 1, 1], 1, [0, 1, 2, 3]]
    - [2g.12gb,          1,  5, 2, 2,  11968, [28, 2, 2, 0, 0, 0], 2, [0, 2]]
    - [2g.12gb+me,       8,  6, 2, 1,  11968, [28, 2, 2, 0, 1, 1], 2, [0, 2]]
    - [4g.24gb,          3,  0, 4, 1,  24000, [56, 4, 4, 0, 1, 1], 4, [0]]

h100:
  name: NVIDIA H100 80GB HBM3
  cuda_cores: 16896
  pci_device_id: 0x2330
  architecture: HOPPER
  brand: NVIDIA
  compute_capability: [9, 0]
  memory_mib: 81559
  reserved_mib: 516
  addressing_mode: HMM
  profiles:
    - [1g.10gb,          0, 19, 1, 7,   9984, [16, 1, 1, 0, 1, 0], 1, [0, 1, 2, 3, 4, 5, 6]]
    - [1g.10gb+me,       7, 20, 1, 1,   9984, [16, 1, 1, 0, 1, 1], 1, [0, 1, 2, 3, 4, 5, 6]]
    - [1g.20gb,          9, 15, 1, 4,  20096, [26, 1, 1, 0, 1, 0], 2, [0, 2, 4, 6]]
    - [2g.20gb,          1, 14, 2, 3,  20096, [32, 2, 2, 0, 2, 0], 2, [0, 2, 4]]
    - [3g.40gb,          2,  9, 3, 2,  40448, [60, 3, 3, 0, 3, 0], 4, [0, 4]]
    - [4g.40gb,          3,  5, 4, 1,  40448, [64, 4, 4, 0, 4, 0], 4, [0]]
    - [7g.80gb,          4,  0, 7, 1,  81152, [132, 8, 7, 0, 7, 1], 8, [0]]

h200:
  name: NVIDIA H200
  cuda_cores: 16896
  pci_device_id: 0x2335
  architecture: HOPPER
  brand: NVIDIA
  compute_capability: [9, 0]
  memory_mib: 143771
  reserved_mib: 615
  addressing_mode: HMM
  profiles:
    - [1g.18gb,          0, 19, 1, 7,  16384, [16, 1, 1, 0, 1, 0], 1, [0, 1, 2, 3, 4, 5, 6]]
    - [1g.18gb+me,       7, 20, 1, 1,  16384, [16, 1, 1, 0, 1, 1], 1, [0, 1, 2, 3, 4, 5, 6]]
    - [1g.35gb,          9, 15, 1, 4,  33280, [26, 1, 1, 0, 1, 0], 2, [0, 2, 4, 6]]
    - [2g.35gb,          1, 14, 2, 3,  33280, [32, 2, 2, 0, 2, 0], 2, [0, 2, 4]]
    - [3g.71gb,          2,  9, 3, 2,  71424, [60, 3, 3, 0, 3, 0], 4, [0, 4]]
    - [4g.71gb,          3,  5, 4, 1,  71424, [64, 4, 4, 0, 4, 0], 4, [0]]
    - [7g.141gb,         4,  0, 7, 1, 143360, [132, 8, 7, 0, 7, 1], 8, [0]]

b200:
  name: NVIDIA B200
  cuda_cores: 18944
  pci_device_id: 0x2901
  architecture: BLACKWELL
  brand: NVIDIA
  compute_capability: [10, 0]
  memory_mib: 183359
  reserved_mib: 768  # assumed
  addressing_mode: HMM
  profiles:
    - [1g.23gb,          0, 19, 1, 7,  20992, [18, 2, 1, 0, 1, 0], 1, [0, 1, 2, 3, 4, 5, 6]]
    - [1g.23gb+me,       7, 20, 1, 1,  20992, [18, 2, 1, 0, 1, 1], 1, [0, 1, 2, 3, 4, 5, 6]]
    - [1g.45gb,          9, 15, 1, 4,  45312, [30, 2, 1, 0, 1, 0], 2, [0, 2, 4, 6]]
    - [2g.45gb,          1, 14, 2, 3,  45312, [36, 4, 2, 0, 2, 0], 2, [0, 2, 4]]
    - [3g.90gb,          2,  9, 3, 2,  91136, [70, 6, 3, 0, 3, 0], 4, [0, 4]]
    - [4g.90gb,          3,  5, 4, 1,  91136, [72, 8, 4, 0, 4, 0], 4, [0]]
    - [7g.180gb,         4,  0, 7, 1, 182784, [148, 16, 7, 0, 7, 1], 8, [0]]

rtx-pro-6000:
  name: NVIDIA RTX PRO 6000 Blackwell Server Edition
  has_encoder: true
  cuda_cores: 24064
  pci_device_id: 0x2bb5
  architecture: BLACKWELL
  brand: NVIDIA
  compute_capability: [12, 0]
  memory_mib: 97887
  reserved_mib: 640  # assumed
  addressing_mode: HMM
  profiles:
    - [1g.24gb,          0, 14, 1, 4,  24192, [46, 1, 1, 1, 1, 0], 3, [0, 3, 6, 9]]
    - [1g.24gb+gfx,     10, 47, 1, 4,  24192, [46, 1, 1, 1, 1, 0], 3, [0, 3, 6, 9]]
    - [1g.24gb+me,       7, 21, 1, 1,  24192, [46, 1, 1, 1, 1, 1], 3, [0, 3, 6, 9]]
    - [1g.24gb+me.all,  15, 65, 1, 1,  24192, [46, 1, 4, 4, 4, 1], 3, [0, 3, 6, 9]]
    - [1g.24gb-me,      13, 67, 1, 4,  24192, [46, 1, 0, 0, 0, 0], 3, [0, 3, 6, 9]]
    - [2g.48gb,          1,  5, 2, 2,  48512, [94, 2, 2, 2, 2, 0], 6, [0, 6]]
    - [2g.48gb+gfx,     11, 35, 2, 2,  48512, [94, 2, 2, 2, 2, 0], 6, [0, 6]]
    - [2g.48gb+me.all,  16, 64, 2, 1,  48512, [94, 2, 4, 4, 4, 1], 6, [0, 6]]
    - [2g.48gb-me,      14, 66, 2, 2,  48512, [94, 2, 0, 0, 0, 0], 6, [0, 6]]
    - [4g.96gb,          3,  0, 4, 1,  97280, [188, 4, 4, 4, 4, 1], 12, [0]]
    - [4g.96gb+gfx,     12, 32, 4, 1,  97280, [188, 4, 4, 4, 4, 1], 12, [0]]

l4:
  name: NVIDIA L4
  has_encoder: true
  cuda_cores: 7424
  pci_device_id: 0x27b8
  architecture: ADA
  brand: NVIDIA
  compute_capability: [8, 9]
  memory_mib: 23034
  reserved_mib: 471
  addressing_mode: HMM

t4:
  name: Tesla T4
  has_encoder: true
  cuda_cores: 2560
  pci_device_id: 0x1eb8
  architecture: TURING
  brand: NVIDIA
  compute_capability: [7, 5]
  memory_mib: 15360
  reserved_mib: 393
  addressing_mode: HMM

p4:
  name: Tesla P4
  has_encoder: true
  cuda_cores: 2560
  pci_device_id: 0x1bb3
  architecture: PASCAL
  brand: TESLA
  compute_capability: [6, 1]
  memory_mib: 7680
  reserved_mib: 128  # assumed
  has_time_slice: false

gb10:
  name: NVIDIA GB10
  has_encoder: true
  cuda_cores: 6144
  pci_device_id: 0x2e12
  architecture: BLACKWELL
  brand: NVIDIA_RTX
  compute_capability: [12, 1]
  addressing_mode: ATS
