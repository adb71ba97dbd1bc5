/* What NVIDIA's checkpoint calls cannot handle. A failed one may break the process, so none is ever tried. */
#pragma once

#include "state/state.h"

/* 0 if there is none. It reads every library's references, and may call CUDA. */
enum share_obstacle find_obstacle(const struct gpu *gpu);
/* Around a fork. A child that was forked during the reading would find the loader's lock held for ever. */
void inspections_pause(void);
void inspections_resume(void);
