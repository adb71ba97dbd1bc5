/* Kernels and graphs. A launch that is not measured costs a few tests, and one that is not limited takes no lock. */
#include "compute/pacing.h"
#include "memory/graphs.h"

#define PACED(stream, kernel, call)                        \
    if (!may_be_measured())                                \
        return call;                                       \
    struct paced_stream *paced = unlimited_stream(stream); \
    if (paced) {                                           \
        CUresult status = call;                            \
        after_launch_on_unlimited_stream(paced);           \
        return status;                                     \
    }                                                      \
    struct launch launch = before_launch(stream, kernel);  \
    CUresult status = call;                                \
    after_launch(&launch);                                 \
    return status

#define GRID kernel, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, parameters

#define LAUNCHES(twin, named)                                                                                        \
    CUresult cuLaunchKernel##twin(GRID_PARAMETERS, void **extra) {                                                   \
        PACED(named(stream), kernel, REAL(cuLaunchKernel##twin)(GRID, extra));                                       \
    }                                                                                                                \
    CUresult cuLaunchCooperativeKernel##twin(GRID_PARAMETERS) {                                                      \
        PACED(named(stream), kernel, REAL(cuLaunchCooperativeKernel##twin)(GRID));                                   \
    }                                                                                                                \
    CUresult cuLaunchKernelEx##twin(const CUlaunchConfig *how, CUfunction kernel, void **parameters, void **extra) { \
        CUstream stream = how ? how->hStream : NULL;                                                                 \
        PACED(named(stream), kernel, REAL(cuLaunchKernelEx##twin)(how, kernel, parameters, extra));                  \
    }                                                                                                                \
    CUresult cuGraphLaunch##twin(CUgraphExec executable, CUstream stream) {                                          \
        CUresult room = make_room_for_graph(executable, named(stream));                                              \
        if (room != CUDA_SUCCESS)                                                                                    \
            return room;                                                                                             \
        PACED(named(stream), NULL, REAL(cuGraphLaunch##twin)(executable, stream));                                   \
    }

LAUNCHES(, legacy)
LAUNCHES(_ptsz, per_thread)
