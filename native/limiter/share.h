/* The files of a share: the limits, which only the driver writes, and the ledger, which its processes keep. A byte
 * into the FIFO `measure` asks the driver to renew `measured` in the limits, and to read the ledger's reports. Where
 * shares may be suspended, all those of a GPU also have one empty file `lock`.
 *
 * Running containers keep their library through an upgrade, so no member ever moves or changes its meaning. Both files
 * may grow at their end, and what a shorter file lacks reads as zeros. The ledger must stay within the 12 KiB of the
 * file systems that earlier releases have mounted. Times are nanoseconds of CLOCK_MONOTONIC.
 * The driver reads this header with cffi. Include <stdint.h> first.
 */
#define SHARE_FORMAT 1
#define SHARE_SHORTEST_LIMITS 96
#define SHARE_PROCESSES 512
#define SHARE_REPORTS 48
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

enum share_action { SHARE_SUSPEND_IF_IDLE = 1, SHARE_SUSPEND, SHARE_RESUME };

/* Each process that began before it acts on it once. */
struct share_request {
    uint64_t action;
    uint64_t made_at; /* written last */
};

/* For processes that wait for free memory. */
struct share_turn {
    uint64_t others_first_until;
    uint64_t refused_at; /* no room will be made for the allocations that were waiting by then */
    uint64_t seen_at;    /* by the driver */
};

struct share_limits {
    uint32_t format;
    uint32_t qos;
    char device[48];                  /* the UUID of a GPU or a MIG device, as NVML writes it */
    uint64_t memory;                  /* bytes; 0: no limit. The driver changes it in place, as it does compute */
    uint64_t context_memory;          /* what each context is taken to cost */
    uint32_t compute_request;         /* percent */
    uint32_t compute_limit;           /* percent; 0: compute is not enforced */
    struct share_allowance allowance; /* renewed in place. Once it lapses the request holds, or with none the limit */
    uint32_t yields_compute;          /* 1: it has no limit, but keeps to an allowance for as long as it is given one */
    uint32_t under_mps;               /* 1: its processes have their time slices together */
    struct share_measurement measured;
    uint64_t heeds_lock; /* 1: none of its containers has a library that is older than `lock` */
    uint64_t margin;     /* bytes that must be free beyond those that a process waits for; 0: nothing is suspended */
    struct share_request request;
    struct share_turn turn;
};

enum share_state { SHARE_RUNNING = 1, SHARE_SUSPENDING, SHARE_SUSPENDED, SHARE_RESUMING, SHARE_FAILED };

/* Why a process cannot be suspended. */
enum share_obstacle {
    SHARE_REFUSED_BY_CUDA = 1,
    SHARE_MANAGED_MEMORY,
    SHARE_SHARED_MEMORY,
    SHARE_NCCL,
    SHARE_SEVERAL_GPUS,
    SHARE_SEVERAL_SHARES,
    SHARE_VIDEO_OR_GRAPHICS,
    SHARE_UNSEEN_CALLS,
    SHARE_NO_NVML,
    SHARE_NO_MEMBARRIER,
    SHARE_FILLS_GPU,
    SHARE_CAPTURING,
    SHARE_LONG_KERNELS,
};

/* What a process says of itself, ten times a second unless it is being suspended or resumed. */
struct share_report {
    uint32_t state;
    uint32_t obstacle;
    uint64_t suspended;     /* bytes that it has moved to the host */
    uint64_t growth;        /* bytes that its allocations wait for */
    uint64_t wanted;        /* free bytes that it waits for in all, with the margin */
    uint64_t waiting_since; /* 0 unless it does */
    uint64_t served_at;     /* when its turn began */
    uint64_t heeded;        /* `made_at` of the last request that it is done with */
    uint64_t written_at;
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
    uint64_t called_at;   /* when a process last called CUDA */
    uint64_t suspensions; /* of processes, so far */
    uint64_t resume_took; /* the last time, without the wait for room */
    struct share_report reports[SHARE_REPORTS]; /* by entry */
};
