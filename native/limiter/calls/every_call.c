/* What happens around every call to libcuda, whatever its parameters are.
 *
 * A stub puts its number into a floating-point register that no function of CUDA's uses, and jumps to `every_call`.
 * That passes on as many words and floats as any function takes. Those that the caller did not give are never used.
 */
#include "compute/collectives.h"
#include "loader/stubs.h"
#include "state/room.h"
#include "suspend/callers.h"
#include "suspend/shortage.h"
#include "suspend/suspender.h"

#define TEXT(macro) QUOTED(macro)
#define QUOTED(text) #text

#if defined __x86_64__
#define STUB "endbr64; mov $number, %r11d; jmp .Lnumbered;"
#define NUMBERED "movq %r11, %xmm3; jmp every_call;"
#elif defined __aarch64__
#define STUB "hint #34; mov x9, #number; b .Lnumbered;"
#define NUMBERED "fmov d3, x9; b every_call;"
#else
#error "the limiter has stubs for amd64 and arm64"
#endif

#define NEXT_STUB STUB ".balign " TEXT(STUB_BYTES) "; .set number, number + 1\n"
#define NAMED_STUB(name, parameters) \
    ".globl " #name "; .type " #name ", %function; .size " #name ", " TEXT(STUB_BYTES) "; " #name ": " NEXT_STUB

__asm__(".pushsection .text; .balign " TEXT(STUB_BYTES) "; .set number, 0\n"
        ".globl stub_code; .hidden stub_code; stub_code:\n"
        WRAPPED_CUDA(NAMED_STUB)
        ".rept " TEXT(STUB_COUNT) " - number\n" NEXT_STUB ".endr\n"
        ".Lnumbered: " NUMBERED ".popsection");

#define WORDS(F) F(a) F(b) F(c) F(d) F(e) F(f) F(g) F(h) F(i) F(j) F(k) F(l) F(m) F(n) F(o) F(p) F(q) F(r)
#define PARAMETER(name) const long name,
#define ARGUMENT(name) name,
#define PARAMETERS WORDS(PARAMETER) const double x, const double y, const double z

/* A neighbour can take the room that was made, and the memory that a call lacks may be the host's. */
enum { MOST_TRIES = 8 };

/* NULL unless room is made on the current context's GPU. Other processes make no further call for this. */
static struct gpu *gpu_with_turns(void) {
    lock_state();
    const struct gpu *any = state.gpus;
    while (any && !room_margin(any))
        any = any->next;
    unlock_state();
    return any ? gpu_of_device(current_device()) : NULL;
}

static __attribute__((noinline)) void before_call(enum call_kind kind, const char *third_parameter) {
    if (kind == SHARES_MEMORY || kind == FINDS_MANAGED_MEMORY) {
        note_obstacle(kind == SHARES_MEMORY ? SHARE_SHARED_MEMORY : SHARE_MANAGED_MEMORY);
        return;
    }
    if (kind == FINDS_KERNEL && exchange_named(third_parameter))
        note_obstacle(SHARE_NCCL);
    struct gpu *gpu = gpu_with_turns();
    if (gpu)
        room_ask(gpu, 0);
}

struct tries {
    int count;
    uint64_t first_at;
};

/* Leaves the call. Whether to make it again, because the GPU was full and the share is not. */
static __attribute__((noinline)) bool after_call(struct caller *caller, CUresult status, struct tries *tries) {
    if (caller->depth > 1) {
        caller_leave(caller);
        return false;
    }
    struct gpu *gpu = asked.gpu;
    uint64_t bytes = asked.bytes;
    bool lacks_room = status == CUDA_ERROR_OUT_OF_MEMORY && !asked.is_refused;
    room_conclude();
    gpu = gpu ?: lacks_room ? gpu_with_turns() : NULL;
    bool is_served = gpu && suspender_start(gpu) && room_margin(gpu);
    caller_leave(caller);
    if (!lacks_room || !is_served || tries->count == MOST_TRIES)
        return false;
    tries->first_at = tries->count++ ? tries->first_at : now();
    /* Even without the margin, it may fit by now. */
    if (!shortage_wait(gpu, bytes, tries->first_at))
        tries->count = MOST_TRIES;
    return true;
}

__attribute__((used)) long every_call(PARAMETERS, const double numbered) {
    const union {
        double bits;
        uint64_t number;
    } register_of = {numbered};
    const struct stub *stub = &stubs[register_of.number];
    struct caller *caller = this_caller ?: caller_register();
    struct tries tries = {0, 0};
    while (__builtin_expect(caller && caller_enter(caller), 1)) {
        enum call_kind kind = PEEK(stub->kind);
        if (__builtin_expect(kind != PLAIN_CALL, 0))
            before_call(kind, (const char *)c);
        long result = ((long (*)(PARAMETERS))PEEK(stub->target))(WORDS(ARGUMENT) x, y, z);
        if (__builtin_expect((CUresult)result != CUDA_ERROR_OUT_OF_MEMORY && !asked.gpu, 1)) {
            caller_leave(caller);
            return result;
        }
        if (!after_call(caller, result, &tries))
            return result;
    }
    if (caller)
        caller_leave(caller);
    return caller ? CUDA_ERROR_UNKNOWN : CUDA_ERROR_OUT_OF_MEMORY;
}
