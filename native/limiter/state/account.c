/* No lock guards the ledger, since a process can be killed or stopped while it holds one. */
#include "state/account.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "amounts.h"

static bool is_sound(const struct share_limits *limits) {
    return limits->format == SHARE_FORMAT && limits->device[0] && memchr(limits->device, 0, sizeof limits->device) &&
           limits->compute_request <= 100 && limits->compute_limit <= 100;
}

int account_open_file(const struct account *account, const char *name, int flags) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", account->directory, name);
    int opened = open(path, flags | O_CLOEXEC);
    if (opened < 0 || opened > STDERR_FILENO)
        return opened;
    int fd = fcntl(opened, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(opened);
    return fd;
}

static const struct share_limits *map_limits(const struct account *account) {
    int fd = account_open_file(account, "limits", O_RDONLY);
    if (fd < 0)
        return NULL;
    bool whole = lseek(fd, 0, SEEK_END) >= SHARE_SHORTEST_LIMITS;
    struct share_limits *limits = whole ? mmap(NULL, sizeof *limits, PROT_READ, MAP_SHARED, fd, 0) : MAP_FAILED;
    close(fd);
    if (limits != MAP_FAILED && is_sound(limits))
        return limits;
    if (limits != MAP_FAILED)
        munmap(limits, sizeof *limits);
    errno = EBADMSG;
    return NULL;
}

struct account *account_open(const char *directory) {
    struct account *account = calloc(1, sizeof *account + strlen(directory) + 1);
    if (!account)
        return NULL;
    strcpy(account->directory, directory);
    const struct share_limits *limits = map_limits(account);
    if (!limits) {
        free(account);
        return NULL;
    }
    account->limits = *limits;
    account->renewed = limits;
    return account;
}

/* The lock belongs to the open file, so it needs no process id and goes with the process, however that ends. */
static bool lock_entry(int fd, unsigned entry, short type) {
    off_t start = __builtin_offsetof(struct share_ledger, memory) + entry * sizeof(uint64_t);
    return fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = type, .l_start = start, .l_len = sizeof(uint64_t)}) == 0;
}

/* glibc has had a function of this name only since 2.33. */
static bool file_status(int fd, struct stat *status) { return syscall(SYS_fstat, fd, status) == 0; }

static bool take_entry(struct account *account, int fd) {
    struct stat file;
    size_t size = sizeof *account->ledger;
    if (!file_status(fd, &file) || (file.st_size < (off_t)size && ftruncate(fd, size) != 0))
        return false;
    for (account->entry = 0; !lock_entry(fd, account->entry, F_WRLCK);)
        if (errno != EAGAIN || ++account->entry == SHARE_PROCESSES) {
            errno = errno == EAGAIN ? EUSERS : errno;
            return false;
        }
    /* The mapping keeps the lock even if the program closes every descriptor. */
    void *ledger = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (ledger == MAP_FAILED)
        return false;
    madvise(ledger, size, MADV_DONTFORK);
    account->ledger = ledger;
    account->ledger_fd = fd;
    account->ledger_inode = file.st_ino;
    account->ledger_device = file.st_dev;
    account_hold(account, 0);
    /* Its thread begins to report once the first context has been made. */
    if (account->entry < SHARE_REPORTS)
        account->ledger->reports[account->entry] = (struct share_report){.state = SHARE_RUNNING, .written_at = now()};
    return true;
}

bool account_join(struct account *account) {
    int fd = account_open_file(account, "ledger", O_RDWR);
    if (fd >= 0 && take_entry(account, fd))
        return true;
    int error = errno;
    if (fd >= 0)
        close(fd);
    errno = error;
    return false;
}

void account_abandon(struct account *account) {
    struct stat file;
    if (account->ledger && file_status(account->ledger_fd, &file) && file.st_ino == account->ledger_inode &&
        file.st_dev == account->ledger_device)
        close(account->ledger_fd);
    account->ledger = NULL;
}

static unsigned entries(const struct account *account) {
    return least(LOAD(account->ledger->processes), SHARE_PROCESSES);
}

uint64_t account_memory_used(const struct account *account) {
    uint64_t used = account->held;
    for (unsigned entry = 0, count = entries(account); entry < count; entry++)
        if (entry != account->entry)
            used = plus(used, LOAD(account->ledger->memory[entry]));
    return used;
}

void account_hold(struct account *account, uint64_t bytes) {
    uint64_t known = LOAD(account->ledger->processes);
    while (known <= account->entry && !REPLACE(account->ledger->processes, known, account->entry + 1)) {
    }
    account->held = bytes;
    STORE(account->ledger->memory[account->entry], bytes);
}

/* A read lock shows that the owner is gone, keeps a new one out meanwhile, and hinders no other reaper. */
void account_reap(const struct account *account) {
    int fd = -1;
    for (unsigned entry = 0, count = entries(account); entry < count; entry++) {
        if (entry == account->entry || !LOAD(account->ledger->memory[entry]))
            continue;
        if (fd < 0 && (fd = account_open_file(account, "ledger", O_RDONLY)) < 0)
            return;
        if (lock_entry(fd, entry, F_RDLCK))
            STORE(account->ledger->memory[entry], 0);
    }
    if (fd >= 0)
        close(fd);
}
