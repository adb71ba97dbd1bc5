#include "state/measurement.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "amounts.h"

#define LONGEST_WAIT SECOND
#define SILENCE (30 * SECOND)
#define PAUSE_PER_WAIT 400
#define LONGEST_PAUSE (10 * SECOND)
#define SAVINGS (4 * SECOND)

bool call_driver(const struct account *account) {
    int fd = account_open_file(account, "measure", O_WRONLY | O_NONBLOCK);
    if (fd < 0)
        return false;
    close(fd);
    /* As a reader too, or a driver that ends just now would kill the program with SIGPIPE. */
    if ((fd = account_open_file(account, "measure", O_RDWR | O_NONBLOCK)) < 0)
        return false;
    bool is_sent = write(fd, "", 1) == 1 || errno == EAGAIN;
    close(fd);
    return is_sent;
}

static bool await_answers(struct measuring *measuring, const struct account *accounts, uint64_t asked_at) {
    for (const struct account *account = accounts; account; account = account->next)
        if (!call_driver(account))
            return false;
    for (const struct account *account = accounts; account; account = account->next)
        while (LOAD(account->renewed->measured.began_at) < asked_at) {
            uint64_t waited = now() - asked_at;
            if (waited > LONGEST_WAIT) {
                measuring->silent_until = now() + SILENCE;
                return false;
            }
            sleep_for(most(100 * MICROSECOND, waited / 8));
        }
    return true;
}

/* Processes that have several shares count only in a container that has them all. */
static uint64_t total_of(const struct account *accounts) {
    uint64_t shares = 0, bytes = 0, joint_bytes = UINT64_MAX;
    for (const struct account *account = accounts; account; account = account->next)
        shares++;
    for (const struct account *account = accounts; account; account = account->next) {
        const struct share_measurement *measured = &account->renewed->measured;
        bytes = plus(bytes, LOAD(measured->bytes));
        joint_bytes = least(joint_bytes, LOAD(measured->joint_shares) == shares ? LOAD(measured->joint_bytes) : 0);
    }
    return plus(bytes, joint_bytes);
}

uint64_t measurement_ask(struct measuring *measuring, const struct account *accounts) {
    uint64_t asked_at = now();
    int error = errno;
    bool is_answered = asked_at >= measuring->silent_until && await_answers(measuring, accounts, asked_at);
    errno = error;
    measuring->took = now() - asked_at;
    return is_answered ? total_of(accounts) : 0;
}

bool measurement_is_affordable(const struct measuring *measuring, enum purpose purpose) {
    return now() >= measuring->paid_until[purpose];
}

void measurement_pay(struct measuring *measuring, enum purpose purpose) {
    uint64_t time = now();
    uint64_t from = most(measuring->paid_until[purpose], minus(time, SAVINGS));
    uint64_t pause = PAUSE_PER_WAIT * most(measuring->took, MILLISECOND);
    measuring->paid_until[purpose] = least(from + pause, time + LONGEST_PAUSE);
}
