#include "compute/streams.h"

#include <stdlib.h>

struct paced_stream *stream_find(struct pacer *pacer, CUcontext context, CUstream stream) {
    pthread_t thread = thread_of(stream);
    struct paced_stream *paced = pacer->streams;
    while (paced && (paced->stream != stream || paced->context != context || paced->thread != thread))
        paced = paced->next;
    return paced;
}

static struct paced_stream *spare_stream(struct pacer *pacer) {
    struct paced_stream *paced = pacer->spare_streams;
    if (paced)
        pacer->spare_streams = paced->next;
    else if ((paced = calloc(1, sizeof *paced)))
        paced->pacer = pacer;
    return paced;
}

struct paced_stream *stream_for(struct pacer *pacer, CUcontext context, CUstream stream) {
    struct paced_stream *paced = stream_find(pacer, context, stream);
    if (!paced && (paced = spare_stream(pacer))) {
        paced->batch = 1;
        paced->since_mark = paced->passes = paced->grace = 0;
        POKE(paced->context, context);
        POKE(paced->thread, thread_of(stream));
        POKE(paced->stream, stream);
        paced->next = pacer->streams;
        pacer->streams = paced;
    }
    POKE(*place_in_cache(context, stream, thread_of(stream)), paced);
    return paced;
}

bool stream_record(const struct paced_stream *paced, CUevent *event, unsigned flags) {
    CUcontext popped;
    if (!*event && REAL(cuCtxPushCurrent_v2)(paced->context) == CUDA_SUCCESS) {
        if (REAL(cuEventCreate)(event, flags) != CUDA_SUCCESS)
            *event = NULL;
        REAL(cuCtxPopCurrent_v2)(&popped);
    }
    return *event && paced->stream && paced->thread == thread_of(paced->stream) && !is_capturing(paced->stream) &&
           REAL(cuEventRecord)(*event, paced->stream) == CUDA_SUCCESS;
}

void stream_mark(struct paced_stream *paced) {
    stream_record(paced, &paced->mark, CU_EVENT_DISABLE_TIMING);
    paced->since_mark = 0;
}

bool is_pending(CUevent event) { return event && REAL(cuEventQuery)(event) == CUDA_ERROR_NOT_READY; }

static void drop(struct pacer *pacer, struct paced_stream **link) {
    struct paced_stream *paced = *link;
    *link = paced->next;
    if (pacer->timing.timed == paced)
        POKE(pacer->timing.timed, NULL);
    if (pacer->collectives.watched == paced)
        pacer->collectives.watched = NULL;
    if (pacer->collectives.latest == paced)
        pacer->collectives.latest = NULL;
    CUevent *events[] = {&paced->mark, &paced->began, &paced->ended, &paced->before_collective,
                         &paced->after_collective};
    for (unsigned index = 0; index < sizeof events / sizeof *events; index++) {
        if (*events[index])
            REAL(cuEventDestroy_v2)(*events[index]);
        *events[index] = NULL;
    }
    POKE(paced->stream, NULL);
    POKE(paced->active, false);
    paced->next = pacer->spare_streams;
    pacer->spare_streams = paced;
}

void streams_retire(struct pacer *pacer, CUstream stream) {
    for (struct paced_stream **link = &pacer->streams, *paced; (paced = *link); link = &paced->next)
        if (paced->stream == stream) {
            if (PEEK(paced->active)) {
                stream_mark(paced);
                POKE(paced->stream, NULL);
            } else {
                drop(pacer, link);
            }
            return;
        }
}

void streams_drop_all(struct pacer *pacer) {
    while (pacer->streams)
        drop(pacer, &pacer->streams);
}

static bool is_busy(const struct paced_stream *paced) {
    if (!paced->stream)
        return is_pending(paced->mark);
    /* Another thread's own stream has no name here, but the legacy stream waits for it. */
    CUstream stream = paced->stream == CU_STREAM_PER_THREAD ? CU_STREAM_LEGACY : paced->stream;
    CUcontext popped;
    if (REAL(cuCtxPushCurrent_v2)(paced->context) != CUDA_SUCCESS)
        return false;
    bool busy = !is_capturing(stream) && REAL(cuStreamQuery)(stream) == CUDA_ERROR_NOT_READY;
    REAL(cuCtxPopCurrent_v2)(&popped);
    return busy;
}

bool streams_are_busy(struct pacer *pacer) {
    bool busy = false;
    for (struct paced_stream **link = &pacer->streams, *paced; (paced = *link);) {
        /* One busy stream answers the question, but those that are gone are cleared away even so. */
        bool needs_look = !(busy && paced->stream);
        /* Cleared before the look, or a launch in between would be lost. */
        if (needs_look && __atomic_exchange_n(&paced->active, false, __ATOMIC_SEQ_CST) && is_busy(paced)) {
            POKE(paced->active, true);
            busy = true;
        }
        if (paced->stream || PEEK(paced->active))
            link = &paced->next;
        else
            drop(pacer, link);
    }
    return busy;
}

bool streams_were_busy(const struct pacer *pacer) {
    const struct paced_stream *paced = pacer->streams;
    while (paced && !PEEK(paced->active))
        paced = paced->next;
    return paced != NULL;
}
