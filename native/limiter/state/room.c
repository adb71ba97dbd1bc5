#include "state/room.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>

#include "amounts.h"

THREAD_LOCAL struct asked asked;

int room_open_lock(const struct gpu *gpu) { return account_open_file(gpu->accounts, "lock", O_RDONLY); }

/* A child that was forked meanwhile has the descriptor too, and would keep the lock. */
void room_unlock(int lock) {
    flock(lock, LOCK_UN);
    close(lock);
}

void room_ask(struct gpu *gpu, uint64_t bytes) {
    asked.gpu = gpu;
    asked.bytes = plus(asked.bytes, bytes);
    if (asked.lock || !room_margin(gpu))
        return;
    int error = errno;
    int lock = room_open_lock(gpu);
    while (lock >= 0 && flock(lock, LOCK_SH) != 0 && errno == EINTR) {
    }
    asked.lock = lock >= 0 ? lock : 0;
    errno = error;
}

struct gpu *gpu_with_margin(void) {
    lock_state();
    const struct gpu *any = state.gpus;
    while (any && !room_margin(any))
        any = any->next;
    unlock_state();
    return any ? gpu_of_device(current_device()) : NULL;
}

void room_ask_here(void) {
    struct gpu *gpu = gpu_with_margin();
    if (gpu)
        room_ask(gpu, 0);
}

void room_conclude(void) {
    if (asked.lock)
        room_unlock(asked.lock);
    asked = (struct asked){0};
}
