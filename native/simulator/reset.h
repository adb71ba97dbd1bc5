/* For the stand-in for nvidia-smi. NVIDIA's own resets a GPU by private calls, which are not simulated. */
#pragma once

#include "call.h"

nvmlReturn_t simulatorResetGpu(nvmlDevice_t device);
