"""Names that users write in their manifests."""

DEFAULT_DRIVER = "gpu.nvidia.com"
GPU_CLASS = "gpu.nvidia.com"
MIG_CLASS = "mig.nvidia.com"
VFIO_CLASS = "vfio.gpu.nvidia.com"
API_GROUP = "gpu.dra-driver.dev"
API_VERSION = f"{API_GROUP}/v1alpha1"
HOSTNAME_LABEL = "kubernetes.io/hostname"
