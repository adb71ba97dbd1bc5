/* Forks while the limiter's thread first reads the libraries, and ends with the number of children that hung. */
#include <link.h>
#include <sys/wait.h>
#include <unistd.h>

#include "functions.h"

CUresult cuInit(unsigned);

/* So many references that the reading takes a while. */
__asm__(".data; .rept 500000; .quad getpid; .endr; .text");

static int stop(struct dl_phdr_info *object, size_t size, void *data) { return 1; }

int main(void) {
    int status, hung = 0;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&(CUcontext){0}, 0);
    for (int child = 0; child < 40; child++, usleep(500))
        if (fork() == 0) {
            alarm(20);
            _exit(dl_iterate_phdr(stop, NULL) != 1);
        }
    while (wait(&status) > 0)
        hung += status != 0;
    return hung;
}
