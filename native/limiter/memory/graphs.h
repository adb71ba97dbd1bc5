/* A graph's allocation nodes take their memory when it is uploaded or launched. */
#pragma once

#include "state/state.h"

/* Uploads a graph that has such nodes, if they fit. */
CUresult make_room_for_graph(CUgraphExec executable, CUstream stream);
