/* Event sets. The machine has one ring of events, and each set, private to its process, is a reader of it. */
#include <stdlib.h>

#include "call.h"

#define SUPPORTED (nvmlEventTypeSingleBitEccError | nvmlEventTypeDoubleBitEccError | nvmlEventTypeXidCriticalError)
enum { TYPE_BITS = 4 };
_Static_assert(SUPPORTED >> TYPE_BITS == 0, "every supported type needs a place in `since`");

struct nvmlEventSet_st {
    struct nvmlEventSet_st *next;
    uint64_t unread; /* the number of the first event not yet looked at */
    uint64_t types[SIM_MAX_GPUS];
    uint64_t since[SIM_MAX_GPUS][TYPE_BITS]; /* the number of the first event after each type's registration */
};

static struct nvmlEventSet_st *sets; /* under the machine's lock */

/* NULL for a set that was never made, or is freed. */
static struct nvmlEventSet_st **link_to(nvmlEventSet_t set) {
    for (struct nvmlEventSet_st **link = &sets; *link; link = &(*link)->next)
        if (*link == set)
            return link;
    return NULL;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    ENTER(NULL, NO_HANDLE);
    REQUIRE(set, INVALID_ARGUMENT);
    REQUIRE(*set = malloc(sizeof **set), UNKNOWN);
    **set = (struct nvmlEventSet_st){.next = sets, .unread = call.machine->event_count};
    sets = *set;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
    ENTER(NULL, NO_HANDLE);
    struct nvmlEventSet_st **link = link_to(set);
    REQUIRE(link, INVALID_ARGUMENT);
    *link = set->next;
    free(set);
    call_wake_waiters();
    return NVML_SUCCESS;
}

GETTER(nvmlDeviceGetSupportedEventTypes, GPU, unsigned long long, call.gpu->has_events ? SUPPORTED : nvmlEventTypeNone)

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
    ENTER(device, GPU | MIG_DEVICE);
    REQUIRE(link_to(set) && !(types & ~nvmlEventTypeAll), INVALID_ARGUMENT);
    REQUIRE(call.gpu->has_events && !call.compute && !(types & ~SUPPORTED), NOT_SUPPORTED);
    unsigned gpu = call.gpu - call.machine->gpus;
    for (unsigned bit = 0; bit < TYPE_BITS; bit++)
        if ((types & ~set->types[gpu]) >> bit & 1)
            set->since[gpu][bit] = call.machine->event_count;
    set->types[gpu] |= types;
    return NVML_SUCCESS;
}

/* A set that falls a whole ring behind misses the oldest events. */
static const struct sim_event *take_event(const struct call *call, nvmlEventSet_t set) {
    uint64_t end = call->machine->event_count;
    if (end - set->unread > SIM_MAX_EVENTS)
        set->unread = end > SIM_MAX_EVENTS ? end - SIM_MAX_EVENTS : 0;
    while (set->unread < end) {
        uint64_t number = set->unread++;
        const struct sim_event *event = &call->machine->events[number % SIM_MAX_EVENTS];
        uint64_t type = event->type & set->types[event->gpu];
        if (type && number >= set->since[event->gpu][__builtin_ctzll(type)] &&
            (event->instance < 0 || call->privileged))
            return event;
    }
    return NULL;
}

static uint64_t now_ms(void) { return clock_ns(CLOCK_MONOTONIC) / 1000000; }

enum { LONGEST_WAIT_MS = 10000 }; /* a wake from within this process can be missed */

/* It sleeps until something happens, as the real one does. */
nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *data, unsigned timeout_ms) {
    uint64_t deadline = now_ms() + timeout_ms;
    ENTER(NULL, NO_HANDLE);
    for (;;) {
        REQUIRE(data && link_to(set), INVALID_ARGUMENT);
        const struct sim_event *event = take_event(&call, set);
        if (event) {
            *data = (nvmlEventData_t){.device = handle_of(&call, GPU, &call.machine->gpus[event->gpu], NULL, NULL),
                                      .eventType = event->type,
                                      .eventData = event->data,
                                      .gpuInstanceId = event->instance,
                                      .computeInstanceId = event->instance < 0 ? UINT32_MAX : 0};
            return NVML_SUCCESS;
        }
        for (unsigned gpu = 0; gpu < call.machine->gpu_count; gpu++)
            REQUIRE(!(set->types[gpu] && call.machine->gpus[gpu].lost), GPU_IS_LOST);
        uint64_t now = now_ms();
        REQUIRE(now < deadline, TIMEOUT);
        unsigned pause = deadline - now < LONGEST_WAIT_MS ? deadline - now : LONGEST_WAIT_MS;
        REQUIRE(call_await_change(&call, pause) && call_outlast_hang(&call, -1), UNINITIALIZED);
    }
}
