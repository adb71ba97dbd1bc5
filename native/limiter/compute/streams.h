/* The streams on which this process has launched work. Callers hold their GPU's pacer. */
#pragma once

#include "state/state.h"

/* It is never freed and never changes its pacer, so the atomic members can be read without the lock. */
struct paced_stream {
    struct paced_stream *next;
    struct pacer *pacer;
    CUcontext context; /* atomic */
    CUstream stream;   /* atomic; NULL once it is destroyed, when the mark stands for what it still has to do */
    pthread_t thread;  /* atomic; whose own default stream it is, or 0 */
    bool active;       /* atomic; it has had a launch since it was last seen idle */
    CUevent mark;      /* behind the last full batch of launches */
    CUevent began, ended, before_collective, after_collective;
    unsigned batch, since_mark;
    unsigned passes, grace; /* launches that may go without waiting, and how many were granted last */
};

struct paced_stream *stream_find(struct pacer *pacer, CUcontext context, CUstream stream);
/* NULL if the host is out of memory. */
struct paced_stream *stream_for(struct pacer *pacer, CUcontext context, CUstream stream);
/* Makes the event if it is NULL. */
bool stream_record(const struct paced_stream *paced, CUevent *event, unsigned flags);
void stream_mark(struct paced_stream *paced);
bool is_pending(CUevent event);
void streams_retire(struct pacer *pacer, CUstream stream);
void streams_drop_all(struct pacer *pacer);
bool streams_are_busy(struct pacer *pacer);
/* Without asking CUDA. */
bool streams_were_busy(const struct pacer *pacer);

/* All threads' own default streams have the same handle. */
static inline pthread_t thread_of(CUstream stream) { return stream == CU_STREAM_PER_THREAD ? pthread_self() : 0; }

static inline struct paced_stream **place_in_cache(CUcontext context, CUstream stream, pthread_t thread) {
    uint64_t key = (uintptr_t)stream + (is_default(stream) ? (uintptr_t)context + thread : 0);
    return &state.cached_streams[(key * 0x9e3779b97f4a7c15 >> 32) % CACHED_STREAMS];
}

/* Needs no lock. NULL does not mean that there is none. */
static inline struct paced_stream *stream_cached(CUstream stream) {
    CUcontext context = NULL;
    if (is_default(stream))
        REAL(cuCtxGetCurrent)(&context);
    pthread_t thread = thread_of(stream);
    struct paced_stream *paced = PEEK(*place_in_cache(context, stream, thread));
    if (!paced || PEEK(paced->stream) != stream)
        return NULL;
    return !is_default(stream) || (PEEK(paced->context) == context && PEEK(paced->thread) == thread) ? paced : NULL;
}
