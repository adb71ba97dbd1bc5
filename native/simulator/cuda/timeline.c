#include "timeline.h"

#include <stdatomic.h>

enum { SLICE_NS = 2000000, STRIDE_NS = 10000 };
#define LONGEST_NS (1ull << 50)

static bool has_work(const struct queue *queue, unsigned engine) {
    return queue->engine == engine && queue->completed < queue->submitted;
}

/* Asks after a queue's process at most once in a slice's time. */
static bool survives(struct queue *queue, uint64_t now) {
    if (now - queue->seen_alive < SLICE_NS)
        return true;
    queue->seen_alive = now;
    return account_survives(queue->account);
}

static bool start_slice(unsigned index, uint64_t now) {
    struct engine *engine = &shared->engines[index];
    for (unsigned i = 0, next = engine->running; i < shared->queue_count; i++) {
        next = next + 1 < shared->queue_count ? next + 1 : 0;
        if (has_work(&shared->queues[next], index) && survives(&shared->queues[next], now)) {
            engine->running = next;
            engine->slice_left = SLICE_NS;
            return true;
        }
    }
    engine->slice_left = 0;
    return false;
}

/* When the last rank arrived at the queue's collective. A machine has one communicator. */
static uint64_t meeting_time(struct queue *queue, uint64_t ranks, uint64_t clock) {
    if (!queue->has_arrived)
        queue->arrived_at[++queue->arrivals % 2] = clock;
    queue->has_arrived = true;
    uint64_t latest = 0, arrived = 0;
    for (const struct queue *peer = shared->queues; peer < shared->queues + shared->queue_count; peer++)
        if (peer->arrivals >= queue->arrivals) {
            latest = MAX(latest, peer->arrived_at[queue->arrivals % 2]);
            arrived++;
        }
    return arrived >= ranks ? latest : UINT64_MAX;
}

static void advance_to(unsigned index, uint64_t time) {
    struct engine *engine = &shared->engines[index];
    uint64_t now = MAX(engine->clock, time);
    while ((engine->slice_left && has_work(&shared->queues[engine->running], index)) || start_slice(index, now)) {
        struct queue *queue = &shared->queues[engine->running];
        struct work *work = &queue->ring[queue->completed % QUEUE_LENGTH];
        uint64_t begins = work->ranks ? meeting_time(queue, work->ranks, engine->clock) : 0;
        bool spins = begins > engine->clock;
        uint64_t wanted = spins ? begins - engine->clock : work->until_ns - queue->given_ns;
        uint64_t step = MIN(MIN(wanted, engine->slice_left), now - engine->clock);
        engine->clock += step;
        engine->slice_left -= step;
        queue->given_ns += spins ? 0 : step;
        if (!spins && queue->given_ns == work->until_ns) {
            queue->has_arrived = false;
            work->finished = engine->clock;
            atomic_store_explicit(&queue->completed, queue->completed + 1, memory_order_release);
        } else if (engine->clock == now) {
            break;
        }
    }
    engine->clock = now;
}

/* The earliest clock of a device on which a rank has work. */
static uint64_t clock_of_ranks(void) {
    uint64_t earliest = UINT64_MAX;
    for (const struct queue *queue = shared->queues; queue < shared->queues + shared->queue_count; queue++)
        if (queue->is_rank && has_work(queue, queue->engine))
            earliest = MIN(earliest, shared->engines[queue->engine].clock);
    return earliest;
}

/* Ranks' devices go on side by side, since each may be waiting for another. */
static void advance(unsigned index) {
    uint64_t now = clock_ns(CLOCK_MONOTONIC);
    for (uint64_t clock; (clock = clock_of_ranks()) < now;)
        for (const struct queue *queue = shared->queues; queue < shared->queues + shared->queue_count; queue++)
            if (queue->is_rank)
                advance_to(queue->engine, MIN(clock + STRIDE_NS, now));
    advance_to(index, now);
}

bool timeline_open(const struct device *device, struct mark *start) {
    shared_lock();
    unsigned index = 0;
    while (index < MAX_QUEUES && shared->queues[index].open && account_survives(shared->queues[index].account))
        index++;
    if (index < MAX_QUEUES) {
        struct queue *queue = &shared->queues[index];
        shared->queue_count = MAX(shared->queue_count, index + 1);
        queue->account = device->account - shared->accounts;
        queue->engine = (device->gpu * SIM_MAX_INSTANCES + MAX(device->instance, 0)) * SIM_MAX_COMPUTES;
        queue->engine += device->compute;
        queue->asked_ns = queue->given_ns = queue->arrivals = 0;
        queue->has_arrived = queue->is_rank = false;
        queue->open = true;
        *start = (struct mark){index, queue->submitted};
    }
    shared_unlock();
    return index < MAX_QUEUES;
}

void timeline_close(unsigned index) {
    struct queue *queue = &shared->queues[index];
    shared_lock();
    advance(queue->engine);
    queue->completed = queue->submitted;
    queue->open = false;
    shared_unlock();
}

struct mark timeline_room(struct mark last) {
    return (struct mark){last.queue, last.count < QUEUE_LENGTH ? 0 : last.count + 1 - QUEUE_LENGTH};
}

struct mark timeline_submit(unsigned index, uint64_t nanoseconds, uint64_t ranks) {
    struct queue *queue = &shared->queues[index];
    shared_lock();
    advance(queue->engine);
    uint64_t count = queue->submitted;
    queue->asked_ns += MIN(nanoseconds, LONGEST_NS);
    queue->ring[count % QUEUE_LENGTH].until_ns = queue->asked_ns;
    queue->ring[count % QUEUE_LENGTH].ranks = ranks;
    queue->is_rank |= ranks != 0;
    atomic_store_explicit(&queue->submitted, count + 1, memory_order_release);
    shared_unlock();
    return (struct mark){index, count + 1};
}

uint64_t timeline_left(struct mark mark) {
    struct queue *queue = &shared->queues[mark.queue];
    if (queue->completed >= mark.count)
        return 0;
    shared_lock();
    advance(queue->engine);
    uint64_t left = 0;
    if (queue->completed < mark.count) {
        const struct engine *engine = &shared->engines[queue->engine];
        const struct queue *running = &shared->queues[engine->running];
        left = queue->ring[(mark.count - 1) % QUEUE_LENGTH].until_ns - queue->given_ns;
        if (running != queue)
            left += MIN(engine->slice_left, running->asked_ns - running->given_ns);
        left = MAX(left, 1);
    }
    shared_unlock();
    return left;
}

uint64_t timeline_time(struct mark mark) {
    return shared->queues[mark.queue].ring[(mark.count - 1) % QUEUE_LENGTH].finished;
}

void wait_for(struct mark mark) {
    const uint64_t longest_nap = 100000000; /* the work may be dropped meanwhile */
    for (uint64_t left; (left = timeline_left(mark));)
        driver_sleep(MIN(left, longest_nap));
}
