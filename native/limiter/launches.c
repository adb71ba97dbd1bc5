/* Kernels and graphs. Where compute is not enforced, a launch costs one test and a jump. */
#include "graphs.h"
#include "pacing.h"

#define PACED(stream, call)                       \
    if (PEEK(books.pacing) == PACING_OFF)         \
        return call;                              \
    struct launch launch = before_launch(stream); \
    CUresult status = call;                       \
    after_launch(&launch);                        \
    return status

#define GRID kernel, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, parameters

#define LAUNCHES(twin, named)                                                                                        \
    CUresult cuLaunchKernel##twin(GRID_PARAMETERS, void **extra) {                                                   \
        PACED(named(stream), REAL(cuLaunchKernel##twin)(GRID, extra));                                               \
    }                                                                                                                \
    CUresult cuLaunchCooperativeKernel##twin(GRID_PARAMETERS) {                                                      \
        PACED(named(stream), REAL(cuLaunchCooperativeKernel##twin)(GRID));                                           \
    }                                                                                                                \
    CUresult cuLaunchKernelEx##twin(const CUlaunchConfig *how, CUfunction kernel, void **parameters, void **extra) { \
        PACED(named(how ? how->hStream : NULL), REAL(cuLaunchKernelEx##twin)(how, kernel, parameters, extra));       \
    }                                                                                                                \
    CUresult cuGraphLaunch##twin(CUgraphExec executable, CUstream stream) {                                          \
        CUresult room = make_room_for_graph(executable, named(stream));                                              \
        if (room != CUDA_SUCCESS)                                                                                    \
            return room;                                                                                             \
        PACED(named(stream), REAL(cuGraphLaunch##twin)(executable, stream));                                         \
    }

LAUNCHES(, legacy)
LAUNCHES(_ptsz, per_thread)
