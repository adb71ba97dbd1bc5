/* With LIBRARY, a libcuda with a function that takes all that a stub passes on. Else a program that calls it, from
 * every place in a page of the stack.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#define PARAMETERS                                                                                                    \
    long a, float x, int b, long c, long d, long e, long f, long g, long h, double y, long i, long j, long k, long l, \
        long m, long n, int o, long p, long q, long r, float z
#define ARGUMENTS 1, 0.5f, 2, 3, 4, 5, 6, 7, 8, 1.5, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 2.5f

int cuWidest(PARAMETERS);

#ifdef LIBRARY
int cuNarrowest(void) { return 1; }

int cuWidest(PARAMETERS) {
    Dl_info caller;
    dladdr(__builtin_return_address(0), &caller);
    printf("%ld %d %ld %ld %ld %ld %ld %ld %ld %ld %ld %ld %ld %ld %d %ld %ld %ld %g %g %g from %s\n", a, b, c, d, e, f,
           g, h, i, j, k, l, m, n, o, p, q, r, x, y, z, strrchr(caller.dli_fname, '/') + 1);
    return 600;
}
#else
enum { STACK = 1 << 18, GUARD = 1 << 16 };
static __typeof__(&cuWidest) found;
static int (*narrowest)(void);
static volatile int results;

static void call_widest(void) { results += found(ARGUMENTS); }

static void call_narrowest(void) { results += narrowest(); }

/* On a coroutine's stack that ends that far below memory which cannot be read. */
static void run_below_guard(void (*function)(void), int gap) {
    static char *stack;
    stack = stack ?: mmap(NULL, STACK + GUARD, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(stack + STACK, GUARD, PROT_NONE);
    ucontext_t caller, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK - gap};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, function, 0);
    swapcontext(&caller, &coroutine);
}

int main(void) {
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
    found = dlsym(cuda, "cuWidest");
    narrowest = dlsym(cuda, "cuNarrowest");
    for (int gap = 0; gap < 300 * 16; gap += 16) {
        run_below_guard(call_widest, gap);
        run_below_guard(call_narrowest, gap);
    }
    return results + cuWidest(ARGUMENTS) != 301 * 600 + 300;
}
#endif
