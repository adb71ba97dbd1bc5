/* NVML's figure for a container's shares of one GPU. Only the driver can tell which processes are theirs. */
#pragma once

#include "state/account.h"

enum purpose { FOR_ALLOCATION, FOR_REPORT, PURPOSES };

struct measuring {
    uint64_t excess;        /* of the last figure over the ledgers */
    uint64_t unasked_up_to; /* what the shares may come to, with that excess, before it must be asked for again */
    uint64_t took;          /* the last answer */
    uint64_t paid_until[PURPOSES];
    uint64_t silent_until; /* after a request that got no answer */
};

/* Has it measure the share and read its reports. False if it does not listen. */
bool call_driver(const struct account *account);
/* Bytes, as of a moment during the call. 0 if the driver is away, or does not answer within a second. */
uint64_t measurement_ask(struct measuring *measuring, const struct account *accounts);
/* Answers that a process could do without take a small part of its time. */
bool measurement_is_affordable(const struct measuring *measuring, enum purpose purpose);
void measurement_pay(struct measuring *measuring, enum purpose purpose);
