"""The extended resources by which other systems' pods ask for NVIDIA GPUs."""

import re

from dra_driver.model.common.names import MEMORY_QUOTA

_READ = re.compile(
    r"nvidia\.com/(gpu(mem(-percentage)?|cores|\.shared|-[0-9]+gb)?|priority|mig-[0-9].*)|mig\.das\.com/[0-9].*"
    r"|volcano\.sh/(vgpu-(number|memory(-percentage)?|cores)|gpu-(number|memory))"
    r"|aliyun\.com/gpu-(mem|core\.percentage)"
)
_OF_GPUS = re.compile(r"(?!.*\b(amd|intel)\.com/)(?=.*/).*(gpu|vcuda|/mig-|instaslice)", re.IGNORECASE)
_OF_A_MODEL = re.compile(r"nvidia\.com/((nvidia|tesla|grid|rtx)[-_0-9].*|[a-z]{1,2}[0-9].*)", re.IGNORECASE)


def is_read(resource: str) -> bool:
    """By a dialect."""
    return bool(_READ.fullmatch(resource))


def is_gpu_resource(resource: str) -> bool:
    """Also one that no dialect reads, by the look of its name."""
    looks_so = _OF_GPUS.match(resource) or _OF_A_MODEL.fullmatch(resource)
    return is_read(resource) or (bool(looks_so) and resource != MEMORY_QUOTA)
