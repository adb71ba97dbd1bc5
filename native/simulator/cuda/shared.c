/* cuInit, which maps the CUDA state, and counting memory in it. File locks, not PIDs, tell who is alive. */
#include "shared.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Locked bytes beyond those of the accounts. */
enum { OPENING = SIM_MAX_ACCOUNTS, IN_USE };

struct shared *shared;
/* A mapping keeps its descriptor's locks alive after it is closed, so locks have a descriptor of their own. */
static int mapped_fd, lock_fd;

static bool lock_byte(unsigned offset, short type, int command) {
    struct flock lock = {.l_type = type, .l_start = offset, .l_len = 1};
    while (fcntl(lock_fd, command, &lock) != 0)
        if (errno != EINTR)
            return false;
    return true;
}

/* Whoever finds the file unused lays it out afresh. */
static CUresult map(void) {
    REQUIRE(mapped_fd >= 0 && lock_fd >= 0 && lock_byte(OPENING, F_WRLCK, F_OFD_SETLKW), OPERATING_SYSTEM);
    bool first = !byte_is_locked(mapped_fd, IN_USE);
    REQUIRE(!first || (ftruncate(mapped_fd, 0) == 0 && ftruncate(mapped_fd, sizeof *shared) == 0), OPERATING_SYSTEM);
    struct stat file;
    REQUIRE(fstat(mapped_fd, &file) == 0 && file.st_size == sizeof *shared, SYSTEM_DRIVER_MISMATCH);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, mapped_fd, 0);
    REQUIRE(shared != MAP_FAILED, OPERATING_SYSTEM);
    if (first) {
        pthread_mutexattr_t attributes;
        pthread_mutexattr_init(&attributes);
        pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(&shared->mutex, &attributes);
    }
    REQUIRE(lock_byte(IN_USE, F_RDLCK, F_OFD_SETLK) && lock_byte(OPENING, F_UNLCK, F_OFD_SETLK), OPERATING_SYSTEM);
    return CUDA_SUCCESS;
}

static CUresult start(void) {
    TRY(devices_find());
    mapped_fd = open_cuda_state(O_RDWR);
    lock_fd = open_cuda_state(O_RDWR);
    CUresult status = map();
    if (status && mapped_fd >= 0)
        close(mapped_fd);
    if (status && lock_fd >= 0)
        close(lock_fd);
    return status;
}

CUresult cuInit(unsigned flags) { return flags ? CUDA_ERROR_INVALID_VALUE : driver_start(start); }

void shared_lock(void) {
    if (pthread_mutex_lock(&shared->mutex) == EOWNERDEAD)
        pthread_mutex_consistent(&shared->mutex);
}

void shared_unlock(void) { pthread_mutex_unlock(&shared->mutex); }

static bool is_mine(const struct sim_account *account) {
    const struct device *device;
    for (int i = 0; (device = device_at(i)); i++)
        if (device->account == account)
            return true;
    return false;
}

bool account_survives(unsigned index) {
    struct sim_account *account = &shared->accounts[index];
    if (!account->open || is_mine(account) || byte_is_locked(mapped_fd, index))
        return account->open;
    for (struct queue *queue = shared->queues; queue < shared->queues + shared->queue_count; queue++)
        if (queue->open && queue->account == index) {
            queue->completed = queue->submitted;
            queue->open = false;
        }
    *account = (struct sim_account){0};
    return false;
}

static bool open_account(struct device *device) {
    for (unsigned i = 0; i < SIM_MAX_ACCOUNTS && !device->account; i++)
        if (!account_survives(i) && lock_byte(i, F_WRLCK, F_OFD_SETLK)) {
            shared->account_count = MAX(shared->account_count, i + 1);
            device->account = &shared->accounts[i];
            *device->account = (struct sim_account){.open = true, .gpu = device->gpu, .instance = device->instance};
        }
    return device->account;
}

/* Looking for the dead costs a system call for each neighbour. */
static uint64_t sum(const struct device *device, bool without_the_dead) {
    uint64_t used = 0;
    for (unsigned i = 0; i < shared->account_count; i++) {
        const struct sim_account *account = &shared->accounts[i];
        bool here = account->gpu == device->gpu && account->instance == device->instance;
        if (here && (!without_the_dead || account_survives(i)))
            used += account->bytes;
    }
    return used;
}

bool device_take(struct device *device, uint64_t bytes) {
    if (!device)
        return true;
    shared_lock();
    bool fits = open_account(device) &&
                (sum(device, false) + bytes <= device->total || sum(device, true) + bytes <= device->total);
    if (fits)
        device->account->bytes += bytes;
    shared_unlock();
    return fits;
}

/* Needs no shared lock: only this process writes its account, and less is always safe. */
void device_give(struct device *device, uint64_t bytes) {
    if (device && bytes)
        __atomic_store_n(&device->account->bytes, device->account->bytes - bytes, __ATOMIC_RELAXED);
}

uint64_t device_used(const struct device *device) {
    shared_lock();
    uint64_t used = sum(device, true);
    shared_unlock();
    return used;
}
