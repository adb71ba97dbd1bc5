#include "suspend/checkpoint.h"

#include <errno.h>
#include <stdio.h>
#include <sys/file.h>

#include "compute/pacing.h"
#include "loader/stubs.h"
#include "memory/budget.h"
#include "state/room.h"
#include "suspend/callers.h"
#include "suspend/free_memory.h"

#define PATIENCE (60 * SECOND)      /* with the calls and the work that are under way */
#define IDLE_PATIENCE SECOND        /* the same, if there were to be none */
#define LONGEST_QUEUE (60 * SECOND) /* behind neighbours that are being suspended or resumed */

static int room_lock = -1;

static void unlock_room(void) {
    if (room_lock >= 0)
        room_unlock(room_lock);
    room_lock = -1;
}

/* Without the file, as after an uninstall, no neighbour has a lock either. */
static bool lock_room(const struct gpu *gpu, uint64_t deadline, bool unless_called) {
    if ((room_lock = room_open_lock(gpu)) < 0)
        return errno == ENOENT;
    while (flock(room_lock, LOCK_EX | LOCK_NB) != 0) {
        if (now() > deadline || (unless_called && callers_are_waiting())) {
            unlock_room();
            return false;
        }
        sleep_for(MILLISECOND);
    }
    return true;
}

void checkpoint_abandon(void) {
    if (room_lock >= 0)
        close(room_lock);
    room_lock = -1;
}

/* A capture is many calls, and is left to end. */
static bool hold_back_calls(uint64_t deadline) {
    while (callers_hold_back(deadline)) {
        if (!PEEK(state.capture_count))
            return true;
        callers_release(CALLS_PASS);
        sleep_for(10 * MILLISECOND);
        if (now() > deadline)
            break;
    }
    callers_release(CALLS_PASS);
    return false;
}

static void set_suspended(bool is_suspended) {
    lock_state();
    POKE(state.is_suspended, is_suspended);
    unlock_state();
}

/* The limiter's own calls stop too. */
static void stop_own_calls(void) {
    pause_pacing();
    set_suspended(true);
}

static enum outcome carry_on(enum outcome outcome) {
    set_suspended(false);
    resume_pacing();
    callers_release(CALLS_PASS);
    return outcome;
}

static enum outcome give_up(const char *step, CUresult status) {
    fprintf(stderr, "gpu-dra-driver: CUDA could not %s this process (error %d), and its GPU memory is lost\n", step,
            status);
    callers_release(CALLS_FAIL);
    return BROKEN;
}

static enum outcome unlock_process(enum outcome outcome) {
    CUresult status = REAL(cuCheckpointProcessUnlock)(getpid(), NULL);
    return status == CUDA_SUCCESS ? carry_on(outcome) : give_up("unlock", status);
}

static bool is_locked(void) {
    CUprocessState now_in;
    return REAL(cuCheckpointProcessGetState)(getpid(), &now_in) == CUDA_SUCCESS && now_in == CU_PROCESS_STATE_LOCKED;
}

/* The ledger lacks code and stacks, and NVML's figure needs the driver. What comes free shows them in any case, though
 * a neighbour that frees memory meanwhile adds to it. So it counts only up to `at_most`.
 */
static enum outcome move_to_host(const struct gpu *gpu, struct checkpoint *made, uint64_t at_most) {
    struct free_memory before = free_memory_of(gpu);
    uint64_t largest = minus(before.usable, 2 * made->margin);
    if (made->bytes > largest) {
        made->obstacle = before.usable ? SHARE_FILLS_GPU : SHARE_NO_NVML;
        return unlock_process(NOT_NOW);
    }
    CUresult status = REAL(cuCheckpointProcessCheckpoint)(getpid(), NULL);
    if (status != CUDA_SUCCESS) {
        note_obstacle(SHARE_REFUSED_BY_CUDA);
        return is_locked() ? unlock_process(NOT_NOW) : give_up("suspend", status);
    }
    uint64_t freed = minus(free_memory_of(gpu).free, before.free);
    made->bytes = most(made->bytes, least(freed, least(largest, at_most)));
    return DONE;
}

enum outcome suspend_process(struct gpu *gpu, bool unless_called, struct checkpoint *made) {
    lock_state();
    uint64_t held = gpu->accounts->held, measured = budget_measured(gpu);
    uint64_t patience = unless_called ? IDLE_PATIENCE : PATIENCE;
    enum share_obstacle if_impatient = unless_called ? 0 : SHARE_LONG_KERNELS;
    *made = (struct checkpoint){gpu->measuring.excess, room_margin(gpu), 0};
    unlock_state();
    if (!hold_back_calls(now() + patience)) {
        made->obstacle = if_impatient;
        return NOT_NOW;
    }
    stop_own_calls();
    made->bytes = plus(made->bytes, gpu->accounts->held);
    uint64_t at_most = measured ? plus(measured, minus(gpu->accounts->held, held)) : memory_limit(gpu);
    if (PEEK(lasting_obstacle) || (unless_called && callers_have_called()))
        return carry_on(NOT_NOW);
    CUcheckpointLockArgs within_patience = {.timeoutMs = patience / MILLISECOND};
    CUresult status = REAL(cuCheckpointProcessLock)(getpid(), &within_patience);
    if (status == CUDA_ERROR_NOT_READY)
        made->obstacle = if_impatient;
    else if (status != CUDA_SUCCESS)
        note_obstacle(SHARE_REFUSED_BY_CUDA);
    if (status != CUDA_SUCCESS)
        return carry_on(NOT_NOW);
    bool may_go = lock_room(gpu, now() + LONGEST_QUEUE, unless_called) && !(unless_called && callers_are_waiting());
    enum outcome outcome = may_go ? move_to_host(gpu, made, at_most) : unlock_process(NOT_NOW);
    unlock_room();
    return outcome;
}

enum outcome resume_process(struct gpu *gpu, uint64_t free_bytes, void (*on_begin)(void)) {
    if (free_memory_of(gpu).free < free_bytes || !lock_room(gpu, now() + 100 * MILLISECOND, false))
        return NOT_NOW;
    if (free_memory_of(gpu).free < free_bytes) {
        unlock_room();
        return NOT_NOW;
    }
    on_begin();
    CUresult status = REAL(cuCheckpointProcessRestore)(getpid(), NULL);
    unlock_room();
    return status == CUDA_SUCCESS ? unlock_process(DONE) : give_up("resume", status);
}
