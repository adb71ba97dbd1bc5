/* GPU Performance Monitoring, of Hopper and later, for GPU instances. Its one metric is how busy an instance is. */
#include <stdlib.h>

#include "call.h"

struct nvmlGpmSample_st {
    unsigned busy_percent;
};

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample) {
    REQUIRE(sample, INVALID_ARGUMENT);
    REQUIRE(*sample = calloc(1, sizeof **sample), MEMORY);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) {
    REQUIRE(sample, INVALID_ARGUMENT);
    free(sample);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t device, unsigned instance, nvmlGpmSample_t sample) {
    ENTER(device, GPU);
    REQUIRE(call.gpu->architecture >= NVML_DEVICE_ARCH_HOPPER, NOT_SUPPORTED);
    REQUIRE(sample && instance < SIM_MAX_INSTANCES && call.gpu->instances[instance].serial, INVALID_ARGUMENT);
    sample->busy_percent = 0;
    for (const struct sim_client *client = call.gpu->clients; client < call.gpu->clients + SIM_MAX_CLIENTS; client++)
        sample->busy_percent += client->kind && client->instance == (int)instance ? client->busy_percent : 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *asked) {
    REQUIRE(asked && asked->version == NVML_GPM_METRICS_GET_VERSION, INVALID_ARGUMENT);
    REQUIRE(asked->sample1 && asked->sample2 && asked->numMetrics <= NVML_GPM_METRIC_MAX, INVALID_ARGUMENT);
    for (nvmlGpmMetric_t *metric = asked->metrics; metric < asked->metrics + asked->numMetrics; metric++) {
        bool is_known = metric->metricId == NVML_GPM_METRIC_GRAPHICS_UTIL;
        metric->nvmlReturn = is_known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        metric->value = (asked->sample1->busy_percent + asked->sample2->busy_percent) / 2.0;
    }
    return NVML_SUCCESS;
}
