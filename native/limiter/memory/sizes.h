/* What an allocation takes of a GPU. CUDA does not say, so these are estimates. */
#pragma once

#include "../nvidia_types.h"

uint64_t allocation_size(uint64_t bytes);
uint64_t pitched_size(uint64_t width, uint64_t height);
uint64_t array_size(const CUDA_ARRAY3D_DESCRIPTOR *array, unsigned levels);
