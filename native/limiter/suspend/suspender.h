/* A thread that reports on its process, suspends it when the driver asks, and resumes it at its next call. */
#pragma once

#include "state/state.h"

/* When the process has asked a share for memory, and with no lock held. Whether the thread runs. */
bool suspender_start(struct gpu *gpu);
