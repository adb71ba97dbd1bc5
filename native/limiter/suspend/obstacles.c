#include "suspend/obstacles.h"

#include "loader/loader.h"
#include "loader/references.h"
#include "loader/stubs.h"
#include "suspend/callers.h"
#include "suspend/free_memory.h"

enum { OLDEST_CUDA = 13000 }; /* driver 580, the first to checkpoint in a container that sees only some GPUs */

/* These reach the GPU by ways of their own. */
static const char *const OTHER_CLIENTS[] = {
    "libnvcuvid.",       "libnvidia-encode.",  "libnvidia-opticalflow.", "libnvidia-opencl.",
    "libnvidia-glcore.", "libnvidia-eglcore.", "libnvoptix.",
};

struct finding {
    enum share_obstacle obstacle;
    int copies_of_libcuda;
};

static bool inspect(const struct object *object, void *data) {
    struct finding *finding = data;
    finding->copies_of_libcuda += same_text(object->soname, CUDA_SONAME);
    if (finding->copies_of_libcuda > 1 || calls_libcuda_unseen(object))
        finding->obstacle = SHARE_UNSEEN_CALLS;
    for (unsigned index = 0; index < sizeof OTHER_CLIENTS / sizeof *OTHER_CLIENTS; index++)
        if (begins_with(object->soname, OTHER_CLIENTS[index]))
            finding->obstacle = SHARE_VIDEO_OR_GRAPHICS;
    return finding->obstacle;
}

static pthread_mutex_t inspecting;

void inspections_pause(void) { pthread_mutex_lock(&inspecting); }

void inspections_resume(void) { pthread_mutex_unlock(&inspecting); }

enum share_obstacle find_obstacle(const struct gpu *gpu) {
    int version = 0, count = 0;
    struct finding finding = {PEEK(lasting_obstacle), 0};
    inspections_pause();
    if (!finding.obstacle)
        visit_objects(inspect, &finding);
    inspections_resume();
    if (finding.obstacle)
        return finding.obstacle;
    REAL(cuDriverGetVersion)(&version);
    if (version < OLDEST_CUDA || !is_available(FN_cuCheckpointProcessRestore))
        return SHARE_REFUSED_BY_CUDA;
    if (REAL(cuDeviceGetCount)(&count) != CUDA_SUCCESS || count != 1)
        return SHARE_SEVERAL_GPUS;
    if (gpu->accounts->next)
        return SHARE_SEVERAL_SHARES;
    if (!callers_can_be_held_back())
        return SHARE_NO_MEMBARRIER;
    return free_memory_of(gpu).usable ? 0 : SHARE_NO_NVML;
}
