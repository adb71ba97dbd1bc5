/* What happens around every call to libcuda, whatever its parameters are.
 *
 * A stub puts its number into a floating-point register that no function of CUDA's uses, and jumps to `every_call`.
 * That passes on as many words and floats as any function takes. Those that the caller did not give are never used.
 * If they reach into the next page, which may lie beyond a coroutine's stack, it goes by way of `call_at_page_end`.
 */
#include <errno.h>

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
#define NUMBERED                                                                                 \
    "movq %r11, %xmm3; lea 103(%rsp), %r11; xor %rsp, %r11; test $-4096, %r11; jz every_call;" \
    "lea 8(%rsp), %r11; movq %r11, %xmm4; jmp call_at_page_end;"
#define IN_REGISTERS(F) F(a) F(b) F(c) F(d) F(e) F(f)
#define ON_STACK(F) F(g) F(h) F(i) F(j) F(k) F(l) F(m) F(n) F(o) F(p) F(q) F(r)
#elif defined __aarch64__
#define STUB "hint #34; mov x9, #number; b .Lnumbered;"
#define NUMBERED                                                                                    \
    "fmov d3, x9; sub x9, sp, #1; add x10, sp, #79; eor x9, x9, x10; tst x9, #-4096; b.ne 1f; b every_call;" \
    "1: mov x9, sp; fmov d4, x9; b call_at_page_end;"
#define IN_REGISTERS(F) F(a) F(b) F(c) F(d) F(e) F(f) F(g) F(h)
#define ON_STACK(F) F(i) F(j) F(k) F(l) F(m) F(n) F(o) F(p) F(q) F(r)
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

#define WORDS(F) IN_REGISTERS(F) ON_STACK(F)
#define PARAMETER(name) const long name,
#define ARGUMENT(name) name,
#define FLOATS const double x, const double y, const double z
#define PARAMETERS WORDS(PARAMETER) FLOATS

union register_bits {
    double passed;
    uintptr_t word;
};

/* A neighbour can take the room that was made, and the memory that a call lacks may be the host's. */
enum { MOST_TRIES = 8 };

static __attribute__((noinline)) void before_call(enum call_kind kind, const char *third_parameter) {
    if (kind == SHARES_MEMORY || kind == FINDS_MANAGED_MEMORY) {
        note_obstacle(kind == SHARES_MEMORY ? SHARE_SHARED_MEMORY : SHARE_MANAGED_MEMORY);
        return;
    }
    if (kind == FINDS_KERNEL && exchange_named(third_parameter))
        note_obstacle(SHARE_NCCL);
    room_ask_here();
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
    gpu = gpu ?: lacks_room ? gpu_with_margin() : NULL;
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
    const struct stub *stub = &stubs[(union register_bits){numbered}.word];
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

/* The kernel reads the set before it refuses the operation. A thread asks again only for another page. */
static bool is_readable(uintptr_t page) {
    static THREAD_LOCAL uintptr_t known;
    int error = errno;
    if (page != known && syscall(SYS_rt_sigprocmask, -1, page, NULL, sizeof(uint64_t)) != 0 && errno == EINVAL)
        known = page;
    errno = error;
    return page == known;
}

/* The words lie outside any object, so no sanitizer may judge the reads. */
__attribute__((used, no_sanitize("address", "thread"))) long call_at_page_end(IN_REGISTERS(PARAMETER) FLOATS,
                                                                              const double numbered,
                                                                              const double stack) {
    const long *word = (const long *)(union register_bits){stack}.word;
    uintptr_t next_page = round_up((uintptr_t)word, 4096);
    uintptr_t end = is_readable(next_page) ? UINTPTR_MAX : next_page;
#define READ(name) const long name = (uintptr_t)word < end ? *word++ : 0;
    ON_STACK(READ)
    return every_call(WORDS(ARGUMENT) x, y, z, numbered);
}
