"""Names that users write in their manifests."""

DEFAULT_DRIVER = "gpu.nvidia.com"
GPU_CLASS = "gpu.nvidia.com"
MIG_CLASS = "mig.nvidia.com"
SHARE_CLASS = "share.gpu.nvidia.com"
EXTENDED_CLASS = "extended-resource.gpu.nvidia.com"
"""The GPUs of GPU_CLASS whose kubelet can give them to a pod that asks by an extended resource."""
VFIO_CLASS = "vfio.gpu.nvidia.com"
EXTENDED_RESOURCE = "nvidia.com/gpu"
CLASS_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"
"""With the name of any DeviceClass after it, an extended resource."""
API_GROUP = "gpu.dra-driver.dev"
API_VERSION = f"{API_GROUP}/v1alpha1"
HOSTNAME_LABEL = "kubernetes.io/hostname"
SERVE_LABEL = f"{API_GROUP}/serve"
IN_USE_LABEL = f"{API_GROUP}/in-use"
STARTUP_TAINT = "startup-taint.cluster-autoscaler.kubernetes.io/gpu-dra-driver"
TRANSLATE_LABEL = f"{API_GROUP}/translate"
TRANSLATED_LABEL = f"{API_GROUP}/translated"
"""On translated pods, and on their templates."""
STEER_LABEL = f"{API_GROUP}/steer"
MEMORY_QUOTA = f"{API_GROUP}/memory-quota"
"""An extended resource that stands for nothing on a node. Pods carry it so that a ResourceQuota can add it up."""


def pool_class_name(pool: str, driver: str) -> str:
    return f"{pool}.pool.{driver}"


def pool_of_class(device_class: str, driver: str) -> str | None:
    pool, found, rest = device_class.rpartition(f".pool.{driver}")
    return pool if found and not rest else None
