#include "pool.h"

/* Until `until`, only the stream that freed these bytes may have them. */
struct held {
    struct held *next;
    uint64_t stream, bytes;
    struct mark until;
};

/* Lets go of what need be held no longer, and of up to `wanted` bytes that `stream` holds. */
static void let_go(struct pool *pool, const struct stream *stream, uint64_t wanted) {
    for (struct held **link = &pool->held, *held; (held = *link);) {
        uint64_t bytes = held->bytes;
        if (timeline_left(held->until)) {
            bytes = stream && held->stream == stream->object.serial ? MIN(bytes, wanted) : 0;
            wanted -= bytes;
        }
        pool->held_bytes -= bytes;
        if ((held->bytes -= bytes)) {
            link = &held->next;
        } else {
            *link = held->next;
            free(held);
        }
    }
}

static uint64_t held_by(const struct pool *pool, const struct stream *stream) {
    uint64_t bytes = 0;
    for (const struct held *held = pool->held; held; held = held->next)
        bytes += held->stream == stream->object.serial ? held->bytes : 0;
    return bytes;
}

static bool grow_for(struct pool *pool, uint64_t bytes, const struct stream *stream) {
    let_go(pool, NULL, 0);
    uint64_t needed = round_up(pool->used + pool->held_bytes - MIN(held_by(pool, stream), bytes) + bytes, CACHE_STEP);
    if (needed <= pool->reserved)
        return true;
    if (pool->properties.maxSize && needed > round_up(MIN(pool->properties.maxSize, LARGEST), CACHE_STEP))
        return false;
    if (!device_take(pool->device, needed - pool->reserved))
        return false;
    pool->reserved = needed;
    return true;
}

bool pool_take(struct pool *pool, uint64_t bytes, const struct stream *stream) {
    if (!grow_for(pool, bytes, stream)) {
        caches_give_up(pool->device); /* this pool's too, so the need is worked out again */
        if (!grow_for(pool, bytes, stream))
            return false;
    }
    let_go(pool, stream, bytes);
    pool->used += bytes;
    return true;
}

void pool_give(struct pool *pool, uint64_t bytes, const struct stream *stream) {
    pool->used -= bytes;
    if (stream && timeline_left(stream_end(stream))) {
        struct held *held = must(malloc(sizeof *held));
        *held = (struct held){pool->held, stream->object.serial, bytes, stream_end(stream)};
        pool->held = held;
        pool->held_bytes += bytes;
    }
    if (pool->destroyed)
        pool_trim(pool, 0);
}

void pool_trim(struct pool *pool, uint64_t keep) {
    let_go(pool, NULL, 0);
    uint64_t kept = round_up(MAX(pool->used + pool->held_bytes, MIN(keep, pool->reserved)), CACHE_STEP);
    device_give(pool->device, pool->reserved - kept);
    pool->reserved = kept;
    if (pool->destroyed && !kept)
        object_delete(pool);
}

void synchronize(struct mark mark) {
    wait_for(mark);
    FOR_EACH(struct pool, pool, POOL)
        pool_trim(pool, pool->destroyed ? 0 : pool->threshold / CACHE_STEP * CACHE_STEP);
}

void pools_give_up(const struct device *device) {
    FOR_EACH(struct pool, pool, POOL)
        if (pool->device == device)
            pool_trim(pool, 0);
}

void caches_give_up(struct device *device) {
    pools_give_up(device);
    if (device)
        graph_memory_trim(device);
}
