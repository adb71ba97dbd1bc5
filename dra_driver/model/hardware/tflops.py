"""Dense FP16 tensor TFLOPS by model, which NVML does not report."""

import re

# The first that matches holds. Variants that are slower than the SXM part are left out, not overstated.
_TFLOPS = (
    (r"\bH[12]00\b.*\b(PCIe|NVL)\b", None),
    (r"\bH[12]00\b", 989),
    (r"\bB200\b", 2250),
    (r"\bA100\b", 312),
    (r"\bA30\b", 165),
    (r"\bA10\b", 125),
    (r"\bRTX PRO 6000 Blackwell Server\b", 500),
    (r"\bL40S\b", 362),
    (r"\bL4\b", 121),
    (r"\bT4\b", 65),
    (r"\bV100-SXM", 125),
)


def tflops_of(product_name: str) -> int | None:
    return next((tflops for pattern, tflops in _TFLOPS if re.search(pattern, product_name)), None)
