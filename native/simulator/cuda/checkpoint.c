/* The checkpoint calls, for a process that calls them on itself. Contents stay where they are, on the host.
 *
 * As users of driver 580 report, a restore that finds no room is fatal, and each retry fails in another way. A fault
 * of the machine that names one of these calls applies to every call of it.
 */
#include "memory.h"

#include <unistd.h>

static uint64_t moved[SIM_MAX_GPUS]; /* bytes, by device */

#define ENTER_PROCESS(pid)                                                               \
    bool entered __attribute__((cleanup(driver_leave))) = driver_enter_even_if_locked(); \
    REQUIRE(entered, NOT_INITIALIZED);                                                   \
    REQUIRE(pid > 0, INVALID_VALUE);                                                     \
    REQUIRE(pid == getpid(), NOT_SUPPORTED)

static CUresult planted_fault(const char *call) {
    struct sim_machine *machine = must(read_machine());
    struct sim_fault fault = {0};
    for (const struct sim_fault *each = machine->faults; each < machine->faults + SIM_MAX_FAULTS; each++)
        if (each->times && strcmp(each->call, call) == 0)
            fault = *each;
    free(machine);
    for (unsigned waited = 0; waited < fault.delay_ms; waited += 10)
        driver_sleep(10000000);
    return fault.code;
}

static CUresult fail(CUresult status) {
    process_state = CU_PROCESS_STATE_FAILED;
    return status;
}

static bool has_work(void) {
    FOR_EACH(struct context, context, CONTEXT)
        if (context->active && timeline_left(context->last))
            return true;
    return false;
}

CUresult cuCheckpointProcessGetState(int pid, CUprocessState *state) {
    ENTER_PROCESS(pid);
    REQUIRE(state, INVALID_VALUE);
    *state = process_state;
    return CUDA_SUCCESS;
}

/* Calls block from its start, and the work that was submitted finishes first. */
CUresult cuCheckpointProcessLock(int pid, CUcheckpointLockArgs *arguments) {
    ENTER_PROCESS(pid);
    REQUIRE(process_state == CU_PROCESS_STATE_RUNNING, ILLEGAL_STATE);
    REQUIRE(device_at(0)->instance < 0, NOT_SUPPORTED);
    TRY(planted_fault(__func__));
    uint64_t timeout = arguments ? arguments->timeoutMs * 1000000ull : 0, began = clock_ns(CLOCK_MONOTONIC);
    for (process_state = CU_PROCESS_STATE_LOCKED; has_work(); driver_sleep(1000000))
        if (timeout && clock_ns(CLOCK_MONOTONIC) > began + timeout) {
            process_state = CU_PROCESS_STATE_RUNNING;
            return CUDA_ERROR_NOT_READY;
        }
    return CUDA_SUCCESS;
}

CUresult cuCheckpointProcessCheckpoint(int pid, CUcheckpointCheckpointArgs *arguments) {
    (void)arguments;
    ENTER_PROCESS(pid);
    REQUIRE(process_state == CU_PROCESS_STATE_LOCKED, ILLEGAL_STATE);
    CUresult fault = any_allocation_is_managed() || has_exported ? CUDA_ERROR_NOT_SUPPORTED : planted_fault(__func__);
    if (fault)
        return fail(fault);
    struct device *device;
    for (int index = 0; (device = device_at(index)); index++) {
        moved[index] = device->account ? device->account->bytes : 0;
        device_give(device, moved[index]);
    }
    process_state = CU_PROCESS_STATE_CHECKPOINTED;
    return CUDA_SUCCESS;
}

/* The memory is taken last, so that whoever takes the room meanwhile is found out. */
CUresult cuCheckpointProcessRestore(int pid, CUcheckpointRestoreArgs *arguments) {
    (void)arguments;
    ENTER_PROCESS(pid);
    REQUIRE(process_state != CU_PROCESS_STATE_FAILED, OPERATING_SYSTEM);
    REQUIRE(process_state == CU_PROCESS_STATE_CHECKPOINTED, ILLEGAL_STATE);
    CUresult fault = planted_fault(__func__);
    if (fault)
        return fail(fault);
    struct device *device;
    for (int index = 0; (device = device_at(index)); index++)
        if (moved[index] && !device_take(device, moved[index]))
            return fail(CUDA_ERROR_OUT_OF_MEMORY);
    struct sim_machine *machine = must(read_machine());
    allocations_flip(machine->gpus[device_at(0)->gpu].flipped_bits);
    free(machine);
    process_state = CU_PROCESS_STATE_LOCKED;
    return CUDA_SUCCESS;
}

CUresult cuCheckpointProcessUnlock(int pid, CUcheckpointUnlockArgs *arguments) {
    (void)arguments;
    ENTER_PROCESS(pid);
    REQUIRE(process_state == CU_PROCESS_STATE_LOCKED, ILLEGAL_STATE);
    TRY(planted_fault(__func__));
    process_state = CU_PROCESS_STATE_RUNNING;
    return CUDA_SUCCESS;
}
