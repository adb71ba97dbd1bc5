/* The files of a share: the limits, which only the driver writes, and the ledger, which its processes keep. A byte
 * into the FIFO `measure` asks the driver to renew `measured` in the limits.
 *
 * Running containers keep their library through an upgrade, so no member ever moves or changes its meaning. The
 * limits may grow at their end, and what a shorter file lacks reads as zeros. Times are nanoseconds of CLOCK_MONOTONIC.
 * The driver reads this header with cffi. Include <stdint.h> first.
 */
#define SHARE_FORMAT 1
#define SHARE_SHORTEST_LIMITS 96
#define SHARE_PROCESSES 512
#define SHARE_TICKS 1024
#define SHARE_TICK_NS 1000000
#define SHARE_WHOLE_TURN 64

struct share_allowance {
    uint32_t permille;       /* of the GPU's time */
    uint32_t speed_permille; /* of a process's time with work queued, the part in which that work runs */
    uint64_t until;
};

/* What NVML says that processes hold on the device. */
struct share_measurement {
    uint64_t bytes;        /* of those that have this share of the device and no other */
    uint64_t joint_bytes;  /* of those that have it among several */
    uint64_t joint_shares; /* how many that is */
    uint64_t began_at;     /* written last */
};

struct share_limits {
    uint32_t format;
    uint32_t qos;
    char device[48];                  /* the UUID of a GPU or a MIG device, as NVML writes it */
    uint64_t memory;                  /* bytes; 0: no limit */
    uint64_t context_memory;          /* what each context is taken to cost */
    uint32_t compute_request;         /* percent */
    uint32_t compute_limit;           /* percent; 0: compute is not enforced */
    struct share_allowance allowance; /* renewed in place. Once it lapses the request holds, or with none the limit */
    uint32_t yields_compute;          /* 1: it has no limit, but keeps to an allowance for as long as it is given one */
    uint32_t under_mps;               /* 1: its processes have their time slices together */
    struct share_measurement measured;
};

struct share_ledger {
    uint64_t paid_until; /* launches wait until then */
    uint64_t held_at;    /* when one last waited for that */
    uint64_t busy_at;    /* when the share last had work on the GPU */
    uint64_t processes;  /* no entry of `memory` from this one on has been used */
    /* A ring, about the processes that had work on the GPU at each tick. From the top: 12 bits of the ring's lap,
     * 12 for the sum of their turns, with SHARE_WHOLE_TURN for one that fills its time slice, and 8 for their number.
     */
    uint32_t ticks[SHARE_TICKS];
    /* Bytes by process. An entry counts for as long as someone has a write lock on it. */
    uint64_t memory[SHARE_PROCESSES];
};
