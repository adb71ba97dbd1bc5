#include "suspend/shortage.h"

#include "suspend/callers.h"

static struct {
    pthread_mutex_t mutex;
    struct shortage current;
    int ends; /* so far */
    bool had_room;
} shortages;

bool shortage_wait(struct gpu *gpu, uint64_t bytes, uint64_t since) {
    pthread_mutex_lock(&shortages.mutex);
    struct shortage *current = &shortages.current;
    if (!current->gpu)
        *current = (struct shortage){gpu, 0, since, now()};
    current->bytes = plus(current->bytes, bytes);
    int ends = shortages.ends;
    pthread_mutex_unlock(&shortages.mutex);
    callers_notify();
    while (PEEK(shortages.ends) == ends)
        sleep_on(&shortages.ends, ends, 60 * SECOND);
    return PEEK(shortages.had_room);
}

struct shortage shortage_now(void) {
    pthread_mutex_lock(&shortages.mutex);
    struct shortage current = shortages.current;
    pthread_mutex_unlock(&shortages.mutex);
    return current;
}

void shortage_end(bool has_room) {
    pthread_mutex_lock(&shortages.mutex);
    shortages.current = (struct shortage){0};
    POKE(shortages.had_room, has_room);
    POKE(shortages.ends, shortages.ends + 1);
    pthread_mutex_unlock(&shortages.mutex);
    wake_all(&shortages.ends);
}

void shortage_abandon(void) { shortages = (__typeof__(shortages)){0}; }
