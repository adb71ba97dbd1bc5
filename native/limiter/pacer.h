/* What a process knows of its work on one GPU. The mutex guards all of it, but for what is marked as atomic. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "api.h"

enum { REMEMBERED_STEPS = 4, CACHED_LANES = 64 };

struct turns {
    struct lane *lane; /* the one that is being timed; atomic */
    bool due;          /* it is time to time another; atomic */
    bool ended, has_waited;
    uint64_t began_at, noted_at;
    uint64_t work, slices; /* running sums of what was timed, and of the time slices that it needed */
};

struct steps {
    uint64_t ended_at, last_ended_at; /* the first is 0 while a step goes on */
    uint64_t resumed_at;              /* when the first step after the program's last wait could begin */
    uint64_t ready_at;                /* launches wait until then */
    uint64_t cost, busy;              /* of this step: in time that the allowance takes to pay for, and in plain time */
    uint64_t pauses[REMEMBERED_STEPS]; /* what the last steps each called for */
    unsigned count;
};

struct collectives {
    struct lane *lane; /* has the one that is being watched */
    bool is_latest;    /* nothing has been launched since that */
    uint64_t launched_at, running_since;
};

struct pacer {
    pthread_mutex_t mutex;
    struct lane *lanes, *spare_lanes;
    struct turns turns;
    struct steps steps;
    struct collectives collectives;
    bool has_sampler;
    /* Each of these is atomic. */
    bool sampling;
    bool launched;  /* since the sampler last looked */
    bool unlimited; /* the share may have all of the GPU, and the sampler is awake to see that change */
    bool passes;    /* that, and the next launch has nothing to time */
    int awake;      /* a futex */
};
