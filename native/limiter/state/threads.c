#include "state/threads.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "state/state.h"

static __typeof__(&pthread_create) create_thread;

/* Before glibc 2.34 it is in libpthread, which libcuda has loaded. */
void threads_prepare(void) {
    if (!PEEK(create_thread))
        POKE(create_thread, beside_cuda("pthread_create"));
}

bool start_thread(void *(*run)(void *), void *argument, const char *loss) {
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    __typeof__(create_thread) create = PEEK(create_thread);
    int error = create ? create(&thread, NULL, run, argument) : -1;
    sigprocmask(SIG_SETMASK, &before, NULL);
    if (error)
        fprintf(stderr, "gpu-dra-driver: cannot start a thread: %s; %s\n", strerror(error), loss);
    return !error;
}
