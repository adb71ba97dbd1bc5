/* What a process knows of its work on one GPU. The mutex guards it, though what is marked atomic is read without. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

enum { REMEMBERED_STEPS = 4, CACHED_STREAMS = 64 };

struct slice_timing {
    struct paced_stream *timed; /* atomic */
    bool due;                   /* it is time to time another; atomic */
    bool has_waited;            /* atomic */
    bool ended;
    uint64_t began_at, noted_at;
    uint64_t work, slices; /* running sums of what was timed, and of the time slices that it needed */
};

struct steps {
    uint64_t ended_at; /* 0 while a step goes on */
    bool ended_in_wait;
    uint64_t last_ended_at;
    uint64_t ready_at;                /* launches wait until then */
    uint64_t resumed_at;              /* the same, after the program's last wait */
    uint64_t lacks_waits_until;
    int64_t first_debt;               /* as the step began; credit is negative */
    int64_t growth[REMEMBERED_STEPS]; /* of the debt, in each of the last steps */
    uint64_t count;
};

struct collectives {
    struct paced_stream *watched; /* has the one that is being watched */
    struct paced_stream *latest;  /* had the process's last launch, if that was one */
    bool is_point_to_point;
    uint64_t launched_at, running_since;
};

struct pacer {
    pthread_mutex_t mutex;
    struct paced_stream *streams, *spare_streams;
    struct slice_timing timing;
    struct steps steps;
    struct collectives collectives;
    uint64_t idle_at; /* when the sampler last saw no work */
    bool has_sampler;
    /* Each of these is atomic. */
    bool sampling;
    bool launched;  /* since the sampler last looked */
    bool unlimited; /* the share may have all of the GPU, and the sampler is awake to see that change */
    int awake;      /* a futex */
};
